"""The files that `tokens` adds to a results folder: a row per token, and the ids to spare."""

import re
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from ..common.errors import InputError
from ..common.text import Malformed, named, text_lines
from .folder_format import encode_rows, read_rows, write_atomically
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
    columns: dict[str, Any] = (
        _COLUMNS | (_WITH_TEXT if manifest["settings"].get("text") else {}) | _FLAGS
    )
    table = pd.DataFrame([row for _, row in read_rows(file, columns)], columns=list(columns))
    advice = "Delete it, and run the folder's command again"
    for name, kind in columns.items():
        try:
            if kind != "str":
                numbers = pd.to_numeric(table[name].str.strip().replace("", None))
                table[name] = numbers.astype("int64" if kind == "bool" else kind).astype(kind)
        except (ValueError, TypeError):
            raise InputError(
                f"{file} is damaged: a cell of {name} is no number. {advice}"
            ) from None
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
