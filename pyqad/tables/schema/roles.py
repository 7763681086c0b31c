"""Guessing what each column is for, from its name and its cells."""

import re
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pyqad.scaling import spread
from pyqad.tables.cells import name_key
from pyqad.tables.schema import values

NUMBER, CATEGORY = "number", "category"
IDENTIFIER, DATE, LABEL, LIKELY_LABEL = "identifier", "date", "label", "likely label"
EMPTY, IGNORED = "empty", "ignored"
FEATURES = (NUMBER, CATEGORY)
PASSED_THROUGH = (IDENTIFIER, DATE, LABEL, LIKELY_LABEL)  # these columns are copied to the scores

SAMPLE_ROWS = 10_000
MAX_CLASSES = 20  # a column with more distinct values is never guessed to be a label
# Words in a column's name that hint at its role.
CODE_WORDS = {"id", "uuid", "guid", "zip", "zipcode", "postcode", "phone"}
SERIAL_WORDS = {"no", "nr", "number", "key", "index", "idx", "row", "#"}
DOCUMENT_WORDS = {"order", "invoice", "transaction", "receipt", "ticket", "booking", "basket", "shipment", "voucher"}
MOST_ROWS_PER_DOCUMENT = 50
POSTCODE_NAME = r"(?:zip|post(?:al)?|pin)code\d?$|(?<![a-z])(?:zip\d?|plz)$|postleitzahl"
RANGE_TEXT = (
    r"(?i)^(?:\D?\d[\d.,]*\D{0,2}(?: to | ?[-–] ?)\D?\d[\d.,]*\D*|(?:(?:more|less|fewer) than|over|under|up to) \d.*"
    r"|\d+ ?(?:\+|or more))$"
)
MOST_RANGES = 50  # a column with more different cells holds numbers, and a range in it is an error
TIME_WORDS = {"date", "time", "timestamp", "datetime", "ts", "epoch"}
DATE_WORDS = {"date", "datetime", "datum", "timestamp"}
SERIAL_DAYS = 25_569, 54_789  # 1970 to 2050, as a spreadsheet counts days
LABEL_NAME = (
    r"(is|true|ground)?(y|labels?|class|target|truth|anomaly|anomalous|outlier|fraud|attack|normal)(label|flag)?"
)
UNNAMED = r"Unnamed: \d+(?:\.\d+)?|\.\.\.\d+"  # what pandas and R call a column with no name
MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
DATE_TEXT = (
    r"(?i)^(?:(?:\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/]\d\d?[-/]\d\d(?:\d\d)?|\d\d?\. ?\d\d?\. ?\d{4})(?:$|[ T,])"
    rf"|(?:19|20)\d\d-(?:[01]\d|q[1-4])$|\d\d?:\d\d(?:$|[: ])|(?:\d\d?[-. ]+)?{MONTH}[-., ]+\d\d?\D*\d\d)"
)


def sample(column: pa.ChunkedArray, missing: Collection[str]) -> pa.ChunkedArray:
    """Return up to `SAMPLE_ROWS` filled cells from all over a column, as text."""
    column = column.drop_null()
    text = values.filled_text(column.take(spread(len(column), SAMPLE_ROWS)), missing).drop_null()
    return text if len(text) else values.filled_text(column, missing).drop_null()


