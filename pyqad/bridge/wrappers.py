"""Writing the `<model>_run.sh` scripts that GenerativeAD.jl's `run_parallel.sh` submits."""

import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from pyqad.bridge.generativead.result_tree import path_segment, upstream_name
from pyqad.bridge.locations import Julia, julia_package
from pyqad.bridge.transport.routes import OLDEST_FOR_JULIACALL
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
    scaling: str = "train",
) -> list[Path]:
    """Write one script for each model and interval. If any of them may not be replaced, none is written.

    Parameters
    ----------
    folder : Path
        Where the scripts go.
    checkout : Path
        The folder of GenerativeAD.jl.
    julia : Julia
        The Julia that the scripts start. It must be old enough for the library's pinned packages.
    models, intervals : list of str
        The models, and the intervals for those that take one.
    options : list of str
        Further arguments that the scripts pass on to experiment.jl.
    overwrite : bool, default=False
        Whether to replace a script even if it has been edited.
    scaling : {"train", "upstream"}, default="train"
        The scaling that `options` ask for, which is part of the scripts' names.

    Returns
    -------
    list of Path
        The scripts.
    """
    if julia.version >= OLDEST_FOR_JULIACALL:
        raise ValueError(f"{julia} cannot run the pinned library; give a Julia 1.6 as --julia or PYQAD_JULIA")
    texts = [interval_text(as_interval(interval)) for interval in intervals]
    command = [julia.executable, f"--project={checkout}", str(julia_package() / "scripts" / "experiment.jl")]
    scripts = {}
    for model in models:
        factory = find_factory(model)
        for interval in texts if takes(factory, "interval") else [""]:
            name = upstream_name(getattr(factory, "__name__", model), interval, scaling)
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
