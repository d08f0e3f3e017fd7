"""What a cell of a table holds: text, an id, or a list of ids."""

import ast
import json
import re
import unicodedata
from decimal import Decimal
from numbers import Number
from uuid import UUID

import numpy as np

from ..common.errors import InputError
from ..common.text import NOT_TEXT
from .lines import quoted

NO_VALUE = "\\N"  # As databases export it. `NA` and `null` may be real ids, or words of code.
NUMBER_LIKE = r"-?[0-9]+(?:\.0|(?:[.,][0-9]+)?[eE]\+[0-9]{1,2}|\.[0-9]+E[0-9]{1,2})"
_NUMBER_LIKE = re.compile(NUMBER_LIKE)
NEEDS_CARE = rf"[^ -~]|^[ \[({{\\]| $|^{NUMBER_LIKE}$"
"""Text without a match of this is an id as it stands."""
_GAPS = [
    "",
    "NA",
    "N/A",
    "n/a",
    "#N/A",
    "<NA>",
    "NULL",
    "null",
    "(null)",
    "None",
    "(none)",
    NO_VALUE,
]
_GAPS += ["NaN", "nan", "NaT", "-", "undefined", "(not set)", "#REF!", "#VALUE!", "#DIV/0!"]
_BLANK_UUID = r"\{?(?:0{8}(?:-0{4}){3}-0{12}|[fF]{8}(?:-[fF]{4}){3}-[fF]{12})\}?"
NOBODY = rf"^(?:{'|'.join(map(re.escape, _GAPS))}|\[object Object\]|{_BLANK_UUID})$"
"""A group or a time that stands for none. Phones that opt out of tracking have a UUID of zeros."""
# R's 1e+05 and Java's 1.0E7 leave out only zeros.
_EXACT = re.compile(r".*\.0|-?[0-9](\.[0-9])?e\+0[0-9]|[^+]*E[0-9]+")
_BLANK = re.compile(r"\s")
_ELEMENT = re.compile(
    r"""(?:np\.\w+\()?("(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|[^\s,'"()\[\]{}]++)\)?[\s,]*+"""
)
_LIST = re.compile(r"\[\s*(.*)\]|\{(.*,.*|[0-9]+)\}|\((.*,.*)\)", re.DOTALL)
_EMPTY_ELEMENTS = {"None", "null", "NULL", "nan", "NaN", "<NA>"}


class BadCell(InputError):
    """The message says what the cell holds. Readers put its file and line before that."""


def cell_text(cell: object) -> str:
    """Text, a number or a UUID, as text. A cell without a value is empty."""
    if isinstance(cell, str):
        if not cell.isprintable():
            if NOT_TEXT.search(cell):
                raise BadCell("holds a null or half a character")
            cell = cell.replace("\r\n", "\n").replace("\r", "\n")
        return unicodedata.normalize("NFC", cell.strip())
    if cell is None or _is_nan(cell):
        return ""
    if isinstance(cell, Number | UUID) and not isinstance(cell, bool):
        return str(cell).removesuffix(".0")
    raise BadCell(f"holds {quoted(str(cell))}, not text")


def cell_symbol(cell: object) -> str:
    """As `cell_text`. Tabs, line breaks and no-break spaces inside it become plain spaces."""
    if isinstance(cell, str) and cell.isascii() and cell.isprintable():
        return cell.strip()
    return _BLANK.sub(" ", cell_text(cell))


def id_text(cell: object) -> str:
    """As `cell_symbol`, with one spelling for a whole number: 10, `10.0` and `1e+01` are `10`."""
    if isinstance(cell, float | np.floating | Decimal) and not _is_nan(cell) and cell % 1 == 0:
        if not isinstance(cell, Decimal) and abs(np.spacing(cell)) > 1:
            raise _rounded(str(cell))
        return str(int(cell))
    if isinstance(cell, tuple):
        cell = str(tuple(one.item() if isinstance(one, np.generic) else one for one in cell))
    text = cell_symbol(cell)
    if _NUMBER_LIKE.fullmatch(text) and (number := Decimal(text.replace(",", "."))) == int(number):
        has_all_digits = number.as_tuple().exponent == 0
        if not (has_all_digits or _EXACT.fullmatch(text)) or abs(number) >= 2**53:
            raise _rounded(text)
        return text.removesuffix(".0") if text.endswith(".0") else str(int(number))
    return "" if text == NO_VALUE else text


def _is_nan(cell: object) -> bool:
    return isinstance(cell, Number) and cell != cell


def _rounded(text: str) -> BadCell:
    return BadCell(
        f"holds {quoted(text)}, an id that a spreadsheet or a column of floats has rounded, so "
        "different ids have become one; export the column again, as text"
    )


def listed(cell: object) -> list[object] | None:
    """The elements of a list, or of one that JSON, pandas, NumPy or SQL wrote as text."""
    if isinstance(cell, list | tuple | np.ndarray):
        return list(cell)
    if not isinstance(cell, str) or not (found := _LIST.fullmatch(cell.strip())):
        return None
    inside, at, elements = found[found.lastindex or 0], 0, []
    while element := _ELEMENT.match(inside, at):
        elements.append(element[1])
        at = element.end()
    words = [word for word in elements if word[0] not in "'\"" and word not in _EMPTY_ELEMENTS]
    numbered = [word for word in words if re.search("[0-9]", word)]
    if "..." in words and len(numbered) == len(words) - 1 and len(elements) > 2:
        raise BadCell("holds a list that NumPy cut short with '...'; save it as Parquet or JSON")
    if at < len(inside) or len(numbered) < len(words):  # Such as "[deleted]".
        return None
    try:
        return [_element(word) for word in elements if word not in _EMPTY_ELEMENTS]
    except (ValueError, SyntaxError):
        return None


def _element(word: str) -> object:
    if word[0] not in "'\"":
        return word.removesuffix(".")  # NumPy prints a whole float as `7.`.
    if "\\" not in word:
        return word[1:-1]
    return json.loads(word) if word[0] == '"' else ast.literal_eval(word)
