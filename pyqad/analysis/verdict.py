"""The opening of the report, which says in words what a study shows and what limits it."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pyqad.analysis.labels import differently_split
from pyqad.analysis.results import FAILED, MISSING, Results
from pyqad.analysis.significance import BETTER, TOO_FEW, UNDECIDED, WORSE, compare_intervals, friedman

FEW_DATASETS = 10  # Demšar's rule of thumb is that the Friedman test needs this many.
MOST_NAMED = 5  # A longer list of names is cut short.


class Verdict(NamedTuple):
    """One sentence on which method leads, and further sentences with the evidence."""

    headline: str
    details: list[str]


def verdict(results: Results) -> Verdict:
    """Say which method leads by the metric of `results`, claiming no more than the tests show."""
    values = results.ranked_values
    if values.empty:
        return Verdict("The methods ran on different versions of every data set, so none is ranked.", [])
    if values.isna().all(axis=None):
        return Verdict(f"No method has a result for {results.metric_name}.", [])
    if values.shape[1] == 1:
        return _of_one_method(results)
    headline, *details = _of_one_dataset(results) if len(values) == 1 else _of_ranks(results)
    return Verdict(headline, [*details, *_of_intervals(results)])


def caveats(results: Results) -> Iterator[str]:
    """Yield a sentence for each thing that limits the verdict, such as failed runs or unequal splits."""
    runs, datasets = results.runs, len(results.ranks)
    yield from results.notes
    if failed := results.failures["runs"].sum():
        yield f"{failed:,} of {counted(len(runs), 'run')} failed."
    for reason, wording in ((FAILED, "because runs failed"), (MISSING, "because runs are missing")):
        if len(lacking := results.ranked_gaps.eq(reason).sum().loc[lambda counts: counts > 0]):
            names = listed(f"{method} ({counted(count, 'set')})" for method, count in lacking.items())
            yield f"No result {wording}: {names}. A method ranks last where it has none, which helps the others."
    if short := results.short_of_seeds.to_numpy().sum():
        yield f"Some seeds are absent from {counted(short, 'mean')}, marked †."
    if 1 < datasets < FEW_DATASETS and results.ranks.shape[1] > 1:
        yield f"With only {datasets} data sets the tests have little power: not significant does not mean equal."
    if runs.loc[runs["ranked"], "plain_dataset"].nunique() < datasets:
        yield "Variants of one data set count as separate sets. They are not independent, so p-values are too small."
    if names := listed(differently_split(runs)):
        yield f"The methods were not run on the same splits of {names}."
    if runs["split"].eq("").any() and results.values.shape[1] > 1:
        yield "Some runs do not record their split, so the methods may have seen different rows."
    if names := listed(results.methods.index[results.methods["scaling"] != "train"]):
        yield (
            f"The host did not scale on the training rows alone for {names}. "
            "GenerativeAD.jl scales normal and anomalous rows together, which leaks the labels."
        )


def counted(count: int, noun: str) -> str:
    """Write a count with its noun, such as "1 run" or "1,200 runs"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listed(names: Iterable[str]) -> str:
    """Join names as in "a, b and c". A long list ends with the number of names that are left out."""
    names = list(names)
    if len(names) > MOST_NAMED:
        names = [*names[: MOST_NAMED - 1], f"{len(names) - MOST_NAMED + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def p_text(p_value: float) -> str:
    """Write a p-value with three decimals, or as "< 0.001"."""
    return "< 0.001" if p_value < 0.001 else f"{p_value:.3f}"


def _of_one_method(results: Results) -> Verdict:
    values = results.ranked_values.iloc[:, 0]
    if values.isna().any():
        outcome = f"It has a result on only {values.count()} of {len(values)} data sets."
    else:
        outcome = f"Its mean {results.metric_name} on {counted(len(values), 'data set')} is {values.mean():.3f}."
    only = "only method" if results.values.shape[1] == 1 else "only method that is ranked"
    return Verdict(f"{values.name} is the {only}, so there is nothing to compare.", [outcome])


def _of_one_dataset(results: Results) -> Iterator[str]:
    values, ranks = results.ranked_values.iloc[0], results.ranks.iloc[0]
    best = listed(ranks.index[ranks == ranks.min()])
    yield f"The highest {results.metric_name} on {values.name} is {values.max():.3f}, by {best}."
    yield "One data set is too few to test whether the methods differ."


def _of_ranks(results: Results) -> Iterator[str]:
    test = friedman(results)
    leaders = test.ranks.index[test.ranks == test.ranks.min()]
    lead = f"{listed(leaders)} {'ranks' if len(leaders) == 1 else 'rank'} first by {results.metric_name}"
    is_behind = test.different[leaders[0]].drop(leaders)
    behind, level = is_behind.index[is_behind], is_behind.index[~is_behind]
    if not test.significant:
        yield f"{lead}, but the differences are not significant."
    elif behind.empty:
        yield f"{lead}, but not significantly ahead of any other method."
    else:
        yield f"{lead}, significantly ahead of {len(behind)} of {counted(len(is_behind), 'other method')}."
    p_value = p_text(test.p_value)
    yield (
        f"The best average rank is {test.ranks.min():.2f}, among {len(test.ranks)} methods on {test.datasets} data "
        f"sets. Friedman test that all are alike: p {p_value if '<' in p_value else f'= {p_value}'}."
    )
    if len(behind) and len(level):
        yield f"Not significantly behind: {listed(level)}."


def _of_intervals(results: Results) -> Iterator[str]:
    table = compare_intervals(results)
    for outcome, wording in (
        (BETTER, "Significantly better than maximum likelihood"),
        (WORSE, "Significantly worse than maximum likelihood"),
        (UNDECIDED, "No significant difference from maximum likelihood"),
        (TOO_FEW, "Too few data sets to test against maximum likelihood"),
    ):
        if names := listed(table.index[table["verdict"] == outcome]):
            yield f"{wording}: {names}."
