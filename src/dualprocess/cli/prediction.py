"""`predict`: a line of JSON out for each line, row or group of events in; or a table."""

import json
import os
import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ..common.errors import InputError
from ..common.settings import setting
from ..corpora.config import ReadSettings
from .importing import importing

if TYPE_CHECKING:
    from ..common.answers import Answer
    from ..corpora.queries import Query

    Batches = Iterable[tuple[list[Query], list[Answer]]]


@dataclass(frozen=True, kw_only=True)
class PredictSettings(ReadSettings):
    """Print the likeliest next tokens, and the chance of a new one, as JSON.

    There is an answer for each line, or for each group of events. A table that has the columns
    of the one that was trained on needs no flags.
    """

    folder: Path = setting(
        positional=True, help="A results folder of fit, or one with a causal model."
    )
    text: tuple[Path, ...] = setting(
        (), help="Files or folders of lines, or tables. By default standard input is read."
    )
    top: int = setting(10, least=1, help="Tokens in each answer.")
    exclude_seen: bool = setting(False, help="Leave out the tokens that the line or group holds.")
    candidates: Path | None = setting(
        None,
        help="Answer only with these ids: a file with one on each line, or a table with the ids' "
        "column. Their probabilities stay as they are.",
    )
    out: Path | None = setting(
        None,
        help="Write a table with a row for each group and rank, as .csv, .tsv or .parquet, or the "
        "answers as .jsonl. By default they go to standard output.",
    )
    device: str = setting("auto", help="cpu, cuda, cuda:1, ... auto takes a GPU if there is one.")
    quiet: bool = setting(False, help="Taken as by other commands; only answers are ever printed.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.out and self.out.suffix.lower() not in (".csv", ".tsv", ".parquet", ".jsonl"):
            raise InputError(f"--out must end in .csv, .tsv, .parquet or .jsonl, unlike {self.out}")


class PredictCommand:
    summary = "predict what comes next after each line, new symbols included"

    def parse(self, command: str, arguments: Sequence[str]) -> PredictSettings:
        from .flags import read_flags

        flags = read_flags([PredictSettings], arguments, command=command, saved={})
        return PredictSettings(**flags)

    def run(self, command: str, arguments: Sequence[str]) -> None:
        flags = self.parse(command, arguments)
        inputs = [path.expanduser() for path in (*flags.text, flags.candidates) if path]
        if missing := [path for path in inputs if not path.exists()]:
            raise InputError(f"the text {missing[0]} does not exist")
        out = flags.out and flags.out.expanduser()
        if out and out.exists():
            is_results = (
                out.name in ("runs.csv", "metrics.csv") and out.with_name("manifest.json").exists()
            )
            if out.is_dir() or is_results or any(map(out.samefile, inputs)):
                raise InputError(f"--out would overwrite {out}; choose another file")
        with importing():
            from ..predicting import Predictor, answer_files

            predictor = Predictor.load(flags.folder, device=flags.device)
        batches = answer_files(predictor, flags, flags.top, flags.exclude_seen, flags.candidates)
        if out:
            _write(out, batches)
            return
        try:
            for batch in batches:
                print(_json_lines(*batch), end="", flush=True)
        except BrokenPipeError:  # As after `| head`. Python would flush again as it ends.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _json_lines(queries: "list[Query]", answers: "list[Answer]") -> str:
    names = ({} if query.group is None else {"group": query.group} for query in queries)
    return "".join(
        f"{json.dumps(name | answer)}\n" for name, answer in zip(names, answers, strict=True)
    )


def _write(out: Path, batches: "Batches") -> None:
    import pandas as pd

    from ..predicting import answer_table
    from ..results.folder_format import write_atomically

    kind = out.suffix.lower()
    if kind == ".jsonl":
        write_atomically(out, b"".join(_json_lines(*batch).encode() for batch in batches))
        return
    tables, done = [], 0
    for queries, answers in batches:
        tables.append(answer_table(queries, answers, first=done + 1))
        done += len(queries)
    table = pd.concat(
        [one for one in tables if len(one)] or [answer_table([], [])], ignore_index=True
    )
    if kind == ".parquet":
        write_atomically(out, table.to_parquet(index=False))
        return
    for column in ("group", "token"):
        table[column] = table[column].map({cell: _as_text(cell) for cell in table[column].unique()})
    text = table.to_csv(index=False, sep="," if kind == ".csv" else "\t", lineterminator="\n")
    write_atomically(out, text.encode())


def _as_text(cell: object) -> object:
    """A spreadsheet would run a formula. A negative number is none, and stays the id that it is."""
    is_formula = isinstance(cell, str) and re.match(r"[=@]|[+-](?![0-9.]+$)", cell)
    return f"'{cell}" if is_formula else cell
