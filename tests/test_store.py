import multiprocessing
import warnings
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pyqad
from pyqad.evaluation.metrics import compute_metrics
from pyqad.evaluation.records import COLUMNS, PARTS, Identity, Scored, failed_record, scored_record
from pyqad.store.folder import Store, read_status
from pyqad.store.pieces import VERSION


def identity(seed):
    texts = dict.fromkeys(["interval", "definition", "host", "scaling", "data", "split"], "")
    return Identity(modelname="m", dataset="žluť <b>", seed=seed, config={"wreg": 1e-6}, contamination=0.0, **texts)


def record(seed):
    scores = np.random.default_rng(seed).normal(size=10 + seed)
    parts = dict.fromkeys(PARTS, Scored(scores, np.arange(len(scores)) % 2, 0.0))
    return scored_record(identity(seed), parts, {"loss": scores[:3]} if seed % 2 else {})


def write(folder, seeds):
    store = Store(folder)
    for seed in seeds:
        store.add([record(seed)])
        if seed % 3 == 0:
            store.merge()


@pytest.fixture(scope="module")
def piece(tmp_path_factory):
    folder = tmp_path_factory.mktemp("store")
    Store(folder).add([record(1), record(2)])
    return next(folder.iterdir())


def test_merging_changes_nothing(tmp_path):
    with Store(tmp_path) as store:
        for seed in range(4):
            store.add([record(seed)])
        store.add([failed_record(identity(9), "why", upstream_note="text", upstream_tst_auc=0.5)])
        before = pyqad.read_results(tmp_path)
    assert len(list(tmp_path.iterdir())) == 1
    after = pyqad.read_results(tmp_path)
    pd.testing.assert_frame_equal(*(runs.drop(columns="upstream_note") for runs in (after, before)))
    assert after["upstream_note"].tolist() == ["", "", "", "", "text"]
    assert before["parameters"].tolist() == ["wreg=1e-06"] * 5
    arrays = pyqad.read_arrays(tmp_path, before["run_id"])
    np.testing.assert_equal([arrays[identity(seed).run_id] for seed in range(4)], [record(s).arrays for s in range(4)])


def test_plain_h5py_reads_the_documented_layout(piece):
    with h5py.File(piece) as file:
        assert dict(file.attrs) == {"format": b"pyqad-results", "version": 1}
        assert set(file["runs"].dtype.names) == set(COLUMNS)
        assert file["runs"]["dataset"][1].decode() == "žluť <b>"
        start, end = file["arrays/tst_scores/offsets"][1:3]
        np.testing.assert_array_equal(file["arrays/tst_scores/values"][start:end], record(2).arrays["tst_scores"])


def test_a_success_replaces_a_failure(tmp_path):
    with Store(tmp_path) as store:
        store.add([record(1)])
        store.add([failed_record(identity(1), "why")])
        assert pyqad.read_results(tmp_path)["status"].tolist() == ["ok"]
    assert pyqad.read_results(tmp_path)["status"].tolist() == ["ok"]


def test_writers_that_race_lose_and_duplicate_nothing(tmp_path):
    spawn = multiprocessing.get_context("spawn")
    writers = [spawn.Process(target=write, args=(tmp_path, range(first, first + 40))) for first in (0, 20)]
    for writer in writers:
        writer.start()
    seen = set()
    while any(writer.is_alive() for writer in writers):
        seeds = pyqad.read_results(tmp_path)["seed"]
        assert seeds.is_unique
        assert seen <= (seen := set(seeds))
    assert [writer.exitcode for writer in writers] == [0, 0]
    assert pyqad.read_results(tmp_path)["seed"].tolist() == list(range(60))


@settings(max_examples=80, deadline=None, derandomize=True)
@given(position=st.floats(0, 1, exclude_max=True), flip=st.integers(0, 255))
def test_damage_is_named_and_never_read_as_a_number(piece, tmp_path_factory, position, flip):
    data = bytearray(piece.read_bytes())
    index = int(position * len(data))
    data[index] ^= flip
    folder = tmp_path_factory.mktemp("damaged")
    (folder / piece.name).write_bytes(data if flip else data[:index])
    with warnings.catch_warnings(record=True, action="always") as caught:
        runs = Store(folder).intact_runs()
    if runs.empty:
        assert piece.name in str(caught[0].message)
        assert [file.suffix for file in folder.iterdir()] == [".damaged"]
    else:
        pd.testing.assert_frame_equal(runs, pyqad.read_results(piece.parent))
        np.testing.assert_equal(*(pyqad.read_arrays(each, runs["run_id"]) for each in (folder, piece.parent)))


def test_a_missing_folder_is_named_and_an_empty_one_has_the_columns(tmp_path):
    with pytest.raises(FileNotFoundError, match="typo"):
        pyqad.read_results(tmp_path / "typo")
    assert tuple(pyqad.read_results(tmp_path)) == COLUMNS


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_stored_studies_of_every_format_still_open_whole(version):
    folder = Path(__file__).parent / "fixtures" / f"study-v{version}"
    runs = pyqad.read_results(folder, verify=True)
    text = runs.select_dtypes(exclude="number").columns
    expected = pd.read_csv(folder / "runs.csv", dtype=dict.fromkeys(text, str)).fillna(dict.fromkeys(text, ""))
    pd.testing.assert_frame_equal(runs[expected.columns], expected, check_dtype=False)
    assert read_status(folder).counts.sum().to_dict() == {"done": 8, "failed": 4, "left": 0}
    done = runs.query("status == 'ok'").set_index("run_id")
    for run_id, arrays in pyqad.read_arrays(folder, done.index).items():
        assert compute_metrics(arrays["tst_scores"], arrays["tst_labels"])["auc"] == done["tst_auc"][run_id]
        assert len(arrays.get("history.training_loss", ())) == done["niter"][run_id]
