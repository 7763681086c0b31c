"""A run's identity changes with whatever code decides it, and with nothing else."""

import importlib
import subprocess
import sys
import textwrap
from functools import partial

import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import MinMaxScaler
from study_tools import ENVIRONMENT, study

import pyqad
from pyqad.registry import find_factory
from pyqad.studies.definitions.definition import Definition

FIT = """
class Fit:
    def fit(self, X, y=None, *, X_val=None):
        return self

    def anomaly_score(self, X):
        return self.sign() * X[:, 0]
"""
HELPERS = {
    "helpers.py": "VALUE = SIGN\ndef value(): return SIGN\nclass Base:\n    def sign(self): return SIGN",
    "kit/__init__.py": "from . import part",
    "kit/part.py": "def value():\n    from .deep import VALUE\n    return VALUE",
    "kit/deep.py": "VALUE = SIGN",
    "relay.py": "from helpers import value",
    "picker.py": "import sys\ndef pick(module, name): return getattr(sys.modules[module], name)",
    "script.py": "raise SystemExit('a script must never be imported')",
}


def returning(expression, before=""):
    return f"{before}\nclass M(Fit):\n    def sign(self):\n        return {expression}"


def having(members, expression, before=""):
    return returning(expression, before) + "\n" + textwrap.indent(members, "    ")


