"""A later table means what it would have meant at the fit, or is refused with the place that is in doubt."""

import io
import sys
import warnings
import zipfile
from pathlib import Path

import h5py
import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.io
import scipy.sparse
import xlwt
from shops import FEATURES, sales
from sklearn.pipeline import make_pipeline

import pyqad
from pyqad.cli import main
from pyqad.tables.cells import Cells
from pyqad.tables.io import reading
from pyqad.tables.io.reading import TableFile
from pyqad.tables.schema import columns as schema
from pyqad.tables.schema.columns import Schema

KNOWN, NEW = sales(100), sales(30, seed=1)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(reading, "chunk_rows", lambda columns: 10)
    monkeypatch.setattr(schema, "STYLE_ROWS", 10)


def file(content):
    if isinstance(content, str):
        Path(name := f"{len(list(Path().iterdir()))}.csv").write_text(content)
    return TableFile(Path(name) if isinstance(content, str) else content)


def later(first, second, given=None, allow_empty=False):
    """The second file's features, by a stored schema of the first. A file is its path or its text."""
    fitted = Schema.from_json(Schema.infer(file(first).read(), given or {}).to_json(), (), None)
    return np.concatenate([X for _, X in fitted.matrices(file(second).chunks, None, allow_empty)])


def rows(*cells, separator=";", other="7"):
    return "".join(separator.join(pair) + "\n" for pair in [("a", "b"), *((cell, other) for cell in cells)])


WHOLE = ["5", "80", "80"] * 9
GERMAN, ENGLISH = rows("1,5", "20"), rows("1.5", "20", separator=",")
SAME = {
    "a thousands point as at the fit": (GERMAN, rows("250.000"), 250_000),
    "and in a late chunk": (GERMAN, rows(*WHOLE, "250.000"), 250_000),
    "as another column showed": (rows("5", separator="\t", other="1,5"), rows("250.000", separator="\t"), 250_000),
    "a decimal point as at the fit": (rows("1.5"), rows("1.234"), 1.234),
    "a thousands comma as at the fit": (ENGLISH, rows('"1,234"', separator=","), 1234),
    "clearly a point now": (GERMAN, rows("0.5", "2.25", "7.5", "1.234"), 1.234),
    "clearly a comma now": (ENGLISH, rows("5", "6", "1.234", other="0,5"), 1234),
    "another mark in a cell with one reading": (GERMAN, rows("3", "2.5"), 2.5),
    "a late cell with one reading": (rows(*WHOLE), rows(*WHOLE, "2,5"), 2.5),
    "no currency now": (rows("USD 1.50"), rows("2.5"), 2.5),
    "its sign for its code": (rows("1,50 EUR"), rows("-€ 2,50"), -2.5),
    "its code beside its sign": (rows("$1.50"), rows("US $2.50", "$3.50 USD", "usd 4"), 4),
    "a sign alone now": (rows("($1.50) CAD", "$2.00 CAD"), rows("-$2.50"), -2.5),
    "an unlisted currency": (rows("Tk 1.50", "Tk 20.00"), rows("Tk -3"), -3),
    "Indian grouping": (rows("₹1,23,456.00"), rows("₹12,34,56,789"), 123_456_789),
    "an accountant's zero": (rows(" $ 1.50 ", " $ -   ", " $ -   "), rows(" $ -   "), 0),
    "the same in euros": (rows("1,50 €", "-   €", "-   €"), rows("- €"), 0),
    "a fraction for a percentage": (rows("1.2%", "2%"), rows("0.011"), 0.011),
    "a percentage for a fraction": (rows("0.012", "0.02"), rows("1.1 %"), 0.011),
    "the unit of the row of units": (rows("kg", "1.5", "2", other=""), rows("3 kg"), 3),
    "words for 0 and 1": (rows("0", "1"), rows("no", "WAHR"), 1),
    "0 and 1 for words": (rows("nein", "ja"), rows("0", "1"), 1),
    "other words": (rows("no", "yes", "maybe", "no", "yes"), rows("TRUE"), 1),
    "NA among regions": (rows("EU", "NA", "EU", "NA"), rows("NA"), 1),
    "letters that are no answers": (rows("n", "s", "e", "n", "s", "e"), rows("f"), -1),
}
REFUSED = {
    "row 29, column 'a': '250.000' has a decimal mark": (rows(*WHOLE), rows(*WHOLE, "250.000")),
    "row 29, column 'a': '1.250' has a decimal mark": (ENGLISH, rows(*WHOLE, "1.250", separator="\t")),
    "row 29, column 'a': '1.5' has a decimal mark": (GERMAN, rows(*WHOLE, "1.5")),
    "row 2, column 'a': '1.234' has a decimal mark": (GERMAN, rows("1.234", separator=",")),
    "row 3, column 'a': '250.000' has a decimal mark": (GERMAN, rows("2.5", "250.000", "3", other="0,5")),
    "row 29, column 'a': 'EUR 5' is not in 'USD'": (rows("USD 1.50"), rows(*WHOLE, "EUR 5")),
    r"'R\$ 5' is not in '\$'": (rows("$1.50"), rows("R$ 5")),
    r"'\$5 CAD' is not in '\$ USD'": (rows("$1.50 USD"), rows("$5 CAD")),
    "'EUR 5' is not in 'Tk'": (rows("Tk 1.50"), rows("EUR 5")),
    "'5 mm' is not in 'm'": (rows("1.5 m"), rows("5 mm")),
    "'a' is in 'g', but the model was fitted on 'kg'": (rows("1.5 kg"), rows("g", "1500", "20", other="")),
    "'12.5' lacks the % sign": (rows("12%", "13%"), rows("12.5")),
    "'2' lacks the % sign": (rows("50%", "60%"), rows("2")),
    "'12.5%' has a % sign": (rows("12", "13"), rows("12.5%")),
    "'yes' is not a finite number": (rows("2", "1"), rows("yes")),
}


