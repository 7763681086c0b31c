import os
import sys
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))
PICTURES = {"1": 1, "2": 5, "3": 0, "4": 3}
PICTURES_WITH_JULIA = {"3": 2, "4": 1}


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_runs_at_a_small_size(path, tmp_path, monkeypatch):
    notebook = nbformat.read(path, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells), "commit notebooks without outputs"
    monkeypatch.setenv("PYQAD_SMALL", "1")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)  # the kernel is this Python
    NotebookClient(notebook, timeout=900, resources={"metadata": {"path": tmp_path}}).execute()

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    printed = "".join(output.get("text", "") for output in outputs)
    pictures = sum("image/png" in output.get("data", {}) for output in outputs)
    number, has_julia = path.name[0], bool(os.environ.get("PYQAD_GENERATIVEAD"))
    assert pictures == PICTURES[number] + has_julia * PICTURES_WITH_JULIA.get(number, 0)
    assert ("Skipped" in printed) == (number in PICTURES_WITH_JULIA and not has_julia)
    assert "failed" not in printed
    assert "is not fitted" not in printed