# Each model ranks the anomalies first when SIGN is 1, and last when it is -1.
EDITS = {
    "method": returning("SIGN"),
    "base class": "class B(Fit):\n    def sign(self): return SIGN\nclass M(B): pass",
    "base class in another module": "from helpers import Base\nclass M(Base, Fit): pass",
    "class attribute": having("s = SIGN", "self.s"),
    "attribute set afterwards": returning("self.s") + "\nM.s = SIGN",
    "static method": having("@staticmethod\ndef s(): return SIGN", "self.s()"),
    "class method": having("@classmethod\ndef s(cls): return SIGN", "self.s()"),
    "property": having("@property\ndef s(self): return SIGN", "self.s"),
    "cached property": having("@cached_property\ndef s(self): return SIGN", "self.s", "from functools import *"),
    "search space that it reads": having(
        "search_space = {}\npublished_space = {'s': [SIGN]}", "self.published_space['s'][0]"
    ),
    "nested class": having("class Inner:\n    s = SIGN", "self.Inner.s"),
    "default argument": having("def s(self, a=1, *, b=SIGN): return a * b", "self.s()"),
    "data class": "from dataclasses import *\n@dataclass\n"
    + having("s: list = field(default_factory=lambda: [SIGN])", "self.s[0]").lstrip(),
    "helpers that call each other": returning("f(1)", "def f(n): return g(n)\ndef g(n): return f(0) if n else SIGN"),
    "constant in a comprehension": returning("[S for _ in 'a'][0]", "S = SIGN"),
    "table of functions": returning("T['a']()", "T = {'a': lambda: SIGN}"),
    "array": returning("A[5000]", "import numpy as np\nA = np.ones(10_000)\nA[5000] = SIGN"),
    "object": returning("C.s", "from types import SimpleNamespace\nC = SimpleNamespace(s=SIGN)"),
    "enum": returning("E.A.value", "import enum\nclass E(enum.Enum):\n    A = SIGN"),
    "imported name": returning("value()", "from helpers import value"),
    "module.name": returning("helpers.VALUE", "import helpers"),
    "module as a value": returning("getattr(helpers, 'VALUE')", "import helpers"),
    "name imported in a function": returning("f()", "def f():\n    from helpers import value\n    return value()"),
    "module imported in a function": returning("f()", "def f():\n    import helpers as h\n    return h.VALUE"),
    "package": returning("kit.part.value()", "import kit"),
    "package imported in a function": returning("f()", "def f():\n    import kit\n    return kit.part.value()"),
    "importlib": returning("importlib.import_module('helpers').VALUE", "import importlib"),
    "globals()": returning("globals()['S']", "S = SIGN"),
    "closure": returning("f()", "def make(s): return lambda: s\nf = make(SIGN)"),
    "partial": returning("f(1)", "import functools, operator\nf = functools.partial(operator.mul, SIGN)"),
    "decorator": returning(
        "f()", "from functools import wraps\ndef d(f): return wraps(f)(lambda: SIGN * f())\n@d\ndef f(): return 1"
    ),
    "cached helper": returning("f()", "import functools\n@functools.cache\ndef f(): return SIGN"),
    "library's decorator": returning("f()", "import torch\n@torch.no_grad()\ndef f(): return SIGN"),
    "torch module": returning(
        "N()(1)", "import torch\nclass N(torch.nn.Module):\n    def forward(self, x): return SIGN"
    ),
    "tensor": returning("T.item()", "import torch\nT = torch.tensor(SIGN)"),
    "registry": having(
        "table = {}\n@classmethod\ndef register(cls, key, value): cls.table[key] = value", "self.table['s']"
    )
    + "\nM.register('s', SIGN)",
    "preset cache": returning("C.setdefault(1, 1)", "C = {1: SIGN}"),
    "table filled at import": returning("C.setdefault(1, 1)", "C = {}\nC[1] = SIGN"),
    "factory function": "def M():\n    m = Fit()\n    m.sign = lambda: SIGN\n    return m",
    "subclass of ours": "import pyqad\nclass M(pyqad.KNN):\n    def anomaly_score(self, X): return SIGN * X[:, 0]",
    "subclass of scikit-learn's": "from sklearn.covariance import EllipticEnvelope as E\n"
    "class M(E):\n    def score_samples(self, X): return -(SIGN) * X[:, 0]",
}
# These pick their helper by a name that is only known when they run.
OWN = "import importlib, inspect, pkgutil, sys\nNAME = 'value'\ndef value(): return SIGN"
OTHERS = "import importlib, pkgutil, sys\nNAME = 'value'"
LOOKUPS = {
    "own module from sys.modules": returning("getattr(sys.modules[__name__], NAME)()", OWN),
    "own module through the class": returning("vars(sys.modules[self.__module__])[NAME]()", OWN),
    "own module from importlib": returning("getattr(importlib.import_module(__name__), NAME)()", OWN),
    "own module from inspect": returning("getattr(inspect.getmodule(self), NAME)()", OWN),
    "own module in a helper": returning("pick(__name__, NAME)()", OWN + "\nfrom picker import pick"),
    "globals of a frame": returning("inspect.currentframe().f_globals[NAME]()", OWN),
    "globals of a function": returning("self.fit.__globals__[NAME]()", OWN),
    "sys.modules by another name": returning("known[__name__].value()", OWN + "\nfrom sys import modules as known"),
    "other module from sys.modules": returning("sys.modules['helpers'].value()", "import helpers, sys"),
    "vars of a module": returning("vars(helpers)['value']()", "import helpers"),
    "__dict__ of a module": returning("helpers.__dict__['value']()", "import helpers"),
    "submodule by name": returning("getattr(kit, 'pa' + 'RT'.lower()).value()", "import kit"),
    "computed import": having("home = 'relay'", "importlib.import_module(self.home).value()", OTHERS),
    "computed submodule": having("home = 'deep'", "importlib.import_module(f'kit.{self.home}').VALUE", OTHERS),
    "dotted path": having("mode = 'script'", "pkgutil.resolve_name('helpers:value')()", OTHERS),
    "subclass by name": returning("B.__subclasses__()[0].s", "class B: pass\nclass C(B):\n    s = SIGN"),
}
EDITS |= LOOKUPS
RESTLESS = '''
import abc, dataclasses, functools, logging, re, threading
from os import environ
from pathlib import Path
import numpy as np
from scipy.stats import norm

HERE, PATTERN = Path(__file__).parent / "data", re.compile("a")
LOCK, LOG = threading.Lock(), logging.getLogger(__name__)
NAMES, RNG, MARKER = {"a", "b", "c", "d", frozenset("xyz")}, np.random.default_rng(), object()
CACHE = {}
CALLS = []
COUNT = 0

@functools.lru_cache
def width(n):
    """A docstring."""
    return n if "a" in {"a", "b", "c"} else 0

@dataclasses.dataclass
class M(Fit, abc.ABC):
    fits = 0
    search_space = {"f": [np.abs, width, lambda x: x, functools.partial(width), MARKER]}
    f: object = None

    def sign(self):
        global COUNT
        COUNT += 1
        type(self).fits += 1
        CALLS.append(RNG.random())
        CACHE[COUNT] = width(COUNT)
        with LOCK:
            LOG.debug("%s", (HERE, PATTERN, NAMES, norm(0, 1), norm, environ))
        return 1
'''


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Writes a user's modules. They are imported afresh, unless they are to stay as this process has them."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")

    (tmp_path / "kit").mkdir()

    def forget():
        for name in ("mine", "helpers", "kit", "kit.part", "kit.deep", "relay", "picker"):
            sys.modules.pop(name, None)
        importlib.invalidate_caches()

    def write(source, sign=1, reload=True):
        for name, text in {"mine.py": FIT + source, **HELPERS}.items():
            (tmp_path / name).write_text(text.replace("SIGN", str(sign)))
        if reload:
            forget()

    yield write
    forget()


