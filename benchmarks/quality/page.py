"""Rewrite the tables of docs/quality.md from summary.csv: `python benchmarks/quality/page.py`."""

import re
from pathlib import Path

import pandas as pd

from pyqad.analysis import format_table
from pyqad.analysis.diagnostics import read_published
from pyqad.analysis.significance import mean_with_interval

SUMMARY = Path(__file__).with_name("summary.csv")
PAGE = Path(__file__).parents[2] / "docs" / "quality.md"
SHORTFALL = 0.05  # A set is listed if some method's AUC falls this far below the published one.
TUNED = ["KNN", "OCSVM", "LOF", "IForest", "ECOD", "PyOD DeepSVDD"]


def by_set(runs, measure="auc"):
    """Tabulate one measure, with a row per data set and a column per method."""
    return runs.pivot(index="dataset", columns="method", values=measure)


def paired(differences):
    """Write the mean of differences by data set, with its 95% t-interval. It is blank if all of them are zero."""
    differences = differences.dropna()
    if not differences.any():
        return ""
    return "{difference:+.3f} ({low:+.3f}, {high:+.3f})".format(**mean_with_interval(differences))


def published_auc(methods):
    table = read_published()
    table = table.assign(method=table["model"] + " " + table["interval"])
    return by_set(table, "tst_auc")[methods.str.lower()].set_axis(methods, axis=1)


def beside_published(runs, confirming):
    """Compare each method with the thesis, and again on the data sets in `confirming` unless that is None."""
    ours = by_set(runs.dropna(subset="auc"))
    published = published_auc(ours.columns).reindex(ours.index).where(ours.notna())
    gain = ours - published
    table = {"Sets": gain.count(), "AUC": ours.where(gain.notna()).mean(), "Published": published.mean()}
    table["Difference"] = gain.apply(paired)
    if confirming is not None:
        table["… on the confirming half"] = gain[gain.index.isin(confirming)].apply(paired)
    return pd.DataFrame(table).rename_axis("Method")


def shortfalls(runs):
    """List the data sets on which some method falls well short of the thesis."""
    ours = by_set(runs)
    gain = ours - published_auc(ours.columns).reindex(ours.index)
    short = gain < -SHORTFALL
    table = {"Methods short": short.sum(axis=1), "Worst": gain.min(axis=1), "Mean of all": gain.mean(axis=1)}
    return pd.DataFrame(table)[short.any(axis=1)].sort_values("Mean of all").rename_axis("Set")


def contest(runs, confirming):
    """Compare the variants of AutoDetector with the baselines."""
    auc = by_set(runs)
    automatic = [name for name in auc if name.startswith("AutoDetector")]
    # Each variant of AutoDetector is ranked against the baselines alone, so that the others push no baseline down.
    ranks = {name: auc[[name, *TUNED]].rank(axis=1, ascending=False).mean() for name in automatic}
    best_rival = {name: own.drop(name).idxmin() for name, own in ranks.items()}
    table = {
        "AUC": auc.mean(),
        "… on the confirming half": auc[auc.index.isin(confirming)].mean(),
        "TPR at 5%": by_set(runs, "tpr_5").mean(),
        "AUC less tuned OC-SVM's": auc.sub(auc["OCSVM"], axis=0).apply(paired),
        "Rank of 7 (best baseline's)": pd.Series(
            {name: f"{own[name]:.2f} ({best_rival[name]} {own[best_rival[name]]:.2f})" for name, own in ranks.items()}
        ),
    }
    if runs["contamination"].any():
        table["AUC in the training rows"] = by_set(runs, "training_auc").mean()
    return pd.DataFrame(table).sort_values("AUC", ascending=False).rename_axis("Method")


def intervals(runs, measure):
    """Compare each recipe and interval with plain maximum likelihood, at each rate of contamination."""
    plain, order, columns = "plain 0:1", runs["method"].unique(), {}
    for rate, own in runs.groupby("contamination"):
        values = by_set(own, measure)
        gains = values.sub(values[plain], axis=0).apply(paired)
        gains[plain] = f"**{values[plain].mean():.3f}**"
        columns[f"{rate:.0%} (realised {own['realised'].mean():.1%})" if rate else "Clean"] = gains
    table = pd.DataFrame(columns).loc[[plain, *(each for each in order if each != plain)]]
    return table.rename_axis("Recipe and interval")


def tables(summary):
    """Make the page's tables, by the names of their markers."""
    runs = dict(list(summary.groupby("experiment")))
    confirming = sorted(summary["dataset"].unique())[1::2]
    makers = {
        "published": ("published", lambda own: beside_published(own, None)),
        "shortfalls": ("published", shortfalls),
        "default": ("default", lambda own: beside_published(own, confirming)),
        "contest": ("contest", lambda own: contest(own, confirming)),
        "contaminated": ("contaminated", lambda own: contest(own, confirming)),
        "intervals-auc": ("intervals", lambda own: intervals(own, "auc")),
        "intervals-tpr": ("intervals", lambda own: intervals(own, "tpr_5")),
    }
    return {name: make(runs[experiment]) for name, (experiment, make) in makers.items() if experiment in runs}


def markdown(table):
    text = format_table(table.fillna(""), "markdown").replace(r"\*", "*")  # Here an asterisk is meant as bold type.
    # Without padding, a figure that changes alters only its own line of the page.
    return re.sub(r":-+|-+:", "---", re.sub(r"(?<=\|) *(.*?) *(?=\|)", r" \1 ", text))


def updated_page():
    """Give the page's text, with each table between its two markers made anew from the summary."""
    text = PAGE.read_text("utf-8")
    for name, table in tables(pd.read_csv(SUMMARY)).items():
        text = re.sub(rf"(<!-- {name} -->\n).*?(?=<!-- end -->)", rf"\1\n{markdown(table)}\n\n", text, flags=re.S)
    return text


def write_page():
    PAGE.write_text(updated_page(), "utf-8")


if __name__ == "__main__":
    write_page()
