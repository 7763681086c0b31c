"""Downloading public data from a pinned commit on GitHub, once, and only if it has the hash that Git gave it."""

import hashlib
import os
from dataclasses import dataclass
from functools import cached_property, partial
from importlib.resources import files
from pathlib import Path
from urllib.parse import quote

import pooch


@dataclass(frozen=True)
class Source:
    """A folder of a repository. The file `NAME-files.txt` beside this module lists its files with their hashes."""

    name: str
    repository: str
    commit: str
    folder: str

    @cached_property
    def hashes(self) -> dict[str, str]:
        """Git's hash of each file."""
        return dict(line.split() for line in (files(__package__) / f"{self.name}-files.txt").read_text().splitlines())

    def download(self, file: str) -> Path:
        """Fetch a file unless the cache has it, and return its path there."""
        url = f"https://raw.githubusercontent.com/{self.repository}/{self.commit}/{self.folder}/"
        store = pooch.create(
            path=Path(os.environ.get("PYQAD_CACHE") or pooch.os_cache("pyqad")) / f"{self.name}-{self.commit[:7]}",
            base_url="",
            registry={file: None},
            urls={file: os.environ.get(f"PYQAD_{self.name.upper()}_URL", url).rstrip("/") + "/" + quote(file)},
        )
        try:
            return Path(store.fetch(file, downloader=partial(self._download_checked, self.hashes[file])))
        except OSError as error:
            raise OSError(
                f"cannot download {file}: {error}. Offline, give a copy of the folder {self.folder} of "
                f"{self.repository} with --data, or leave out --datasets to use the bundled sets."
            ) from error

    def _download_checked(self, expected: str, url: str, output: str, store: pooch.Pooch) -> None:
        pooch.HTTPDownloader()(url, output, store)
        content = Path(output).read_bytes()
        if hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest() != expected:
            raise OSError(f"{url} is not the file of commit {self.commit[:7]}")
