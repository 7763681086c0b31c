"""What a cell means: a number, however it is written, a category, or nothing."""

import re
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pyqad.tables.cells import tidy

MISSING = frozenset(
    {"", "-", "--", "–", "—", ".", "?", "na", "n/a", "n.a.", "<na>", "nan", "-nan", "nat", "null", "\\n", "none"}
    | {"missing", "#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
)
GROUPING = " '’\u00a0\u202f\u2009"
CURRENCY = "[$€£¥₹]"


def _number_pattern(decimal: str, grouping: str) -> str:
    whole = rf"(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{grouping}][0-9]{{3}})+)"
    return rf"^[+-]?(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][+-]?[0-9]+)?$"


# By decimal mark. With none known, a comma is never guessed at.
NUMBER = {
    ".": _number_pattern(".", GROUPING + ","),
    ",": _number_pattern(",", GROUPING + "."),
    None: _number_pattern(".", GROUPING),
}
AMBIGUOUS = r"^[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}$"
DIGITS = rf"[0-9.,][0-9.,{GROUPING}]*"
QUANTITY = rf"^[-+−(]?(?:{CURRENCY}\s?-?{DIGITS}|{DIGITS}[^0-9.,:()\-][^0-9]{{0,6}})\)?$"
_LOOKS_NUMERIC = re.compile(rf"[-+−(]?{CURRENCY}?[.,]?[0-9][0-9.,{GROUPING}]*([eE][+-]?[0-9]+)?[-)%]?")


def looks_numeric(cell: str) -> bool:
    return _LOOKS_NUMERIC.fullmatch(cell.strip()) is not None


def is_numeric(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    try:
        return column.cast(pa.large_string())
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):  # lists, records and raw bytes
        return pa.chunked_array([[None if v is None else str(v) for v in column.to_pylist()]], pa.large_string())


def filled_text(column: pa.ChunkedArray, missing: Collection[str]) -> pa.ChunkedArray:
    """Trimmed text, null where the cell says that it has no value."""
    text = pc.utf8_trim_whitespace(as_text(column))
    markers = pa.array([*MISSING, *(marker.strip().lower() for marker in missing)], text.type)
    return pc.if_else(pc.is_in(pc.utf8_lower(text), markers), None, text)


def matches(text: pa.ChunkedArray, pattern: str) -> NDArray:
    return pc.match_substring_regex(text, pattern).fill_null(False).to_numpy()


def common_unit(text: pa.ChunkedArray) -> str:
    """The currency sign or unit that nearly every one of these filled cells has, if there is one."""
    quantities = text.filter(matches(text, QUANTITY))
    units = pc.replace_substring_regex(quantities, rf"^[-+−(0-9.,{GROUPING}]+|[-)0-9.,{GROUPING}]+$", "")
    counts = [(each["counts"], each["values"]) for each in pc.value_counts(units).to_pylist()]
    count, unit = max(counts, default=(0, ""))
    return unit if count >= 0.9 * len(text) else ""


def bare(text: pa.ChunkedArray, unit: str) -> pa.ChunkedArray:
    """Without the unit, and with a plain minus in front for each way of writing a negative number."""
    if unit:
        text = pc.utf8_trim_whitespace(pc.replace_substring(text, unit, "", max_replacements=1))
    if matches(text, r"−|[-)]$").any():
        text = pc.replace_substring_regex(text, r"^(?:\((.+)\)|(.+)-|−(.+))$", r"-\1\2\3")
    return text


def decimal_votes(text: pa.ChunkedArray) -> int:
    """How many more of these bare cells can only have a decimal point than can only have a decimal comma."""
    return int(matches(text, NUMBER["."]).sum()) - int(matches(text, NUMBER[","]).sum())


def numbers(
    column: pa.ChunkedArray, decimal: str | None, unit: str, missing: Collection[str]
) -> tuple[NDArray, NDArray]:
    """The values, NaN where missing, and which cells hold something other than a finite number."""
    if is_numeric(column.type) or pa.types.is_boolean(column.type):
        values, stray = column.cast(pa.float64(), safe=False).to_numpy(), np.zeros(len(column), bool)
    else:
        values, stray = _parse(as_text(column), decimal, unit, missing)
    if codes := [float(marker) for marker in missing if re.match(NUMBER[None], marker) and marker[-1].isdigit()]:
        values = np.where(np.isin(values, codes), np.nan, values)
    return values, stray | np.isinf(values)


def _parse(text: pa.ChunkedArray, decimal: str | None, unit: str, missing: Collection[str]) -> tuple[NDArray, NDArray]:
    if decimal != "," and not missing:
        try:  # most columns need nothing more
            plain = pc.if_else(pc.equal(text, ""), None, text).cast(pa.float64())
            return plain.to_numpy(), np.zeros(len(text), bool)
        except pa.ArrowInvalid:
            pass
    text = filled_text(text, missing)
    digits = bare(text, unit)
    valid = matches(digits, NUMBER[decimal])
    digits = pc.replace_substring_regex(
        pc.if_else(valid, digits, None), f"[{GROUPING}{'.' if decimal == ',' else ','}]", ""
    )
    values = pc.replace_substring(digits, ",", ".").cast(pa.float64()).to_numpy()
    if unit == "%":  # as a spreadsheet stores it
        values = np.where(matches(text, "%"), values / 100, values)
    return values, ~valid & text.is_valid().to_numpy()


def categories(column: pa.ChunkedArray) -> tuple[list[str], NDArray]:
    """A key for each way that the column's cells are written, and each row's index among them."""
    encoded = as_text(column).fill_null("").combine_chunks().dictionary_encode()
    return [category_key(text) for text in encoded.dictionary.to_pylist()], encoded.indices.to_numpy()


def category_key(text: str) -> str:
    """One spelling for what programs write differently: True and 1, 007 and 7.0, Paris and PARIS."""
    key = tidy(text.strip().strip('"\0')).casefold()
    whole = re.fullmatch(r"(-?)0*([1-9][0-9]*|0)(?:[.,]0{1,2})?", key)
    return whole[1] + whole[2] if whole else {"true": "1", "false": "0"}.get(key, key)
