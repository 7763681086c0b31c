"""Files as people save them: the clean file's rows, or a message that names the cause."""

import csv
import gzip
import unicodedata

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from shops import sales

from pyqad.tables.cells import Cells
from pyqad.tables.io import reading
from pyqad.tables.io.reading import TableFile
from pyqad.tables.schema import values
from pyqad.tables.schema.columns import Schema

TABLE = sales(60)
TABLE.loc[3, "size"], TABLE.loc[4, "shop"] = np.nan, None
CLEAN = TABLE.to_csv(index=False, lineterminator="\n")
HEADER, *LINES = CLEAN.splitlines(keepends=True)
SCHEMA = Schema.infer(Cells.of(TABLE), {})
EXPECTED = SCHEMA.matrix(Cells.of(TABLE))


def prices(form, **options):
    return TABLE.assign(price=TABLE["price"].map(form)).to_csv(index=False, **options)


SAME = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": TABLE.to_csv(index=False, sep=";", decimal=","),
    "quoted decimal commas": TABLE.to_csv(index=False, decimal=","),
    "all quoted, with spaces": TABLE.to_csv(index=False, quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "blank rows": "\n" + HEADER + "  \n" + "\n".join(LINES) + ",,,,,,,,,\n\n",
    "title": "Sales, first quarter\n\n" + CLEAN,
    "export details": "sep=,\nExported,2024-05-01\nRows,60\n,,,,,,,,,\n" + CLEAN,
    "groups of columns": "key,,sale,,measures,,,,,\n" + CLEAN,
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "capitals": CLEAN.upper(),
    "separate accents": unicodedata.normalize("NFD", CLEAN),
    "reversed, with the index": TABLE.iloc[:, ::-1].to_csv(),
    "thousands commas": prices("{:,.2f}".format),
    "thousands points": prices(lambda x: f"{x:,.2f}".translate(str.maketrans(",.", ".,")), sep=";", decimal=","),
    "thousands spaces": prices(lambda x: f"{x:,.2f}".replace(",", "\u00a0")),
    "currency": prices("${:,.2f}".format),
    **{f"{sign} before": prices(f"{sign}{{:,.2f}}".format) for sign in ("USD ", "CHF", "R$ ", "kr. ", "Rs.", "R ")},
    **{
        f"amounts as {form}": prices(form.replace("9.50", "{:.2f}").format)
        for form in ("US $9.50", "USD $9.50", "$9.50 USD", "$9.50 CAD", "usd 9.50", "R9.50", "Euro 9.50", "руб. 9.50")
    },
    **{
        f"{sign} before thousands": prices(f"{sign}{{:,.2f}}".format)
        for sign in ("Tk ", "ALL ", "৳", "रु ", "S/. ", "U.S. $", "د.إ ")
    },
    "a sign and a code": prices("MX$ {:.2f} mxn".format),
    "a currency, and totals": prices("Tk {:.2f}".format) + f"Total,,,Tk {TABLE['price'].sum():.2f},,,,,,\n",
    "euros after": prices(lambda x: f"{x:.2f}\u00a0€".replace(".", ",").replace(",00", ",-"), sep=";", decimal=","),
    "yes and no": CLEAN.replace("True", "ja").replace("False", "Nein"),
    "row of units": HEADER + ",,,Kč,m,kg,m2,V,,\n" + "".join(LINES),
    "dashes for units": HEADER + ",,,-,-,-,-,-,-,\n" + "".join(LINES),
    "title one cell short": ",".join("abcdefghi") + "\n" + CLEAN,
    "units in brackets": HEADER + "-,yyyy-mm-dd,-,[CZK],[],[lb],(sq ft),[V],[-],\n" + "".join(LINES),
    "totals that are out of date": CLEAN + "Total,,,150000,,,,,,\n",
    "totals on top": HEADER + ",,TOTAL:,150000,,,,,,\n" + "".join(LINES),
    "joined files": HEADER + "".join(LINES[:20]) + HEADER + "".join(LINES[20:]),
    "index of text": TABLE.set_axis(["a", "b", "c"] * 20).to_csv(),
    "index saved twice": TABLE.rename_axis("Unnamed: 0").reset_index().to_csv(),
    "write.table": TABLE.to_csv(sep=" ", index_label=False, na_rep="NA", quoting=csv.QUOTE_NONNUMERIC),
    "write.table with tabs": TABLE.set_axis([f"r{i}" for i in range(60)]).to_csv(sep="\t", index_label=False),
    "write.table with commas": TABLE.to_csv(index_label=False),
    "units": prices("{} Kč".format),
    "words for missing": TABLE.to_csv(index=False, na_rep="N/A"),
    "dates the other way": TABLE.assign(day=pd.to_datetime(TABLE["day"]).dt.strftime("%d.%m.%Y")).to_csv(index=False),
}
REFUSED = {
    "row 5, column 'price': 'about": prices(lambda x: f"about {x}" if x == TABLE["price"][3] else x),
    "row 5, column 'price': 'inf'": prices(lambda x: np.inf if x == TABLE["price"][3] else x),
    "row 5, column 'price': '12,5' has a decimal mark": prices(lambda x: "12,5" if x == TABLE["price"][3] else x),
    "row 2, column 'price': '1,234' has a decimal mark": "price\tcount\n1,234\t2\n5,678\t3\n",
    "row 2, column 'price': '1.234' has a decimal mark": "price;count\n1.234;2\n5.678;3\n",
    "row 2, column 'price': 'ask'": "shop,price\nnorth,ask\n" + "north,1\nsouth,2\n" * 5,
    "row 5, column 'price': 'EUR .* is not in 'USD'": prices(
        lambda x: f"{'EUR' if x == TABLE['price'][3] else 'USD'} {x}"
    ),
    "row 5 is labelled 'total'": "shop,price\nnorth,1\nsouth,2\neast,3\nTotal,9\n",
    "row 61 has 7 cells": CLEAN[: CLEAN.rindex(",", 0, -9)],
    "row 3 has 11 cells": HEADER + LINES[0] + "a," + "".join(LINES[1:]),
    "row 3: a quote": HEADER + LINES[0] + '"' + "".join(LINES[1:]),
    "2 columns named 'size'": CLEAN.replace("weight", "size"),
    "give --separator": "price\n1,5\n2,25\n3,5\n",
    "is empty": "\n\n",
    "has no rows": HEADER,
}


