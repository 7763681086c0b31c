"""The table of pyqad's own models.

A new model needs one entry here. The names that studies and commands accept, the exports of `pyqad`, the flows of
`pyqad.nodes`, the names in model files and Julia's model types all follow from it. After a change to the table, run
`scripts/sync`, which writes the parts that are not Python.
"""

from importlib import import_module
from typing import Any, NamedTuple


class Entry(NamedTuple):
    """One model. Its class is imported only when it is asked for."""

    name: str  # of its class; studies and commands take it in any letter case
    module: str
    # Raise this whenever the model's numbers change. Studies then do its runs again, and analyses leave out the old
    # ones. tests/test_revisions.py fails until you do.
    revision: int
    aliases: tuple[str, ...] = ()
    is_flow: bool = False  # it is a bijection, and so can be a `Transform` in a composed network

    def load(self) -> Any:
        return getattr(import_module(self.module), self.name)


ENTRIES = (
    Entry("AutoDetector", "pyqad.detectors.auto", revision=2, aliases=("auto",)),
    Entry("MAF", "pyqad.detectors.flows", revision=2, is_flow=True),
    Entry("RealNVP", "pyqad.detectors.flows", revision=2, aliases=("real_nvp",), is_flow=True),
    Entry("NSF", "pyqad.detectors.flows", revision=1, is_flow=True),
    Entry("SPTN", "pyqad.circuits", revision=2),
    Entry("FFJORD", "pyqad.detectors.flows", revision=2, is_flow=True),
    Entry("PlanarFlow", "pyqad.detectors.flows", revision=2, aliases=("planar",), is_flow=True),
    Entry("RadialFlow", "pyqad.detectors.flows", revision=2, aliases=("radial",), is_flow=True),
    Entry("SPN", "pyqad.circuits", revision=2),
    Entry("CellNet", "pyqad.detectors.cell_net", revision=1),
    Entry("DeepSVDD", "pyqad.detectors.encoders", revision=2),
    Entry("Autoencoder", "pyqad.detectors.encoders", revision=2, aliases=("ae",)),
    Entry("PCA", "pyqad.detectors.encoders", revision=2),
    Entry("KNN", "pyqad.detectors.baselines", revision=1),
    Entry("DTE", "pyqad.detectors.baselines", revision=1, aliases=("dte-np",)),
    Entry("OCSVM", "pyqad.detectors.baselines", revision=1),
    Entry("LOF", "pyqad.detectors.baselines", revision=1),
    Entry("IForest", "pyqad.detectors.baselines", revision=1, aliases=("if",)),
)
MODELS = {entry.name.lower(): entry for entry in ENTRIES}
ALIASES = {alias: name for name, entry in MODELS.items() for alias in entry.aliases}
REVISIONS = {
    **{name: entry.revision for name, entry in MODELS.items()},
    "foreign": 1,  # the adapter around the detectors of scikit-learn and PyOD
    "protocol": 2,  # what decides the runs of every model: a study's splits, its scaling and the metrics
}
