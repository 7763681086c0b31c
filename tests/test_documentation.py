"""The help of the commands is complete, and the benchmarks behind the measured pages still work."""

import runpy
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
REFERENCE = runpy.run_path(str(ROOT / "docs/site/reference.py"))
COMMANDS = REFERENCE["command_parsers"]()


@pytest.mark.parametrize("command", COMMANDS)
def test_every_argument_has_help_that_states_its_default(command):
    parser, faults = COMMANDS[command], []
    for action in REFERENCE["documented_arguments"](parser):
        name = "/".join(action.option_strings) or action.dest
        has_default = action.nargs != 0 and not action.required
        if not action.help:
            faults.append(f"{name} has no help")
        elif has_default and "default" not in action.help:
            faults.append(f"{name} does not state its default")
    assert not faults
    assert parser.description
    assert parser.format_help()


def test_the_tables_of_the_quality_page_follow_from_its_summaries(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks/quality")
    page = runpy.run_path(str(ROOT / "benchmarks/quality/page.py"))
    assert page["updated_page"]() == page["PAGE"].read_text("utf-8"), "run `python benchmarks/quality/page.py`"


@pytest.mark.parametrize(
    "script", ["bridge.py", "dispatch.py", "speed.py", "tables.py", "quality/run.py", "quality/weights.py"]
)
def test_the_benchmarks_still_import(script):
    for package in ("distributed", "nflows", "zuko"):
        pytest.importorskip(package)
    subprocess.run([sys.executable, ROOT / "benchmarks" / script, "--help"], check=True, stdout=subprocess.DEVNULL)
