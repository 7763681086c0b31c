"""What a single cell means: a number, however it is written, a category, or nothing.

Most functions take a whole column of Arrow text at once. Which decimal mark and unit apply to a column is decided in
`notation`.
"""

import re
from collections import Counter
from collections.abc import Collection
from decimal import Decimal
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from pyqad.tables.cells import tidy

MISSING = frozenset(
    {"", "-", "--", "–", "—", ".", "?", "na", "n/a", "n.a.", "<na>", "nan", "-nan", "nat", "null", "\\n", "none"}
    | {"missing", "#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"}
)
# True and false as people write them, and as Excel does in its main languages.
TRUE_WORDS = "1 true t yes y on wahr ja j vrai oui verdadero sí si verdadeiro sim vero waar prawda tak pravda ano sant"
FALSE_WORDS = "0 false f no n off falsch nein faux non falso não onwaar nee fałsz nie nepravda ne falskt nej"
TRUTH = dict.fromkeys(TRUE_WORDS.split(), "1") | dict.fromkeys(FALSE_WORDS.split(), "0")

SPACES = " \u00a0\u202f\u2009"
GROUPING = SPACES + "'’"
# The codes are listed because "INV 1042" is no amount. Those that are also common words, such as TOP, are left out.
CURRENCY_CODES = (
    "AED AFN AMD AOA ARS AUD AZN BAM BDT BGN BHD BOB BRL BTC BWP BYN CAD CHF CLP CNY COP CRC CZK DKK DOP DZD EGP ETB "
    "EUR GBP GEL GHS GTQ HKD HNL HRK HUF IDR ILS INR IQD IRR ISK JMD JOD JPY KES KGS KHR KRW KWD KZT LBP LKR MAD MDL "
    "MKD MMK MNT MUR MXN MYR MZN NAD NGN NIO NOK NPR NZD OMR PAB PEN PHP PKR PLN PYG QAR RMB RON RSD RUB RWF SAR SEK "
    "SGD THB TND TRY TTD TWD TZS UAH UGX USD UYU UZS VES VND XAF XCD XOF XPF ZAR ZMW"
)
CURRENCY_SIGNS = "$£¥¢￥฿৳֏៛\u20a0-\u20c0"  # the range is Unicode's block of currency signs, such as € and ₹
_CODE = "|".join(CURRENCY_CODES.split())
CURRENCY = (
    rf"(?:(?:[A-Z]{{2,3}}[{SPACES}]|[A-Z]{{0,3}})[{CURRENCY_SIGNS}](?:[{SPACES}]?(?i:{_CODE}|US|CA|AU|NZ))?"
    rf"|{_CODE}|(?i:usd|euros?|eur|gbp)|(?:[kK]r|S?Fr|Rs|Rp|RM|KSh|Ksh|Kč|zł|Ft|lei|TL|S/)\.?)"
)
SAME_CURRENCY = {"€": "EUR", "Euro": "EUR", "Euros": "EUR", "£": "GBP", "$": "USD", "US$": "USD", "$US": "USD"}
SAME_CURRENCY |= {"R$": "BRL", "₹": "INR", "Kč": "CZK", "zł": "PLN"}
# This stands for a decimal mark that nothing has settled. A cell is then accepted only if it has a single reading.
EITHER = "either"


def _number_pattern(decimal: str, grouping: str) -> str:
    indian = rf"[1-9][0-9]?(?:[{grouping}][0-9]{{2}})+[{grouping}][0-9]{{3}}"  # 12,34,567
    thousands = rf"[1-9][0-9]{{0,2}}(?:[{grouping}][0-9]{{3}})+"  # 1,234,567
    whole = f"(?:[0-9]+|{thousands}|{indian})" if "," in grouping else f"(?:[0-9]+|{thousands})"
    return rf"^[+-]?(?:{whole}(?:[{decimal}][0-9]*)?|[{decimal}][0-9]+)(?:[eE][+-]?[0-9]+)?$"


