"""Studies under the GenerativeAD.jl host, with scripts of our own and a tiny stand-in for the library."""

import json
import os
import shutil
import threading
from collections import deque
from contextlib import closing
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from julias import find_julias, require

import pyqad
from pyqad.bridge.generativead import library as library_module
from pyqad.bridge.generativead import native_runs
from pyqad.bridge.generativead.layouts import Layout
from pyqad.bridge.generativead.library import SCRIPT_FOLDER, GenerativeAD
from pyqad.bridge.generativead.result_tree import place_of
from pyqad.bridge.generativead.sets import UpstreamSet, upstream_sets
from pyqad.bridge.transport.pipe import JuliaProcess
from pyqad.bridge.transport.routes import Route
from pyqad.evaluation.records import Identity

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    checkout = tmp_path_factory.mktemp("checkout")
    shutil.copytree(HERE / "scripts", checkout / SCRIPT_FOLDER)
    (checkout / "src" / "models").mkdir(parents=True)
    (checkout / "src" / "GenerativeAD.jl").touch()
    julia = require(next(iter(find_julias()), None))
    command = [julia, "--startup-file=no", "-O0", str(HERE / "small_library.jl")]
    route = Route("a stand-in", partial(JuliaProcess, command, {}), None, checkout)
    with mock.patch.object(library_module, "choose_route", return_value=route):
        session = GenerativeAD(checkout)
    with session, mock.patch.object(library_module, "connect", return_value=session):
        yield session


def study(out, models="native-far_off", **options):
    options = {"datasets": "blobs", "samples": 1, "seeds": 1, "workers": 1, "progress": False} | options
    return pyqad.study(out, host="generativead", models=models, **options)


def configs(runs, *names):
    return [tuple(json.loads(config)[name] for name in names) for config in runs["config"]]


def test_a_script_runs_beside_our_models_with_a_run_for_each_score(library, tmp_path):
    runs = study(tmp_path, "lof,native-far_off,native-FarOff", seeds=2)
    assert runs["status"].tolist() == ["ok"] * 6, runs["error"].unique()
    assert runs["upstream_tst_auc"].tolist() == [0.25] * 6
    natives = runs[runs["modelname"] == "native-FarOff"]
    assert set(zip(configs(natives, "sign"), natives["tst_auc"], strict=True)) == {((1,), 1.0), ((-1,), 0.0)}
    assert natives["niter"].tolist() == [107] * 4

    arrays = pyqad.read_arrays(tmp_path, natives["run_id"])
    first = arrays[natives["run_id"].iloc[0]]
    seen = {name.removeprefix("history."): values.tolist() for name, values in first.items()}
    assert (seen["rows"], seen["labels"]) == ([30, 10, 0], [0])  # no anomaly, no label and no test row
    assert (seen["features"], seen["types"]) == ([2, 2], [1, 1, 1])
    np.testing.assert_allclose(seen["means"], 0, atol=1e-6)
    random = {(run.seed, arrays[run.run_id]["history.random"][0]) for run in natives.itertuples()}
    assert len(random) == len(dict(random)) == len({value for _, value in random}) == 2


def test_the_search_keeps_to_what_the_script_draws(library, tmp_path):
    assert set(configs(study(tmp_path, samples=9), "hdim", "low")) == {(2, 1), (4, 1), (4, 3)}
    runs = study(tmp_path, samples=12, space="published")
    assert len(set(configs(runs, "init_seed"))) == 12
    assert all(low < hdim for hdim, low in configs(runs, "hdim", "low"))
    wide = runs[[hdim == 64 for (hdim,) in configs(runs, "hdim")]]
    assert set(zip(wide["edited"], wide["npars"], strict=True)) == {('{"hdim": 8}', 8)}


def test_a_space_of_ones_own_sets_hyperparameters_settings_and_scores(library, tmp_path):
    runs = study(tmp_path, space={"native-FarOff": {"hdim": [5], "rate": [0.3], "patience": [1], "sign": [-1]}})
    assert runs[["npars", "niter", "tst_auc"]].values.tolist() == [[5, 101, 0]]
    assert pyqad.read_arrays(tmp_path, runs["run_id"])[runs["run_id"][0]]["history.types"].all()
    for space, message in (({"hdmi": [5]}, "has 'hdmi', but it takes only"), ({"sign": [0]}, "has no score")):
        with pytest.raises(ValueError, match=message):
            study(tmp_path, space={"native-FarOff": space})


def test_a_second_stage_trains_on_the_codes_of_the_named_encoder(library, tmp_path):
    runs = study(tmp_path, "native-far_off_norm", space={"native-FarOff_norm": {"power": [1], "encoder_patience": [2]}})
    assert runs[["modelname", "niter", "tst_auc"]].values.tolist() == [["native-FarOff_norm", 102, 1]]
    assert configs(runs, "scale") == [(2,)]
    assert runs["fs_fit_t"].item() > 0
    scores = pyqad.read_arrays(tmp_path, runs["run_id"])[runs["run_id"][0]]["tst_scores"]
    np.testing.assert_allclose(scores, abs(library.load_data("blobs").test.X[:, 1]))


def test_a_script_whose_package_is_not_installed_is_refused(library, tmp_path):
    (library.checkout / SCRIPT_FOLDER / "mine.jl").write_text('using NotThere\ninclude("far_off.jl")')
    with pytest.raises(ValueError, match=r"mine\.jl: it uses the package NotThere, which .* lacks"):
        study(tmp_path, "native-mine")


