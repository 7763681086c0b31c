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
UNTUNED = {"AutoDetector": "auto", "5-NN": "knn", "1-NN": "knn", "DTE": "dte", "IForest": "iforest"}
TRAININGS = {  # changes to the default MAF
    "no column map": {"warp": 0.0},
    "constant learning rate": {"schedule": "constant"},
    "early stopping": {"schedule": "constant", "lr": 1e-3, "patience": 20, "max_iter": 10_000},
    "noise=0.02": {"noise": 0.02},
    "jacobian=0.4": {"jacobian": 0.4},
}
BRIEF = {  # Each of these is trained 2,400 times.
    "MAF": {"max_iter": 300, "lr": 1e-2},
    "RealNVP": {"max_iter": 300, "lr": 1e-2},
    "SPTN": {"max_iter": 300},
    "FFJORD": {"max_iter": 150, "lr": 2e-2, "nhidden": 0, "hdim": 32},
}
INTERVAL_SETS, INTERVAL_COLUMNS = 200, 15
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


class StoppingMAF(pyqad.MAF):
    """It holds rows out to stop on, because the validation rows of a one-class split only repeat training rows."""

    def fit(self, X, y=None, *, X_val=None):
        super().fit(X)
        self.in_sample_ = True  # a study also scores the training rows, which would take five more fits
        return self


def is_for_tuning(name):
    """Whether pyqad's defaults were chosen on this set of OddBench's development half, or of OvRBench."""
    in_first_third = hashlib.sha256(name.removeprefix("ovr-").encode()).digest()[0] % 3 == 0
    return in_first_third == name.startswith("ovr-")


def loda(load):
    return [each for each in load("all") if each.name not in UNUSED_SETS]


def one_class(sets, models, settings=(), **options):
    """The protocol of docs/quality.md. `settings` gives some models other keywords than their defaults."""
    settings = {"1-NN": {"k": 1}} | dict(settings)
    space = {name: {key: [value] for key, value in settings[name].items()} for name in models if name in settings}
    protocol = {"split": "one-class", "max_rows": MAX_ROWS, "seeds": 1, "intervals": "0:1"}
    return {"datasets": sets, "models": models, "space": space or "default"} | protocol | options


def oddbench(load):
    """Compare AutoDetector with untuned baselines, on clean and on contaminated training rows."""
    sets = load("oddbench-development")
    for rate in (0.0, 0.05):
        yield one_class(sets, UNTUNED, contamination=rate)


def ovrbench(load):
    """These are the sets of OvRBench on which nothing was chosen."""
    sets = [each for each in load("ovrbench") if not is_for_tuning(each.name)]
    yield one_class(sets, {"AutoDetector": "auto", "1-NN": "knn"})


def held_back(load):
    """These are the sets that judge the defaults. Choose nothing by what this gives."""
    sets = load("oddbench-held-back")
    for rate in (0.0, 0.05):
        yield one_class(sets, UNTUNED, contamination=rate)


def adbench(load):
    """These sets judge the defaults too."""
    yield one_class(load("adbench"), UNTUNED)


def densities(load):
    """Run the densities with the defaults of their classes."""
    names = ("MAF", "RealNVP", "NSF", "SPTN", "FFJORD")
    yield one_class(load("oddbench-development"), {"5-NN": "knn"} | {name: name for name in names})


def training(load):
    """Change one thing at a time about the default MAF."""
    sets = [each for each in load("oddbench-development") if not is_for_tuning(each.name)]
    yield one_class(sets, dict.fromkeys(["MAF", *TRAININGS], "maf") | {"early stopping": StoppingMAF}, TRAININGS)


def intervals(load):
    """Train without an interval, and with one under two rankings, at each rate of contamination."""
    sets = [each for each in load("oddbench-development") if each.normal.shape[1] <= INTERVAL_COLUMNS]
    sets = sorted(sets, key=lambda each: (is_for_tuning(each.name), each.name))[:INTERVAL_SETS]
    for name, brief in BRIEF.items():
        own = f"{name}, own ranks"
        for rate in RATES:
            yield one_class(sets, {name: name}, {name: brief}, contamination=rate, intervals="0:1,0.15:1")
            thesis = {own: brief | {"ranking": "model", "warmup": 0}}
            yield one_class(sets, {own: name}, thesis, contamination=rate, intervals="0.15:1")


def published(load):
    """Follow the thesis's recipe, with a small share of its search."""
    sets = loda(load)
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


def searched(load):
    """Follow the thesis's recipe with 20 configurations, on the small sets."""
    small = [each for each in loda(load) if len(each.normal) < SMALL_SET_ROWS]
    for name in ("MAF", "RealNVP"):
        space = {name: getattr(pyqad, name).published_space | SMALLER[name]}
        yield {"datasets": small, "models": name, "intervals": "0:1", "space": space, "samples": 20}


def full(load):
    """Repeat the thesis's whole search."""
    for name, intervals in PUBLISHED_INTERVALS.items():
        yield {"datasets": loda(load), "models": name, "intervals": intervals, "space": "published", "samples": 100}


def labels(load):
    """Give AutoDetector more and more of the validation anomalies."""
    space = {"AutoDetector": {"max_labels": list(LABELS)}}
    yield {"datasets": loda(load), "models": "auto", "space": space, "samples": len(LABELS)}


def tuned(load):
    """Tune the baselines on all of the validation anomalies."""
    models = {"PyOD DeepSVDD": PyODDeepSVDD} | {name: name for name in ("KNN", "OCSVM", "LOF", "IForest", "ECOD")}
    yield {"datasets": loda(load), "models": models, "samples": 20}


USUAL = (oddbench, ovrbench, densities, training, intervals, labels, tuned, published, searched)
EXPERIMENTS = {each.__name__: each for each in (*USUAL, held_back, adbench, full)}
