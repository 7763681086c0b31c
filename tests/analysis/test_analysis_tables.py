import csv
import html
import io
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from invented import AWKWARD, write_store

import pyqad
from pyqad.analysis import format_table
from pyqad.cli import main

TABLE = pd.DataFrame({"a_b": -1 / 3, "=n": 7, "note": AWKWARD, "gap": np.nan}, pd.Index(AWKWARD, name="set"))


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    def fails(dataset, method, seed):
        return method == "broken" or (dataset, method, seed) == ("a|b", "my_model", 0)

    methods = {"my_model": 2, "[x]": 1, "broken": 3}
    return write_store(tmp_path_factory.mktemp("results"), AWKWARD, methods, configs=1, seeds=4, fails=fails)


def printed(capsys, store, *options):
    assert main(["ranks", str(store), *options]) == 0
    return capsys.readouterr().out


def test_csv_keeps_numbers_and_disarms_formulas():
    header, *rows = csv.reader(io.StringIO(format_table(TABLE, "csv")))
    assert header == ["set", "a_b", "'=n", "note", "gap"]
    assert [row[0] for row in rows] == [name.replace("=cmd", "'=cmd") for name in AWKWARD]
    assert (float(rows[0][1]), rows[0][2], rows[0][4]) == (-1 / 3, "7", "")


def test_markdown_cells_read_back_as_the_same_text():
    _, _, *lines = format_table(TABLE, "markdown").splitlines()
    for name, line in zip(AWKWARD, lines, strict=True):
        cells = [cell.strip() for cell in re.findall(r"\|((?:\\.|[^|\\])+)", line)]
        assert [html.unescape(re.sub(r"\\(.)", r"\1", cell)) for cell in cells] == [name, "-0.333", "7", name, "-"]
        assert not set(re.sub(r"\\.", "", line)) & set("<>*_[]`$~")


def test_wide_text_wraps_and_loses_nothing():
    table = pd.DataFrame([range(1000, 1060)], ["line\nbreak"], [f"c{index}" for index in range(60)])
    text = format_table(table)
    assert max(map(len, text.splitlines())) <= 120
    assert re.findall(r"\b1\d{3}\b", text) == [str(value) for value in table.iloc[0]]
    assert text.count("line break") == text.count("\n\n") + 1 > 1


def test_latex_escapes_what_it_would_obey():
    latex = format_table(TABLE, "latex")
    assert r"a\_b\%\$x\$" in latex
    assert r"\textless{}b\textgreater{}\&" in latex
    assert {len(re.findall(r"(?<!\\)&", line)) for line in latex.splitlines() if line.endswith(r"\\")} == {4}


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(store, tmp_path, capsys):
    tables = [printed(capsys, store, "--format", "latex"), format_table(TABLE.set_index("note", append=True), "latex")]
    document = [r"\documentclass{article}\begin{document}", *tables, r"\end{document}"]
    (tmp_path / "tables.tex").write_text("\n\n".join(document), encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "tables.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout


def test_an_unknown_format_is_named():
    with pytest.raises(ValueError, match="markdown"):
        format_table(TABLE, "word")


@pytest.mark.parametrize("format", ["text", "markdown", "latex"])
def test_ranks_show_failures_and_absent_seeds(store, capsys, format):
    lines = printed(capsys, store, "--format", format).splitlines()
    assert sum(line.count("failed") for line in lines if "broken" in line) == len(AWKWARD)
    assert sum(line.count("†") for line in lines if "model" in line) == 1


def test_ranks_as_csv_hold_the_rank_table(store, capsys):
    table = pd.read_csv(io.StringIO(printed(capsys, store, "--format", "csv")), index_col=0, na_values="failed")
    expected = pyqad.rank_table(pyqad.read_results(store)).T
    assert table.index.tolist() == ["my_model", "[x]", "broken"]
    np.testing.assert_allclose(table.iloc[:, :-1], expected.loc[table.index])
    assert table["SHORT_OF_SEEDS"].dropna().to_dict() == {"my_model": "a|b"}
