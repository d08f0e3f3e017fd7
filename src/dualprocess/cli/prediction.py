"""`predict`: a line of JSON out for each line, row or group of events in; or a table."""

import json
import os
import re
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal
from uuid import UUID

from ..common.errors import InputError
from ..common.settings import setting
from ..corpora.config import ReadSettings
from .importing import importing

if TYPE_CHECKING:
    import pandas as pd

    from ..common.answers import Answer
    from ..corpora.queries import Query

    Batches = Iterable[tuple[list[Query], list[Answer]]]

_FORMULA = re.compile(r"\s*(?:[=@]|[+-](?![0-9.]+$))")  # A negative number is none.
_OPENS_ANSWERS = re.compile(
    rb'(\xef\xbb\xbf)?group[,\t]rank[,\t]token[,\t]|\{("group": .*)?"next": \['
)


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
    all_groups: bool = setting(
        False, help="In place of --text: answer for every group that a model of fit holds."
    )
    open_basket: bool = setting(
        False, help="With a model of baskets: complete the last basket, and do not start the next."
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
    formula_ids: Literal["keep", "escape"] | None = setting(
        None,
        help="For ids that a spreadsheet would run, such as =A1 or -Qx7, in a .csv or .tsv: keep "
        "them exact, or put an apostrophe before them. By default they are refused.",
    )
    device: str = setting("auto", help="cpu, cuda, cuda:1, ... auto takes a GPU if there is one.")
    quiet: bool = setting(False, help="Taken as by other commands; only answers are ever printed.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.all_groups and self.text:
            raise InputError("--all-groups takes the place of --text; give one of them")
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
        if out and out.exists() and not _is_replaceable(out, inputs):
            raise InputError(
                f"--out would overwrite {out}, which is read or holds no predictions; choose "
                "another file"
            )
        with importing():
            from ..predicting import Asking, Predictor, answer_files

            predictor = Predictor.load(flags.folder, device=flags.device)
        asking = Asking(flags.top, flags.exclude_seen, None, flags.open_basket)
        files = None if flags.all_groups else flags
        batches = answer_files(predictor, files, asking, flags.candidates)
        if out:
            _write(out, batches, flags.formula_ids)
            return
        try:
            for batch in batches:
                print(_json_lines(*batch), end="", flush=True)
        except BrokenPipeError:  # As after `| head`. Python would flush again as it ends.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _is_replaceable(out: Path, inputs: list[Path]) -> bool:
    """Only earlier predictions are, since a pipe does not tell which file it comes from."""
    if not out.is_file() or any(map(out.samefile, inputs)):
        return False
    with out.open("rb") as file:
        start = file.readline(10_000)
    if not start.startswith(b"PAR1"):
        return not start or _OPENS_ANSWERS.match(start) is not None
    import pyarrow.parquet

    try:
        return pyarrow.parquet.read_schema(out).names[:3] == ["group", "rank", "token"]
    except (pyarrow.ArrowException, OSError):
        return False


def _json_lines(queries: "list[Query]", answers: "list[Answer]") -> str:
    from ..corpora.ids import as_name  # `--help` should not wait for NumPy.

    lines = []
    for query, answer in zip(queries, answers, strict=True):
        group = {} if query.group is None else {"group": query.styles.groups.value(query.group)}
        lines.append(json.dumps(group | answer, default=as_name) + "\n")
    return "".join(lines)


def _write(out: Path, batches: "Batches", formula_ids: str | None) -> None:
    from ..corpora.answer_tables import answer_table
    from ..results.folder_format import write_atomically

    kind = out.suffix.lower()
    if kind == ".jsonl":
        write_atomically(out, b"".join(_json_lines(*batch).encode() for batch in batches))
        return
    queries: list[Query] = []
    answers: list[Answer] = []
    for asked, answered in batches:
        queries += [query._replace(line=(), times=None) for query in asked]
        answers += answered
    table = answer_table(queries, answers, {})
    if kind == ".parquet":
        write_atomically(out, _parquet(table))
        return
    for name in ("group", "token"):
        cells = {one: _csv_cell(one, formula_ids) for one in table[name].unique()}
        table[name] = table[name].map(cells.get)
    text = table.to_csv(index=False, sep="," if kind == ".csv" else "\t", lineterminator="\n")
    write_atomically(out, text.encode())


def _parquet(table: "pd.DataFrame") -> bytes:
    import pyarrow as pa
    import pyarrow.parquet

    columns = {}
    for name, cells in table.items():
        if len(cells) and isinstance(cells[0], UUID):
            columns[name] = pa.array([cell.bytes for cell in cells], pa.uuid())
        else:
            columns[name] = pa.array(cells)
    stream = pa.BufferOutputStream()
    pyarrow.parquet.write_table(pa.table(columns), stream)
    return stream.getvalue().to_pybytes()


def _csv_cell(value: Any, formula_ids: str | None) -> str:
    from ..corpora.ids import as_name

    text = as_name(value) if isinstance(value, bytes) else str(value)
    if formula_ids == "keep" or not _FORMULA.match(text):
        return text
    if formula_ids == "escape":
        return f"'{text}"
    raise InputError(
        f"a spreadsheet would run the id {text!r} as a formula, so a CSV file cannot hold it both "
        "exactly and safely; write .parquet or .jsonl, or give --formula-ids keep or escape"
    )
