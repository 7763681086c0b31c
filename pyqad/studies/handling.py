"""How every host treats a detector: what it hands over, and what it reads back after a fit."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyqad.protocol import Detector, Outcome, attempt
from pyqad.scaling import thin


def handed_over(detector: Detector, X: NDArray) -> NDArray:
    """The host keeps using its rows, so a detector that may write into its input gets a copy."""
    return X if type(detector).__module__.startswith("pyqad.") else X.copy()


def show_anomalies(detector: Detector, outcome: Outcome, anomalies: NDArray) -> Outcome:
    """After a fit, give the validation anomalies to a detector that asks for labels."""
    wanted = thin(anomalies, getattr(detector, "max_labels", 0))
    if outcome.error is not None or not len(wanted):
        return outcome
    seconds, error = attempt(detector.learn_anomalies, wanted.copy())  # type: ignore[attr-defined]
    return Outcome(outcome.seconds + seconds, error)


def summary_of(detector: Detector) -> dict[str, Any]:
    steps = getattr(detector, "n_iter_", None)
    return {
        "npars": int(getattr(detector, "n_params_", None) or 0),
        "niter": 0 if steps is None else int(np.max(steps)),
        "stop_reason": str(getattr(detector, "stop_reason_", "")),
    }


def history_of(detector: Detector) -> dict[str, NDArray]:
    """`history_` as named numeric vectors. A plain sequence is the training loss."""
    history = getattr(detector, "history_", None)
    if history is None:
        return {}
    named = history if isinstance(history, Mapping) else {"training_loss": history}
    vectors = {str(name).replace("/", "."): np.ravel(values) for name, values in named.items()}
    return {name: values for name, values in vectors.items() if values.dtype.kind in "iuf"}
