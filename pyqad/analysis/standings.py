"""The rank table for people to read: every gap is named."""

import pandas as pd

from pyqad.analysis.ranks import rank_chosen
from pyqad.analysis.results import Results
from pyqad.analysis.tables import cell_text, format_table

SHORT_MARK = "†"
SHORT_NOTE = f"{SHORT_MARK} A mean over fewer seeds than the data set was run with: the others failed or are missing."
UNRANKED_MARK = "‡"
UNRANKED_NOTE = f"{UNRANKED_MARK} This version of the data set does not enter the means and ranks."


def format_ranks(results: Results, format: str = "text", *, ranks: str = "average") -> str:
    """Methods × data sets, by rank, as "text", "csv", "markdown" or "latex". `ranks` is as in `pyqad.rank_table`."""
    table = rank_cells(results, ranks, as_text=format != "csv").T
    short = results.short_of_seeds
    if format != "csv":
        return "\n\n".join([format_table(table, format), *footnotes(results)])
    if short.any(axis=None):  # A mark would turn a number into text, so CSV gets a column instead.
        table = table.assign(SHORT_OF_SEEDS=short.apply(lambda on: "; ".join(on.index[on])))
    return format_table(table, format)


def footnotes(results: Results) -> list[str]:
    """Explain the marks that `rank_cells` puts into its text."""
    needed = {
        SHORT_NOTE: results.short_of_seeds.any(axis=None),
        UNRANKED_NOTE: len(results.ranks) < len(results.values),
    }
    return [note for note, is_needed in needed.items() if is_needed]


def rank_cells(results: Results, ranks: str = "average", *, as_text: bool = True) -> pd.DataFrame:
    """`pyqad.rank_table` with the best method first, and the reason in place of each missing value."""
    table = rank_chosen(results.chosen, results.metric, ranks)
    # By position, because a data set may be named RANK.
    values, summary = table.iloc[: len(results.values)], table.iloc[len(results.values) :]
    order = summary.loc["RANK"].sort_values(kind="stable").index
    if as_text:
        values = marked(values.map(cell_text), results)
        summary = summary.apply(lambda row: row.map(lambda x: cell_text(x, 2 if row.name == "RANK" else 3)), axis=1)
    values = with_gaps(values, results)
    if as_text:
        values = values.rename(lambda name: name if name in results.ranks.index else name + UNRANKED_MARK)
    cells = pd.concat([values, summary])
    return cells[order].rename_axis(columns="method")


def marked(cells: pd.DataFrame, results: Results) -> pd.DataFrame:
    """Text for data sets × methods, with a mark on each mean that lacks some seeds."""
    return cells.mask(results.short_of_seeds.reindex_like(cells), cells + SHORT_MARK)


def with_gaps(cells: pd.DataFrame, results: Results) -> pd.DataFrame:
    gaps = results.gaps.reindex_like(cells)
    return cells.astype(object).mask(gaps != "", gaps)
