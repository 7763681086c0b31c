"""GenerativeAD.jl's own models as detectors. julia/src/upstream/natives.jl builds and fits them."""

import secrets
import weakref
from collections.abc import Mapping
from inspect import Parameter, Signature
from typing import Any, NamedTuple, Self

from numpy.typing import NDArray

from pyqad.bridge.library import GenerativeAD
from pyqad.bridge.locations import julia_package
from pyqad.detectors.baselines import OCSVM, IForest
from pyqad.names import NATIVE_PREFIX
from pyqad.protocol import Space, Stacking


class Native(NamedTuple):
    published: Space
    laptop: Space  # replaces parts of the published space
    fixed: Mapping[str, Any] = {}  # what upstream's scripts set; a space of your own may change it
    seed_keyword: str | None = None


def _powers(first: int, last: int) -> list[int]:
    return [2**exponent for exponent in range(first, last + 1)]


SEEDS = range(1, 10**8 + 1)
FLOW: Space = {
    "nflows": _powers(1, 3),
    "hdim": _powers(4, 10),
    "nlayers": [2, 3],
    "lr": [1e-4],
    "batchsize": _powers(5, 7),
    "act_loc": ["relu", "tanh"],
    "act_scl": ["tanh", "relu"],
    "bn": [False, True],
    "wreg": [0.0, 1e-5, 1e-6],
    "init_I": [True, False],
    "init_seed": SEEDS,
}
SMALL_FLOW: Space = {"nflows": [2, 4], "hdim": [16, 32], "lr": [1e-3]}
FLOW_TRAINING = {"patience": 200, "max_train_time": 82_800}

NATIVES = {
    "knn": Native({"k": range(1, 102, 2), "distance": ["gamma", "kappa", "delta"]}, {"k": [3, 1, 5, 11, 21]}),
    "MAF": Native({**FLOW, "ordering": ["natural", "random"]}, SMALL_FLOW, FLOW_TRAINING, "init_seed"),
    "RealNVP": Native({**FLOW, "tanhscaling": [True, False]}, SMALL_FLOW, FLOW_TRAINING, "init_seed"),
    "sptn": Native(
        {
            "ncomp": _powers(1, 4),
            "nlayers": [1, 2, 3],
            "sharing": ["dense", "all", "none"],
            "firstdense": [False, True],
            "batchsize": _powers(5, 7),
            "init_seed": SEEDS,
        },
        {"ncomp": [2, 4], "nlayers": [1, 2]},
        {"patience": 20, "check_interval": 10, "max_train_time": 82_800},
        "init_seed",
    ),
    "DeepSVDD": Native(
        {
            "hdim": _powers(4, 9),
            "zdim": _powers(3, 8),
            "nlayers": [3, 4],
            "activation": ["relu", "swish", "tanh"],
            "objective": ["soft-boundary", "one-class"],
            "nu": [0.1, 0.01, 0.5, 0.99],
            "lr_svdd": [1e-3, 1e-4],
            "lr_ae": [1e-3, 1e-4],
            "batch_size": _powers(5, 7),
            "init_seed": SEEDS,
        },
        {"hdim": [32, 16, 64], "zdim": [8, 16]},
        {"iters": 5000, "ae_iters": 5000, "check_every": 30, "ae_check_every": 30, "patience": 10},
        "init_seed",
    ),
    "ocsvm": Native(OCSVM.published_space, {"gamma": OCSVM.search_space["gamma"], "kernel": ["rbf", "sigmoid"]}),
    "lof": Native({"n_neighbors": range(1, 101)}, {"n_neighbors": [20, 5, 10, 50]}),
    "if": Native(IForest.published_space, {"n_estimators": [100]}, seed_keyword="random_state"),
}
ALIASES = {"iforest": "if", "real_nvp": "realnvp"}


class NativeFactory:
    """Makes detectors of one native model, as a class would."""

    def __init__(self, name: str, library: GenerativeAD) -> None:
        wanted = name.lower().removeprefix(NATIVE_PREFIX)
        found = {model.lower(): model for model in NATIVES}.get(ALIASES.get(wanted, wanted))
        if found is None:
            raise ValueError(f"unknown model {name!r}; choose from {', '.join(NATIVE_PREFIX + n for n in NATIVES)}")
        if found not in library.contents["natives"]:
            raise ValueError(
                f"{name} needs the whole pinned library, and Julia {library.contents['julia']} loads only part of it. "
                f"Give a Julia 1.6 as --julia or PYQAD_JULIA."
            )
        self.model, self.library, self.native = found, library, NATIVES[found]
        self.published_space = self.native.published
        self.search_space = {**self.native.published, **self.native.laptop}
        self.search_space.pop("init_seed", None)  # `random_state` stands in
        self._defaults = {key: values[0] for key, values in self.search_space.items()} | dict(self.native.fixed)
        seeds = dict.fromkeys(["random_state", self.native.seed_keyword] if self.native.seed_keyword else [])
        # Upstream swallows unknown keywords, so this signature is all that catches a misspelt one.
        self.__signature__ = Signature(
            [Parameter(key, Parameter.KEYWORD_ONLY, default=value) for key, value in (self._defaults | seeds).items()]
        )
        self.__name__ = NATIVE_PREFIX + found

    def __call__(self, random_state: int | None = None, **parameters: Any) -> "NativeDetector":
        self.__signature__.bind(**parameters)
        seed = {self.native.seed_keyword: random_state} if self.native.seed_keyword else {}
        return NativeDetector(self.library, self.model, self._defaults | seed | parameters)

    def defined_by(self) -> tuple[Any, ...]:
        """What decides its runs: the defaults, the source of upstream's models, and the Julia that calls them."""
        models = sorted((self.library.checkout / "src" / "models").rglob("*.jl"))
        sources = [path.read_bytes() for path in (*models, julia_package() / "src" / "upstream" / "natives.jl")]
        return self.model, self._defaults, sources

    @staticmethod
    def stacking(rows: int, features: int) -> Stacking:
        """One run a task: they are slow, and each is stored as soon as it is done."""
        return Stacking(None, 1, 0.0)


class NativeDetector:
    stacking = staticmethod(NativeFactory.stacking)

    def __init__(self, library: GenerativeAD, model: str, parameters: Mapping[str, Any]) -> None:
        self.library, self.model, self.parameters = library, model, parameters
        self._token = secrets.token_hex(12)
        weakref.finalize(self, library.dropped.append, self._token)

    def fit(self, X: NDArray, y: Any = None, *, X_val: NDArray | None = None) -> Self:
        if X_val is None:
            raise ValueError("upstream's models need the normal validation rows X_val")
        fitted = self.library.request(
            "fit_native", token=self._token, model=self.model, parameters=self.parameters, X=X, X_val=X_val
        )
        self.history_, self.n_iter_, self.n_params_ = fitted["history"], fitted["niter"], fitted["npars"]
        self.stop_reason_ = "time" if fitted["seconds"] > self.parameters.get("max_train_time", float("inf")) else ""
        return self

    def anomaly_score(self, X: NDArray) -> NDArray:
        return self.library.request("score_native", token=self._token, X=X)