def definition(name="mine:M"):
    return Definition(find_factory(name), {}).digest


def auc(folder, **options):
    return study(folder / "out", **{"models": "mine:M", "seeds": 1, "samples": 1} | options)["tst_auc"].item()


@pytest.mark.parametrize("source", EDITS.values(), ids=EDITS)
def test_an_edit_anywhere_gives_new_results_and_undoing_it_the_old(project, tmp_path, source):
    found = []
    for sign in (1, -1, 1):
        project(source, sign)
        found.append(auc(tmp_path))
    assert found[0] == found[2] == pytest.approx(1 - found[1])
    assert found[0] > 0.9
    assert len(pyqad.read_results(tmp_path / "out")) == 2


@pytest.mark.parametrize("kind", ["own module from sys.modules", "computed import", "submodule by name"])
def test_a_model_that_picks_by_name_runs_on_workers_and_resumes(project, tmp_path, kind):
    project(LOOKUPS[kind])
    assert auc(tmp_path, workers=2) == auc(tmp_path) > 0.9
    assert len(pyqad.read_results(tmp_path / "out")) == 1


def test_a_module_that_the_search_space_names_counts(project, tmp_path):
    members = "def __init__(self, home): self.home = home"
    for sign in (1, -1):
        project(having(members, "importlib.import_module(self.home).value()", OTHERS), sign)
        assert (auc(tmp_path, space={"M": {"home": ["helpers"]}}) > 0.5) == (sign > 0)


def test_asking_whether_a_package_is_loaded_draws_in_no_other_code(project):
    digests = set()
    for sign in (1, -1):
        project(returning("'torch' in sys.modules", OWN), sign)
        digests.add(definition())
    assert len(digests) == 1


def test_comments_layout_unused_code_and_the_search_space_are_no_edit(project):
    project(returning("max(helpers.VALUE, 0)", "import helpers"))
    before = definition()
    project(
        "\n\nimport helpers\nUNUSED = 3\nclass M(Fit):\n    'Words.'\n    search_space = {'a': [1]}\n"
        "    def sign(self):  # a comment\n        'More words.'\n        return max(\n helpers.VALUE,\n 0)"
    )
    assert definition() == before


def test_a_study_resumes_in_another_process_and_folder_after_other_fits(tmp_path):
    def run(place, seed, first):
        (tmp_path / place).mkdir()
        (tmp_path / place / "mine.py").write_text("\n" * seed + FIT + RESTLESS)
        script = f"import mine, study_tools; {first}; study_tools.study('../out', models=[mine.M], seeds=1)"
        environment = ENVIRONMENT | {"PYTHONHASHSEED": str(seed)}
        subprocess.run([sys.executable, "-c", script], cwd=tmp_path / place, env=environment, check=True)
        return pyqad.read_results(tmp_path / "out")

    first = run("here", 1, "pass")
    assert first["status"].tolist() == ["ok"] * 5
    pd.testing.assert_frame_equal(run("there", 2, "mine.M().sign()"), first)


def test_what_a_studys_own_fits_change_is_no_edit(project, tmp_path):
    project(having("seen = {'s': 1}", "self.seen.setdefault(len(self.seen), self.seen['s'])"))
    assert auc(tmp_path) == auc(tmp_path)
    assert len(pyqad.read_results(tmp_path / "out")) == 1
    sys.modules["mine"].M.seen["s"] = -1
    assert auc(tmp_path) < 0.1


@pytest.mark.parametrize("namespace", [{"__name__": "__main__"}, {}])
def test_a_class_that_has_no_file_is_followed_too(tmp_path, namespace):
    exec(FIT + returning("S", "S = 1"), namespace := dict(namespace))
    assert auc(tmp_path, models=[namespace["M"]]) > 0.9
    namespace["S"] = -1
    assert auc(tmp_path, models=[namespace["M"]], workers=2) < 0.1


