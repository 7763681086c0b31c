"""What the Julia bridge adds to a fit and to a small `predict`, and how fast `pyqad import` reads.

    python benchmarks/bridge.py [--julia EXECUTABLE] [--bson DIR]

Julia times each call from outside, and Python times the same call's detector from inside. The difference is the
bridge, free of the noise between two separate fits.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from itertools import cycle, islice
from pathlib import Path
from time import perf_counter

import bson

from pyqad import MAF
from pyqad.bridge.generativead.result_tree import result_files
from pyqad.bridge.importing import import_results
from pyqad.bridge.locations import julia_package

IMPORTED_FILES = 10_000
TIMINGS = """
using PyQAD
median(values) = sort(values)[(end+1)÷2]
model = PyQAD.Model("bridge:TimedMAF")
lengths = ("the defaults" => (), "early stopping" => (patience=20,))
for rows in (500, 5000), (steps, options) in lengths
    data = map(count -> (randn(Float32, 13, count), zeros(count)), (rows, rows ÷ 3))
    fits = map(0:11) do seed
        # The constructor also asks Python, so it counts.
        outside = @elapsed info = PyQAD.fit!(PyQAD.Model("bridge:TimedMAF"; random_state=seed, options...), data)
        global model = info.model
        outside, only(info.history[:seconds])
    end[2:end]  # the first fit also starts Python and compiles Julia's side
    added, inside = median([outside - inside for (outside, inside) in fits]), median(last.(fits))
    println(rpad("fit, $rows × 13, $steps:", 34), "$(round(inside; digits=2)) s in the detector; the bridge adds ",
        "$(round(1e3added; digits=1)) ms, or $(round(100added / inside; digits=2))%")
end
X = randn(Float32, 13, 10)
calls = map(1:2000) do _
    outside = @elapsed scores = PyQAD.predict(model, X)
    outside, scores[1]
end
println(rpad("predict, 10 rows:", 34), "$(round(1e3median(last.(calls)); digits=3)) ms in the detector; ",
    "the bridge adds $(round(1e3median([outside - inside for (outside, inside) in calls]); digits=3)) ms")
"""


class TimedMAF(MAF):
    """A MAF that reports its own time: that of a fit in its history, and that of scoring in place of the scores."""

    @staticmethod
    def fit_stack(detectors, Xs, X_vals):
        started = perf_counter()
        outcomes = MAF.fit_stack(detectors, Xs, X_vals)
        for detector in detectors:
            detector.history_["seconds"] = [perf_counter() - started]
        return outcomes

    def anomaly_score(self, X):
        started = perf_counter()
        scores = super().anomaly_score(X)
        scores[:] = perf_counter() - started
        return scores


def time_calls(julia: str) -> None:
    paths = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))
    settings = {"PYQAD_PYTHON": sys.executable, "PYTHONPATH": paths, "OMP_NUM_THREADS": "1"}
    command = [julia, "--startup-file=no", f"--project={julia_package()}", "-e", TIMINGS]
    subprocess.run(command, env=os.environ | settings, check=True)


def time_import(source: Path) -> None:
    """Time the import of copies of real files. Each gets a seed of its own, so that none is skipped as known."""
    originals = [bson.decode(path.read_bytes()) for path in result_files(source)]
    with tempfile.TemporaryDirectory() as folder:
        for seed, entries in enumerate(islice(cycle(originals), IMPORTED_FILES)):
            Path(folder, f"{seed}.bson").write_bytes(bson.encode(entries | {"seed": seed}))
        started = perf_counter()
        counts = import_results(folder, Path(folder, "store"))
        print(f"import:            {counts.added:,} files in {perf_counter() - started:.1f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--julia", default=os.environ.get("PYQAD_JULIA", "julia"), help="Julia's executable (default: %(default)s)"
    )
    parser.add_argument(
        "--bson", type=Path, help="a folder of GenerativeAD.jl's results (default: importing is not timed)"
    )
    options = parser.parse_args()
    time_calls(options.julia)
    if options.bson:
        time_import(options.bson)