# The pattern of a number, for each decimal mark. None is how programs write numbers: with a point and never a comma.
NUMBER = {
    ".": _number_pattern(".", GROUPING + ","),
    ",": _number_pattern(",", GROUPING + "."),
    None: _number_pattern(".", GROUPING),
}
AMBIGUOUS = r"^[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}$"  # a number under either mark, but not the same one
DIGITS = rf"[0-9.,][0-9.,{GROUPING}]*"
# A number with a listed currency before it, or any short unit after it. The rand's R needs a space: R10.4 is a code.
QUANTITY = (
    rf"^[-+−(]?(?:(?P<before>{CURRENCY}|R[{SPACES}])[{SPACES}]*[-+−(]?{DIGITS}[-–]?"
    rf"(?:\)?[{SPACES}]*(?P<code>(?i:{_CODE})))?"
    rf"|{DIGITS}(?:[-–)][{SPACES}]+)?(?P<after>[^0-9.,:()\-–{GROUPING}][^0-9()]{{0,6}}))\)?$"
)
_LOOKS_NUMERIC = re.compile(
    rf"[-+−(]?(?:{CURRENCY}\s?-?)?[.,]?[0-9][0-9.,{GROUPING}]*(?:[eE][+-]?[0-9]+)?(?:[-)%]|{CURRENCY})?"
    rf"|{CURRENCY}\s*[-–]|[-–]\s*{CURRENCY}"
)
ACCOUNTING_ZERO = rf"^(?:[^-–0-9]{{1,8}}[{SPACES}]*[-–]|[-–][{SPACES}]*{CURRENCY})$"  # "$ -", as Excel shows it
# There are too many ways to write a currency to list them. Any short word will do, if amounts of money follow it.
PREFIXED = (
    rf"^[-+−(]?(?P<prefix>\pL[\pL\pM./]{{0,8}}[{SPACES}]?\p{{Sc}}?|\p{{Sc}})"
    rf"[{SPACES}]*[-+−(]?(?P<digits>{DIGITS})[-–]?\)?$"
)
WITH_CENTS = rf"^(?:0|[1-9][0-9.,{GROUPING}]*)[.,][0-9]{{2}}$"
WITH_THOUSANDS = r"^[1-9][0-9]{0,2}(?:,[0-9]{2,3})*,[0-9]{3}(?:$|\.)"
# These words come before numbers such as 2.10 that are no amounts.
NO_CURRENCY = {"v", "ver", "version", "rev", "release", "no", "nr", "ref", "art", "sec", "section", "chapter", "item"}
MIN_AMOUNTS = 10  # a column with fewer different ones may as well hold codes, such as the diagnosis R10.84


def looks_numeric(cell: str) -> bool:
    """Whether a cell looks like a number or an amount of money, with either decimal mark."""
    return _LOOKS_NUMERIC.fullmatch(cell.strip()) is not None


def is_currency(unit: str) -> bool:
    """Whether a unit is one of the listed spellings of a currency."""
    return re.fullmatch(CURRENCY, unit) is not None


def same_unit(one: str, other: str) -> bool:
    """Whether two units are equal, or are two spellings of one currency."""
    return _standard(one) == _standard(other)


def _standard(unit: str) -> str:
    """Return a currency's code, however the currency is spelt, and any other unit as it is."""
    codes = [word for word in re.findall("[A-Z]+", unit.upper()) if word in CURRENCY_CODES.split()]
    if codes and (is_currency(unit) or unit.upper() == codes[0]):
        return codes[0]
    compact = "".join(unit.split())
    return SAME_CURRENCY.get(compact) or SAME_CURRENCY.get(compact.capitalize(), compact if is_currency(unit) else unit)


def is_numeric(kind: pa.DataType) -> bool:
    """Whether a column of this Arrow type holds numbers, which need no parsing."""
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)


def as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return a column of any type as text."""
    try:
        return column.cast(pa.large_string())
    except pa.ArrowNotImplementedError, pa.ArrowInvalid:  # lists, records and raw bytes
        return pa.chunked_array([[None if v is None else str(v) for v in column.to_pylist()]], pa.large_string())


def filled_text(column: pa.ChunkedArray, missing: Collection[str]) -> pa.ChunkedArray:
    """Return a column as trimmed text, with null where a cell is in `MISSING` or among the user's `missing` words."""
    text = pc.utf8_trim_whitespace(as_text(column))
    markers = pa.array([*MISSING, *(marker.strip().lower() for marker in missing)], text.type)
    return pc.if_else(pc.is_in(pc.utf8_lower(text), markers), None, text)


def matches(text: pa.ChunkedArray, pattern: str) -> NDArray:
    """Return which cells match a regular expression. A null cell never does."""
    return pc.match_substring_regex(text, pattern).fill_null(False).to_numpy()


def _holds(text: pa.ChunkedArray, character: str) -> bool:
    return bool(pc.any(pc.match_substring(text, character)).as_py())


def _is_plain(text: pa.ChunkedArray) -> bool:
    """Whether there are only bare numbers. This quick test matters if a table has thousands of columns."""
    return not matches(text, "[^-+0-9.,e]").any()


def units(text: pa.ChunkedArray) -> dict[str, int]:
    """Count how many of these cells have each currency or unit."""
    if _is_plain(text):
        return {}
    parts = pc.extract_regex(text.filter(matches(text, QUANTITY)), QUANTITY).flatten()
    found = pc.utf8_trim_whitespace(pc.binary_join_element_wise(*parts, pa.scalar(" ", text.type)))
    return {each["values"]: each["counts"] for each in pc.value_counts(found).to_pylist()}


