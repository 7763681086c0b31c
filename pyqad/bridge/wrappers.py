"""The `<model>_run.sh` scripts that GenerativeAD.jl's `run_parallel.sh` submits."""

import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from pyqad.bridge.filing import filed_name, path_segment
from pyqad.bridge.locations import Julia, julia_package
from pyqad.bridge.options import experiment_parser
from pyqad.bridge.transports import OLDEST_FOR_JULIACALL
from pyqad.intervals import as_interval, interval_text
from pyqad.outputs import SCRIPT, Output
from pyqad.registry import find_factory, takes

HEAD = """#!/bin/bash
#SBATCH --time=24:00:00
#SBATCH --nodes=1 --ntasks=1 --cpus-per-task=1
#SBATCH --mem=8G
# Written by `pyqad wrappers`. Arguments: max_seed dataset sampling contamination
"""


def write_wrappers(
    folder: Path,
    checkout: Path,
    julia: Julia,
    models: Sequence[str],
    intervals: Sequence[str],
    options: Sequence[str],
    overwrite: bool = False,
) -> list[Path]:
    """One script per model and interval. `options` go on to experiment.jl."""
    if julia.version >= OLDEST_FOR_JULIACALL:
        raise ValueError(f"{julia} cannot run the pinned library; give a Julia 1.6 as --julia or PYQAD_JULIA")
    scaling = experiment_parser().parse_args(["--model=", *options]).scaling
    texts = [interval_text(as_interval(interval)) for interval in intervals]
    command = [julia.executable, f"--project={checkout}", str(julia_package() / "scripts" / "experiment.jl")]
    scripts = {}
    for model in models:
        factory = find_factory(model)
        for interval in texts if takes(factory, "interval") else [""]:
            name = filed_name(getattr(factory, "__name__", model), interval, scaling)
            own = [f"--model={model}", *([f"--interval={interval}"] if interval else []), *options]
            scripts[folder / f"{path_segment(name)}_run.sh"] = (
                f"{HEAD}export PYQAD_PYTHON={shlex.quote(sys.executable)}\n"
                'export OMP_NUM_THREADS="${OMP_NUM_THREADS:-1}"\n'
                f'exec {shlex.join(command)} "$@" {shlex.join(own)}\n'
            )
    folder.mkdir(parents=True, exist_ok=True)
    outputs = [Output(path, "wrapper", SCRIPT, overwrite, executable=True) for path in scripts]
    for output in outputs:
        output.check()
    for output in outputs:
        output.write(scripts[output.path].encode())
    return list(scripts)