@pytest.mark.filterwarnings("ignore:.*holds units")
@pytest.mark.parametrize("case", SAME)
def test_a_cell_keeps_its_meaning(case, small_chunks):
    first, second, value = SAME[case]
    assert later(first, second)[-1, 0] == value


@pytest.mark.filterwarnings("ignore:.*holds units")
@pytest.mark.parametrize("cause", REFUSED)
def test_a_cell_in_doubt_is_named(cause, small_chunks):
    with pytest.raises(ValueError, match=cause):
        later(*REFUSED[cause])


THOUSANDS, GERMAN_THOUSANDS = ["4.250", "3.100"] * 50, rows("4.000,5", "3.500,5")
SLIPS = {
    "one among many": (GERMAN_THOUSANDS, rows(*THOUSANDS, "12.5")),
    "four among many": (GERMAN, rows(*THOUSANDS, *["12.5"] * 4)),
    "many, against the size of the numbers": (GERMAN_THOUSANDS, rows(*THOUSANDS, *["12.5"] * 20)),
    "one against one": (rows("1,200.50"), rows("250,000", "40,5")),
    "with another separator": (ENGLISH, rows("250,000", "40,5")),
    "in another column": (rows("4.000", other="0,5"), rows(*THOUSANDS) + "5;12.5\n"),
    "long before the ambiguous cell": (GERMAN, rows("12.5", *WHOLE * 40, "4.250")),
    "at the fit": (rows(*THOUSANDS, "12.5"),) * 2,
    "at the fit of a small table": (rows(*THOUSANDS[:10], "12.5"),) * 2,
    "at the fit, between commas": (rows(*THOUSANDS, '"12,5"', separator=","),) * 2,
    "at the fit, where nothing was ambiguous yet": (rows(*WHOLE * 4, "12.5"), rows("4.250")),
}


