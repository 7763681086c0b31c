"""Writing files so that a crash or a full disk never leaves half of one."""

import io
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py


@contextmanager
def new_hdf5(path: Path) -> Iterator[h5py.File]:
    """Build an HDF5 file in memory, write it aside, and rename it into place."""
    image = io.BytesIO()  # HDF5 does not recover from a failed write; Python does
    with h5py.File(image, "w", libver=("v110", "v110")) as file:  # this format checksums its metadata
        yield file
    aside = path.with_name(f".{path.name}.{secrets.token_hex(6)}.partial")
    try:
        with aside.open("wb") as stream:
            stream.write(image.getbuffer())
            stream.flush()
            os.fsync(stream.fileno())
        aside.replace(path)
    finally:
        aside.unlink(missing_ok=True)
