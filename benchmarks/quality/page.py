"""Rewrite the tables of docs/quality.md from summary.csv: `python benchmarks/quality/page.py`."""

import re
from pathlib import Path

import pandas as pd
from scipy import stats

from pyqad.analysis.diagnostics import read_published

SUMMARY = Path(__file__).with_name("summary.csv")
PAGE = Path(__file__).parents[2] / "docs" / "quality.md"
SHORTFALL = 0.05
TUNED = ["KNN", "OCSVM", "LOF", "IForest", "ECOD", "PyOD DeepSVDD"]


def by_set(runs, measure="auc"):
    return runs.pivot(index="dataset", columns="method", values=measure)


def paired(differences):
    """The mean, and its 95% t-interval over data sets."""
    differences = differences.dropna()
    if not differences.any():
        return ""
    low, high = stats.ttest_1samp(differences, 0).confidence_interval()
    return f"{differences.mean():+.3f} ({low:+.3f}, {high:+.3f})"


def published_auc(methods):
    table = read_published()
    table = table.assign(method=table["model"] + " " + table["interval"])
    return by_set(table, "tst_auc")[methods.str.lower()].set_axis(methods, axis=1)


def beside_published(runs, confirming):
    ours = by_set(runs.dropna(subset="auc"))
    published = published_auc(ours.columns).reindex(ours.index).where(ours.notna())
    gain = ours - published
    table = {"Sets": gain.count(), "AUC": ours.where(gain.notna()).mean(), "Published": published.mean()}
    table["Difference"] = gain.apply(paired)
    if confirming is not None:
        table["… on the confirming half"] = gain[gain.index.isin(confirming)].apply(paired)
    return pd.DataFrame(table).rename_axis("Method")


def shortfalls(runs):
    ours = by_set(runs)
    gain = ours - published_auc(ours.columns).reindex(ours.index)
    short = gain < -SHORTFALL
    table = {"Methods short": short.sum(axis=1), "Worst": gain.min(axis=1), "Mean of all": gain.mean(axis=1)}
    return pd.DataFrame(table)[short.any(axis=1)].sort_values("Mean of all").rename_axis("Set")


def contest(runs, confirming):
    auc = by_set(runs)
    automatic = [name for name in auc if name.startswith("AutoDetector")]
    # Each AutoDetector is ranked in a field of its own, so that its twins push no baseline down.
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
    plain, order, columns = "plain 0:1", runs["method"].unique(), {}
    for rate, own in runs.groupby("contamination"):
        values = by_set(own, measure)
        gains = values.sub(values[plain], axis=0).apply(paired)
        gains[plain] = f"**{values[plain].mean():.3f}**"
        columns[f"{rate:.0%} (realised {own['realised'].mean():.1%})" if rate else "Clean"] = gains
    table = pd.DataFrame(columns).loc[[plain, *(each for each in order if each != plain)]]
    return table.rename_axis("Recipe and interval")


def tables(summary):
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
    def cell(value):
        return "" if pd.isna(value) else f"{value:.3f}" if isinstance(value, float) else str(value)

    table = table.reset_index()
    rows = [table.columns, ["---"] * table.shape[1], *table.itertuples(index=False)]
    return "".join(f"| {' | '.join(map(cell, row))} |\n" for row in rows)


def write_page():
    text = PAGE.read_text()
    for name, table in tables(pd.read_csv(SUMMARY)).items():
        text = re.sub(rf"(<!-- {name} -->\n).*?(?=<!-- end -->)", rf"\1\n{markdown(table)}\n", text, flags=re.S)
    PAGE.write_text(text)


if __name__ == "__main__":
    write_page()