@pytest.mark.parametrize("case", SLIPS)
def test_a_few_cells_do_not_decide_what_the_others_mean(case, monkeypatch):
    monkeypatch.setattr(reading, "chunk_rows", lambda columns: 1000)
    with pytest.raises(ValueError, match=r"row \d+, column 'a': '\d+[.,]\d{3}' has a decimal mark that is unclear"):
        later(*SLIPS[case])


def test_the_cell_that_casts_doubt_on_the_decimal_mark_is_named():
    with pytest.raises(ValueError, match=r"'12\.5' in row 102, column 'a' suggests"):
        later(*SLIPS["one among many"])


@pytest.mark.parametrize("marks", [".,", ",.", ",,"])
def test_numbers_with_three_decimals_show_their_mark_often_enough(marks):
    table = pd.DataFrame({"a": np.random.default_rng(0).normal(20, 3, 300).round(3), "b": 7})
    first, second = (table.to_csv(index=False, sep=";", decimal=mark) for mark in marks)
    np.testing.assert_array_equal(later(first, second), table)


def test_a_column_that_is_named_as_numeric_may_have_any_prefix():
    assert later(rows("Tk 150", "Tk 20"), rows("Tk 35"), {"number": ["a"]})[0, 0] == 35


def workbook(name, columns, formats=()):
    book = openpyxl.Workbook()
    for row in [list(columns), *zip(*columns.values(), strict=True)]:
        book.active.append(row)
    for letter, form in zip("ABCDEFG", formats, strict=False):
        for cell in book.active[letter][1:]:
            cell.number_format = form
    book.save(name)
    return Path(name)


@pytest.mark.parametrize("given", [{}, {"category": ["size", "rate", "day"]}])
def test_excel_and_csv_give_the_same_rows(given):
    text = "size;rate;day;zip;paid;price\n" + "1,125;7,0%;2024-01-31;01001;WAHR;1.200,50 €\n" * 3
    text += "2,50;1,1%;2024-02-01;60200;FALSCH;3,00 €\n" * 3
    columns = {
        "size": (1.125, 2.5),
        "rate": (0.07, 0.011),
        "day": pd.to_datetime(["2024-01-31", "2024-02-01"]),
        "zip": (1001, 60200),
        "paid": (True, False),
        "price": (1200.5, 3),
    }
    formats = ["0.00", "0.0%", "d.m.yyyy", "00000", "General", "#,##0.00 [$€-407]"]
    path = workbook("t.xlsx", {name: [a] * 3 + [b] * 3 for name, (a, b) in columns.items()}, formats)
    assert file(path).read().table["day"][0].as_py() == "2024-01-31"
    for first, second in ((text, path), (path, text), (path, path)):
        np.testing.assert_array_equal(later(first, second, given), later(text, text, given))
    with pytest.raises(ValueError, match=r"'price' is in '€', but the model was fitted on '\$'"):
        later(text.replace("€", "$"), path)


def test_a_stored_number_is_never_in_doubt_but_text_beside_it_is():
    mixed = [1.125, "2,5", "1.250"]
    assert later(GERMAN, workbook("t.xlsx", {"a": mixed, "b": [7] * 3}))[:, 0].tolist() == [1.125, 2.5, 1250]
    cells = Cells.of(pd.DataFrame({"a": mixed}))
    assert Schema.infer(cells, {}).matrix(cells)[:, 0].tolist() == [1.125, 2.5, 1250]
    with pytest.raises(ValueError, match=r"row 3, column 'a': '1\.250' has a decimal mark"):
        later(GERMAN, workbook("t.xlsx", {"a": [1.125, "1.250"], "b": [7, 7]}))