def test_an_edited_script_runs_again_and_a_copy_has_its_own_name(library, tmp_path):
    script = library.checkout / SCRIPT_FOLDER / "mine.jl"
    steps = []
    for offset in (1, 2):
        script.write_text(f'include(joinpath(@__DIR__, "far_off.jl"))\ntrain(mode; settings...) = {offset}')
        steps += study(tmp_path, "native-mine")[["modelname", "niter"]].drop_duplicates().values.tolist()
    assert steps == [["native-mine", 1], ["native-mine", 2]]
    (library.checkout / "src" / "models" / "new.jl").write_text("k = 1")
    study(tmp_path, "native-mine")
    assert pyqad.read_results(tmp_path)["definition"].nunique() == 3

    script.write_text("sample_params() = (k=1,)")
    with pytest.raises(ValueError, match=r"mine\.jl defines no function fit$"):
        study(tmp_path, "native-mine")
    with pytest.raises(ValueError, match="offer native-far_off, native-mine, native-two-stage_norm"):
        study(tmp_path, "native-yours")


def errors_by_mode(out, modes, **options):
    runs = study(out, space={"native-FarOff": {"mode": modes, "sign": [1]}}, samples=len(modes), **options)
    return dict(zip((mode for (mode,) in configs(runs, "mode")), runs["error"], strict=True))


def test_a_hidden_error_and_a_late_fit_are_failed_runs(library, tmp_path, monkeypatch):
    assert errors_by_mode(tmp_path, ["calm", "fail"]) == {"calm": "", "fail": "JuliaError: no luck today"}
    assert errors_by_mode(tmp_path, ["slow"], time_limit=0.1) == {"slow": "past its time limit of 0.1 s"}
    monkeypatch.setattr(native_runs, "COMPILATION_ALLOWANCE", 0)
    assert errors_by_mode(tmp_path, ["hang"], time_limit=0.1) == {"hang": "past its time limit of 0.1 s"}
    assert not library.is_loaded


@pytest.mark.skipif(not os.environ.get("PYQAD_TEST_PINNED"), reason="starts several Julias: set PYQAD_TEST_PINNED")
def test_the_other_runs_outlive_a_julia_that_crashes(library, tmp_path, monkeypatch):
    monkeypatch.setattr(native_runs, "SECONDS_BEFORE_HELP", 0)
    errors = errors_by_mode(tmp_path, ["crash", "calm", "other", "fail"], workers=2)
    assert errors.pop("crash").startswith("JuliaError: Julia died")
    assert errors == {"calm": "", "other": "", "fail": "JuliaError: no luck today"}


class Session:
    """Takes the place of a Julia. A fit that waits for `killed` stands for one that never ends."""

    has_own_process = is_loaded = True

    def __init__(self):
        self.killed = threading.Event()
        self.load, self.kill, self.another = lambda: None, self.killed.set, Session


def test_workers_take_a_model_each_and_are_killed_if_the_study_ends(monkeypatch):
    monkeypatch.setattr(native_runs, "SECONDS_BEFORE_HELP", 0)
    monkeypatch.setattr(native_runs, "JULIA_BYTES", 1)
    together = threading.Barrier(2, timeout=60)

    def in_step(fit, session):
        together.wait()
        return fit, session

    workers = native_runs.JuliaWorkers(Session())
    done = list(workers.run([deque("aaa"), deque("bbb")], 2, in_step))
    assert sorted(fit for fit, _ in done) == list("aaabbb")
    assert len(set(done)) == len({session for _, session in done}) == 2
    assert not any(session.killed.is_set() for _, session in done)

    def one_hangs(fit, session):
        in_step(fit, session)
        return fit == "quick" or session.killed.wait(60)

    with closing(workers.run([deque(["quick"]), deque(["endless"])], 2, one_hangs)) as results:
        next(results)
    assert any(session.killed.is_set() for _, session in done)


def test_upstreams_lists_and_images_have_the_names_and_places_of_an_import(tmp_path):
    (folder := tmp_path / "scripts" / "experiments_images").mkdir(parents=True)
    (folder / "datasets_some.txt").write_text("iris\nCIFAR10\nMVTec-AD_metal_nut")
    names = lambda name: [each.name for each in upstream_sets(name, tmp_path, {"loda": ["iris"], "others": ["har"]})]  # noqa: E731
    assert (names("all"), names("HAR"), names("mnist"), names("my.csv")) == (["iris"], ["har"], [], [])
    assert len(names("datasets_some.txt")) == 22
    assert names("svhn2 leave-one-in") == [f"SVHN2 class {number} leave-one-in" for number in range(1, 11)]
    with pytest.raises(ValueError, match="from 1 to 10"):
        names("MNIST class 0")
    with pytest.raises(ValueError, match="stands for 2 data sets"):
        UpstreamSet.named("MNIST class 2")

    places = {
        "MNIST class 2 leave-one-in": "images_leave-one-in_contamination-0.1/native-knn/MNIST/ac=2/seed=1",
        "MNIST-C_fog class 1": "images_mnistc_contamination-0.1/native-knn/MNIST-C_fog/ac=1/seed=1",
        "MVTec-AD_grid class 1": "images_mvtec_contamination-0.1/native-knn/grid/ac=1/seed=1",
    }
    for name, place in places.items():
        dataset = UpstreamSet.named(name)
        shared = dict.fromkeys(("interval", "definition", "host", "split"), "") | {"scaling": "train", "config": {}}
        run = Identity(modelname="native-knn", dataset=name, seed=1, contamination=0.1, data=dataset.digest, **shared)
        assert (dataset.name, place_of(tmp_path, run)["folder"]) == (name, tmp_path / place)
        assert Layout.of(tmp_path / place / "run.bson").protocol == dataset.protocol