def read(path, **options):
    """The features that a fit on the file would see, in the clean table's order."""
    cells = TableFile(path, **options).read()
    schema = Schema.infer(cells, {})
    return schema.matrix(cells)[:, schema.order][:, np.argsort(SCHEMA.order)]


def saved(tmp_path, text, name="table.csv"):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return tmp_path / name


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("form", SAME)
def test_a_form_of_csv_reads_as_the_clean_one(form, tmp_path):
    np.testing.assert_array_equal(read(saved(tmp_path, SAME[form])), EXPECTED)


@pytest.mark.parametrize("cause", REFUSED)
def test_what_cannot_be_read_is_named(cause, tmp_path):
    with pytest.raises(ValueError, match=cause):
        read(saved(tmp_path, REFUSED[cause]))


def test_other_formats_read_as_the_clean_csv(tmp_path):
    TABLE.astype({"shop": "category", "day": "datetime64[s]"}).to_parquet(tmp_path / "t.parquet")
    with pd.ExcelWriter(tmp_path / "t.XLSX", engine="openpyxl") as book:
        pd.DataFrame({"Notes": ["none"]}).to_excel(book, sheet_name="About")
        TABLE.to_excel(book, sheet_name="Sales", index=False, startrow=2, startcol=1)
    saved(tmp_path, gzip.compress(CLEAN.encode()), "t.csv.gz")
    for path in tmp_path.iterdir():
        np.testing.assert_array_equal(read(path), EXPECTED)
    np.testing.assert_array_equal(read(saved(tmp_path, CLEAN.encode("cp1250")), encoding="cp1250"), EXPECTED)
    with pytest.raises(ValueError, match="--encoding"):
        read(tmp_path / "table.csv")


