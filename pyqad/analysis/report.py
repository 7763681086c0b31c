"""The report: one HTML page on a results folder.

This module fills the page's sections with tables and images, and the template report.html lays them out. A section
with nothing to show is left out. The words at the top of the page come from `pyqad.analysis.verdict`.
"""

import base64
import io
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from os import PathLike
from pathlib import Path

import jinja2
import matplotlib
import matplotlib.style
import pandas as pd
from matplotlib.figure import Figure

from pyqad import __version__
from pyqad.analysis.diagnostics import beside_published, overfitting_table
from pyqad.analysis.figures import (
    plot_capacity,
    plot_critical_difference,
    plot_intervals,
    plot_study_roc,
    plot_study_training,
    study_histories,
)
from pyqad.analysis.formatting import NO_VALUE, cell_text, footnotes, marked, rank_cells, with_gaps
from pyqad.analysis.ranks import rank_methods
from pyqad.analysis.results import FAILED, MISSING, UNDEFINED, Results
from pyqad.analysis.selection import KEYS
from pyqad.analysis.significance import compare_intervals
from pyqad.analysis.summary import MANY_DATASETS, summary_note, summary_table
from pyqad.analysis.verdict import caveats, counted, p_text, verdict
from pyqad.outputs import HTML, Output
from pyqad.store.folder import read_results

# The browser draws the text of an image, which keeps it small and works for every writing system. A fixed salt makes
# the same runs give the same file.
SVG_SETTINGS = {"svg.fonttype": "none", "svg.hashsalt": "pyqad"}
SHOWN_FAILURES = 20


def write_report(
    folder: str | PathLike[str], out: str | PathLike[str] | None = None, *, overwrite: bool = False
) -> Path:
    """Write one self-contained HTML page on a results folder.

    The page opens with a verdict for test AUC, one for TPR at 5% FPR, and what limits them. Tables and figures follow.

    Parameters
    ----------
    folder : path
        The results folder.
    out : path, default=None
        The file to write. By default it is report.html in the results folder.
    overwrite : bool, default=False
        Whether to replace any existing file. Without it, only an earlier report that nobody has changed is replaced.

    Returns
    -------
    pathlib.Path
        The file that was written.

    Examples
    --------
    >>> import pyqad
    >>> runs = pyqad.study(
    ...     "results", datasets="sklearn-iris,sklearn-wine", models="knn,lof",
    ...     samples=1, seeds=1, workers=1, progress=False,
    ... )
    >>> pyqad.analysis.write_report("results").name
    'report.html'
    """
    folder = Path(folder)
    path = folder / "report.html" if out is None else Path(out)
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder; name a file such as {path / 'report.html'}")
    output = Output(path, "report", HTML, overwrite)
    if out is not None or folder.is_dir():  # If the folder is wrong, `read_results` gives the clearer error.
        output.check()
    output.write(_page(folder).encode(errors="replace"))
    return path


def _page(folder: Path) -> str:
    with warnings.catch_warnings(record=True, action="always") as complaints:
        runs = read_results(folder)
    damage = [str(each.message) for each in complaints if each.category is UserWarning]
    for message in damage:  # The page names damaged files, and its maker is warned of them too.
        warnings.warn(message, stacklevel=3)
    if runs.empty:
        raise ValueError(f"{folder} holds no runs; `pyqad study --out {folder}` makes some")
    by_auc, by_tpr = both = [Results(runs, metric, folder=folder) for metric in ("tst_auc", "tst_tpr_5")]
    with matplotlib.style.context("default"):  # A user's dark style or TeX would not suit the page.
        content = [
            _ranks_section(both),
            _intervals_section(both),
            _published_section(both),
            _capacity_section(both),
            _overfitting_section(by_tpr),
            _datasets_section(by_auc),
            _runs_section(by_auc),
        ]
    datasets, methods = by_auc.values.shape
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    return environment.from_string((files(__package__) / "report.html").read_text(encoding="utf-8")).render(
        name=folder.resolve().name,
        size=[counted(datasets, "data set"), counted(methods, "method"), counted(len(by_auc.runs), "run")],
        verdicts=[verdict(results) for results in both],
        caveats=[*damage, *caveats(by_auc)],
        sections=[section for section in content if section.blocks or section.folds],
        gaps=(FAILED, MISSING, UNDEFINED),
        version=__version__,
    )