def common_unit(text: pa.ChunkedArray) -> str:
    """Return the unit that nearly all of these filled cells have, or "".

    For amounts of money and for percentages, half of the cells are enough.
    """
    counts = units(text)
    if counts:
        text = text.filter(~matches(text, ACCOUNTING_ZERO))
    unit = max(sorted(counts), key=counts.__getitem__, default="")
    if unit.isalpha() and unit not in SAME_CURRENCY.values() and matches(text, r"^\pL+\d+$").all():
        return ""  # these are codes, such as the room RM101
    if is_currency(unit) or unit == "%":
        return unit if sum(counts.values()) >= 0.5 * len(text) else ""
    return unit if counts.get(unit, 0) >= 0.9 * len(text) else ""


def shared_prefix(text: pa.ChunkedArray, *, amounts_only: bool = False) -> str:
    """Return the word that stands before the number in nearly all of these filled cells, or "".

    With `amounts_only`, the numbers must also vary and look like money, with cents or thousands commas. That tells
    "Tk 12.50" from a code such as "INV 1042".
    """
    if _is_plain(text) or not (prefixed := matches(text, PREFIXED)).any():
        return ""
    prefixes, digits = pc.extract_regex(text.filter(prefixed), PREFIXED).flatten()
    prefix, count = Counter(map(str.strip, prefixes.to_pylist())).most_common(1)[0]
    if count < 0.9 * (~matches(text, ACCOUNTING_ZERO)).sum():
        return ""
    varied = len(pc.unique(digits)) >= min(MIN_AMOUNTS, len(digits))
    amounts = matches(digits, WITH_CENTS).mean() > 0.5 or matches(digits, WITH_THOUSANDS).mean() > 0.1
    money = varied and amounts and prefix.strip(".").lower() not in NO_CURRENCY
    return prefix if money or not amounts_only else ""


def unit_of_numbers(text: pa.ChunkedArray) -> str:
    """Return the unit of a column that is already known to hold numbers, or ""."""
    return common_unit(text) or shared_prefix(text)


def without_unit(text: pa.ChunkedArray, unit: str) -> pa.ChunkedArray:
    """Remove the unit from each cell, and write every negative number with a plain minus in front."""
    if unit:
        sign = _spellings(unit)
        zero = rf"^{sign}[{SPACES}]*[-–]$" + (rf"|^[-–][{SPACES}]*{sign}$" if is_currency(unit) else "")
        text = pc.replace_substring_regex(text, zero, "0")
        text = pc.replace_substring_regex(text, rf"^([-+−(]?){sign}[{SPACES}]*|[{SPACES}]*{sign}(\)?)$", r"\1\2")
    if matches(text, r"−|[-–)]$").any():
        text = pc.replace_substring_regex(text, r"([0-9][.,])[-–]+$", r"\100")  # a price of 12,- is not negative
        text = pc.replace_substring_regex(text, r"^(?:\((.+)\)|(.+)-|−(.+))$", r"-\1\2\3")
    return text


@lru_cache(256)
def _spellings(unit: str) -> str:
    """Return a pattern for each way of writing a unit. A currency may come in two parts, as "US $" does."""
    standard = _standard(unit)
    names = {unit, standard, *(each for each, code in SAME_CURRENCY.items() if code == standard)}
    if is_currency(unit):
        names |= {*unit.split(), *["US"] * (standard == "USD")}
    pattern = "|".join(rf"\Q{each}\E" for each in sorted(names, key=len, reverse=True))
    return rf"(?i:{pattern})(?:[{SPACES}]?(?i:{pattern}))?" if is_currency(standard) else f"(?:{pattern})"


def decimal_votes(text: pa.ChunkedArray) -> int:
    """Count the cells that need a decimal point, less those that need a decimal comma. The unit must be removed."""
    return int(matches(text, NUMBER["."]).sum()) - int(matches(text, NUMBER[","]).sum())


