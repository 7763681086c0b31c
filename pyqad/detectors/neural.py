"""The detectors that train in stacks: their shared hyperparameters, and the way from tables to stacks and back."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, fields, replace
from numbers import Integral, Real
from time import perf_counter
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray

from pyqad.detectors.base import ValidatingDetector, checked_training_rows, checked_validation_rows
from pyqad.detectors.model_files import State, nest, nest_fields, unnest
from pyqad.detectors.partition import HoldOut, Partition, given_sizes
from pyqad.detectors.repeats import Repeats
from pyqad.detectors.scorer import Scorer, score_together
from pyqad.detectors.training_table import Preparation, TrainingTable, scaler_from_state
from pyqad.errors import FitError, lack_of_memory_as_fit_error
from pyqad.intervals import LIKELIHOOD, Interval, as_interval, kept_ranks
from pyqad.models.base import Architecture
from pyqad.models.layers import ACTIVATIONS
from pyqad.protocol import Outcome, Space, Stacking
from pyqad.scaling import SAMPLE_ROWS, thin, whitening
from pyqad.sklearn_private import COUNT, COUNT_OR_ZERO, NON_NEGATIVE, POSITIVE, Range, StrOptions
from pyqad.training.devices import (
    SECONDS_PER_PRODUCT,
    default_torch_state,
    floats_per_member,
    members_per_stack,
    require_memory,
    resolve_device,
)
from pyqad.training.lanes import Lane, Waiting
from pyqad.training.loop import train
from pyqad.training.members import Member, Recipe, Shape
from pyqad.training.schedule import Work, run_all

ACTIVATION = StrOptions(set(ACTIVATIONS))
DEGREES_OF_FREEDOM = 5  # of the reference density, whose tails must be heavy for the ratio to fall far from the data
AFTER_TRAINING = {"alpha", "reference", "reference_power", "jacobian"}  # the parameters that training does not read
REFERENCES: Space = {"reference": [0.0, 0.4, -1.0, 2.0, -3.0], "reference_power": [-1.0, 1.0]}
# However many configurations are drawn from this, they train only two models.
DEFAULT_TRAINING: Space = {**REFERENCES, "warp": [1.0, 0.0], "jacobian": [0.4, 1.0]}
PUBLISHED_TRAINING: Space = {
    "batchsize": [32, 64, 128],
    "init_seed": range(1, 10**8 + 1),
    "schedule": ["constant"],
    "max_iter": [10_000],
    "noise": [0.0],
    "warmup": [0],
    "stop_on": ["likelihood"],
    "check_interval": [10],
    "patience": [20],
}
PUBLISHED_DENSITY: Space = {**PUBLISHED_TRAINING, "warp": [0.0], "ranking": ["model"]}
UNWATCHED_STEPS = 50  # between the checks of a fit that does not stop early, which only look for divergence
# One call on a GPU takes stacks of any shapes, up to this many fits and this many of their weights.
GPU_FITS, GPU_WEIGHTS = 512, 1 << 29
NOISE_PER_CROWDING, LEAST_NOISE, MOST_NOISE = 0.7, 0.02, 0.5


@dataclass(kw_only=True, eq=False, repr=False)
class NeuralDetector(ValidatingDetector, ABC):
    """A detector whose model is a PyTorch module that trains in a stack, under the quantile-interval loss.

    Parameters
    ----------
    interval : tuple of two floats
        The loss ranks each batch by ascending score, and keeps the rows between these two quantiles. (0, 1) keeps
        all rows, which for a density is maximum likelihood.
    warmup : int
        The most steps that train on all rows before the interval applies. The warm-up ends sooner when it stops
        gaining, and at half of `max_iter` or of `max_train_time`. The thesis has 0.
    stop_on : {"loss", "likelihood"}
        What early stopping watches: the interval's own loss, or the likelihood of all rows, as in the thesis.
    batchsize : int
        The rows of one training step. They are drawn with replacement.
    lr : float
        The learning rate of Adam.
    schedule : {"constant", "linear"}
        Whether the learning rate stays the same, or falls in a straight line to zero at `max_iter`.
    wreg : float
        The weight decay per step. As in GenerativeAD.jl, it is not multiplied by `lr`.
    noise : float or None
        The standard deviation of the noise that is added to the scaled training rows. It keeps the model from
        collapsing onto discrete or constant columns, and guards against overfitting. None takes
        0.7 · √(features / rows), within the limits 0.02 and 0.5.
    max_iter : int
        The most training steps.
    max_train_time : float or None
        The most seconds of training. A member of a stack is charged its share of the stack's time.
    check_interval : int or None
        The steps between two checks on the validation rows. None chooses enough to keep checking a small part of
        the fit.
    patience : int or None
        Training stops after this many checks with no gain, and goes back to the best weights. None runs exactly
        `max_iter` steps and keeps the last weights.
    init_seed : int or None
        A separate seed for the initial weights. If only one of this and `random_state` is given, it serves as both.
    device : str
        Where the model runs: "cpu", "cuda", "cuda:N", or "auto". That takes a GPU, if there is one, for a fit or a
        table that would keep a core busy for more than a few seconds.
    dtype : {"float32", "float64"}
        The precision of the weights.

    Attributes
    ----------
    history_ : dict of ndarray
        "training_loss" at each step, and "validation_loss" at each step in "validation_loss_step".
    n_iter_ : int
        The training steps that were taken.
    n_params_ : int
        The number of trained weights.
    stop_reason_ : {"patience", "max_iter", "time"}
        Why the training ended.
    """

    interval: Interval = LIKELIHOOD
    warmup: int = 5000
    stop_on: str = "loss"
    batchsize: int = 128
    lr: float = 1e-3
    schedule: str = "constant"
    wreg: float = 0.0
    noise: float | None = 0.02
    max_iter: int = 10_000
    max_train_time: float | None = None
    check_interval: int | None = None
    patience: int | None = 20
    init_seed: int | None = None
    device: str = "auto"
    dtype: str = "float32"

    _plain_state: ClassVar[tuple[str, ...]] = (*ValidatingDetector._plain_state, "n_iter_", "n_params_", "stop_reason_")
    _parameter_constraints: ClassVar[dict[str, Any]] = ValidatingDetector._parameter_constraints | {
        "interval": "no_validation",  # as_interval gives the better message
        "warmup": [COUNT_OR_ZERO],
        "stop_on": [StrOptions({"likelihood", "loss"})],
        "batchsize": [COUNT],
        "lr": [POSITIVE],
        "wreg": [Range(Real, 0, 1, closed="left")],
        "schedule": [StrOptions({"constant", "linear"})],
        "noise": [NON_NEGATIVE, None],
        "max_iter": [COUNT],
        "max_train_time": [Range(Real, 0, np.inf, closed="right"), None],
        "check_interval": [COUNT, None],
        "patience": [COUNT, None],
        "init_seed": [COUNT_OR_ZERO, None],
        "device": [str, torch.device],
        "dtype": [StrOptions({"float32", "float64"})],
    }

    @abstractmethod
    def _architecture(self, features: int) -> Architecture: ...

    @staticmethod
    def fit_stack(detectors: Sequence[NeuralDetector], Xs: Sequence[Any], X_vals: Sequence[Any]) -> list[Outcome]:
        """Fit each detector on its table. Those whose models have the same shape train as one stack."""
        return fit_in_stacks(detectors, Xs, X_vals)

    def stacking(self, rows: int, features: int) -> Stacking:
        """Tell a study's planner which fits on a table of this size can share a stack, and what one costs."""
        shape = self._shape(*given_sizes(rows, rows // 3), features)
        footprint = shape.architecture.footprint(features)
        key: Hashable = shape, self._is_narrow()
        members = members_per_stack(footprint, self.batchsize, shape.device)
        if shape.device.type != "cpu":
            key, members = shape.device, min(GPU_FITS, max(1, GPU_WEIGHTS >> footprint.parameters.bit_length()))
        arithmetic = self._arithmetic_seconds(shape, rows)
        return Stacking(key, members, 1e-4 * self._likely_steps(rows) + arithmetic, self._training(), arithmetic)

    @staticmethod
    def score_ahead(detectors: Sequence[NeuralDetector], tables: Sequence[Sequence[NDArray]]) -> None:
        """Score each fitted detector's tables in stacks, where that pays, so that it has the answers when asked."""
        score_together([detector.scorer_ for detector in detectors], tables)

    def _likely_steps(self, rows: int) -> int:
        return self.max_iter if self.patience is None else min(self.max_iter, 300 + rows)

    def _arithmetic_seconds(self, shape: Shape, rows: int) -> float:
        products = shape.batchsize * shape.architecture.footprint(shape.features).products_per_row
        return SECONDS_PER_PRODUCT * self._likely_steps(rows) * products

    def _fitted_scorer(self) -> Scorer:
        self._require_fit()
        return self.scorer_

    def _score_rows(self, X: NDArray) -> NDArray:
        return self.scorer_.score(X)

    def get_model_state(self) -> State:
        """Return only the weights and the scaling, for a detector that keeps this one as a part."""
        weights = {name: tensor.numpy() for name, tensor in self.scorer_.model.state_dict().items()}
        return nest("weights", weights) | nest_fields("scaler", self.scorer_.scaler)

    @default_torch_state()
    def set_model_state(self, state: State, features: int) -> None:
        """Take back what `get_model_state` gave, for a table with so many features."""
        shape = self._shape(1, 1, features)
        model = shape.architecture.build(torch.zeros(features, 1), np.random.default_rng(0)).to(shape.dtype)
        model.load_state_dict({name: torch.from_numpy(array) for name, array in unnest("weights", state).items()})
        self.scorer_ = Scorer(model, scaler_from_state(unnest("scaler", state)), shape, self.device)

    def _get_own_state(self) -> State:
        return super()._get_own_state() | self.get_model_state() | nest("history", self.history_)

    def _set_own_state(self, state: State) -> None:
        super()._set_own_state(state)
        self.set_model_state(state, self.n_features_in_)
        self.history_ = unnest("history", state)

    def _architecture_from_fields[A: Architecture](self, kind: type[A], **derived: Any) -> A:
        """Make an architecture. Each field that is not given in `derived` takes the hyperparameter of the same name."""
        return kind(**{f.name: getattr(self, f.name) for f in fields(kind) if f.name not in derived}, **derived)

    def _is_narrow(self) -> bool:
        """Whether the backward pass over the kept rows is so much cheaper that they deserve their own stack."""
        return self.batchsize >= 256 and 2 * len(kept_ranks(self._batch_interval(), self.batchsize)) < self.batchsize

    def _shape(self, rows: int, validation_rows: int, features: int) -> Shape:
        self._validate_params()
        as_interval(self.interval)
        architecture = self._architecture(features)
        calibration_rows = min(len(kept_ranks(self._preparation().kept, rows)), architecture.calibration_rows)
        # Checks are spaced so that they cost a small part of the steps between them. The interval is rounded to
        # a power of two, so that tables of similar size get the same one and can share a stack.
        checked = (self.patience is not None) * validation_rows * architecture.validation_cost + calibration_rows
        automatic = 10 * 2 ** max(0, math.ceil(math.log2(max(1, checked) / (5 * self.batchsize))))
        if self.patience is None and not calibration_rows:
            automatic = max(automatic, UNWATCHED_STEPS)
        return Shape(
            architecture,
            features,
            batchsize=int(self.batchsize),
            check_interval=int(self.check_interval or automatic),
            max_iter=int(self.max_iter),
            max_train_time=self.max_train_time or math.inf,
            calibration_rows=calibration_rows,
            dtype=getattr(torch, self.dtype),
            device=resolve_device(self.device, cpu_seconds=0),  # `fit_in_stacks` moves enough work to a GPU
        )

    def _preparation(self) -> Preparation:
        return Preparation(self.dtype)

    def _batch_interval(self) -> Interval:
        """The interval that applies to each batch, by the model's own ranks."""
        return as_interval(self.interval)

    def _recipe(self, rows: int, features: int) -> Recipe:
        fitting_noise = np.clip(NOISE_PER_CROWDING * math.sqrt(features / rows), LEAST_NOISE, MOST_NOISE)
        return Recipe(
            lr=float(self.lr),
            wreg=float(self.wreg),
            noise=float(fitting_noise if self.noise is None else self.noise),
            patience=self.patience,
            interval=self._batch_interval(),
            stop_on=as_interval(self.interval) if self.stop_on == "loss" else LIKELIHOOD,
            warmup=int(self.warmup),
            anneals=self.schedule == "linear",
        )

    def _training(self, *ignored: str) -> Hashable:
        """A key that is equal for detectors which differ only in these, and in what they do with a trained model."""
        unread = AFTER_TRAINING.union(ignored)
        values = (value for name, value in self.get_params(deep=False).items() if name not in unread)
        return type(self), *(value if isinstance(value, Hashable) else repr(value) for value in values)

    def _adopt(self, member: Member, scorer: Scorer, table: TrainingTable) -> None:
        self.scorer_ = scorer
        self.history_ = member.history()
        self.n_iter_ = member.steps
        self.n_params_ = member.model.count_parameters()
        self.stop_reason_ = member.stop_reason
        self._prepare_calibration(table.rows, memorised=self._memorises(len(table.train)))
        self._mark_fitted()

    def _memorises(self, rows: int) -> bool:
        """Whether the trained model is likely to score its training rows higher than new ones.

        In trials that began to show where the visits to each row, times the weights per row, passed 1.
        """
        visits = self.n_iter_ * self.batchsize / rows
        return visits >= 1 and visits * self.n_params_ / rows >= 1


@dataclass(kw_only=True, eq=False, repr=False)
class DensityDetector(NeuralDetector, ABC):
    """A detector whose model is a normalised density p.

    Parameters
    ----------
    warp : float
        How far each column is bent towards the normal scores of its ranks before the model sees it, from 0 to 1. The
        map is a bijection, and its Jacobian is part of the density. With 0 the columns are only standardised.
    ranking : {"auto", "model", "broad", "both"}
        Who ranks the rows for `interval`. With "model" the model ranks each batch, as in the thesis. With "broad" a
        score that is too smooth to learn a few anomalies ranks the training table once, and only the rows inside the
        interval are trained on. "both" does the one and then the other, with no warm-up. "auto" is "both" for an
        interval that ends at 1, and "model" for any other.
    jacobian : float
        The weight of the columns' Jacobian in the score. Below 1, a value counts as less unusual for lying where its
        column is spread thin, and the score is no longer a normalised density.
    reference : float
        With a weight other than 0, the score is log p − reference · log q, where q is a broad Student's t around the
        training rows. Positive weights find anomalies in the gaps of the data, and negative ones at its rim.
    reference_power : float
        The covariance of q is that of the training rows, raised to this power. 0 makes q a sphere.
    """

    warp: float = 1.0
    ranking: str = "auto"
    jacobian: float = 1.0
    reference: float = 0.0
    reference_power: float = 1.0
    lr: float = 5e-3
    schedule: str = "linear"
    noise: float | None = None
    max_iter: int = 1500
    patience: int | None = None

    _plain_state: ClassVar[tuple[str, ...]] = (*NeuralDetector._plain_state, "whitening_")
    _parameter_constraints: ClassVar[dict[str, Any]] = NeuralDetector._parameter_constraints | {
        "warp": [Range(Real, 0, 1, closed="both")],
        "ranking": [StrOptions({"auto", "model", "broad", "both"})],
        "jacobian": [Range(Real, 0, 1, closed="both")],
        "reference": [Range(Real, None, None, closed="neither")],
        "reference_power": [Range(Real, -2, 2, closed="both")],
    }

    def sample(self, n: int = 1, random_state: int | np.random.Generator | None = None) -> NDArray:
        """Draw rows from the density.

        Parameters
        ----------
        n : int, default=1
            The number of rows.
        random_state : int, Generator or None, default=None
            The seed of the draw. None uses the detector's own.

        Returns
        -------
        ndarray of shape (n, features)
            The rows, in the units of the training table.
        """
        if not isinstance(n, Integral) or n < 1:
            raise ValueError(f"n must be a positive integer; got {n!r}")
        seed = self.random_state if random_state is None else random_state
        return self._fitted_scorer().sample(int(n), np.random.default_rng(seed))

    def _node_architecture(self, features: int) -> Architecture:
        """The architecture with which a flow serves as a `Transform` of `pyqad.nodes`."""
        self._validate_params()
        return self._architecture(features)

    def _preparation(self) -> Preparation:
        interval = as_interval(self.interval)
        by_model = self.ranking == "model" or (self.ranking == "auto" and interval[1] < 1)
        return Preparation(self.dtype, float(self.warp), LIKELIHOOD if by_model else interval)

    def _batch_interval(self) -> Interval:
        return LIKELIHOOD if self.ranking == "broad" else super()._batch_interval()

    def _recipe(self, rows: int, features: int) -> Recipe:
        recipe = super()._recipe(rows, features)
        # In a warm-up the model would learn the anomalies that the broad score has missed.
        return recipe if self._preparation().kept == LIKELIHOOD else replace(recipe, warmup=0)

    def _adopt(self, member: Member, scorer: Scorer, table: TrainingTable) -> None:
        if self.reference:
            self.whitening_ = whitening(thin(table.train, SAMPLE_ROWS), self.reference_power)
        super()._adopt(member, scorer, table)

    def _score_rows(self, X: NDArray) -> NDArray:
        scores = self.scorer_.score(X, self.jacobian)
        if hasattr(self, "whitening_"):
            for part in self.scorer_.chunks(len(X)):
                white = self.scorer_.scaler.transform(X[part])[0] @ self.whitening_
                scores[part] -= self.reference * student_log_density(white)
        return scores


def student_log_density(white: NDArray) -> NDArray:
    """The log-density of a spherical Student's t, up to a constant."""
    squares = np.einsum("ij,ij->i", white, white)
    return -(white.shape[1] + DEGREES_OF_FREEDOM) / 2 * np.log1p(squares / DEGREES_OF_FREEDOM)


@dataclass(eq=False)
class Job:
    """One detector's fit, from its checked input to its outcome."""

    detector: NeuralDetector
    X: NDArray
    validation: NDArray | HoldOut  # the rows that were given for it, or those of `X` that are held out
    seeds: list[np.random.SeedSequence]  # of the batches and of the weights
    shape: Shape
    origin: Hashable  # equal for fits that are the same until their intervals apply
    followers: list[Job] = field(default_factory=list)  # they would train the very same model, so they take this one
    outcome: Outcome | None = None

    @classmethod
    def check(cls, detector: NeuralDetector, X: Any, X_val: Any, repeats: dict[int, Repeats]) -> Job:
        """Check the input and split the rows. `repeats` keeps each table's analysis for the other fits on it."""
        detector._validate_params()
        origin = training_key(detector, X, X_val, "interval")
        table, X = id(X), checked_training_rows(detector, X, minimum=2)
        split_seed, *seeds = _seeds(detector)
        validation: NDArray | HoldOut
        if X_val is None:
            if table not in repeats:
                repeats[table] = Repeats.of(X)
            validation = HoldOut.draw(repeats[table], detector.validation_fraction, np.random.default_rng(split_seed))
            if detector.patience is None:
                validation = validation.without_stopping()
            sizes = len(validation.train), len(validation.stopping)
        else:
            validation = checked_validation_rows(detector, X_val)
            sizes = given_sizes(len(X), len(validation))
        shape = detector._shape(*sizes, X.shape[1])
        require_memory(shape.architecture.footprint(shape.features), shape.batchsize, shape.dtype, shape.device)
        return cls(detector, X, validation, seeds, shape, (origin, detector._preparation()))

    def finish(self, member: Member, table: TrainingTable, seconds: float) -> None:
        if member.stop_reason == "diverged" or not all(p.isfinite().all() for p in member.model.parameters()):
            advice = f"try a learning rate below {member.recipe.lr:g}"
            self.fail(FitError(f"training diverged by step {member.steps}; {advice}"), seconds)
            return
        scorer = Scorer(member.model, table.scaler, self.shape, self.detector.device)
        scorer.memo.users = 1 + len(self.followers)
        for job in (self, *self.followers):
            started = perf_counter()
            job.detector._adopt(member, scorer, table)
            job.outcome = Outcome(seconds + perf_counter() - started)

    def fail(self, error: Exception, seconds: float) -> None:
        for job in (self, *self.followers):
            job.outcome = _failed(job.detector, error, seconds)

    def start(self, tables: dict[Hashable, TrainingTable]) -> tuple[Member, TrainingTable]:
        detector = self.detector
        batch_rng, weight_rng = map(np.random.default_rng, self.seeds)
        X, validation = self.X, self.validation
        if (key := (id(X), id(validation), detector._preparation())) not in tables:
            rows = validation.of(X) if isinstance(validation, HoldOut) else Partition.of_given(X, validation)
            tables[key] = TrainingTable.prepare(rows, detector._preparation())
        table = tables[key]
        initial_rows = torch.from_numpy(thin(table.train, SAMPLE_ROWS).T).float()
        model = self.shape.architecture.build(initial_rows, weight_rng)
        recipe = detector._recipe(*table.train.shape)
        return Member(model, table.train, table.validation, batch_rng, recipe, self.origin), table


def training_key(detector: Any, X: Any, X_val: Any, *ignored: str) -> Hashable:
    """A key that is equal for fits which would train the very same model. That of an unseeded fit equals no other."""
    return (id(X), id(X_val), detector._training(*ignored)) if isinstance(detector.random_state, int) else object()


@default_torch_state()
def fit_in_stacks(detectors: Sequence[NeuralDetector], Xs: Sequence[Any], X_vals: Sequence[Any]) -> list[Outcome]:
    """Group the fits by shape, train each group in stacks that fit in memory, and return one outcome for each."""
    checked: list[Job | Outcome] = []
    leaders: dict[object, Job] = {}
    repeats: dict[int, Repeats] = {}
    for detector, X, X_val in zip(detectors, Xs, X_vals, strict=True):
        detector._forget_fit()
        try:
            with lack_of_memory_as_fit_error():
                job = Job.check(detector, X, X_val, repeats)
        except (ValueError, TypeError, FitError) as error:
            checked.append(_failed(detector, error, 0.0))
        else:
            checked.append(job)
            if (leader := leaders.setdefault(training_key(detector, X, X_val), job)) is not job:
                leader.followers.append(job)
    free = [job for job in leaders.values() if job.detector.device == "auto"]
    _move(free, resolve_device("auto", sum(job.detector._arithmetic_seconds(job.shape, len(job.X)) for job in free)))
    _fit_jobs(list(leaders.values()))
    return [each if isinstance(each, Outcome) else each.outcome for each in checked]  # type: ignore[misc]


def _move(jobs: Sequence[Job], device: torch.device) -> None:
    for job in jobs:
        job.shape = replace(job.shape, device=device)


def _fit_jobs(jobs: Sequence[Job]) -> None:
    groups: dict[tuple[Shape, bool], list[Job]] = defaultdict(list)
    for job in jobs:
        groups[job.shape, job.detector._is_narrow()].append(job)
    works: dict[torch.device, list[Work]] = defaultdict(list)
    for (shape, _), alike in groups.items():
        footprint = shape.architecture.footprint(shape.features)
        stacks = math.ceil(len(alike) / members_per_stack(footprint, shape.batchsize, shape.device))
        size = shape.dtype.itemsize * floats_per_member(footprint, shape.batchsize)
        for index in range(stacks):
            stack = alike[index * len(alike) // stacks : (index + 1) * len(alike) // stacks]
            works[shape.device].append(Work(stack, _fit_stack, size))
    crowded_out = []
    for device, own in works.items():
        for job, error in run_all(own, device):
            if not isinstance(error, MemoryError):
                job.fail(error, 0.0)
            elif device.type != "cpu" and job.detector.device == "auto":  # other programs may have filled the GPU
                crowded_out.append(job)
            else:
                job.fail(FitError(f"not enough memory: {error}"), 0.0)
    if crowded_out:
        _move(crowded_out, torch.device("cpu"))
        _fit_jobs(crowded_out)


def _fit_stack(jobs: Sequence[Job], lane: Lane) -> Waiting[None]:
    started = perf_counter()
    shared: dict[Hashable, TrainingTable] = {}
    members, tables = zip(*(job.start(shared) for job in jobs), strict=True)
    set_up = (perf_counter() - started) / len(jobs)
    yield from train(members, jobs[0].shape, lane)
    for job, member, table in zip(jobs, members, tables, strict=True):
        job.finish(member, table, set_up + member.seconds)


def _seeds(detector: NeuralDetector) -> list[np.random.SeedSequence]:
    """Independent streams for the hold-out, the batches and the weights. No global state is touched."""
    state, init_seed = detector.random_state, detector.init_seed
    seed = int(state.randint(2**31)) if isinstance(state, np.random.RandomState) else state
    batch_seed = init_seed if seed is None else seed
    seeds = [batch_seed, batch_seed, batch_seed if init_seed is None else init_seed]
    return [np.random.SeedSequence(s, spawn_key=[i]) for i, s in enumerate(seeds)]


def _failed(detector: NeuralDetector, error: Exception, seconds: float) -> Outcome:
    if isinstance(error, FitError):
        detector.failure_ = str(error)
    return Outcome(seconds, error)
