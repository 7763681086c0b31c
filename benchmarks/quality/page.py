"""Rewrite the tables of docs/quality.md from the summaries: `python benchmarks/quality/page.py`."""

import re
from pathlib import Path

import pandas as pd
from experiments import BRIEF, is_for_tuning

from pyqad.analysis import format_table
from pyqad.analysis.diagnostics import read_published
from pyqad.analysis.significance import mean_with_interval

SUMMARIES = Path(__file__).with_name("summaries")
PAGE = Path(__file__).parents[2] / "docs" / "quality.md"
AUTO = "AutoDetector"
HEADLINES = [  # A line is left out until its experiment has run.
    ("OddBench, held-back half", "held_back", 0.0, "5-NN"),
    ("OddBench, held-back half, 5% contaminated", "held_back", 0.05, "IForest"),
    ("ADBench", "adbench", 0.0, "1-NN"),
    ("OddBench, unseen third", "oddbench", 0.0, "5-NN"),
    ("OddBench, unseen third, 5% contaminated", "oddbench", 0.05, "IForest"),
    ("OvRBench", "ovrbench", 0.0, "1-NN"),
]


def read_summaries():
    """Give each experiment's table, whose rows are a measure, a contamination and a data set."""
    return {file.stem: pd.read_csv(file, index_col=[0, 1, 2]).sort_index() for file in SUMMARIES.glob("*.csv")}


def unseen(table):
    """Keep the data sets on which nothing was chosen."""
    return table[~table.index.get_level_values("dataset").map(is_for_tuning).to_numpy(bool)]


def paired(differences):
    """Write the mean of differences by data set, with its 95% t-interval. It is blank if all of them are zero."""
    differences = differences.dropna()
    if not differences.any():
        return ""
    return "{difference:+.3f} ({low:+.3f}, {high:+.3f})".format(**mean_with_interval(differences))


def headline(summaries):
    rows = {}
    for title, experiment, rate, baseline in HEADLINES:
        if experiment in summaries:
            table = unseen(summaries[experiment]) if experiment == "oddbench" else summaries[experiment]
            auc, precision = table.loc["auc", rate], table.loc["ap", rate]
            rows[title] = {
                "Sets": auc[AUTO].count(),
                "AUC": auc[AUTO].mean(),
                "Baseline": baseline,
                "Gain in AUC": paired(auc[AUTO] - auc[baseline]),
                "Gain in average precision": paired(precision[AUTO] - precision[baseline]),
            }
    loda = summaries["labels"].loc["auc", 0.0][f"{AUTO}, no labels"]
    rows["Loda (tuned on)"] = {"Sets": loda.count(), "AUC": loda.mean()}
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("Data")


def baselines(table):
    """Give every method's means on the whole development half."""
    means = table.groupby(["contamination", "measure"]).mean()
    names = {"auc": "AUC", "ap": "Average precision"}
    columns = {
        names[measure] + (", contaminated" if rate else ""): means.loc[rate, measure]
        for rate in (0.0, 0.05)
        for measure in names
    }
    return pd.DataFrame(columns).sort_values("AUC", ascending=False).rename_axis("Method")


def beside(table, baseline, title):
    """Compare each method with one of them, on clean training rows."""
    auc = table.loc["auc", 0.0].rename(columns=lambda name: name.removesuffix(" 0:1"))
    gains = auc.sub(auc[baseline], axis=0)
    columns = {"AUC": auc.mean(), "Average precision": table.loc["ap", 0.0].mean().to_numpy()}
    columns[f"AUC less {baseline}'s"] = gains.apply(paired)
    if len(unseen(gains)) < len(gains):
        columns["… on the unseen third"] = unseen(gains).apply(paired)
    return pd.DataFrame(columns).sort_values("AUC", ascending=False).rename_axis(title)


def intervals(table):
    """Compare the interval with maximum likelihood, at each rate of contamination."""
    auc, rows = table.loc["auc"], {}
    for name in BRIEF:
        plain = auc[f"{name} 0:1"]
        means = plain.groupby("contamination").mean()
        rows[f"**{name}**"] = means.map("**{:.3f}**".format).to_dict()
        for title, method in (("own ranks", f"{name}, own ranks 0.15:1"), ("broad ranks first", f"{name} 0.15:1")):
            gains = (auc[method] - plain).groupby("contamination")
            won_back = gains.mean()[0.05] / (means[0.0] - means[0.05])
            rows[f"{name}, {title}"] = gains.apply(paired).to_dict() | {"Won back at 5%": f"{won_back:.0%}"}
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("Model")
    return table.rename(columns=lambda rate: rate if isinstance(rate, str) else f"{rate:.0%}")


def with_labels(summaries):
    """Compare AutoDetector with baselines that were tuned on all of the validation anomalies."""
    auc = pd.concat([summaries[name].loc["auc", 0.0] for name in ("labels", "tuned")], axis=1)
    table = {"AUC": auc.mean(), "AUC less tuned OC-SVM's": auc.sub(auc["OCSVM"], axis=0).apply(paired)}
    return pd.DataFrame(table).sort_values("AUC", ascending=False).rename_axis("Method")


def beside_published(table):
    """Compare each method with the thesis."""
    ours, thesis = table.loc["auc", 0.0], read_published()
    thesis = thesis.assign(method=thesis["model"] + " " + thesis["interval"])
    thesis = thesis.pivot(index="dataset", columns="method", values="tst_auc")[ours.columns.str.lower()]
    thesis = thesis.set_axis(ours.columns, axis=1).reindex(ours.index).where(ours.notna())
    gain = ours - thesis
    columns = {"Sets": gain.count(), "AUC": ours.where(gain.notna()).mean(), "Published": thesis.mean()}
    return pd.DataFrame(columns | {"Difference": gain.apply(paired)}).rename_axis("Method")


def by_size_of_search(summaries):
    """Compare a search of 20 configurations, and the few of the main table, with the thesis on the same sets."""
    many = summaries["searched"]
    few = summaries["published"].reindex_like(many)
    tables = {"3 or 4": beside_published(few), "20": beside_published(many)}
    return pd.concat(tables, names=["Configurations"]).reset_index(0).sort_index(kind="stable")


TABLES = {  # by the names of their markers
    "headline": headline,
    "baselines": lambda summaries: baselines(summaries["oddbench"]),
    "labels": with_labels,
    "densities": lambda summaries: beside(summaries["densities"], "5-NN", "Model"),
    "training": lambda summaries: beside(summaries["training"], "MAF", "Change"),
    "intervals": lambda summaries: intervals(summaries["intervals"]),
    "published": lambda summaries: beside_published(summaries["published"]),
    "searched": by_size_of_search,
}


def markdown(table):
    text = format_table(table.fillna(""), "markdown").replace(r"\*", "*")  # Here an asterisk is meant as bold type.
    # Without padding, a figure that changes alters only its own line of the page.
    return re.sub(r":-+|-+:", "---", re.sub(r"(?<=\|) *(.*?) *(?=\|)", r" \1 ", text))


def updated_page():
    """Give the page's text, with each table between its two markers made anew from the summaries."""
    text, summaries = PAGE.read_text("utf-8"), read_summaries()
    for name, make in TABLES.items():
        table = make(summaries)
        text = re.sub(rf"(<!-- {name} -->\n).*?(?=<!-- end -->)", rf"\1\n{markdown(table)}\n\n", text, flags=re.S)
    return text


def write_page():
    PAGE.write_text(updated_page(), "utf-8")


if __name__ == "__main__":
    write_page()