def numbers(
    column: pa.ChunkedArray, decimal: str | None, unit: str, missing: Collection[str]
) -> tuple[NDArray, NDArray]:
    """Read a column as numbers.

    Parameters
    ----------
    column : pyarrow.ChunkedArray
        The cells, as text or as numbers.
    decimal : str or None
        The decimal mark: a key of `NUMBER`, or `EITHER`.
    unit : str
        The unit or currency that the cells may have, or "".
    missing : collection of str
        The user's own words or numbers for a missing cell.

    Returns
    -------
    values : ndarray of float
        The numbers, with NaN for a missing cell.
    stray : ndarray of bool
        Which cells are filled, but hold something other than one finite number.

    Examples
    --------
    >>> numbers(pa.chunked_array([["1.200,50 €", "(3 €)", "n/a", "ask"]]), ",", "€", ())
    (array([1200.5,   -3. ,    nan,    nan]), array([False, False, False,  True]))
    """
    if is_numeric(column.type) or pa.types.is_boolean(column.type):
        doubles = column if column.type == pa.float64() else column.cast(pa.float64(), safe=False)
        values, stray = doubles.to_numpy(), np.zeros(len(column), bool)
    elif decimal == EITHER:
        values, stray = _parse_either(as_text(column), unit, missing)
    else:
        values, stray = _parse(as_text(column), decimal, unit, missing)
    if codes := [float(marker) for marker in missing if re.match(NUMBER[None], marker) and marker[-1].isdigit()]:
        values = np.where(np.isin(values, codes), np.nan, values)
    return values, stray | np.isinf(values)


def _parse_either(text: pa.ChunkedArray, unit: str, missing: Collection[str]) -> tuple[NDArray, NDArray]:
    """Parse with both decimal marks. A cell that gives two different numbers counts as stray."""
    by_point, no_point = _parse(text, ".", unit, missing)
    if not _holds(text, ".") and not _holds(text, ","):
        return by_point, no_point
    by_comma, no_comma = _parse(text, ",", unit, missing)
    two_readings = np.abs(by_point - by_comma) > 0
    return np.where(no_point, by_comma, by_point), (no_point & no_comma) | two_readings


def _parse(text: pa.ChunkedArray, decimal: str | None, unit: str, missing: Collection[str]) -> tuple[NDArray, NDArray]:
    if not missing and not (decimal == "," and _holds(text, ".")):
        try:  # a plain cast is enough for most columns, and far quicker
            plain = pc.if_else(pc.equal(text, ""), None, text)
            plain = pc.replace_substring(plain, ",", ".") if decimal == "," else plain
            return plain.cast(pa.float64()).to_numpy(), np.zeros(len(text), bool)
        except pa.ArrowInvalid:
            pass
    if unit == "%" and not _holds(text, "%"):
        unit = ""
    text = filled_text(text, missing)
    digits = without_unit(text, unit)
    valid = matches(digits, NUMBER[decimal])
    digits = pc.replace_substring_regex(
        pc.if_else(valid, digits, None), f"[{GROUPING}{'.' if decimal == ',' else ','}]", ""
    )
    digits = pc.replace_substring(digits, ",", ".")
    if unit != "%":
        return digits.cast(pa.float64()).to_numpy(), ~valid & text.is_valid().to_numpy()
    # A spreadsheet stores 1.1% as 0.011. Parsing 1.1e-2 gives exactly that number, whereas dividing by 100 does not.
    percent, exponent = matches(text, "%"), matches(digits, "[eE]")
    digits = pc.if_else(percent & ~exponent, pc.replace_substring_regex(digits, r"(.)$", r"\1e-2"), digits)
    values = digits.cast(pa.float64()).to_numpy() / np.where(percent & exponent, 100, 1)
    return values, ~valid & text.is_valid().to_numpy()


def categories(column: pa.ChunkedArray) -> tuple[list[str], NDArray]:
    """Return the `category_key` of each distinct text in a column, and each row's index among those."""
    if len(column) == 1 and pa.types.is_string(column.type):  # Arrow's calls would take longer than scoring it does
        return [category_key(column[0].as_py() or "")], np.zeros(1, int)
    encoded = as_text(column).fill_null("").combine_chunks().dictionary_encode()
    return [category_key(text) for text in encoded.dictionary.to_pylist()], encoded.indices.to_numpy()


@lru_cache(1 << 15)  # the chunks of a file have much the same categories
def category_key(text: str) -> str:
    """Return one spelling for what programs write differently: True and 1, 007 and 7.0, Paris and PARIS."""
    key = tidy(text.strip().strip('"\0')).casefold()
    whole = re.fullmatch(r"(-?)0*([1-9][0-9]*|0)(?:[.,]0{1,2})?", key)
    return whole[1] + whole[2] if whole else {"true": "1", "false": "0"}.get(key, key)


def plain_key(key: str) -> str:
    """Return a category's key as a spreadsheet keeps it: 1,50 is 1.5, 19% is 0.19, and a date has no time 00:00."""
    if number := re.fullmatch(r"(-?[0-9]*[.,]?[0-9]+(?:e[-+]?[0-9]{1,3})?) ?(%?)", key):
        return str(Decimal(number[1].replace(",", ".")).scaleb(-2 * len(number[2])).normalize())
    return re.sub(r"(?<=[0-9])[ t]00:00(?::00(?:\.0+)?)?$", "", key)