def with_stored_values(path, *cells):
    """As another program would have saved the formulas: each with the attributes and the value given."""
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name).decode() for name in archive.namelist()}
    sheet = parts["xl/worksheets/sheet1.xml"].replace("<v />", "<v></v>").replace("<v/>", "<v></v>")
    for attributes, value in cells:
        sheet = sheet.replace("><f>B2</f><v></v>", f"{attributes}><f>B2 </f><v>{value}</v>", 1)
    with zipfile.ZipFile(path, "w") as archive:
        for name, part in (parts | {"xl/worksheets/sheet1.xml": sheet}).items():
            archive.writestr(name, part)
    return path


def test_a_formula_needs_its_stored_value():
    def formulas(*cells):
        return with_stored_values(workbook("t.xlsx", {"a": [1, "=B2", "=B2", "=B2"], "b": [7, 8, 9, 7]}), *cells)

    computed = formulas(("", 7), (' t="str"', ""), ("", 0))
    np.testing.assert_array_equal(later(ENGLISH, computed)[:, 0], [1, 7, np.nan, 0])
    for cells in ([], [("", 0)] * 3):  # XlsxWriter stores zeros
        with pytest.raises(ValueError, match="row 3, column 'a' is a formula with no stored value"):
            later(ENGLISH, formulas(*cells))
        assert np.isnan(later(ENGLISH, formulas(*cells), allow_empty=True)[1:, 0]).all()
    assert later(ENGLISH, formulas(), {"ignored": ["a"]}).shape == (4, 1)


def test_a_fit_does_not_take_formulas_for_an_empty_column(capsys):
    workbook("t.xlsx", {"a": ["=B2"] * 20, "b": np.arange(20) / 7})
    assert main(["fit", "t.xlsx", "-o", "m.h5", "--model", "knn"]) == 1
    assert "column 'a' is a formula" in capsys.readouterr().err


@pytest.fixture
def score(capfd):
    KNOWN.to_csv("known.csv", index=False)
    assert main(["fit", "known.csv", "-o", "model.h5", "--model", "knn"]) == 0

    def score(*arguments, fails=False):
        capfd.readouterr()
        assert main(["score", "model.h5", *arguments]) == fails
        return capfd.readouterr()

    return score


def test_a_feature_that_is_empty_throughout_is_refused_before_any_result(score, small_chunks):
    NEW.assign(price=None).to_csv("empty.csv", index=False)
    printed, message = score("empty.csv", fails=True)
    assert not printed
    assert "no value for 'price' in any of its 30 rows" in message
    assert len(score("empty.csv", "--allow-empty").out.splitlines()) == 31
    NEW.assign(price=[None] * 29 + [1000]).to_csv("late.csv", index=False)
    assert len(score("late.csv").out.splitlines()) == 31


def test_gaps_that_are_ordinary_are_not_refused():
    detector = pyqad.TableDetector("knn").fit(KNOWN.assign(size=KNOWN["size"].where(KNOWN.index % 10 == 0)))
    with warnings.catch_warnings(action="error"):
        assert len(detector.predict(NEW.assign(size=None))) == 30
        assert len(detector.predict(NEW[:1].assign(price=None))) == 1
    with pytest.warns(UserWarning, match="no value for 'shop'"):
        detector.predict(NEW[:4].assign(shop=None))
    with pytest.raises(ValueError, match=r"no value for 'shop'.*allow_empty=True"):
        detector.predict(NEW[:5].assign(shop=None))


@pytest.mark.parametrize("options", [[], ["--fdr", "0.5", "--keep", "shop,size"]])
def test_standard_input_is_read_as_a_file_is(score, small_chunks, monkeypatch, options):
    NEW.to_csv("new.csv", index=False)
    total = f"Total,,,{NEW['price'].sum()},,,,,,\n"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path("new.csv").read_bytes() + total.encode())))
    printed, notes = score("-", *options)
    assert printed == score("new.csv", *options).out
    assert notes.count("the standard input: totals") == 1


