"""The names of the data sets that GenerativeAD.jl loads itself: its tables, and its images as rows of pixels."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pyqad.evaluation.versions import named_set_digest

CLASS_SETS = ("MNIST", "FashionMNIST", "CIFAR10", "SVHN2")
CLASSES = range(1, 11)
PROTOCOLS = ("leave-one-out", "leave-one-in")
CATEGORY_SETS = {"MNIST-C": "images_mnistc", "MVTec-AD": "images_mvtec"}  # with the folder of their results
MVTEC_PIXELS = 64  # the size at which upstream's script gives these images to kNN
# These are the names that `pyqad import` gives, of which the class and the protocol may be left out.
IMAGE_NAME = re.compile(
    rf"(?:(?P<set>{'|'.join(CLASS_SETS)})|(?P<family>{'|'.join(CATEGORY_SETS)})_(?P<category>\w+))"
    rf"(?: class (?P<number>\d+))?(?: (?P<protocol>{'|'.join(PROTOCOLS)}))?",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class UpstreamSet:
    """A data set that upstream loads by name. Its digest cannot cover its rows, but those of its splits do.

    Attributes
    ----------
    source : str
        Upstream's name for it.
    anomaly_class : int, default=0
        For images, the position of the class that is set apart. A table has none.
    protocol : str, default=""
        Whether that class is the anomalous one, as in "leave-one-out", or the normal one.
    """

    source: str
    anomaly_class: int = 0
    protocol: str = ""

    @classmethod
    def named(cls, name: str) -> UpstreamSet:
        """Return the one set with this name."""
        first, *others = image_sets(name) or [cls(name)]
        if others:
            raise ValueError(f"{name!r} stands for {len(others) + 1} data sets; name one, such as {first.name!r}")
        return first

    @property
    def name(self) -> str:
        return (
            f"{self.source} class {self.anomaly_class} {self.protocol}".rstrip() if self.anomaly_class else self.source
        )

    @property
    def digest(self) -> str:
        return named_set_digest(self.name)

    @property
    def loading(self) -> dict[str, Any]:
        """What upstream's `load_data` needs besides the seed and the contamination."""
        keywords: dict[str, Any] = {"img_size": MVTEC_PIXELS} if self.source.startswith("MVTec-AD_") else {}
        if self.protocol:
            keywords = {"anomaly_class_ind": self.anomaly_class, "method": self.protocol}
        return {"dataset": self.source, "keywords": keywords}

    @property
    def kind(self) -> str:
        """The name of the folder in which upstream keeps the results on such sets."""
        if self.protocol:
            return f"images_{self.protocol}"
        return CATEGORY_SETS[self.source.partition("_")[0]] if self.anomaly_class else "tabular"


def image_sets(name: str) -> list[UpstreamSet]:
    """Return the image sets that a name stands for. Without a class it means all ten, and without a protocol both."""
    if not (found := IMAGE_NAME.fullmatch(name)):
        return []
    spellings = {each.lower(): each for each in (*CLASS_SETS, *CATEGORY_SETS)}
    if found["family"]:
        if found["protocol"] or found["number"] not in (None, "1"):
            raise ValueError(f"{name!r} has only one kind of anomaly; leave out its class and its protocol")
        return [UpstreamSet(f"{spellings[found['family'].lower()]}_{found['category'].lower()}", 1)]
    if found["number"] and int(found["number"]) not in CLASSES:
        raise ValueError(f"{name!r} names no class: they are numbered from 1 to {CLASSES[-1]}")
    if found["set"] == name == "mnist":  # ADBench has a table of this name
        return []
    return [
        UpstreamSet(spellings[found["set"].lower()], number, protocol)
        for protocol in ([found["protocol"].lower()] if found["protocol"] else PROTOCOLS)
        for number in ([int(found["number"])] if found["number"] else CLASSES)
    ]


def upstream_sets(name: str, checkout: Path, contents: Mapping[str, Any]) -> list[UpstreamSet]:
    """Return the sets that one of a study's names stands for, or none if upstream does not know the name.

    "all" means the Loda sets, and the name of one of upstream's lists, such as datasets_tabular.txt, means its sets.
    """
    if name.lower() == "all":
        return list(map(UpstreamSet, contents["loda"]))
    if name.lower() in (*contents["loda"], *contents["others"]):
        return [UpstreamSet(name.lower())]
    for path in sorted(checkout.glob("scripts/experiments_*/datasets_*.txt")):
        if path.name == name or path.resolve() == Path(name).resolve():
            return [each for line in path.read_text().split() for each in image_sets(line) or [UpstreamSet(line)]]
    return image_sets(name)
