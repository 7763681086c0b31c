"""Bringing the model files of earlier formats up to the current one, so that they give the scores which they gave."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from pyqad.detectors.flows import MAF
from pyqad.detectors.model_files import TABLE, State, nest, unnest
from pyqad.scaling import Scaler

DENSITIES = ("maf", "realnvp", "sptn", "spn", "ffjord", "planarflow", "radialflow")
NEURAL = (*DENSITIES, "deepsvdd", "autoencoder", "pca")
FORMAT_2_NODE_DEFAULTS: dict[str, dict[str, Any]] = {"ffjord": {"hdim": 64}, "realnvp": {"tanhscaling": False}}
FORMAT_2_EVIDENCE = "evidence2"  # the group in which a migrated `AutoDetector` has its evidence


def migrated(version: int, header: dict[str, Any], state: State) -> tuple[dict[str, Any], State]:
    """The header and the state of a file of this version, as the current version has them."""
    if version < 2:
        # The calibration's scores were an attribute, and there were neither fences nor the table's own rows.
        state = {name.replace("attributes/calibration_", "calibration/ranking/scores"): a for name, a in state.items()}
    return _from_version_2(header, state) if version < 3 else (header, state)


def _from_version_2(recipe: dict[str, Any], state: State) -> tuple[dict[str, Any], State]:
    name, parameters = recipe["model"], dict(recipe["parameters"])
    model = parameters["detector"]["model"] if name == TABLE else name
    if model == "autodetector":
        # A calibration that was still to be made would take fits of today's AutoDetector, whose scores differ.
        state = {key: each for key, each in state.items() if not key.startswith("calibration/rows/")}
    if name == TABLE and model != TABLE:
        parameters["detector"], inner = _from_version_2(parameters["detector"], unnest("detector", state))
        state = {key: each for key, each in state.items() if not key.startswith("detector/")} | nest("detector", inner)
    elif name == "autodetector":
        groups = ("flow0/", "flow1/", "normal/", "anomalous/", "evidence/")
        state = {f"{FORMAT_2_EVIDENCE}/{key}" if key.startswith(groups) else key: each for key, each in state.items()}
    elif name in NEURAL:
        parameters |= {"schedule": "constant"} | ({"warp": 0.0, "ranking": "model"} if name in DENSITIES else {})
    if parameters.get("network"):  # its nodes name only the settings that were given
        nodes = json.loads(parameters["network"])
        nodes = [[*node, FORMAT_2_NODE_DEFAULTS.get(given.get("flow"), {}) | given] for *node, given in nodes]
        parameters["network"] = json.dumps(nodes)
    return recipe | {"parameters": parameters}, state


class Format2Evidence:
    """The terms that an `AutoDetector` of the formats 1 and 2 weighs. They can be computed, but not fitted."""

    def __init__(self, state: State, features: int, device: str) -> None:
        self._state = state
        self._flows = [MAF(ordering="random", device=device) for _ in range(2)]
        for index, flow in enumerate(self._flows):
            flow.set_model_state(unnest(f"flow{index}", state), features)
        self._normal = _Distances(**unnest("normal", state))
        self._anomalous = _Distances(**fields) if (fields := unnest("anomalous", state)) else None
        self._metric, self._rims, self._scale = (state[f"evidence/{name}"] for name in ("metric", "rims", "flow_scale"))

    def get_state(self) -> State:
        return nest(FORMAT_2_EVIDENCE, self._state)

    def terms(self, X: NDArray) -> NDArray:
        scaled = cast(Scaler, self._flows[0].scorer_.scaler).standardise_for_distances(X)
        placed = scaled @ self._metric
        rims = [np.log1p(10 * np.square(scaled @ rim).mean(1)) / 2 for rim in self._rims]
        flows = (-np.mean([flow.scorer_.score(X) for flow in self._flows], 0) - self._scale[0]) / self._scale[1]
        closeness = [] if self._anomalous is None else [-self._anomalous.terms(placed)[:, :2]]
        return np.column_stack([self._normal.terms(placed), *rims, np.arcsinh(flows), *closeness])


@dataclass(frozen=True)
class _Distances:
    rows: NDArray
    floor: NDArray
    sparsity: NDArray

    def terms(self, X: NDArray) -> NDArray:
        """The log-distance to the very nearest rows, to a ring of 32, and among the nearest ten."""
        distances, indices = self._index.kneighbors(X)
        picks = np.arange(distances.shape[1] - 1) + (distances[:, :1] ** 2 < 1e-10 * X.shape[1])  # never the row itself
        if len(self.rows) > 1:
            distances, indices = np.take_along_axis(distances, picks, 1), np.take_along_axis(indices, picks, 1)
        logs = np.log(distances**2 + self.floor) / 2
        weights = np.arange(1, logs.shape[1] + 1) ** -1.5
        return np.column_stack([logs @ (weights / weights.sum()), logs.mean(1), self.sparsity[indices[:, :10]].mean(1)])

    @cached_property
    def _index(self) -> Any:
        from sklearn.neighbors import NearestNeighbors  # slow to import, and every load comes through this module

        algorithm = "kd_tree" if self.rows.shape[1] <= 6 else "brute"
        return NearestNeighbors(n_neighbors=min(33, len(self.rows)), algorithm=algorithm).fit(self.rows)
