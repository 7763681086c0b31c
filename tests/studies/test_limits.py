"""A run that failed on a limit is done again under a higher one, and only then."""

import time

import psutil
import pytest
from own_models import Troubled
from study_models import Slow
from study_tools import blobs, study

import pyqad
from pyqad import study_api
from pyqad.bridge.generativead.experiment import Experiment, ExperimentOptions
from pyqad.cli import main
from pyqad.cli._options import experiment_parser
from pyqad.data.splits import split_dataset
from pyqad.studies import execute
from pyqad.studies.limits import memory_allowed

pytestmark = pytest.mark.filterwarnings("ignore:.*failed before")


class Watchful:
    """Stops at its limit, in a way of its own."""

    def __init__(self, way="silently", max_train_time=None):
        self.way, self.max_train_time = way, max_train_time

    def fit(self, X, y=None, *, X_val=None):
        if self.max_train_time is not None:
            time.sleep(self.max_train_time)
            if self.way == "raising":
                raise TimeoutError
        return self

    def anomaly_score(self, X):
        return X[:, 0]


class Greedy(Watchful):
    def fit(self, X, y=None, *, X_val=None):
        raise MemoryError


def outcome(folder, **options):
    (row,) = study(folder, seeds=1, samples=1, intervals="0:1", **options).itertuples()
    return row.status, row.retries


@pytest.mark.parametrize(
    ("model", "space"),
    [
        (pyqad.MAF, {"max_iter": [5]}),
        (Watchful, {"way": ["silently"]}),
        (Watchful, {"way": ["raising"]}),
        (Slow, {"seconds": [0.01]}),
    ],
)
def test_a_run_out_of_time_is_done_again_only_with_more(tmp_path, model, space):
    options = {"models": [model], "space": {model.__name__: space}}
    outcomes = [outcome(tmp_path, time_limit=limit, **options) for limit in (2e-6, 2e-6, 1e-6, 3e-6, None, 1e-6)]
    assert outcomes == [("failed", 0)] * 3 + [("failed", 1), ("ok", 2), ("ok", 2)]


def test_a_run_out_of_memory_is_done_again_only_with_more(tmp_path, monkeypatch):
    assert 0 < memory_allowed() <= psutil.virtual_memory().total
    retries = []
    for memory in (2e9, 2e9, 1e9, 4e9):
        for module in (study_api, execute):
            monkeypatch.setattr(module, "memory_allowed", lambda: memory)  # noqa: B023
        retries.append(outcome(tmp_path, models=[Greedy])[1])
    assert retries == [0, 0, 0, 1]


def test_other_failures_stay_with_a_hint(tmp_path, capsys):
    options = {"models": [Troubled], "space": {"Troubled": {"trouble": ["raises"]}}}
    assert outcome(tmp_path, **options) == ("failed", 0)
    with pytest.warns(UserWarning, match="1 run.* failed before.*--retry-failed"):
        assert outcome(tmp_path, time_limit=100, **options) == ("failed", 0)
    assert main(["ranks", str(tmp_path)]) == 1
    assert "--retry-failed" in capsys.readouterr().err


def test_the_experiment_script_keeps_the_same_rule(tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src" / "GenerativeAD.jl").touch()

    def is_skipped(*limit):
        options = experiment_parser().parse_args(["--model", f"{__name__}:Watchful", "--device", "cpu", *limit])
        experiment = Experiment(ExperimentOptions(**vars(options)), tmp_path)
        experiment.take_splits([split_dataset(blobs(), 1).parts])
        (place,) = experiment.plan([{}])
        if not place["too_slow"]:
            experiment.store([{} for _ in experiment.fit([1])])
        return place["too_slow"]

    limits = [("--time-limit", seconds) for seconds in ("0.002", "0.002", "0.001", "0.003", "0.003")]
    assert [is_skipped(*limit) for limit in (*limits, ())] == [False, True, True, False, True, False]
    (row,) = pyqad.read_results(tmp_path / "data" / "pyqad").itertuples()
    assert (row.status, row.pyqad_version, row.definition_age) == ("ok", pyqad.__version__, 0)
