"""Figures that compare methods over data sets."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from pyqad.analysis.capacity import rank_by_capacity
from pyqad.analysis.figures.canvas import GUIDE, legend_beside, method_styles, panels, plain
from pyqad.analysis.paired import compare_intervals, paired_differences
from pyqad.analysis.results import Results
from pyqad.analysis.significance import ALPHA, friedman


def plot_critical_difference(results: Results, alpha: float = ALPHA) -> Figure:
    """Average ranks. A bar joins methods that Nemenyi's test cannot tell apart."""
    from scikit_posthocs import critical_difference_diagram  # slow to import

    test, styles = friedman(results, alpha), method_styles(results)
    names = [f"{plain(method)} ({rank:.2f})" for method, rank in test.ranks.items()]
    figure, (ax,) = panels(1, 9, 1.3 + 0.16 * len(names))
    # Numbered, because shortened names can coincide. Its p-values are 0 or 1, so that its own level is moot.
    drawn = critical_difference_diagram(
        test.ranks.reset_index(drop=True),
        pd.DataFrame(np.where(test.different, 0.0, 1.0)),
        ax=ax,
        label_fmt_left="{label}",
        label_fmt_right="{label}",
        label_props={"fontsize": "small"},
        elbow_props={"linewidth": 1},
        color_palette=dict(enumerate(styles[method]["color"] for method in test.ranks.index)),
        text_h_margin=0.02 * len(names),
    )
    for label in drawn["labels"]:
        label.set(text=f"\N{NBSP}{names[int(label.get_text())]}\N{NBSP}", color="black")
    ax.spines["top"].set_visible(True)
    ax.set_xlim(1 - 0.03 * len(names), 1.03 * len(names))
    ax.xaxis.set_major_locator(MaxNLocator(16, integer=True))
    ax.set_title(
        f"Average rank by {results.metric_name} (critical difference {test.critical_difference:.2f})",
        fontsize="medium",
    )
    return figure


def plot_intervals(results: Results, alpha: float = ALPHA) -> Figure:
    """Each interval's gain over maximum likelihood: a dot per data set, and the mean with its confidence interval."""
    table, styles = compare_intervals(results, alpha), method_styles(results)
    if table.empty:
        raise ValueError("no model was run both with the interval 0:1 and with another")
    figure, (ax,) = panels(1, 8, 1 + 0.45 * len(table))
    names = []
    for height, row in enumerate(table.itertuples()):
        differences = paired_differences(results, row.Index, row.baseline)
        spread = np.linspace(0.1, 0.45, len(differences) + 2)[1:-1]
        ax.scatter(differences, height + spread, s=14, color=styles[row.Index]["color"], alpha=0.8, linewidths=0)
        ax.plot([row.low, row.high], [height, height], color="black", linewidth=1.5)
        ax.plot(row.difference, height, "D", color="black", markersize=5)
        failures = (("failed", row.failed), ("0:1 failed", row.baseline_failed))
        names.append(plain(row.Index) + "".join(f"\n({what} on {count})" for what, count in failures if count))
    ax.axvline(0, **GUIDE)
    ax.set_yticks(range(len(table)), names, fontsize="small")
    ax.set(xlabel=f"{results.metric_name}: the interval's minus maximum likelihood's", ylim=(len(table) - 0.4, -0.4))
    return figure


def plot_capacity(results: Results) -> Figure:
    """Average rank against the share of the smallest configurations that each method may choose from."""
    table, styles = rank_by_capacity(results), method_styles(results)
    if table.empty:
        raise ValueError("no method with a result counts its parameters")
    figure, (ax,) = panels(1, 8, 3.8)
    for method in table.iloc[-1].sort_values(kind="stable").index:
        ax.plot(table.index, table[method], label=plain(method), **styles[method])
    ax.set(xlabel="configurations allowed, from the fewest parameters", ylabel=f"average rank by {results.metric_name}")
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.invert_yaxis()
    legend_beside(ax)
    return figure
