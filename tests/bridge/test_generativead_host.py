"""A study under the GenerativeAD.jl host, with a stand-in for the library so that no Julia is needed."""

from collections import deque

import pytest

import pyqad
from pyqad.bridge.generativead import library
from pyqad.bridge.generativead.natives import NATIVES, NativeFactory
from pyqad.bridge.locations import julia_package
from pyqad.data.splits import split_dataset


class StandIn:
    """Answers what the host asks of the library, and remembers the result files that it is told to write."""

    def __init__(self, checkout):
        self.checkout, self.dropped, self.files = checkout, deque(), []
        self.contents = {"loda": ["iris"], "others": [], "natives": list(NATIVES)}

    def load_data(self, dataset, seed, contamination, scaling):
        return split_dataset(pyqad.load_dataset("sklearn-iris"), seed)

    def request(self, operation, **arguments):
        assert f"{operation}(library; " in (julia_package() / "src/upstream/operations.jl").read_text()
        if operation == "fit_native":
            return {"history": {}, "niter": 0, "npars": 0, "seconds": 0.0}
        if operation == "score_native":
            return arguments["X"][:, 0]
        self.files += arguments["files"]
        return [{"tst_auc": 0.25} for _ in arguments["files"]]


def test_every_run_is_saved_by_upstream_and_gets_its_figures(tmp_path, monkeypatch):
    stand_in = StandIn(tmp_path)
    monkeypatch.setattr(library, "connect", lambda *_: stand_in)
    options = {"datasets": "iris", "samples": 1, "seeds": 2, "workers": 1, "progress": False}
    runs = pyqad.study(tmp_path / "out", host="generativead", models="lof,native-knn", **options)
    assert runs["upstream_tst_auc"].tolist() == [0.25] * 4
    root = tmp_path / "out/generativead/experiments/tabular"
    assert {file["folder"] for file in stand_in.files} == {
        root / name / "iris" / f"seed={seed}" for name in ("pyqad-LOF", "native-knn") for seed in (1, 2)
    }
    assert {file["name"]["run"] for file in stand_in.files} == set("r" + runs["run_id"])


@pytest.mark.parametrize(
    ("name", "defaults"),
    [
        ("MAF", {"act_loc": "relu", "act_scl": "tanh", "bn": False, "init_I": True, "ordering": "natural"}),
        ("RealNVP", {"act_scl": "tanh", "bn": False, "wreg": 0.0, "tanhscaling": True}),
        ("sptn", {"sharing": "dense", "firstdense": False, "batchsize": 32}),
        ("DeepSVDD", {"objective": "soft-boundary", "nu": 0.1, "lr_svdd": 1e-3, "lr_ae": 1e-3, "batch_size": 32}),
    ],
)
def test_native_models_keep_their_defaults_though_their_spaces_come_from_ours(tmp_path, name, defaults):
    parameters = NativeFactory(f"native-{name}", StandIn(tmp_path))().parameters
    assert parameters.items() >= defaults.items()
    assert not parameters.keys() & {"noise", "warmup", "stop_on"}
