"""Every set-up gives the figures that the pinned library has given."""

import json
import sys

import numpy as np
import pandas as pd
import pytest
from julias import PACKAGE, find_julias, installation, julia_command, require, run

STATISTICS = """
import sys
from pyqad.bridge import connect
assert sys.argv[3] in repr(connect())
connect().compute_stats(sys.argv[1]).to_csv(sys.argv[2])
"""
LOAD_JULIACALL = "import juliacall; juliacall.Main.seval('import LibCURL_jll')"


@pytest.mark.parametrize(
    ("variable", "prelude", "route"),
    [
        ("PYQAD_TEST_PINNED", "", "a pipe"),
        ("PYQAD_TEST_CURRENT", "", "a pipe"),
        ("PYQAD_TEST_JULIACALL", LOAD_JULIACALL, "in this process"),
    ],
    ids=["pinned", "current", "juliacall"],
)
def test_compute_stats_of_the_reference_runs(variable, prelude, route, reference_folder, tmp_path):
    command = [sys.executable, "-c", prelude + STATISTICS, reference_folder / "bson", tmp_path / "stats.csv", route]
    run(command, installation(variable, "the real library"))
    ours, reference = (
        pd.read_csv(folder / "stats.csv").set_index(["modelname", "dataset", "parameters", "seed"]).sort_index()
        for folder in (tmp_path, reference_folder)
    )
    reference = reference.drop(columns=["file", "phash"])  # Julia's `hash` changes with its version
    pd.testing.assert_frame_equal(ours[reference.columns], reference, rtol=1e-12, atol=0)


FIGURES = """
include(ARGS[1])
const M = PinnedMetrics
for line in eachline(ARGS[2])
    kind, labels, scores = split(line, " ; ")
    labels = parse.(Int, split(labels))
    scores = (kind == "Float32" ? Float32 : Float64).(parse.(Float64, split(scores)))
    try
        counts = M.ConfusionMatrix(labels, scores, M.threshold_at_fpr(labels, scores, 0.05))
        areas = [M.auc_trapezoidal(curve(labels, scores)...) for curve in (M.roccurve, M.prcurve)]
        println(join([areas; M.true_positive_rate(counts); M.f1_score(counts)], " "))
    catch error
        println(sprint(showerror, error))
    end
end
"""


@pytest.mark.parametrize("julia", find_julias() or [None])
def test_the_metrics_for_a_current_julia_are_the_pinned_ones(julia, reference_folder, tmp_path):
    cases = [
        case
        for case in json.loads((reference_folder / "metric_cases.json").read_text())
        if "metrics" in case or case["error"].startswith("ArgumentError")  # `compute_stats` raises the other errors
    ]
    with open(tmp_path / "cases", "w") as file:
        for case in cases:
            scores, labels = (np.array(case[name], float).ravel() for name in ("scores", "labels"))
            kept = ~np.isnan(scores)
            print(case["dtype"], ";", *labels[kept].astype(int), ";", *scores[kept], file=file)
    printed = run(julia_command(require(julia), "-e", FIGURES, PACKAGE / "src/upstream/pinned_metrics.jl", file.name))
    for case, line in zip(cases, printed.splitlines(), strict=True):
        if "error" in case:
            cause = "infinite scores" if np.isinf(np.array(case["scores"], float)).any() else "a curve needs both"
            assert line.startswith(f"ArgumentError: {cause}"), case["name"]
        else:
            expected = [float(case["metrics"][name]) for name in ("auc", "auprc", "tpr_5", "f1_5")]
            np.testing.assert_allclose(np.array(line.split(), float), expected, rtol=1e-12, err_msg=case["name"])
