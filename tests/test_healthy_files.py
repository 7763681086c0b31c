"""Only proven damage counts as damage, and a reader survives what other processes do to a folder."""

import errno
import io
import os
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from test_store import record

import pyqad
from pyqad import files
from pyqad.bridge.importing import import_results
from pyqad.store import reading
from pyqad.store.folder import Store, read_status

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
STALE = errno.ESTALE, "Stale file handle"


@pytest.fixture
def piece(tmp_path):
    Store(tmp_path).add([record(1), record(2)])
    return next(tmp_path.iterdir())


def before_each_read(monkeypatch, action):
    class Disturbed(io.FileIO):
        def readinto(self, buffer):
            action(Path(self.name))
            return super().readinto(buffer)

    monkeypatch.setattr(files.io, "FileIO", Disturbed)


@pytest.mark.parametrize("options", [{"mode": "r"}, {"mode": "r+"}, {"mode": "r", "swmr": True}])
def test_files_that_this_process_has_open_are_read(piece, options):
    model = piece.with_name("model.h5")
    detector = pyqad.KNN().fit(X := np.random.default_rng(0).normal(size=(40, 2)))
    detector.save(model)
    with h5py.File(piece, **options), h5py.File(model, **options):
        assert Store(piece.parent).intact_runs()["seed"].tolist() == [1, 2]
        np.testing.assert_array_equal(pyqad.load(model).anomaly_score(X), detector.anomaly_score(X))


def test_a_file_that_another_process_has_locked_is_read(piece):
    environment = os.environ | {"HDF5_USE_FILE_LOCKING": "TRUE"}
    script = "import sys, pyqad.store.folder as f; sys.exit(len(f.Store(sys.argv[1]).intact_runs()) != 2)"
    with h5py.File(piece, "r+", locking=True):
        subprocess.run([sys.executable, "-c", script, piece.parent], env=environment, check=True)


@pytest.mark.parametrize("code", [errno.EIO, errno.EACCES, errno.EMFILE, errno.ENOMEM, errno.ESTALE])
@pytest.mark.parametrize("good_reads", [0, 1, 3])
def test_an_error_of_the_system_is_raised_and_moves_nothing(piece, monkeypatch, code, good_reads):
    reads = []

    def fail(path):
        reads.append(path)
        if len(reads) > good_reads:
            raise OSError(code, os.strerror(code))

    monkeypatch.setattr(reading, "PAUSES", [0])
    before_each_read(monkeypatch, fail)
    with pytest.raises(OSError, match=piece.name) as raised:
        Store(piece.parent).intact_runs()
    assert raised.value.errno == code
    assert list(piece.parent.iterdir()) == [piece]


@pytest.mark.parametrize("error", ["OSError(5, 'Input/output error')", "KeyboardInterrupt", "MemoryError"])
def test_a_failed_read_ends_python_cleanly(piece, error):
    script = (
        "import io, sys, pyqad.store.folder as f\n"
        f"class Failing(io.FileIO):\n    def readinto(self, buffer): raise {error}\n"
        "io.FileIO = Failing\n"
        "try: f.Store(sys.argv[1]).intact_runs()\n"
        f"except {error.partition('(')[0]} as error: kept = error\n"
        "kept"
    )
    subprocess.run([sys.executable, "-c", script, piece.parent], check=True)
    assert piece.exists()


def test_a_lack_of_memory_inside_hdf5_is_no_damage(piece, monkeypatch):
    def starved(*_):
        raise OSError("Can't synchronously read data (memory allocation failed for raw data chunk)")

    monkeypatch.setattr(h5py.Dataset, "__getitem__", starved)
    with pytest.raises(OSError, match=os.strerror(errno.ENOMEM)):
        Store(piece.parent).intact_runs()
    assert piece.exists()


def test_a_folder_that_cannot_be_listed_is_not_an_empty_one(piece, monkeypatch):
    def refuse(path):
        raise PermissionError(errno.EACCES, "Permission denied", path)

    monkeypatch.setattr(os, "listdir", refuse)
    with pytest.raises(PermissionError):
        pyqad.read_results(piece.parent)


@pytest.mark.parametrize("good_reads", range(5))
def test_a_reader_survives_a_merge_by_another_host(piece, tmp_path_factory, monkeypatch, good_reads):
    elsewhere, reads = tmp_path_factory.mktemp("merged"), []
    Store(elsewhere).add([record(1), record(2), record(3)])

    def merge_away(path):
        reads.append(path)
        if path == piece and len(reads) > good_reads:
            shutil.copytree(elsewhere, piece.parent, dirs_exist_ok=True)
            piece.unlink(missing_ok=True)
            raise OSError(*STALE)

    before_each_read(monkeypatch, merge_away)
    assert pyqad.read_results(piece.parent, verify=True)["seed"].tolist() == [1, 2, 3]


@pytest.mark.parametrize(("owner", "name"), [(h5py, "File"), (os, "listdir"), (Path, "stat"), (Path, "unlink")])
def test_a_stale_handle_loses_no_run(piece, monkeypatch, owner, name):
    store, real = Store(piece.parent), getattr(owner, name)
    store.add([record(3)])
    pending = [STALE, STALE]

    def flaky(*arguments, **options):
        if pending and ".partial" not in str(arguments[0]):
            raise OSError(*pending.pop())
        return real(*arguments, **options)

    monkeypatch.setattr(owner, name, flaky)
    assert read_status(piece.parent).counts["done"].sum() == 3
    store.merge()
    assert not pending
    assert len(list(piece.parent.iterdir())) == 1
    assert pyqad.read_results(piece.parent)["seed"].tolist() == [1, 2, 3]


def test_a_file_that_was_still_being_copied_is_taken_back(piece):
    content = piece.read_bytes()
    with piece.open("wb", buffering=0) as copy:
        copy.write(content[:1000])
        with pytest.warns(UserWarning, match="is damaged"):
            assert Store(piece.parent).intact_runs().empty
        copy.write(content[1000:])
    assert len(Store(piece.parent).intact_runs()) == 2
    assert list(piece.parent.iterdir()) == [piece]


def test_a_users_own_hdf5_file_stays_where_it_is(piece):
    with h5py.File(own := piece.with_name("runs-exported.h5"), "w") as file:
        file["auc"] = [0.5]
    with pytest.warns(UserWarning, match="runs-exported.h5 is no pyqad-results file"):
        assert len(Store(piece.parent).intact_runs()) == 2
    assert own.exists()


def test_an_import_does_not_skip_a_file_that_it_cannot_read(tmp_path, monkeypatch):
    def fail(path):
        raise OSError(errno.EIO, "Input/output error", str(path))

    (tmp_path / "a.bson").touch()
    monkeypatch.setattr(Path, "read_bytes", fail)
    with pytest.raises(OSError, match=r"a\.bson"):
        import_results(tmp_path, tmp_path / "out")
