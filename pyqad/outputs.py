"""The files that commands write for the user: whole or not at all, and never over somebody's work.

Each is sealed with a digest of its content and of its kind. Any edit breaks the seal, and only a
file with an unbroken seal is replaced without being asked. A format with room for a comment carries the seal in its
last bytes. CSV and Parquet have none, so theirs is kept in what the file system knows about the file.
"""

import hashlib
import os
import struct
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

# How a file can end with its seal. HDF5 ignores what follows its data, and a ZIP archive ends with a comment.
HTML, SCRIPT = b"\n<!-- pyqad %b -->\n", b"# pyqad %b\n"
HDF5, ZIP = b"\0pyqad %b", b"pyqad %b"
DIGEST_LENGTH = 64
ASIDE = ".pyqad-"
BLOCK_BYTES = 1 << 20
ATTRIBUTE = "user.pyqad.seal"
SECOND, TICK = 10**9, 100  # in nanoseconds; Windows keeps a file's time in such ticks


@dataclass(frozen=True)
class Output:
    """Where a command is to write. `ending` is one of the forms above, or None if the format has no room for a seal."""

    path: Path
    kind: str  # such as "model"; scores never replace one
    ending: bytes | None
    overwrite: bool = False
    inputs: Sequence[Path] = ()
    executable: bool = False

    def check(self) -> None:
        """Raise if the file may not be written. Call it before any long work is done."""
        path = self.path
        if not path.parent.is_dir():
            raise FileNotFoundError(f"cannot write {path}: the folder {path.parent} does not exist")
        if not path.exists():
            return
        if not path.is_file():
            raise ValueError(f"cannot write {path}: it is not a regular file")
        if any(each.exists() and path.samefile(each) for each in self.inputs):
            raise ValueError(f"cannot write {path}: it is also an input")
        if not self.overwrite and path.stat().st_size and not self._is_sealed():
            raise FileExistsError(
                f"{path} exists and is no pyqad {self.kind} exactly as this command wrote it, so it may hold "
                "somebody's work. Write elsewhere, or give --overwrite to replace it"
            )

    def write(self, content: bytes) -> None:
        with self.open() as stream:
            stream.write(content)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """A stream whose content takes the file's place if the block ends without an error."""
        self.check()
        target = self.path.resolve()
        try:
            with TemporaryDirectory(".partial", ASIDE, target.parent) as folder:
                aside = Path(folder, target.name)
                with aside.open("wb") as stream:
                    yield stream
                self._seal(aside)
                mode = (target if target.exists() else aside).stat().st_mode
                aside.chmod(mode | 0o111 * self.executable)
                self.check()  # somebody may have saved the file while ours was being made
                aside.replace(target)
        except OSError as error:
            if error.errno and ASIDE in str(error.filename or ASIDE):  # a failed write names no file, or the one aside
                raise OSError(error.errno, error.strerror, str(self.path)) from error
            raise

    def _seal(self, path: Path) -> None:
        with path.open("r+b") as stream:
            if self.ending == ZIP:  # an archive with no comment ends with the comment's length, 0
                stream.seek(-2, os.SEEK_END)
                stream.write(struct.pack("<H", len(ZIP % bytes(DIGEST_LENGTH))))
            digest = self._digest(stream, stream.seek(0, os.SEEK_END))
            if self.ending:
                stream.write(self.ending % digest)
            stream.flush()
            os.fsync(stream.fileno())
        if not self.ending:
            # Some file systems lack extended attributes, and others lack fine times, so the seal goes in both.
            with suppress(AttributeError, OSError):
                os.setxattr(path, ATTRIBUTE, digest)
            now = time.time_ns()
            with suppress(OSError):
                os.utime(path, ns=(now, now - (now - _fraction(digest)) % SECOND))

    def _is_sealed(self) -> bool:
        with self.path.open("rb") as stream:
            status = os.fstat(stream.fileno())
            if self.ending:
                digest = self._digest(stream, status.st_size - len(self.ending % bytes(DIGEST_LENGTH)))
                return stream.read() == self.ending % digest
            digest = self._digest(stream, status.st_size)
            with suppress(AttributeError, OSError):
                return os.getxattr(stream.fileno(), ATTRIBUTE) == digest
            return status.st_mtime_ns % SECOND == _fraction(digest)

    def _digest(self, stream: IO[bytes], size: int) -> bytes:
        """Of the kind and the first `size` bytes. The stream is left after those."""
        digest = hashlib.sha256(self.kind.encode() + b"\0")
        stream.seek(0)
        for start in range(0, size, BLOCK_BYTES):
            digest.update(stream.read(min(BLOCK_BYTES, size - start)))
        return digest.hexdigest().encode()


def _fraction(digest: bytes) -> int:
    """The digest as a part of a second. It is never zero, which is all that a coarse clock would keep."""
    return TICK * (1 + int(digest, 16) % (SECOND // TICK - 1))
