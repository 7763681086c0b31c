"""A fitted detector's state as named arrays, which is what a model file holds."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from numbers import Number
from os import PathLike
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from pyqad.detectors import files
from pyqad.errors import FitError, lack_of_memory_as_fit_error

State = dict[str, NDArray]
FREE_AFTER_FIT = ("alpha", "device")  # these change nothing that was learnt


def nest(prefix: str, state: Mapping[str, Any]) -> State:
    return {f"{prefix}/{name}": np.asarray(value) for name, value in state.items()}


def unnest(prefix: str, state: State) -> State:
    return {name.partition("/")[2]: value for name, value in state.items() if name.startswith(f"{prefix}/")}


def _same(now: Any, then: Any) -> bool:
    """Pickling keeps one object one, but makes new numbers and texts."""
    return now is then or (isinstance(then, Number | str | tuple | list) and type(now) is type(then) and now == then)


class StatefulDetector(BaseEstimator, ABC):
    """What all of pyqad's detectors share: knowing whether they are fitted, and being saved."""

    # Fitted attributes that are numbers, text or arrays. Each is saved if it is there.
    _plain_state: ClassVar[tuple[str, ...]] = ()
    _fitted_parameters: dict[str, Any]

    @abstractmethod
    def _get_own_state(self) -> State: ...

    @abstractmethod
    def _set_own_state(self, state: State) -> None: ...

    def save(self, path: str | PathLike[str]) -> None:
        """Write an HDF5 file that `pyqad.load` reads."""
        files.save(self, path)

    def get_state(self) -> State:
        self._require_fit()
        now = self.get_params(deep=False)
        if changed := [name for name, value in self._fitted_parameters.items() if not _same(now[name], value)]:
            raise ValueError(f"{changed[0]} was set after the fit; fit again before saving")
        plain = {name: getattr(self, name) for name in ("n_features_in_", *self._plain_state) if hasattr(self, name)}
        if hasattr(self, "feature_names_in_"):
            plain["feature_names_in_"] = self.feature_names_in_.astype(str)
        return nest("attributes", plain) | self._get_own_state()

    def set_state(self, state: State) -> None:
        self._forget_fit()
        for name, value in unnest("attributes", state).items():
            if name == "feature_names_in_":
                self.feature_names_in_: NDArray = value.astype(object)
            elif name in ("n_features_in_", *self._plain_state):
                setattr(self, name, value if value.ndim else value.item())
        self._set_own_state(state)
        self._mark_fitted()

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fitted_parameters")

    def _mark_fitted(self) -> None:
        self._fitted_parameters = {
            name: value for name, value in self.get_params(deep=False).items() if name not in FREE_AFTER_FIT
        }

    def _forget_fit(self) -> None:
        """A refit that fails must not leave the old model answering for the new table."""
        for name in [name for name in vars(self) if name == "_fitted_parameters" or name.endswith("_")]:
            delattr(self, name)

    @contextmanager
    def _fitting(self) -> Iterator[None]:
        """Around a fit, or a part of it. After a `FitError`, any use of the detector gives the reason."""
        try:
            with lack_of_memory_as_fit_error():
                yield
        except FitError as error:
            self.failure_ = str(error)
            raise

    def _require_fit(self) -> None:
        if hasattr(self, "failure_"):
            raise FitError(f"this {type(self).__name__} is not fitted, because its fit failed: {self.failure_}")
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"this {type(self).__name__} is not fitted yet; call fit first")
