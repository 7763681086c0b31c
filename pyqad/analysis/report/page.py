"""`write_report`."""

import warnings
from importlib.resources import files
from os import PathLike
from pathlib import Path

import jinja2
import matplotlib.style

from pyqad import __version__
from pyqad.analysis.report import sections
from pyqad.analysis.report.verdict import caveats, counted, verdict
from pyqad.analysis.results import FAILED, MISSING, UNDEFINED, Results
from pyqad.outputs import HTML, Output
from pyqad.store.folder import read_results


def write_report(
    folder: str | PathLike[str], out: str | PathLike[str] | None = None, *, overwrite: bool = False
) -> Path:
    """Write one self-contained HTML page on a results folder, by default as its report.html, and return its path.

    An earlier report is replaced if nobody has changed it. Any other file is replaced only with `overwrite`.
    """
    folder = Path(folder)
    path = folder / "report.html" if out is None else Path(out)
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder; name a file such as {path / 'report.html'}")
    output = Output(path, "report", HTML, overwrite)
    if out is not None or folder.is_dir():  # a mistaken folder is better named by the reader of results
        output.check()
    output.write(_page(folder).encode(errors="replace"))
    return path


def _page(folder: Path) -> str:
    with warnings.catch_warnings(record=True, action="always") as complaints:
        runs = read_results(folder)
    damage = [str(each.message) for each in complaints if each.category is UserWarning]
    for message in damage:  # the page's readers and its maker both need to know
        warnings.warn(message, stacklevel=3)
    if runs.empty:
        raise ValueError(f"{folder} holds no runs; `pyqad study --out {folder}` makes some")
    by_auc, by_tpr = both = [Results(runs, metric, folder=folder) for metric in ("tst_auc", "tst_tpr_5")]
    with matplotlib.style.context("default"):  # a user's dark style or TeX would not suit the page
        content = [
            sections.ranks(both),
            sections.intervals(both),
            sections.published(both),
            sections.capacity(both),
            sections.overfitting(by_tpr),
            sections.datasets(by_auc),
            sections.runs(by_auc),
        ]
    datasets, methods = by_auc.values.shape
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    return environment.from_string((files(__package__) / "page.html").read_text(encoding="utf-8")).render(
        name=folder.resolve().name,
        size=[counted(datasets, "data set"), counted(methods, "method"), counted(len(by_auc.runs), "run")],
        verdicts=[verdict(results) for results in both],
        caveats=[*damage, *caveats(by_auc)],
        sections=[section for section in content if section.blocks or section.folds],
        gaps=(FAILED, MISSING, UNDEFINED),
        version=__version__,
    )