@dataclass
class TableBlock:
    """A table of the page, with its caption."""

    caption: str
    cells: pd.DataFrame
    best: pd.DataFrame | None = None  # True for the cells to stress. It covers all rows but the summary.
    summary_rows: int = 0  # How many rows at the end are a summary.
    prose: bool = False  # Whether the cells hold long text that should wrap.
    folded: bool = False  # Whether the table is hidden until it is clicked.

    @property
    def rows(self) -> list[tuple[str, list[tuple[str, bool]]]]:
        """Each row's label, and for each of its cells the text and whether it is stressed."""
        best = [] if self.best is None else self.best[self.cells.columns].to_numpy()
        return [
            (str(label), [(cell_text(cell), i < len(best) and best[i][j]) for j, cell in enumerate(row)])
            for i, (label, row) in enumerate(zip(self.cells.index, self.cells.astype(object).to_numpy(), strict=True))
        ]


class ImageBlock:
    """A figure of the page, with its caption. The image is embedded in the page as SVG."""

    def __init__(self, caption: str, figure: Figure) -> None:
        stream = io.BytesIO()
        with matplotlib.rc_context(SVG_SETTINGS), warnings.catch_warnings():  # type: ignore[arg-type]
            warnings.filterwarnings("ignore", "Glyph .* missing")
            figure.savefig(stream, format="svg", metadata={"Date": None, "Creator": None})
        self.caption = caption
        self.source = "data:image/svg+xml;base64," + base64.b64encode(stream.getvalue()).decode()


Block = TableBlock | ImageBlock


@dataclass
class Section:
    """A titled part of the page. Its `folds` are groups of blocks that open when their title is clicked."""

    title: str
    introduction: str
    blocks: list[Block]
    folds: dict[str, list[Block]] | None = None


def _ranks_section(comparisons: Sequence[Results]) -> Section:
    blocks: list[Block] = []
    for results in comparisons:
        if min(results.ranks.shape) > 1 and results.ranked_values.notna().any(axis=None):
            caption = "A bar joins methods that are not significantly different (Nemenyi's test, 5% level)."
            blocks.append(ImageBlock(caption, plot_critical_difference(results)))
        if many := len(results.ranks) > MANY_DATASETS:
            summary = summary_table(results)
            if summary.index.nlevels > 1:
                summary.index = pd.Index([f"{name}, contamination {rate:g}" for rate, name in summary.index])
            blocks.append(TableBlock(f"Mean {results.metric_name}. {summary_note(summary)}", summary))
        places = rank_methods(results.values)
        best = places.eq(places.min(axis=1), axis=0) & results.values.notna()
        caption = f"Mean {results.metric_name} over seeds; each data set's best is bold."
        caption = " ".join([caption, *footnotes(results)])
        blocks.append(TableBlock(caption, rank_cells(results), best, summary_rows=2, folded=many))
    introduction = (
        "On each data set, a method's configuration is the one with the best mean of the same metric on the "
        "validation rows. Rank 1 is the best. A method with no result ranks last and has no overall mean."
    )
    return Section("Ranks", introduction, blocks)


def _intervals_section(comparisons: Sequence[Results]) -> Section:
    blocks: list[Block] = []
    for results in comparisons:
        table = compare_intervals(results)
        if table["datasets"].any():
            cells = pd.DataFrame(
                {
                    "mean difference": table["difference"],
                    "95% from": table["low"],
                    "95% to": table["high"],
                    **table[["wins", "ties", "losses", "failed"]],
                    "0:1 failed": table["baseline_failed"],
                    "Wilcoxon p": table["p_value"].map(p_text),
                    "Holm p": table["p_holm"].map(p_text),
                    "verdict": table["verdict"],
                }
            )
            caption = "Each dot is a data set. The mean and its 95% confidence interval are black."
            blocks += [ImageBlock(caption, plot_intervals(results)), TableBlock(f"By {results.metric_name}.", cells)]
    introduction = (
        "Each interval is compared with the same model with the interval 0:1, paired by data set. The mean covers "
        "the sets where both have a result. The test also counts a set where only one of them failed, as that one's "
        "worst loss. The verdict uses Holm's p, which allows for the number of rows in the table."
    )
    return Section("Intervals against maximum likelihood", introduction, blocks)


