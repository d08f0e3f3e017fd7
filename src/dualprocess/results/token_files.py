"""The files that `tokens` adds to a results folder: a row per token, and the ids to spare."""

import io
import re
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from ..common.errors import InputError
from ..common.text import Malformed, delimiter, named, text_lines
from .folder_format import encode_rows, table_lines, write_atomically
from .reader import read_manifest, read_note

TABLE, KEEP = "tokens.csv", "keep.txt"
LOOKS_UNUSED = 0.75
"""The score from which a row counts as undertrained without any prompt."""

_COLUMNS = {"id": "int64", "token": "str", "kind": "str", "score": "float64", "verified": "Int64"}
_WITH_TEXT = {"count": "int64", "reliance": "float64", "loss_change": "float64"}
_FLAGS = {"undertrained": "bool", "keep": "bool"}


def write_tokens(folder: Path, table: pd.DataFrame) -> None:
    cells = table.astype(dict.fromkeys(_FLAGS, int)).astype(object).where(table.notna(), None)
    write_atomically(folder / TABLE, encode_rows([table.columns, *cells.itertuples(index=False)]))
    ids = table["id"][table["keep"]]
    write_atomically(folder / KEEP, "".join(f"{token}\n" for token in ids).encode())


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
            for word in re.findall(r"[^\s,\[\]]+", line.partition("#")[0]):
                if not (word.isascii() and word.isdigit() and len(word) <= 18):
                    raise Malformed(number, f"{word[:40]!r} is not a token id")
                ids.add(int(word))
    if not ids:
        raise InputError(f"{path} holds no token ids")
    return sorted(ids)


def _parsed(lines: list[str], columns: dict[str, Any]) -> pd.DataFrame:
    """By pandas, as a table may have 250,000 rows. A token such as `null` stays text."""
    table = pd.read_csv(
        io.StringIO("".join(lines)),
        sep=delimiter(lines[:1]),
        usecols=list(columns),
        dtype=columns,
        keep_default_na=False,
        na_values={name: [""] for name, kind in columns.items() if kind != "str"},
    )
    return table[list(columns)].assign(token=table["token"].str.removeprefix("'"))
