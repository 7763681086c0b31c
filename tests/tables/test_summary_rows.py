"""Totals and means are no records, and a record that only looks like one stays."""

import numpy as np
import pandas as pd
import pytest
from shops import sales

from pyqad.tables.io import reading
from pyqad.tables.io.reading import TableFile

FULL = sales(60).sort_values("shop")
NUMBERS = ["price", "size", "items"]
TABLES = {
    "several texts": FULL[["order", "day", "shop", *NUMBERS]],
    "one text": FULL[["shop", *NUMBERS]],
    "numbers only": FULL[NUMBERS],
}


def summary(table, label, how="sum"):
    """One row, with the label in the first column."""
    row = table[NUMBERS].agg(how).round(2).to_frame().T
    return row.assign(**{table.columns[0]: label}) if label else row


def by_shop(table, label, how="sum"):
    groups = table.groupby(FULL["shop"])
    return [part for shop, rows in groups for part in (rows, summary(rows, label.format(shop), how))]


FORMS = {
    "total": lambda table: [table, summary(table, "Total")],
    "German total": lambda table: [table, summary(table, "Summe:")],
    "total with no label": lambda table: [table, summary(table, "")],
    **{f"total called {word}": lambda table, word=word: [table, summary(table, word)] for word in ("Overall", "总计")},
    "mean": lambda table: [table, summary(table, "Average", "mean")],
    "statistics": lambda table: [table, *(summary(table, how, how) for how in ("sum", "mean"))],
    "subtotals": lambda table: [*by_shop(table, "Subtotal"), summary(table, "Total")],
    "totals of groups": lambda table: [*by_shop(table, "Total")],
    "Excel's subtotals": lambda table: [*by_shop(table, "{} Total"), summary(table, "Grand Total")],
    "means of groups": lambda table: [*by_shop(table, "{} Average", "mean")],
}


@pytest.fixture(params=[20, 1000], ids=["chunks", "whole"])
def read(request, tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "chunk_rows", lambda columns: request.param)

    def read(table, categories=(), **options):
        table.to_csv(tmp_path / "t.csv", index=False, **options)
        return pd.concat(cells.table.to_pandas() for cells in TableFile(tmp_path / "t.csv").chunks((), categories))

    return read


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", TABLES)
def test_summaries_are_left_out_with_a_note(read, kind, form):
    with pytest.warns(UserWarning, match="no records, so they are left out"):
        records = read(pd.concat(FORMS[form](TABLES[kind])))
    np.testing.assert_array_equal(records[NUMBERS].astype(float), FULL[NUMBERS])


def test_totals_are_added_up_with_decimal_commas_and_followed_by_extremes(read):
    table = TABLES["one text"]
    footer = [summary(table, how, how) for how in ("sum", "min", "max")]
    with pytest.warns(UserWarning, match="row 62, 63, 64"):
        assert len(read(pd.concat([table, *footer]), sep=";", decimal=",")) == 60


def test_totals_are_added_up_with_their_unit(read):
    table = pd.DataFrame({"part": ["nut", "bolt", "rod", "Total"], "weight": ["1.5 kg", "2 kg", "4 kg", "7.5 kg"]})
    with pytest.warns(UserWarning, match="row 5"):
        assert len(read(table)) == 3


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("word", ["Total", "average", "Max", "All", "Total Fitness"])
@pytest.mark.parametrize("kind", ["several texts", "one text"])
def test_a_record_with_such_a_word_stays(read, kind, word):
    table = TABLES[kind].copy()
    table.iloc[[0, 7, 8, 30, -1], table.columns.get_loc("shop")] = word
    assert len(read(table)) == 60


@pytest.mark.filterwarnings("error")
def test_small_numbers_that_agree_by_chance_make_no_summary(read):
    ratings = pd.DataFrame({"rating": ["good", "poor", "average", "good"] * 10, "stars": [4, 2, 3, 5] * 10})
    assert len(read(ratings)) == 40
    assert len(read(pd.DataFrame({"toll": [5.76, *[0] * 70, 5.76], "tip": 0}))) == 72
    assert len(read(pd.DataFrame({"a": [1, 0, 0, 1, 2], "b": [0, 1, 1, 0, 2]}))) == 5


def test_a_last_row_that_may_be_either_is_refused_unless_the_model_knows_the_word(read):
    table = TABLES["one text"].copy()
    table.iloc[-1, 0] = "Total"
    with pytest.raises(ValueError, match="row 61 is labelled 'total'"):
        read(table)
    assert len(read(table, {"total"})) == 60