def _published_section(comparisons: Sequence[Results]) -> Section:
    blocks: list[Block] = []
    for results in comparisons:
        if len(table := beside_published(results)):
            theirs = table["published"].unstack()
            ours = with_gaps(marked(results.values.reindex_like(theirs).map(cell_text), results), results)
            means = results.means(table)
            ours, theirs = _with_means(ours, means["ours"].map(cell_text)), _with_means(theirs, means["published"])
            cells = (ours + " / " + theirs.map(cell_text, digits=2)).where(theirs.notna(), NO_VALUE)
            blocks.append(TableBlock(f"Mean {results.metric_name}: ours / published.", cells, summary_rows=1))
    introduction = (
        "From V. Bílek, The Effect of the Loss Function on Quality of Anomaly Detection (master's thesis, CTU Prague, "
        "2021), which chose among 100 configurations on GenerativeAD.jl's splits and scaling, with its sampled AUC. "
        "Data sets are matched by name. A dash means that there is no pair of figures."
    )
    return Section("Beside the published figures", introduction, blocks)


def _capacity_section(comparisons: Sequence[Results]) -> Section:
    blocks: list[Block] = []
    for results in comparisons:
        sizes = results.eligible_runs.query("ranked and npars > 0")
        if sizes["method"].nunique() > 1 and sizes.groupby(KEYS)["npars"].nunique().max() > 1:
            blocks.append(
                ImageBlock(f"By {results.metric_name}; higher on the page is better.", plot_capacity(results))
            )
    introduction = (
        "Here each method may choose among only its smallest configurations. "
        "Methods that count no parameters take no part."
    )
    return Section("Rank against capacity", introduction, blocks)


def _overfitting_section(results: Results) -> Section:
    table = overfitting_table(results)
    blocks: list[Block] = []
    if table.notna().any(axis=None):
        means = results.means(table)
        pairs = (table["train"].map(cell_text) + " / " + table["test"].map(cell_text)).unstack()
        cells = with_gaps(marked(pairs.reindex_like(results.values), results), results)
        blocks.append(TableBlock("Means over data sets. A method that lacks a result on any has none.", means))
        blocks.append(TableBlock("By data set: train / test.", cells, folded=True))
    introduction = (
        "This is the TPR at 5% FPR on the test anomalies, once with the normal training rows as negatives (train) and "
        "once with the normal test rows (test). A wide gap means that a method knows its training rows better "
        "than new ones, as nearest neighbours do by design."
    )
    return Section("Overfitting", introduction, blocks)


def _datasets_section(results: Results) -> Section:
    introduction = f"The configurations chosen for {results.metric_name}."
    if len(results.values) > MANY_DATASETS:
        introduction += (
            f" With more than {MANY_DATASETS} data sets the page has no curves for each. "
            "pyqad.analysis.plot_study_roc and plot_study_training draw them."
        )
        chosen = results.chosen_runs.groupby(KEYS)["config"].first().unstack()
        table = TableBlock("The chosen configurations.", chosen.reindex_like(results.values), prose=True, folded=True)
        return Section("Data sets", introduction, [table])
    folds: dict[str, list[Block]] = {}
    for dataset, runs in results.chosen_runs.groupby("dataset"):
        name = str(dataset)
        folds[name] = [ImageBlock("Test ROC curves, averaged over seeds.", plot_study_roc(results, name))]
        if study_histories(results, name):
            caption = "The first seed's training loss (lines) and validation loss (dots)."
            folds[name].append(ImageBlock(caption, plot_study_training(results, name)))
        configurations = runs.groupby("method")[["config"]].first()
        folds[name].append(TableBlock("The chosen configurations.", configurations, prose=True))
    return Section("Data sets", introduction, [], folds)


def _runs_section(results: Results) -> Section:
    by_method, chosen = results.runs.groupby("method"), results.chosen.groupby("method")
    coverage = pd.DataFrame(
        {
            "sets with a result": results.values.count(),
            "most configurations on a set": chosen["dsamples"].max(),
            "seeds": by_method["seed"].nunique(),
            "runs": by_method.size(),
            "failed": chosen["failed"].sum(),
            "median fit (s)": results.eligible_runs.groupby("method")["fit_t"].median(),
            **results.methods[["host", "scaling"]],
        }
    )
    blocks: list[Block] = [TableBlock("What was run.", coverage.loc[results.values.columns].rename_axis("method"))]
    if reasons := len(results.failures):
        commonest = results.failures.head(SHOWN_FAILURES).set_index("modelname").rename_axis("model")
        caption = "Why runs failed" + (f": the commonest of {reasons:,} reasons." if reasons > len(commonest) else ".")
        blocks.append(TableBlock(caption, commonest[["runs", "error"]], prose=True))
    return Section("Runs", "A method that tried more configurations had more chances.", blocks)


def _with_means(table: pd.DataFrame, means: pd.Series) -> pd.DataFrame:
    return pd.concat([table, means.to_frame("MEAN").T]).rename_axis("dataset")