def test_an_old_excel_file_reads_as_the_csv():
    sheet = (book := xlwt.Workbook()).add_sheet("Sales")
    for i, row in enumerate([list(NEW), *NEW.to_numpy().tolist()]):
        for j, value in enumerate(row):
            sheet.write(i + 1, j + 1, value)
    book.save("t.xls")
    text = NEW.to_csv(index=False)
    np.testing.assert_array_equal(later(text, Path("t.xls")), later(text, text))
    assert file(Path("t.xls")).read().rows[0] == 3


def test_arff_with_quotes_gaps_and_sparse_rows():
    Path("t.arff").write_text(
        "% A comment\n@RELATION my table\n@attribute\t'unit price' integer [0, 9]\n@attribute grade {1,2}\n"
        "@attribute note string\n@attribute day DATE \"yyyy-MM-dd\"\n@attribute shop {'a, b', c}\n\n@data\n"
        "1.5,2,'it\\'s',2024-01-31,c\n% another\n?, ?, x, ?, 'a, b'\n{1 2, 2 y, 3 2024-02-01}\n"
    )
    cells = file(Path("t.arff")).read()
    assert cells.table.to_pydict() == {
        "unit price": [1.5, None, 0],
        "grade": ["2", None, "2"],
        "note": ["it's", "x", "y"],
        "day": ["2024-01-31", None, "2024-02-01"],
        "shop": ["c", "a, b", "a, b"],
    }
    assert Schema.infer(cells, {}).columns[1].role == "category"
    Path("t.arff").write_text("@relation r\n@attribute a {x}\n@data\nx\n50%\n")
    with pytest.raises(ValueError, match=r"t\.arff, line 5 is not valid ARFF: .*50% not found"):
        file(Path("t.arff")).read()


@pytest.mark.parametrize("gap", ["\t", " ", ",\t", " \t "])
def test_arff_with_other_gaps_between_its_values(gap):
    head = "@relation r\n@attribute a real\n@attribute b string\n@attribute c real\n@data\n"
    Path("t.arff").write_text(head + "1.5|'x y'|?\n2|z|3\n".replace("|", gap))
    assert file(Path("t.arff")).read().table.to_pydict() == {"a": [1.5, 2], "b": ["x y", "z"], "c": [None, 3]}


@pytest.mark.parametrize("name", ["dense.mat", "sparse.mat", "v73.mat", "sparse73.mat", "t.arff"])
def test_benchmark_files_are_data_sets(name, small_chunks):
    X, y = np.random.default_rng(0).normal(size=(25, 3)), np.arange(25)[:, None] // 20
    columns = scipy.sparse.csc_array(X)
    scipy.io.savemat("dense.mat", {"X": X, "y": y})
    scipy.io.savemat("sparse.mat", {"X": columns, "y": y.T})
    with h5py.File("v73.mat", "w", userblock_size=512) as dense, h5py.File("sparse73.mat", "w") as sparse:
        dense.update(X=X.T, y=y.T)
        sparse.update({"X/data": columns.data, "X/ir": columns.indices, "X/jc": columns.indptr, "y": y.T})
        sparse["X"].attrs["MATLAB_sparse"] = len(X)
    head = "@relation r\n@attribute a real\n@attribute b real\n@attribute c real\n@attribute y {0,1}\n@data"
    np.savetxt("t.arff", np.hstack([X, y]), "%.17g", ",", header=head, comments="")
    dataset = pyqad.load_dataset(name, label="y")
    np.testing.assert_array_equal(dataset.normal, X[:20])
    np.testing.assert_array_equal(dataset.anomalous, X[20:])


def as_polars(table):
    frame = pl.DataFrame(table.to_dict("list"))
    return frame.with_columns(pl.col("paid").cast(pl.String).cast(pl.Categorical), tags=pl.concat_list("order"))


