"""The report's sections. One with nothing to show has no blocks, and the page leaves it out."""

from collections.abc import Sequence

import pandas as pd

from pyqad.analysis.figures.comparisons import plot_capacity, plot_critical_difference, plot_intervals
from pyqad.analysis.figures.roc import plot_study_roc
from pyqad.analysis.figures.training import plot_study_training, study_histories
from pyqad.analysis.overfitting import overfitting_table
from pyqad.analysis.paired import compare_intervals
from pyqad.analysis.published import beside_published
from pyqad.analysis.ranks import rank_methods
from pyqad.analysis.report.blocks import Block, Image, Section, Table
from pyqad.analysis.report.verdict import p_text
from pyqad.analysis.results import Results
from pyqad.analysis.selection import KEYS
from pyqad.analysis.standings import footnotes, marked, rank_cells, with_gaps
from pyqad.analysis.tables import NO_VALUE, cell_text

SHOWN_FAILURES = 20


def ranks(comparisons: Sequence[Results]) -> Section:
    blocks: list[Block] = []
    for results in comparisons:
        if min(results.ranks.shape) > 1 and results.ranked_values.notna().any(axis=None):
            caption = "A bar joins methods that are not significantly different (Nemenyi's test, 5% level)."
            blocks.append(Image(caption, plot_critical_difference(results)))
        places = rank_methods(results.values)
        best = places.eq(places.min(axis=1), axis=0) & results.values.notna()
        caption = f"Mean {results.metric_name} over seeds; each data set's best is bold."
        caption = " ".join([caption, *footnotes(results)])
        blocks.append(Table(caption, rank_cells(results), best, summary_rows=2))
    introduction = (
        "On each data set, a method's configuration is the one with the best mean of the same metric on the "
        "validation rows. Rank 1 is the best. A method with no result ranks last and has no overall mean."
    )
    return Section("Ranks", introduction, blocks)


def intervals(comparisons: Sequence[Results]) -> Section:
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
            caption = "A dot per data set; the mean, with its 95% confidence interval, in black."
            blocks += [Image(caption, plot_intervals(results)), Table(f"By {results.metric_name}.", cells)]
    introduction = (
        "Each interval against the same model with the interval 0:1, paired by data set. The mean covers the sets "
        "where both have a result. The test also counts a set where only one of them failed, as its worst loss. "
        "The verdict uses Holm's p, which allows for the number of rows in the table."
    )
    return Section("Intervals against maximum likelihood", introduction, blocks)


def published(comparisons: Sequence[Results]) -> Section:
    blocks: list[Block] = []
    for results in comparisons:
        if len(table := beside_published(results)):
            theirs = table["published"].unstack()
            ours = with_gaps(marked(results.values.reindex_like(theirs).map(cell_text), results), results)
            means = results.means(table)
            ours, theirs = _with_row(ours, means["ours"].map(cell_text)), _with_row(theirs, means["published"])
            cells = (ours + " / " + theirs.map(cell_text, digits=2)).where(theirs.notna(), NO_VALUE)
            blocks.append(Table(f"Mean {results.metric_name}: ours / published.", cells, summary_rows=1))
    introduction = (
        "From V. Bílek, The Effect of the Loss Function on Quality of Anomaly Detection (master's thesis, CTU Prague, "
        "2021), which chose among 100 configurations on GenerativeAD.jl's splits and scaling, with its sampled AUC. "
        "Data sets are matched by name. A dash means that there is no pair of figures."
    )
    return Section("Beside the published figures", introduction, blocks)


def capacity(comparisons: Sequence[Results]) -> Section:
    blocks: list[Block] = []
    for results in comparisons:
        sizes = results.eligible_runs.query("ranked and npars > 0")
        if sizes["method"].nunique() > 1 and sizes.groupby(KEYS)["npars"].nunique().max() > 1:
            blocks.append(Image(f"By {results.metric_name}; higher on the page is better.", plot_capacity(results)))
    introduction = (
        "The selection again, among only the smallest configurations of each method. "
        "Methods that count no parameters take no part."
    )
    return Section("Rank against capacity", introduction, blocks)


def overfitting(results: Results) -> Section:
    table = overfitting_table(results)
    blocks: list[Block] = []
    if table.notna().any(axis=None):
        means = results.means(table)
        pairs = (table["train"].map(cell_text) + " / " + table["test"].map(cell_text)).unstack()
        cells = with_gaps(marked(pairs.reindex_like(results.values), results), results)
        blocks.append(Table("Means over data sets. A method that lacks a result on any has none.", means))
        blocks.append(Table("By data set: train / test.", cells, folded=True))
    introduction = (
        "TPR at 5% FPR on the test anomalies, with the normal training rows as negatives (train) and with the normal "
        "test rows (test). A wide gap means that a method knows its training rows better than new ones, "
        "as nearest neighbours do by design."
    )
    return Section("Overfitting", introduction, blocks)


def datasets(results: Results) -> Section:
    folds: dict[str, list[Block]] = {}
    for dataset, runs in results.chosen_runs.groupby("dataset"):
        name = str(dataset)
        folds[name] = [Image("Test ROC curves, averaged over seeds.", plot_study_roc(results, name))]
        if study_histories(results, name):
            caption = "The first seed's training loss (lines) and validation loss (dots)."
            folds[name].append(Image(caption, plot_study_training(results, name)))
        configurations = runs.groupby("method")[["config"]].first()
        folds[name].append(Table("The chosen configurations.", configurations, prose=True))
    return Section("Data sets", f"The configurations chosen for {results.metric_name}.", [], folds)


def runs(results: Results) -> Section:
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
    blocks: list[Block] = [Table("What was run.", coverage.loc[results.values.columns].rename_axis("method"))]
    if reasons := len(results.failures):
        commonest = results.failures.head(SHOWN_FAILURES).set_index("modelname").rename_axis("model")
        caption = "Why runs failed" + (f": the commonest of {reasons:,} reasons." if reasons > len(commonest) else ".")
        blocks.append(Table(caption, commonest[["runs", "error"]], prose=True))
    return Section("Runs", "A method that tried more configurations had more chances.", blocks)


def _with_row(table: pd.DataFrame, means: pd.Series) -> pd.DataFrame:
    return pd.concat([table, means.to_frame("MEAN").T]).rename_axis("dataset")
