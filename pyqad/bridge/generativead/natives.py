"""GenerativeAD.jl's own models as detectors. julia/src/upstream/natives.jl builds and fits them."""

import secrets
import weakref
from collections.abc import Mapping
from inspect import Parameter, Signature
from typing import Any, NamedTuple, Self

from numpy.typing import NDArray

from pyqad.bridge.generativead.library import GenerativeAD
from pyqad.bridge.locations import julia_package
from pyqad.circuits import SPTN
from pyqad.detectors.baselines import KNN, LOF, OCSVM, IForest
from pyqad.detectors.encoders import DeepSVDD
from pyqad.detectors.flows import MAF, RealNVP
from pyqad.names import NATIVE_PREFIX
from pyqad.protocol import Space, Stacking


class Native(NamedTuple):
    """The hyperparameters of one of upstream's models.

    Attributes
    ----------
    published : dict of lists
        The search space of upstream's scripts.
    laptop : dict of lists
        The parts of that space that the default space replaces with cheaper values.
    fixed : dict, default={}
        Further keywords that upstream's scripts set. A search space of your own may change them.
    seed_keyword : str, default=None
        The keyword through which the model takes its seed.
    """

    published: Space
    laptop: Space
    fixed: Mapping[str, Any] = {}
    seed_keyword: str | None = None


def _published(ours: Any, names: str, **defaults: Any) -> dict[str, Any]:
    """Take the named hyperparameters from the published space of our own version of a model.

    The first value of each is the native model's default. `defaults` moves another value to the front.
    """
    space = {name: ours.published_space[name] for name in names.split()}
    return space | {name: [first, *(v for v in space[name] if v != first)] for name, first in defaults.items()}


FLOW = _published(
    MAF, "nflows hdim nlayers lr batchsize act_loc act_scl bn wreg init_I init_seed", act_scl="tanh", bn=False
)
SMALL_FLOW: Space = {"nflows": [2, 4], "hdim": [16, 32], "lr": [1e-3]}
FLOW_TRAINING = {"patience": 200, "max_train_time": 82_800}
SVDD_RATES = _published(DeepSVDD, "lr", lr=1e-3)["lr"]

NATIVES = {
    "knn": Native(KNN.published_space, {"k": [3, 1, 5, 11, 21]}),
    "MAF": Native(FLOW | _published(MAF, "ordering"), SMALL_FLOW, FLOW_TRAINING, "init_seed"),
    "RealNVP": Native(FLOW | _published(RealNVP, "tanhscaling"), SMALL_FLOW, FLOW_TRAINING, "init_seed"),
    "sptn": Native(
        _published(SPTN, "ncomp nlayers sharing firstdense batchsize init_seed", firstdense=False),
        {"ncomp": [2, 4], "nlayers": [1, 2]},
        {"patience": 20, "check_interval": 10, "max_train_time": 82_800},
        "init_seed",
    ),
    "DeepSVDD": Native(
        {
            **_published(DeepSVDD, "hdim zdim nlayers activation objective nu", objective="soft-boundary", nu=0.1),
            "lr_svdd": SVDD_RATES,
            "lr_ae": SVDD_RATES,
            "batch_size": DeepSVDD.published_space["batchsize"],
            **_published(DeepSVDD, "init_seed"),
        },
        {"hdim": [32, 16, 64], "zdim": [8, 16]},
        {"iters": 5000, "ae_iters": 5000, "check_every": 30, "ae_check_every": 30, "patience": 10},
        "init_seed",
    ),
    "ocsvm": Native(OCSVM.published_space, {"gamma": OCSVM.search_space["gamma"], "kernel": ["rbf", "sigmoid"]}),
    "lof": Native(LOF.published_space, {"n_neighbors": [20, 5, 10, 50]}),
    "if": Native(IForest.published_space, {"n_estimators": [100]}, seed_keyword="random_state"),
}
ALIASES = {"iforest": "if", "real_nvp": "realnvp"}


class NativeFactory:
    """Makes the detectors of one of upstream's models, in the way that a detector's class would.

    Parameters
    ----------
    name : str
        The model's name, such as "native-knn".
    library : GenerativeAD
        The session in which the detectors are fitted.

    Attributes
    ----------
    search_space, published_space : dict of lists
        The default search space, and that of upstream's scripts.
    """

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
        self.search_space.pop("init_seed", None)  # the study's `random_state` is used instead
        self._defaults = {key: values[0] for key, values in self.search_space.items()} | dict(self.native.fixed)
        seeds = dict.fromkeys(["random_state", self.native.seed_keyword] if self.native.seed_keyword else [])
        # Upstream ignores unknown keywords, so only this signature can catch a misspelt one.
        self.__signature__ = Signature(
            [Parameter(key, Parameter.KEYWORD_ONLY, default=value) for key, value in (self._defaults | seeds).items()]
        )
        self.__name__ = NATIVE_PREFIX + found

    def __call__(self, random_state: int | None = None, **parameters: Any) -> "NativeDetector":
        self.__signature__.bind(**parameters)
        seed = {self.native.seed_keyword: random_state} if self.native.seed_keyword else {}
        return NativeDetector(self.library, self.model, self._defaults | seed | parameters)

    def defined_by(self) -> tuple[Any, ...]:
        """Return what decides its runs: the defaults, the source of upstream's models, and our code that calls them."""
        models = sorted((self.library.checkout / "src" / "models").rglob("*.jl"))
        sources = [path.read_bytes() for path in (*models, julia_package() / "src" / "upstream" / "natives.jl")]
        return self.model, self._defaults, sources

    @staticmethod
    def stacking(rows: int, features: int) -> Stacking:
        """Ask for one run in each task, since these runs are slow and each should be stored as soon as it is done."""
        return Stacking(None, 1, 0.0)


class NativeDetector:
    """A detector whose model lives in Julia, and is freed there when this object goes.

    Parameters
    ----------
    library : GenerativeAD
        The session in which it is fitted.
    model : str
        A key of `NATIVES`.
    parameters : dict
        The keywords for upstream's model.
    """

    stacking = staticmethod(NativeFactory.stacking)

    def __init__(self, library: GenerativeAD, model: str, parameters: Mapping[str, Any]) -> None:
        self.library, self.model, self.parameters = library, model, parameters
        self._token = secrets.token_hex(12)
        weakref.finalize(self, library.dropped.append, self._token)

    def fit(self, X: NDArray, y: Any = None, *, X_val: NDArray | None = None) -> Self:
        """Fit upstream's model on the rows `X`, with the normal validation rows `X_val` for early stopping."""
        if X_val is None:
            raise ValueError("upstream's models need the normal validation rows X_val")
        fitted = self.library.request(
            "fit_native", token=self._token, model=self.model, parameters=self.parameters, X=X, X_val=X_val
        )
        self.history_, self.n_iter_, self.n_params_ = fitted["history"], fitted["niter"], fitted["npars"]
        self.stop_reason_ = "time" if fitted["seconds"] > self.parameters.get("max_train_time", float("inf")) else ""
        return self

    def anomaly_score(self, X: NDArray) -> NDArray:
        """Return one score for each row; higher is more anomalous."""
        return self.library.request("score_native", token=self._token, X=X)
