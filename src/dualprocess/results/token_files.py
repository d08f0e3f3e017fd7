"""The files that `tokens` adds to a results folder: a row per token, and the ids to spare."""

import io
import re
from itertools import dropwhile
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from ..common.errors import InputError
from ..common.text import Malformed, delimiter, named, text_lines
from .folder_format import encode_rows, table_lines, write_atomically
from .notes import read_manifest, read_note

TABLE, KEEP = "tokens.csv", "keep.txt"
LOOKS_UNUSED = 0.75
"""The score from which a row counts as undertrained without any prompt."""

_COLUMNS = {"id": "int64", "token": "str", "kind": "str", "score": "float64", "verified": "Int64"}
_WITH_TEXT = {"count": "int64", "reliance": "float64", "loss_change": "float64"}
_FLAGS = {"undertrained": "bool", "keep": "bool"}
_KINDS = {"ordinary", "special", "byte", "unreachable", "padding"}
_ID = re.compile(r'("?)([0-9]{1,18})(?:\.0+)?\1')
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?]).*")  # Not a spreadsheet's error, such as #REF!
_THOUSANDS = re.compile(r'"?[1-9][0-9]{0,2}[,.\u00a0\u202f][0-9]{3}"?')


def write_tokens(folder: Path, table: pd.DataFrame) -> None:
    cells = table.astype(dict.fromkeys(_FLAGS, int)).astype(object).where(table.notna(), None)
    write_atomically(folder / TABLE, encode_rows([table.columns, *cells.itertuples(index=False)]))
    write_atomically(folder / KEEP, _kept(table))


def mend_keep(folder: Path, table: pd.DataFrame) -> None:
    """Write `keep.txt` again if it is gone or cut short. One that was edited is left alone."""
    file, whole = folder / KEEP, _kept(table)
    found = file.read_bytes() if file.exists() else b""
    is_cut_short = found != whole and whole.startswith(found)
    if is_cut_short or not file.exists():
        write_atomically(file, whole)


def read_tokens(folder: str | PathLike[str]) -> pd.DataFrame:
    """The `tokens.csv` of a results folder, in the order of the ids."""
    folder = Path(folder).expanduser()
    manifest, file = read_manifest(folder), folder / TABLE
    if manifest["kind"] != "tokens":
        raise InputError(f"{folder} holds {manifest['kind']} results, not those of tokens")
    columns = _COLUMNS | (_WITH_TEXT if manifest["settings"].get("text") else {}) | _FLAGS
    advice, lines = "Delete it, and run the folder's command again", table_lines(file)
    try:
        table = _parsed(lines, columns)
    except (ValueError, TypeError) as error:
        raise InputError(f"{file} is damaged: {str(error).strip()}. {advice}") from None
    table = table.sort_values("id", ignore_index=True)  # A spreadsheet may have sorted it.
    rows = (read_note(folder, "tokens", {"rows?": int}) or {}).get("rows", len(table))
    if not rows or table["id"].tolist() != list(range(rows)):
        raise InputError(f"{file} is damaged: it lacks the rows of some ids. {advice}")
    return table


def read_ids(path: str | PathLike[str]) -> list[int]:
    """Token ids from a file such as `keep.txt`: white space or commas part them, as in a JSON
    list, and `#` begins a comment."""
    ids = set()
    with named(Path(path), "the list of ids"):
        for number, line in enumerate(text_lines(Path(path)), 1):
            line = _COMMENT.sub("", line).strip()
            if _THOUSANDS.fullmatch(line):
                advice = "write ids without marks between thousands, one on each line"
                raise Malformed(number, f"{line[:40]!r} may be one id or several; {advice}")
            for word in re.findall(r"[^\s,;\[\]\x1a]+", line):
                if not (digits := _ID.fullmatch(word)):
                    raise Malformed(number, f"{word[:40]!r} is not a token id")
                ids.add(int(digits[2]))
    if not ids:
        raise InputError(f"{path} holds no token ids")
    return sorted(ids)


def _kept(table: pd.DataFrame) -> bytes:
    return "".join(f"{token}\n" for token in table["id"][table["keep"]]).encode()


def _parsed(lines: list[str], columns: dict[str, Any]) -> pd.DataFrame:
    """The table, parsed by pandas as it may have 250,000 rows. A token like `null` stays text."""
    header, *rows = list(dropwhile(str.isspace, lines)) or [""]
    mark = delimiter([header])
    names = [name.strip().strip('"').lower() for name in header.split(mark)]
    if missing := [name for name in columns if name not in names]:
        raise ValueError(f"its first line lacks {', '.join(missing)}")
    table = pd.read_csv(
        io.StringIO("".join(rows)),
        sep=mark,
        names=[name if name in columns else str(at) for at, name in enumerate(names)],
        usecols=list(columns),
        dtype={"token": "str", "kind": "str"},
        skipinitialspace=f"{mark} " in header,
        keep_default_na=False,
        na_values={name: [""] for name in columns if name != "token"},
    ).dropna(subset=["id", "kind"], how="all")
    table["token"] = table["token"].str.removeprefix("'")
    if unknown := sorted(set(table["kind"].fillna("")) - _KINDS):
        raise ValueError(f"{unknown[0]!r} is no kind of token")
    for name in _FLAGS:
        if not table[name].isin([0, 1]).all():
            raise ValueError(f"a cell of {name} is neither 0 nor 1")
    return table[list(columns)].astype(columns)
