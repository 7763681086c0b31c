"""The `<model>_run.sh` scripts that GenerativeAD.jl's `run_parallel.sh` submits."""

import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from pyqad.bridge.filing import filed_name, path_segment
from pyqad.bridge.locations import Julia, julia_package
from pyqad.bridge.options import experiment_parser
from pyqad.bridge.transports import OLDEST_FOR_JULIACALL
from pyqad.files import write_atomically
from pyqad.intervals import as_interval, interval_text
from pyqad.registry import find_factory, takes

MARK = "# Written by `pyqad wrappers`."
HEAD = f"""#!/bin/bash
#SBATCH --time=24:00:00
#SBATCH --nodes=1 --ntasks=1 --cpus-per-task=1
#SBATCH --mem=8G
{MARK} Arguments: max_seed dataset sampling contamination
"""


def write_wrappers(
    folder: Path, checkout: Path, julia: Julia, models: Sequence[str], intervals: Sequence[str], options: Sequence[str]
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
    for path in scripts:
        if path.exists() and MARK not in path.read_text(errors="replace"):
            raise FileExistsError(f"{path} was not written by pyqad; move it away first")
    folder.mkdir(parents=True, exist_ok=True)
    for path, script in scripts.items():
        write_atomically(path, script.encode())
        path.chmod(path.stat().st_mode | 0o111)
    return list(scripts)
