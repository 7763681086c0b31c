"""No command replaces a file unless it is still exactly what that command wrote."""

import os
import shutil
import zipfile
from pathlib import Path

import h5py
import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

import pyqad
from pyqad import outputs
from pyqad.bridge.locations import Julia
from pyqad.bridge.wrappers import write_wrappers
from pyqad.cli import main
from pyqad.outputs import Output
from pyqad.tables.io.writing import scores_output, write_file

FIT = ["fit", "rows.csv", "--model", "knn", "-o"]
SCORE = ["score", "model.h5", "rows.csv", "-o"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)), columns=["a", "b"]).to_csv("rows.csv", index=False)
    assert main([*FIT, "model.h5"]) == 0


def drop_last_line(path):
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-1]))


def change_a_digit_but_not_the_time(path):
    status = path.stat()
    path.write_text(path.read_text().replace("1", "2", 1))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def in_workbook(change):
    def edit(path):
        book = openpyxl.load_workbook(path)
        change(book)
        book.save(path)

    return edit


def add_to_archive(path):
    with zipfile.ZipFile(path, "a") as archive:  # which keeps the archive's comment
        archive.writestr("notes.txt", "checked")


def add_attribute(path):
    with h5py.File(path, "r+") as file:
        file.attrs["approved by"] = "me"


EDITS = {
    "a deleted row": (SCORE, "out.csv", drop_last_line),
    "a changed cell": (SCORE, "out.tsv", change_a_digit_but_not_the_time),
    "another tool's scores": (SCORE, "out.csv", lambda path: path.write_text("id,anomaly_score\n1,0.5\n")),
    "fewer rows": (SCORE, "out.parquet", lambda path: pd.read_parquet(path)[1:].to_parquet(path)),
    "an added sheet": (SCORE, "out.xlsx", in_workbook(lambda book: book.create_sheet("review"))),
    "a cleared alarm": (SCORE, "out.xlsx", in_workbook(lambda book: book.active.cell(2, 3, "no"))),
    "an added part": (SCORE, "out.xlsx", add_to_archive),
    "a note in a model": (FIT, "out.h5", add_attribute),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_output_is_replaced_until_somebody_changes_it(edit, capsys):
    command, name, change = EDITS[edit]
    assert main([*command, name]) == main([*command, name]) == 0
    change(Path(name))
    edited = Path(name).read_bytes()
    assert main([*command, name]) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert Path(name).read_bytes() == edited
    assert main([*command, name, "--overwrite"]) == main([*command, name]) == 0
    assert set(os.listdir()) == {"rows.csv", "model.h5", name}


def test_a_seal_leaves_the_content_plain_and_travels_with_it(capfd):
    assert main([*SCORE, "out.csv"]) == main([*SCORE, "-"]) == main([*SCORE, "out.xlsx"]) == 0
    assert Path("out.csv").read_text() == capfd.readouterr().out
    assert zipfile.ZipFile("out.xlsx").comment.startswith(b"pyqad ")
    shutil.copyfile("out.xlsx", "copy.xlsx")
    shutil.copy2("out.csv", "copy.csv")
    assert main([*SCORE, "copy.xlsx"]) == main([*SCORE, "copy.csv"]) == 0


def test_a_csv_is_known_again_without_extended_attributes(monkeypatch):
    monkeypatch.delattr(os, "setxattr", raising=False)
    assert main([*SCORE, "out.csv"]) == main([*SCORE, "out.csv"]) == 0
    change_a_digit_but_not_the_time(Path("out.csv"))
    assert main([*SCORE, "out.csv"]) == 1


def test_one_command_does_not_replace_anothers_output():
    Output(Path("out"), "model", None).write(b"a model")
    assert main([*SCORE, "out"]) == 1
    assert Path("out").read_bytes() == b"a model"


@pytest.mark.parametrize("ending", [None, outputs.HTML])
def test_a_file_that_is_saved_during_the_work_survives(ending):
    output = Output(Path("out"), "report", ending)
    with pytest.raises(FileExistsError), output.open() as stream:
        stream.write(b"ours")
        output.path.write_bytes(b"theirs")
    assert output.path.read_bytes() == b"theirs"


def test_a_report_with_a_note_in_it_survives():
    pyqad.study(out="results", datasets=["flower"], models=["knn"], samples=1, seeds=1, workers=1, progress=False)
    assert main(["report", "results"]) == 0
    report = Path("results/report.html")
    report.write_bytes(edited := report.read_bytes().replace(b"</main>", b"<p>Agreed.</p></main>"))
    assert main(["report", "results"]) == 1
    assert report.read_bytes() == edited


def test_an_adjusted_wrapper_survives_and_none_is_written_beside_it():
    def write(*models, overwrite=False):
        return write_wrappers(Path("scripts"), Path(), Julia("julia", (1, 6, 7)), models, ["0:1"], [], overwrite)

    (script,) = write("knn")
    assert write("knn") == [script]
    script.write_text(script.read_text().replace("8G", "64G"))
    with pytest.raises(FileExistsError, match="--overwrite"):
        write("maf", "knn")
    assert list(Path("scripts").iterdir()) == [script]
    assert "64G" in script.read_text()
    assert "64G" not in write("knn", overwrite=True)[0].read_text()


def test_a_workbook_opens_whatever_it_holds():
    columns = {
        "=odd\uffff\x01": ["a\ufffe\x00b", "😀" * 20_000, "#N/A"],
        "": [np.nan, np.inf, -1.5],
        "single": np.float32([np.nan, -np.inf, 2]),
        "when": pa.array([0, 1, None], pa.timestamp("s", "Europe/Prague")),
        "raw": [b"\xff", b"a", None],
        "nested": [[1], [], None],
    }
    with pytest.warns(UserWarning, match="is cut"):
        write_file(scores_output(Path("out.xlsx"), False, []), iter([pa.table(columns)]))
    text, double, single, when, *_ = openpyxl.load_workbook("out.xlsx").active.iter_cols(values_only=True)
    assert text == ("=odd��", "a��b", "😀" * 16_383, "#N/A")
    assert (double[1:], single[1:]) == ((None, "inf", -1.5), (None, "-inf", 2))
    assert when[1] == "1970-01-01 01:00:00+0100"