def guess_role(name: str, column: pa.ChunkedArray, missing: Collection[str], leading: bool) -> str:
    """Guess a column's role.

    Parameters
    ----------
    name : str
        The column's name.
    column : pyarrow.ChunkedArray
        Its cells.
    missing : collection of str
        The user's own words for a missing cell.
    leading : bool
        Whether no column before this one has a name, so that it may be the index that pandas or R has saved.

    Returns
    -------
    str
        One of the roles that this module names.

    Examples
    --------
    >>> guess_role("price", pa.chunked_array([["$9.50", "$12.00"]]), (), leading=False)
    'number'
    """
    text = sample(column, missing)
    if not len(text):
        return EMPTY
    if pa.types.is_temporal(column.type) or values.matches(text, DATE_TEXT).mean() > 0.5:
        return DATE
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+|#", name)] or [""]
    word = words[-1]
    unit = values.common_unit(text)
    if not unit and word not in CODE_WORDS | SERIAL_WORDS | {"code", "version", "diagnosis"}:
        unit = values.shared_prefix(text, amounts_only=True)
    digits = values.without_unit(text, unit)
    numeric = values.matches(digits, values.NUMBER["."]) | values.matches(digits, values.NUMBER[","])
    if values.is_currency(unit):  # a second currency must raise an error later, and not make the column text
        numeric |= values.matches(text, values.QUANTITY)
    whole = values.matches(text, r"^-?\d+(?:\.0+)?$")
    measured = numeric.mean() >= 0.5 and not pa.types.is_dictionary(column.type)
    distinct = len(pc.unique(text))
    series = values.numbers(text, ".", "", ())[0]
    row_names = leading and re.fullmatch(UNNAMED, name) and (whole.all() or not measured or is_sorted(series))
    if row_names or name.startswith("__index_level_"):  # this is how pandas and R save an index
        return IDENTIFIER
    if re.fullmatch(LABEL_NAME, name_key(name)) and distinct <= (2 if name_key(name) == "y" else MAX_CLASSES):
        return LIKELY_LABEL
    if DATE_WORDS.intersection(words) and ((series > SERIAL_DAYS[0]) & (series < SERIAL_DAYS[1])).all():
        return DATE
    if re.search(POSTCODE_NAME, name_key(name)) or word in ("zip", "plz"):
        return CATEGORY
    if distinct <= MOST_RANGES and (values.matches(text, RANGE_TEXT) & ~numeric).any():
        return CATEGORY
    if (whole | ~numeric).all() and _numbers_documents(words, column, missing):
        return IDENTIFIER
    # Numbers of one length with leading zeros are codes, such as postcodes.
    padded = values.matches(text, r"^0\d{3,}$").any() and len(pc.unique(pc.utf8_length(text))) == 1
    if not measured or padded or (word in CODE_WORDS and (whole | ~numeric).all()):
        counts = pc.value_counts(values.filled_text(column, missing).drop_null()).field("counts").to_numpy()
        return IDENTIFIER if (counts == 1).sum() > max(2, counts.sum() / 2) else CATEGORY
    if len(series) >= 10 and word in TIME_WORDS and is_sorted(series) and distinct > 1:
        return DATE
    if len(series) >= 10 and whole.all() and distinct >= 0.98 * len(text):
        serial = word in SERIAL_WORDS or _counts_rows(values.numbers(column, ".", "", missing)[0])
        return IDENTIFIER if serial else NUMBER
    return NUMBER


def _numbers_documents(words: list[str], column: pa.ChunkedArray, missing: Collection[str]) -> bool:
    """Whether a column is like an order number: each of its many values has a few rows, and will not come again."""
    is_serial, is_document = words[-1] in {"id", *SERIAL_WORDS}, DOCUMENT_WORDS.intersection(words[-2:])
    if not (is_serial or words[-1] in DOCUMENT_WORDS):
        return False
    keys, rows = values.categories(values.filled_text(column, missing).drop_null())
    together = int(np.count_nonzero(np.diff(rows))) < 1.1 * len(keys)
    if len(keys) < 20 or len(keys) == len(rows):
        return False
    if is_document and (is_serial or together):
        return len(rows) <= MOST_ROWS_PER_DOCUMENT * len(keys)
    return is_serial and together and len(rows) <= 4 * len(keys)


def is_sorted(series: NDArray) -> bool:
    steps = np.diff(series)
    return bool((steps >= 0).all() or (steps <= 0).all())


def _counts_rows(series: NDArray) -> bool:
    """Whether distinct whole numbers are serial numbers: evenly spaced, or large, sorted and close together."""
    series = series[np.isfinite(series)]
    steps = np.diff(np.unique(series))
    regular = np.unique(steps, return_counts=True)[1].max() >= 0.8 * len(steps)
    return bool(regular or (is_sorted(series) and series.min() > max(1e5, 5 * np.ptp(series))))
