import errno
import multiprocessing
import os
import resource
import signal
import time
import warnings

import numpy as np
import pandas as pd
import pytest
from study_models import Hungry, Slow
from study_tools import (
    assert_same_results,
    gated,
    has_ended,
    merging_study,
    start_study,
    study,
    wait_until,
    waiting_at,
)

import pyqad
from pyqad.store import folder as store_module
from pyqad.store.folder import read_status


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    study(folder)
    return folder


@pytest.fixture(scope="module")
def processes():
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["pyqad.study_api", "pytest"])
    return context


def intact(folder):
    with warnings.catch_warnings(action="error"):
        return pyqad.read_results(folder, verify=True)


def test_fifty_kills_at_random_moments_lose_and_change_nothing(tmp_path, undisturbed, processes):
    rng, kills, attempt = np.random.default_rng(0), 0, 0
    while kills < 50:
        folder = tmp_path / str(attempt := attempt + 1)
        folder.mkdir()
        survivors = intact(folder)
        while kills < 50:
            before = set(folder.iterdir())
            process = processes.Process(target=merging_study, args=[folder])
            process.start()
            # From its first write on, so that the kills land in the work on a machine of any speed.
            wait_until(lambda: set(folder.iterdir()) != before or not process.is_alive())  # noqa: B023
            time.sleep(rng.uniform(0, 0.06))
            process.kill()
            process.join()
            assert process.exitcode in (0, -signal.SIGKILL)
            now = intact(folder)
            assert set(zip(survivors["run_id"], survivors["fit_t"], survivors["tst_eval_t"], strict=True)) <= set(
                zip(now["run_id"], now["fit_t"], now["tst_eval_t"], strict=True)
            )
            kills += process.exitcode != 0
            if len(survivors := now) == 24:
                break
        study(folder)
        assert_same_results(folder, undisturbed)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_study_leaves_no_worker_and_resumes(tmp_path, how):
    (tmp_path / "shut").touch()
    out = tmp_path / "out"
    process = start_study(out, workers=2, **gated(tmp_path))
    try:
        workers = waiting_at(tmp_path, 2)
        wait_until(lambda: len(pyqad.read_results(out)) == 6)
        os.killpg(process.pid, how)
        assert process.wait(60) == -how
    finally:
        process.kill()
    wait_until(lambda: all(map(has_ended, workers)))
    assert read_status(out).counts.sum().to_dict() == {"done": 6, "failed": 0, "left": 18}
    (tmp_path / "shut").unlink()
    for folder in (out, tmp_path / "undisturbed"):
        study(folder, **gated(tmp_path))
    assert_same_results(out, tmp_path / "undisturbed")


def test_a_killed_worker_changes_nothing(tmp_path):
    (tmp_path / "shut").touch()
    process = start_study(tmp_path / "out", workers=2, **gated(tmp_path))
    try:
        waiting_at(tmp_path, 2)[0].kill()
        (tmp_path / "shut").unlink()
        assert process.wait(180) == 0
    finally:
        process.kill()
    study(tmp_path / "undisturbed", **gated(tmp_path))
    assert_same_results(tmp_path / "out", tmp_path / "undisturbed")


def test_two_studies_and_a_reader_share_a_folder(tmp_path, undisturbed, processes):
    writers = [processes.Process(target=merging_study, args=[tmp_path]) for _ in range(2)]
    for writer in writers:
        writer.start()
    seen = set()
    while any(writer.is_alive() for writer in writers):
        ids = intact(tmp_path)["run_id"]
        assert ids.is_unique
        assert seen <= (seen := set(ids))
    assert [writer.exitcode for writer in writers] == [0, 0]
    assert_same_results(tmp_path, undisturbed)


def test_a_refused_write_is_named_and_loses_nothing(tmp_path, undisturbed, monkeypatch):
    """The system refuses writes past a size, part of the way through a file, as a full disk does."""
    limits, add = resource.getrlimit(resource.RLIMIT_FSIZE), store_module.Store.add

    def filling(store, records):
        full = len(pyqad.read_results(tmp_path)) >= 9
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]) if full else limits)
        try:
            add(store, records)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    with monkeypatch.context() as patch, pytest.raises(OSError, match=str(tmp_path)) as raised:
        patch.setattr(store_module.Store, "add", filling)
        study(tmp_path)
    assert raised.value.errno == errno.EFBIG
    assert len(intact(tmp_path)) == 9
    assert not list(tmp_path.glob(".*"))
    study(tmp_path)
    assert_same_results(tmp_path, undisturbed)


def test_damaged_files_are_named_and_only_their_runs_redone(tmp_path, undisturbed, monkeypatch):
    monkeypatch.setattr(store_module.Store, "merge", lambda store: None)
    before = study(tmp_path)
    victims = [next(tmp_path.glob(pattern)) for pattern in ("runs-*", "plan-*")]
    for victim in victims:
        victim.write_bytes(victim.read_bytes()[:-100])
    with pytest.warns(UserWarning, match="is damaged") as named:
        read_status(tmp_path)
    assert all(victim.name in str(warning.message) for victim, warning in zip(victims, named, strict=True))
    with pytest.warns(UserWarning, match=victims[0].name):
        after = study(tmp_path)
    assert (after["tst_eval_t"] == before["tst_eval_t"]).sum() == 21
    assert_same_results(tmp_path, undisturbed)
    assert read_status(tmp_path).left_by_plan == {victims[1].name: 0}


def test_a_run_that_lacks_memory_beside_others_is_done_alone(tmp_path):
    space = {"Hungry": {"number": [1, 2], "folder": [str(tmp_path)]}}
    runs = study(tmp_path / "out", models=[Hungry], space=space, seeds=1, workers=2)
    assert (tmp_path / "met").exists()
    assert runs["status"].tolist() == ["ok", "ok"]


def test_a_model_that_ignores_the_time_limit_is_stopped_and_can_be_retried(tmp_path):
    options = {"models": [Slow], "seeds": 1, "space": {"Slow": {"seconds": [0, 0.8, 86_400]}}}
    runs = study(tmp_path, time_limit=0.7, **options)
    assert runs["error"].str.contains("time limit").tolist() == [False, True, True]
    pd.testing.assert_frame_equal(study(tmp_path, time_limit=0.7, **options), runs)
    options["space"]["Slow"]["seconds"].pop()
    assert study(tmp_path, time_limit=0.6, retry_failed=True, **options)["error"][1].endswith("limit of 0.6 s")
    assert study(tmp_path, retry_failed=True, **options)[["status", "retries"]].to_numpy().tolist() == [
        ["ok", 0],
        ["ok", 2],
    ]
