"""The experiments behind docs/quality.md. Each one yields the keywords of its calls of `pyqad.study`."""

import contextlib
import hashlib
import io

import pyqad
from pyqad.scaling import thin

UNUSED_SETS = {"isolet", "letter-recognition", "miniboone"}  # The other 29 of Loda's sets are used.
SMALL_SET_ROWS = 1000
MAX_ROWS = 3000  # of a one-class split
PUBLISHED_INTERVALS = {
    "MAF": "0:1,0.025:0.075",
    "RealNVP": "0:1,0.05:0.1",
    "SPTN": "0:1,0.025:0.075,0.05:0.1",
    "FFJORD": "0:1,0.05:0.1",
}
# These values cut the largest models from the published spaces, as they would take nearly all of the time.
SMALLER = {
    "MAF": {"hdim": [16, 32, 64, 128]},
    "RealNVP": {"hdim": [16, 32, 64, 128]},
    "SPTN": {"ncomp": [2, 4, 8], "nlayers": [1, 2]},
    "FFJORD": {"nblocks": [1], "nhidden": [1], "size_hidden": [5]},
}
# A search starts with the first value of each list. Large sets get few draws, so their lists start at a middling size.
MIDDLING_FLOW = {"nflows": [4], "hdim": [64], "nlayers": [2, 3], "bn": [False, True]}
MIDDLING = {"MAF": MIDDLING_FLOW, "RealNVP": MIDDLING_FLOW, "SPTN": {"ncomp": [8], "nlayers": [1]}, "FFJORD": {}}
# These are the numbers of configurations on small sets and on large ones.
PUBLISHED_SAMPLES = {"MAF": (4, 1), "RealNVP": (3, 1), "SPTN": (3, 1), "FFJORD": (1, 1)}
RATES = (0.0, 0.01, 0.05, 0.1)
PLAIN_MAF = {"noise": 0.1, "lr": 3e-3, "max_iter": 600, "patience": None, "warmup": 0, "stop_on": "likelihood"}
RECIPES = {  # Each recipe has its changes to the plain MAF, and the intervals that are tried with it.
    "plain": ({}, "0:1,0.05:0.1,0.05:1"),
    "warm start": ({"warmup": 300}, "0.05:0.1,0.2:1"),
    "warm start, batch 512": ({"warmup": 300, "batchsize": 512}, "0.05:0.1"),
    "low capacity": ({"nflows": 1, "hdim": 8}, "0:1,0.05:0.1"),
    "stop on likelihood": ({"patience": 10}, "0.05:0.1"),
    "warm start, stop on loss": ({"patience": 10, "warmup": 300, "stop_on": "loss"}, "0:1,0.05:0.1"),
}
LABELS = {0: "no labels", 5: "5 labels", 10_000: "all labels"}


class PyODDeepSVDD:
    """PyOD's Deep SVDD, limited to about 300 steps of 64 rows."""

    search_space = {"shape": ["64-32", "128-8"], "use_ae": [False, True]}  # noqa: RUF012

    def __init__(self, shape, use_ae, random_state=0):
        self.options = {
            "hidden_neurons": list(map(int, shape.split("-"))),
            "use_ae": use_ae,
            "random_state": random_state,
        }

    def fit(self, X, y=None, *, X_val=None):
        from pyod.models.deep_svdd import DeepSVDD

        X = thin(X, 6400)
        self.model = DeepSVDD(X.shape[1], epochs=min(100, 19_200 // len(X)), batch_size=64, verbose=0, **self.options)
        with contextlib.redirect_stdout(io.StringIO()):
            self.model.fit(X)
        return self

    def anomaly_score(self, X):
        return self.model.decision_function(X)


def is_for_tuning(name):
    """Whether pyqad's defaults were chosen on this set of OddBench's development half, or of OvRBench."""
    in_first_third = hashlib.sha256(name.removeprefix("ovr-").encode()).digest()[0] % 3 == 0
    return in_first_third == name.startswith("ovr-")


def published(sets):
    """Follow the thesis's recipe, with a small share of its search."""
    for large in (False, True):
        sized = [each for each in sets if (len(each.normal) >= SMALL_SET_ROWS) == large]
        for name, intervals in PUBLISHED_INTERVALS.items():
            samples = PUBLISHED_SAMPLES[name][large]
            space = {name: getattr(pyqad, name).published_space | SMALLER[name] | (MIDDLING[name] if large else {})}
            wanted = [each for each in sized if name != "FFJORD" or each.normal.shape[1] < 50]
            yield {"datasets": wanted, "models": name, "intervals": intervals, "space": space, "samples": samples}
            if large and name in ("MAF", "RealNVP"):  # The smallest flow costs little, and gives them a choice.
                space = {name: getattr(pyqad, name).published_space}
                yield {"datasets": wanted, "models": name, "intervals": intervals, "space": space, "samples": 1}


def full(sets):
    """Repeat the thesis's whole search."""
    for name, intervals in PUBLISHED_INTERVALS.items():
        yield {"datasets": sets, "models": name, "intervals": intervals, "space": "published", "samples": 100}


def default(sets):
    """Search the default spaces of the four densities."""
    yield {"datasets": sets, "models": "maf,realnvp,sptn,ffjord", "intervals": "0:1", "samples": 20}


def contest(sets):
    """Compare AutoDetector with tuned baselines."""
    yield from _auto_and_baselines(sets, 0.0)


def contaminated(sets):
    """Do the same with 5% anomalies in the training rows."""
    yield from _auto_and_baselines(with_enough_anomalies(sets, 0.05), 0.05)


def intervals(sets):
    """Try each recipe and interval at each rate of contamination."""
    sets = [each for each in with_enough_anomalies(sets, max(RATES)) if each.normal.shape[1] < 100]
    for rate in RATES:
        for name, (changes, tried) in RECIPES.items():
            space = {name: {key: [value] for key, value in (PLAIN_MAF | changes).items()}}
            yield {"datasets": sets, "models": {name: "maf"}, "intervals": tried, "space": space, "contamination": rate}


def _auto_and_baselines(sets, contamination):
    space = {"AutoDetector": {"max_labels": list(LABELS)}, "KNN, k = 1": {"k": [1]}}
    models = {"AutoDetector": "auto", "KNN, k = 1": "knn", "PyOD DeepSVDD": PyODDeepSVDD}
    models |= {name: name for name in ("KNN", "OCSVM", "LOF", "IForest", "ECOD")}
    yield {"datasets": sets, "models": models, "space": space, "samples": 20, "contamination": contamination}


def with_enough_anomalies(sets, rate):
    """Keep the sets that still have 20 anomalies after contaminating their training rows at this rate."""
    return [each for each in sets if len(each.anomalous) >= 20 + 0.6 * len(each.normal) * rate / (1 - rate)]


EXPERIMENTS = {each.__name__: each for each in (published, default, contest, contaminated, intervals, full)}
