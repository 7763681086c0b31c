"""What a result's place in GenerativeAD.jl's folders says about its experiment, where the file itself does not.

Upstream writes `experiments[_bayes|_ensembles]/KIND[_VARIANT][_contamination-C]/MODEL/DATASET/[ac=N/]seed=N/FILE`.
"""

import re
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Self

from pyqad.evaluation.records import Identity
from pyqad.names import ENSEMBLE_SUFFIX, NATIVE_PREFIX

PLACE = re.compile(
    r"(?:/experiments(?:_(?P<tree>[^/]+))?)?"
    r"/(?:tabular|images(?:_(?P<protocol>leave-one-(?:in|out))|_mnistc|_mvtec)?)"
    r"(?:_(?!contamination-)(?P<variant>[^/]+?))?(?:_contamination-[^/]+)?"
    r"/[^/]+/[^/]+/(?:ac=\d+/)?seed=\d+/[^/]+$"
)
QUANTILE = r"\d[\d.]*(?:e-\d+)?"
OUR_NAME = re.compile(  # as `upstream_name` writes it
    rf"(?:pyqad-|(?={NATIVE_PREFIX}))(?P<model>.+?)(?:-(?P<left>{QUANTILE})-(?P<right>{QUANTILE}))?"
    r"(?P<leaks>-upstream-scaling)?"
)


class Layout(NamedTuple):
    protocol: str = ""  # of an image set; the two swap its normal and its anomalous rows
    search: str = ""  # how the configurations were chosen, if not at random, as the end of a model's name

    @classmethod
    def of(cls, path: Path) -> Self:
        if not (place := PLACE.search(path.as_posix())):
            return cls()
        # An ensemble is known by its content.
        words = [word for word in (place["tree"], place["variant"]) if word and word != "ensembles"]
        return cls(place["protocol"] or "", "".join(f"-{word}" for word in words))

    def suffixes(self, path: Path) -> tuple[str, str]:
        """Return what the names of a file's model and data set need in order to keep this experiment apart."""
        return self.search + ENSEMBLE_SUFFIX * path.name.startswith("ensemble_"), self.protocol

    def applied(self, identity: Identity, is_ensemble: bool) -> Identity:
        """Return the identity that keeps this experiment apart from all others."""
        if is_ensemble and (ours := OUR_NAME.fullmatch(identity.modelname.removeprefix(NATIVE_PREFIX))):
            identity = replace(
                identity,
                modelname=ours["model"],
                interval=f"{ours['left']}:{ours['right']}" if ours["left"] else "",
                scaling="upstream" if ours["leaks"] else "train",
            )
        return replace(
            identity,
            modelname=identity.modelname + self.search + ENSEMBLE_SUFFIX * is_ensemble,
            dataset=f"{identity.dataset} {self.protocol}".rstrip(),
        )
