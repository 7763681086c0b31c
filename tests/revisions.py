"""Reference numbers for each revision in pyqad/catalogue.py.

`python tests/revisions.py` records the numbers of the revisions that have been raised, and leaves the others alone.
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from models import STACKED
from sklearn.neighbors import LocalOutlierFactor

import pyqad
from pyqad.catalogue import REVISIONS
from pyqad.data.splits import Part, Split
from pyqad.evaluation.metrics import METRIC_COLUMNS
from pyqad.registry import as_factory, find_factory, takes
from pyqad.spaces import draw_configurations, space_of
from pyqad.studies.execute import fit_on_splits

FILE = Path(__file__).parent / "fixtures" / "revisions.json"
# Training amplifies rounding. So the fits take a few steps, in double precision where the model offers it.
BRIEF = {"max_iter": 12, "check_interval": 3, "lr": 0.01, "dtype": "float64", "device": "cpu", "random_state": 0}
TOLERANCES = dict.fromkeys(["autodetector", "maf", "realnvp"], 1e-3)  # parts of these are in single precision
TOLERANCE = 1e-4


def rows(count, seed):
    """A curve far from the origin, a heavy tail, and a column of few values."""
    a, b, c, d = np.random.default_rng(seed).normal(size=(4, count))
    return np.column_stack([3 * a + 100, 0.1 * (b + 0.6 * a * a), np.exp(2.5 * c), d.round()])


def labelled(normal, anomalous):
    return Part(np.concatenate([normal, anomalous]), np.repeat([0, 1], [len(normal), len(anomalous)]))


def settings_of(factory):
    """Its defaults, some of its search space, and for a stacked model every branch, with and without an interval."""
    drawn = draw_configurations(space_of(factory, "default"), 3, seed=0, first_as_listed=True)
    branches = [settings for kind, settings in STACKED.values() if kind is factory]
    narrow = [{"interval": (0.1, 0.6), "warmup": warmup} for warmup in (0, 2, 6) if takes(factory, "interval")]
    return [{}, *drawn, *branches, *narrow]


def scores_of(factory):
    """As a study would fit and score it."""
    train = np.concatenate([rows(90, 1), rows(90, 1)[:3]])  # some rows are repeated
    columns = slice(2 if factory is pyqad.SPN else None)  # its composed network has two
    parts = labelled(train, train[:0]), labelled(rows(30, 2), 1.1 * rows(5, 3)), labelled(rows(3, 4), 1.1 * rows(2, 5))
    split = Split(*(Part(X[:, columns], y) for X, y in parts))
    brief = {name: value for name, value in BRIEF.items() if takes(factory, name)}
    scores = []
    for settings in settings_of(factory):
        detector = factory(**settings | brief)
        fit_on_splits([detector], [split])[0].check()
        scores += [*detector.anomaly_score(split.test.X), *detector.anomaly_score(split.train.X[2:4])]
    return scores


class Sum:
    def fit(self, X, y=None, *, X_val=None):
        self.shift = X[:5].sum() + X_val[:5].sum()
        return self

    def anomaly_score(self, X):
        return X.sum(1) + self.shift


def protocol_numbers():
    table = np.column_stack([np.concatenate([rows(30, 2), rows(90, 1), rows(90, 1)[:9]]), np.full(129, 700.0)])
    dataset = pyqad.Dataset("rows", table[30:], 1.02 * table[:30])  # with repeated rows and a constant column
    with tempfile.TemporaryDirectory() as folder:
        runs = pyqad.study(folder, datasets=dataset, models=Sum, seeds=1, contamination=0.05, workers=1, progress=False)
        (arrays,) = pyqad.read_arrays(folder, runs["run_id"]).values()
    return [*arrays["tst_scores"][::5], *runs[list(METRIC_COLUMNS)].fillna(-1).iloc[0]]


def numbers_of(name):
    if name == "protocol":
        return protocol_numbers()
    return scores_of(as_factory(LocalOutlierFactor) if name == "foreign" else find_factory(name))


def are_as_recorded(name, recorded):
    numbers, tolerance = numbers_of(name), TOLERANCES.get(name, TOLERANCE)
    return len(numbers) == len(recorded) and np.allclose(numbers, recorded, rtol=tolerance, atol=tolerance)


def record(file=FILE, revisions=REVISIONS):
    """Returns the names whose numbers have changed under the same revision, and were therefore not recorded."""
    stored, refused = json.loads(file.read_text()), []
    for name, revision in revisions.items():
        if name not in stored or revision > stored[name]["revision"]:
            stored[name] = {"revision": revision, "numbers": [float(f"{each:.8g}") for each in numbers_of(name)]}
            print(f"recorded revision {revision} of {name}")
        elif not are_as_recorded(name, stored[name]["numbers"]):
            refused.append(name)
    lines = (f"  {json.dumps(name)}: {json.dumps(stored[name])}" for name in revisions)
    file.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    return refused


if __name__ == "__main__":
    if refused := record():
        sys.exit(f"The numbers of {', '.join(refused)} have changed. Raise their revisions in pyqad/catalogue.py.")