@pytest.mark.parametrize("index", [range(100), [f"c{i}" for i in range(100)]], ids=["numbers", "text"])
@pytest.mark.parametrize("names", [["shop", "pay", "amount"], ["shop", "pay"], ["amount"], ["shop"], ["amount", "x"]])
def test_a_file_with_an_unnamed_index_keeps_its_header(index, names, tmp_path):
    columns = {"shop": ["north", "south"] * 50, "pay": ["card"] * 99 + ["cash"], "x": np.r_[np.nan, 0.5:99]}
    table = pd.DataFrame(columns | {"amount": np.r_[np.nan, 1.5:100]}, index)[names]
    table.to_csv(tmp_path / "t.csv", na_rep="NA")
    table.to_excel(tmp_path / "t.xlsx")
    for path in tmp_path.iterdir():
        cells = TableFile(path).read()
        assert (cells.names, len(cells)) == (["Unnamed: 0", *names], 100)
        assert Schema.infer(cells, {}).columns[0].role == "identifier"


@pytest.mark.parametrize("index", [range(50), [*range(25)] * 2, ["a", "b"] * 25, pd.date_range("2024", periods=50)])
@pytest.mark.parametrize("names", [[1, 2, 3], [650, 450, 550], [0.5, 1.0, 2.0], [7, 3]])
def test_numbers_above_an_unnamed_index_are_names(index, names, tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).integers(9, size=(50, len(names))), index, names)
    cells = TableFile(saved(tmp_path, table.to_csv())).read()
    assert (cells.names, len(cells)) == (["Unnamed: 0", *map(str, names)], 50)


def test_whole_numbers_above_fractions_are_names_and_are_found_again(tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(50, 3)), columns=[450, 550, 650])
    names = TableFile(saved(tmp_path, table.to_csv(index=False))).read().names
    assert names == ["450", "550", "650"]
    assert len(next(TableFile(saved(tmp_path, table[:1].to_csv(index=False))).chunks(names))) == 1


@pytest.mark.parametrize(
    "text",
    [
        ",2.5,3\n" + "1.5,2,3\n2,3,5\n" * 3,
        "north,NA\n" + "north,1.5\nsouth,2\n" * 3,
        "1.5,NA,\n" + "1,2,3\n2,3,5\n" * 3,
    ],
)
def test_a_first_record_with_gaps_is_no_header(text, tmp_path):
    assert len(TableFile(saved(tmp_path, text)).read()) == 7


def test_a_choice_between_sheets_is_the_users(tmp_path):
    book = openpyxl.Workbook()
    for sheet, factor in ((book.active, 1), (book.create_sheet("Later"), 2)):
        for row in [["a", "b"], *(factor * np.array([[1.125, 2], [3.25, 4], [5.5, 7]])).tolist()]:
            sheet.append(row)
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(ValueError, match="'Sheet', 'Later'; choose one"):
        TableFile(tmp_path / "t.xlsx").read()
    assert TableFile(tmp_path / "t.xlsx", sheet="later").read().table["a"].to_pylist() == ["2.25", "6.5", "11"]


def test_files_without_names_keep_their_first_row(tmp_path):
    X = np.random.default_rng(0).normal(size=(30, 12))
    np.save(tmp_path / "a.npy", X.astype(">f8"))
    np.savez(tmp_path / "b.npz", anything=X)
    np.savetxt(tmp_path / "c.txt", X)
    np.savetxt(tmp_path / "d.csv", X, delimiter=",")
    pd.DataFrame(X).to_csv(tmp_path / "positions.csv")
    pd.DataFrame(X, columns=400 + 10 * np.arange(12)).to_csv(tmp_path / "wavelengths.csv", index=False)
    for path in tmp_path.iterdir():
        cells = TableFile(path).read()
        np.testing.assert_array_equal(Schema.infer(cells, {}).matrix(cells), X, path.name)


@pytest.mark.parametrize("suffix", ["parquet", "xlsx", "npy", "npz", "gz", "xls", "xlsb", "ods", "mat", "arff"])
@pytest.mark.parametrize("content", [b"", b"PK\x03\x04 cut short"])
def test_a_file_that_is_not_what_it_says_is_named(suffix, content, tmp_path):
    with pytest.raises(ValueError, match=rf"table\.{suffix}"):
        TableFile(saved(tmp_path, content, f"table.{suffix}")).read()


def test_pickled_arrays_and_too_many_columns_are_refused(tmp_path):
    np.save(tmp_path / "objects.npy", np.array([[1, "a"]], object))
    with pytest.raises(ValueError, match="no objects"):
        TableFile(tmp_path / "objects.npy").read()
    with pytest.raises(ValueError, match="5,001 columns; the limit"):
        TableFile(saved(tmp_path, ("1," * 5000 + "1\n") * 3)).read()