class Configured:
    def __init__(self, transform, sign=1):
        self.transform, self.sign = transform, sign

    def fit(self, X, y=None, *, X_val=None):
        if hasattr(self.transform, "fit"):
            self.transform = self.transform.partial_fit(X).transform
        return self

    def anomaly_score(self, X):
        return self.sign * self.transform(X)[:, 0]


def test_the_arguments_of_a_partial_count(tmp_path):
    signs = [auc(tmp_path, models={"M": partial(Configured, np.positive, sign)}) > 0.5 for sign in (1, -1)]
    assert signs == [True, False]


def test_functions_and_objects_in_a_space_are_told_apart_and_left_unchanged(tmp_path):
    values = [lambda X: X, lambda X: -X, MinMaxScaler(), MinMaxScaler((0, 2))]
    options = {"models": [Configured], "space": {"Configured": {"transform": values}}, "seeds": 1}
    runs = study(tmp_path, **options)
    assert sorted(runs["tst_auc"] > 0.5) == [False, True, True, True]
    assert runs["parameters"].str.contains("MinMaxScaler(feature_range=(0, 2))", regex=False).sum() == 1
    assert not hasattr(values[2], "scale_")
    pd.testing.assert_frame_equal(study(tmp_path, **options), runs)


def test_a_bayesian_search_over_functions_resumes(tmp_path):
    pytest.importorskip("optuna")
    space = {"transform": [lambda X: X, lambda X: -X], "sign": range(1, 7)}
    options = {"models": [Configured], "space": {"Configured": space}, "sampling": "bayes", "samples": 12, "seeds": 1}
    runs = study(tmp_path, **options)
    assert (runs["tst_auc"] > 0.5).value_counts().tolist() == [6, 6]
    pd.testing.assert_frame_equal(study(tmp_path, **options), runs)


def test_an_edited_function_in_a_space_replaces_the_old_one(project, tmp_path):
    for sign in (1, -1):
        project("def f(X): return SIGN * X", sign)
        space = {"Configured": {"transform": [find_factory("mine:f")]}}
        assert (auc(tmp_path, models=[Configured], space=space) > 0.5) == (sign > 0)
    with pytest.warns(UserWarning, match="older definitions of Configured"):
        assert pyqad.select(pyqad.read_results(tmp_path / "out"))["tst_auc"].item() < 0.1


@pytest.mark.parametrize("from_local_folder", [False, True])
def test_an_installed_package_counts_by_its_version(tmp_path, monkeypatch, from_local_folder):
    def installed(version, sign):
        site = tmp_path / f"{version}{sign}"
        (info := site / f"lib-{version}.dist-info").mkdir(parents=True)
        (site / "lib.py").write_text(FIT + returning(sign))
        (info / "METADATA").write_text(f"Name: lib\nVersion: {version}\n")
        (info / "RECORD").write_text("lib.py,,\n")
        if from_local_folder:
            (info / "direct_url.json").write_text(f'{{"url": "{tmp_path.as_uri()}", "dir_info": {{}}}}')
        monkeypatch.syspath_prepend(site)
        try:
            return definition("lib:M")
        finally:
            del sys.modules["lib"]

    first = installed("1.0", 1)
    assert (installed("1.1", 1) != first, installed("1.0", -1) != first) == (not from_local_folder, from_local_folder)


@pytest.mark.parametrize("kind", ["class attribute", "data class", "module.name", "base class in another module"])
def test_workers_run_the_imported_code_though_its_file_was_edited(project, tmp_path, kind):
    project(EDITS[kind])
    find_factory("mine:M")
    project(EDITS[kind], -1, reload=False)
    assert auc(tmp_path, workers=2) > 0.9
    project(EDITS[kind], -1)
    assert auc(tmp_path) < 0.1


def test_a_worker_that_cannot_get_the_imported_code_stores_nothing(project, tmp_path):
    project(source := EDITS["name imported in a function"])
    definition()
    project(source, -1, reload=False)
    with pytest.raises(OSError, match="edited after their import"):
        auc(tmp_path, workers=2)
    assert pyqad.read_results(tmp_path / "out").empty