@pytest.mark.parametrize(
    "convert",
    [
        as_polars,
        lambda table: as_polars(table).lazy(),
        pa.Table.from_pandas,
        pa.RecordBatch.from_pandas,
        lambda table: table.to_dict("list"),
        lambda table: table.to_dict("records"),
        lambda table: table.astype({"price": pd.SparseDtype(float), "items": pd.SparseDtype(int, 0)}),
    ],
    ids=["polars", "lazy", "arrow", "batch", "dict", "records", "sparse"],
)
def test_other_tables_keep_their_names(convert):
    detector = pyqad.TableDetector("knn").fit(convert(KNOWN))
    assert list(detector.feature_names_in_) == FEATURES
    expected = pyqad.TableDetector("knn").fit(KNOWN).report(NEW)
    pd.testing.assert_frame_equal(detector.report(convert(NEW.iloc[:, ::-1]))[list(expected)], expected)


def test_sparse_and_masked_arrays_are_their_numbers():
    X = KNOWN[["size", "items"]].to_numpy()
    detector = pyqad.TableDetector("knn").fit(scipy.sparse.coo_matrix(X))
    np.testing.assert_array_equal(detector.anomaly_score(X), pyqad.TableDetector("knn").fit(X).anomaly_score(X))
    masked = np.ma.masked_greater(X, 2)
    np.testing.assert_array_equal(detector.anomaly_score(masked), detector.anomaly_score(masked.filled(np.nan)))


ANOMALOUS = np.arange(100) % 10 == 0


@pytest.mark.parametrize(
    "y",
    [ANOMALOUS, ANOMALOUS[:, None] * 1.0, np.where(ANOMALOUS, -1, 1), pl.Series(np.where(ANOMALOUS, "yes", "no"))],
    ids=["truths", "column", "scikit-learn's", "words"],
)
def test_y_marks_anomalies_as_a_label_does(y):
    expected = pyqad.TableDetector("knn").fit(KNOWN[~ANOMALOUS]).anomaly_score(NEW)
    np.testing.assert_array_equal(-make_pipeline(pyqad.TableDetector("knn")).fit(KNOWN, y).score_samples(NEW), expected)
    (detector := pyqad.TableDetector("knn")).fit_predict(KNOWN, y)
    np.testing.assert_array_equal(detector.anomaly_score(NEW), expected)


def test_y_that_is_a_column_of_the_table_is_no_feature():
    table = KNOWN.assign(broke=ANOMALOUS)
    for label in (None, "broke"):
        assert pyqad.TableDetector("knn", label=label).fit(table, table["broke"]).roles_["broke"] == "label"


@pytest.mark.filterwarnings("ignore:.*marks the same rows as y")
@pytest.mark.parametrize(
    "y",
    [pd.DataFrame({"flag": ANOMALOUS * 1}), ANOMALOUS * 1, list(ANOMALOUS), np.where(ANOMALOUS, -1, 1)],
    ids=["table", "array", "truths", "scikit-learn's"],
)
def test_a_column_that_y_was_made_from_is_no_feature(y):
    table = KNOWN.assign(flag=ANOMALOUS * 1)
    assert list(pyqad.TableDetector("knn").fit(table, y).feature_names_in_) == FEATURES
    assert pyqad.TableDetector("knn").fit(table[["size", "flag"]].to_numpy(), y).roles_["1"] == "label"
    assert pyqad.TableDetector("knn", numeric="flag").fit(table, y).roles_["flag"] == "number"


def test_a_y_without_anomalies_takes_no_constant_column_for_the_label():
    assert pyqad.TableDetector("knn").fit(KNOWN.assign(errors=0), np.zeros(100)).roles_["errors"] == "number"


@pytest.mark.parametrize(
    ("y", "label", "cause"),
    [
        (np.arange(100) % 3, None, "y holds '0', '1', '2'"),
        (~ANOMALOUS, None, "must be the fewer"),
        (ANOMALOUS[:50], None, "each of the 100 rows"),
        (ANOMALOUS, "paid=false", "mark different rows"),
    ],
)
def test_y_that_cannot_be_used_is_refused(y, label, cause):
    with pytest.raises(ValueError, match=cause):
        pyqad.TableDetector("knn", label=label).fit(KNOWN, y)