def test_chunks_stay_small_and_rows_keep_their_numbers(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "chunk_rows", lambda columns: 2)
    path = saved(tmp_path, 'a,note\n1,x\n\n2,"two\nlines"\n,\n3,y\n')
    with pytest.warns(UserWarning, match="such as row 6"):
        assert [chunk.rows.tolist() for chunk in TableFile(path).chunks()] == [[2, 4], [7]]


@settings(max_examples=100, deadline=None, derandomize=True)
@given(
    cents=st.integers(-(10**12), 10**12),
    marks=st.sampled_from([",.", ".,", " ,", "'."]),
    negative=st.sampled_from(["-{}", "−{}", "({})", "{}-"]),
)
def test_numbers_read_back_however_they_are_written(cents, marks, negative):
    text = f"{abs(cents) / 100:,.2f}".translate(str.maketrans(",.", marks))
    column = pa.chunked_array([[negative.format(text) if cents < 0 else text]])
    numbers, stray = values.numbers(column, marks[1], "", ())
    assert (numbers[0], stray[0]) == (cents / 100, False)


RNG = np.random.default_rng(0)
ROLES = [
    ("anything", np.arange(100), "identifier"),
    ("anything", RNG.permutation(100) + 5000, "identifier"),
    ("anything", 1.7e9 + RNG.integers(1, 900, 100).cumsum(), "identifier"),
    ("customerId", RNG.integers(10**6, size=100), "identifier"),
    ("comment", [f"text {i}" for i in range(100)], "identifier"),
    ("store_id", RNG.integers(5, size=100), "category"),
    ("invoice", [f"INV {i}" for i in RNG.permutation(100)], "identifier"),
    ("fee", [f"Tk {i:,}" for i in RNG.integers(2000, size=100)], "number"),
    ("fee", [f"₡{i}" for i in RNG.integers(2000, size=100)], "number"),
    ("part", [f"A{i}" for i in 1000 + RNG.permutation(100)], "identifier"),
    ("firmware", [f"v{i / 100:.2f}" for i in 100 + RNG.permutation(100)], "identifier"),
    ("item code", [f"K{i / 100:.2f}" for i in 100 + RNG.permutation(100)], "identifier"),
    ("finding", RNG.choice(["R10.84", "R10.13", "R11.10"], 100), "category"),
    ("room", RNG.choice(["RM101", "RM205"], 100), "category"),
    ("date of sale", RNG.integers(45_000, 45_030, 100), "date"),
    ("diagnosis", RNG.choice(["R10.4", "R51.9"], 100), "category"),
    ("district", RNG.choice(["01001", "60200"], 100), "category"),
    ("class of ticket", RNG.choice(["1st", "2nd", "3rd"], 100), "category"),
    ("grade", pd.Categorical(RNG.integers(3, size=100)), "category"),
    ("fruit", RNG.choice(["mango 12", "marrow", "decaf"], 100), "category"),
    ("salary", np.sort(RNG.integers(20_000, 900_000, 100)), "number"),
    ("humid", RNG.integers(100, size=100), "number"),
    ("uv index", RNG.integers(11, size=100), "number"),
    ("response time", RNG.exponential(size=100), "number"),
    ("y", RNG.normal(size=100), "number"),
    ("share", [f"{i / 7:.1f}%" for i in range(100)], "number"),
    ("mixed", [1, 2.5, "3", None] * 25, "number"),
    ("when", pd.date_range("2024", periods=100, tz="UTC"), "date"),
    ("when", ["31 Jan 2024", "Feb 3, 2024", "1/31/24 10:00", "10:45"] * 25, "date"),
    ("is_anomaly", RNG.random(100) < 0.1, "likely label"),
    ("nothing", [None, "", "NaN", " "] * 25, "empty"),
]


@pytest.mark.parametrize(("name", "cells", "role"), ROLES, ids=[f"{name}-{role}" for name, _, role in ROLES])
def test_a_columns_role_is_guessed(name, cells, role):
    table = Cells.of(pd.DataFrame({name: cells, "other": 0.5}))
    assert Schema.infer(table, {}).columns[0].role == role
