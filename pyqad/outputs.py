"""The files that commands write for the user, which never replace somebody's work.

Each file is sealed with a digest of its content and of its kind. Any edit breaks the seal, and only a file with an
unbroken seal is replaced without `--overwrite`. A format with room for a comment carries the seal in its last bytes.
CSV and Parquet have no such room, so their seal is kept in the file system's metadata.
"""

import hashlib
import os
import struct
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from pyqad.files import atomic_stream, require_folder

# How each format ends with its seal. HDF5 ignores whatever follows its data, and a ZIP archive ends with a comment.
HTML, SCRIPT = b"\n<!-- pyqad %b -->\n", b"# pyqad %b\n"
HDF5, ZIP = b"\0pyqad %b", b"pyqad %b"
DIGEST_LENGTH = 64
BLOCK_BYTES = 1 << 20
ATTRIBUTE = "user.pyqad.seal"
SECOND, TICK = 10**9, 100  # in nanoseconds; Windows keeps a file's time in such ticks


@dataclass(frozen=True)
class Output:
    """A file that a command is going to write, whole or not at all.

    Parameters
    ----------
    path : Path
        The file.
    kind : str
        What the file holds, such as "model". A file of one kind never replaces a file of another.
    ending : bytes or None
        How the file ends with its seal: `HTML`, `SCRIPT`, `HDF5` or `ZIP`, or None if the format has no room for one.
    overwrite : bool, default=False
        Whether to replace the file even if it is not an unchanged earlier output.
    inputs : sequence of Path, default=()
        The files that the command reads. They are never replaced, not even with `overwrite`.
    executable : bool, default=False
        Whether the file is a script that may be run.

    Examples
    --------
    >>> output = Output(Path("page.html"), "report", HTML)
    >>> output.write(b"<p>First</p>")
    >>> output.write(b"<p>This replaces it, as nobody has changed it.</p>")
    """

    path: Path
    kind: str
    ending: bytes | None
    overwrite: bool = False
    inputs: Sequence[Path] = ()
    executable: bool = False

    def check(self) -> None:
        """Raise an error if the file may not be written. Call this before any long work is done."""
        path = self.path
        require_folder(path)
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
        """Write and seal the file with this `content`."""
        with self.open() as stream:
            stream.write(content)

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        """Yield a stream whose content is sealed and takes the file's place if the block ends without an error."""
        self.check()
        target = self.path.resolve() if self.path.is_symlink() else self.path

        def finish(written: Path) -> None:
            if not self.ending:
                _seal_from_outside(written, digest)
            mode = (target if target.exists() else written).stat().st_mode
            written.chmod(mode | 0o111 * self.executable)
            self.check()  # somebody may have saved the file while ours was being made

        with atomic_stream(target, finish) as stream:
            yield stream
            if self.ending == ZIP:  # an archive ends with the length of its comment, which is 0 so far
                stream.seek(-2, os.SEEK_END)
                stream.write(struct.pack("<H", len(ZIP % bytes(DIGEST_LENGTH))))
            digest = self._digest(stream, stream.seek(0, os.SEEK_END))
            if self.ending:
                stream.write(self.ending % digest)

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
        """Hash the kind and the first `size` bytes, and leave the stream just after those."""
        digest = hashlib.sha256(self.kind.encode() + b"\0")
        stream.seek(0)
        for start in range(0, size, BLOCK_BYTES):
            digest.update(stream.read(min(BLOCK_BYTES, size - start)))
        return digest.hexdigest().encode()


def _seal_from_outside(path: Path, digest: bytes) -> None:
    """Keep the seal in an extended attribute and in the modification time, as a file system may lack either."""
    with suppress(AttributeError, OSError):
        os.setxattr(path, ATTRIBUTE, digest)
    now = time.time_ns()
    with suppress(OSError):
        os.utime(path, ns=(now, now - (now - _fraction(digest)) % SECOND))


def _fraction(digest: bytes) -> int:
    """Turn a digest into a fraction of a second. It is never zero, which is what a coarse clock would keep."""
    return TICK * (1 + int(digest, 16) % (SECOND // TICK - 1))
