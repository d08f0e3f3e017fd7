"""`Predictor`: asks any model that a command saved, and imports only what that model needs."""

import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeGuard

from .common.answers import STREAM_MODEL, Answer
from .common.errors import InputError
from .common.settings import convert
from .corpora.config import DEFAULT_FIELD, ReadSettings
from .corpora.queries import Query, frame_events, group_queries, listed_ids
from .corpora.queries import queries as read_queries
from .corpora.symbols import Line, line_ids
from .results.folder_format import MODEL
from .results.notes import read_manifest

if TYPE_CHECKING:
    import pandas as pd


class SavedModel(Protocol):
    @property
    def symbols(self) -> Collection[str]: ...

    def answer(
        self,
        queries: Sequence[Query],
        top: int,
        exclude_seen: bool,
        allowed: Collection[str] | None,
    ) -> list[Answer]: ...


class Predictor:
    """Says what comes next after each line, or each group of events, given that it goes on.

        predictor = Predictor.load("runs/shop")
        predictor([["socks", "shoes"]], top=3)

    The chances of all tokens and `new` add up to 1.
    """

    def __init__(self, model: SavedModel, columns: Mapping[str, Any]) -> None:
        self._model, self._columns = model, columns

    @classmethod
    def load(cls, folder: str | PathLike[str], *, device: str = "auto") -> Self:
        """From a results folder, its `model/`, or one of its `checkpoints/step-N/`.

        A model of `fit` runs on the CPU, whatever the `device`.
        """
        path = Path(folder).expanduser()
        for place in (path / MODEL, path):
            if (place / STREAM_MODEL).is_file():
                from .streams.serving import StreamPredictor

                stream = StreamPredictor(place)
                return cls(stream, stream.columns)
        manifest = _manifest(path)
        if manifest.get("kind") == "streams":
            raise InputError(f"{path} has no model yet; run its command again to finish the fit")
        from .training.predicting import DecoderPredictor

        return cls(DecoderPredictor.load(folder, device=device), manifest.get("settings", {}))

    @property
    def symbols(self) -> Collection[str]:
        """Those that it knows by name. A model of subwords has none."""
        return self._model.symbols

    def __call__(
        self,
        lines: "Iterable[Line] | pd.DataFrame",
        *,
        top: int = 10,
        exclude_seen: bool = False,
        candidates: Iterable[str | int] | None = None,
    ) -> Any:
        """An answer for each line, which is text or a list of ids. A data frame gets a `table`.

        `next` has the `top` likeliest tokens. `new` is the chance of a token that neither the
        model nor the line holds. `exclude_seen` leaves out the line's own tokens, and `candidates`
        all but those; neither changes a probability. Of a long line, only the end is read.
        """
        if _is_frame(lines):
            return self.table(lines, top=top, exclude_seen=exclude_seen, candidates=candidates)
        return self._answer(_queries(lines), top, exclude_seen, _ids(candidates))

    def table(
        self,
        lines: "Iterable[Line] | pd.DataFrame",
        *,
        top: int = 10,
        exclude_seen: bool = False,
        candidates: Iterable[str | int] | None = None,
    ) -> "pd.DataFrame":
        """A row for each group and rank: `group, rank, token, probability, new`.

        A data frame has the columns that were trained on, and gets its ids back in their own types.
        The `group` of a line is its number, from 1.
        """
        options = top, exclude_seen, _ids(candidates)
        if not _is_frame(lines):
            queries = _queries(lines)
            return answer_table(queries, self._answer(queries, *options))
        if lines.empty:
            return answer_table([], [])
        events, settings = frame_events(lines, self._columns, self.symbols)
        queries = list(group_queries(events))
        table = answer_table(queries, self._answer(queries, *options))
        for column, source in (("group", settings.group), ("token", settings.field)):
            if source and source in lines and lines[source].dtype.kind in "iu":
                with suppress(ValueError, OverflowError):
                    numbers = table[column].astype(lines[source].dtype)
                    if (numbers.astype(str) == table[column]).all():  # 007 is not 7.
                        table[column] = numbers
        return table

    def observe(self, lines: "Iterable[Line] | pd.DataFrame", *, last: int | None = None) -> None:
        """Count new events, so that their items can be recommended to anyone from now on.

        Give whole sessions, or a data frame of events. For a session that is still going on, give
        it again with `last=1` after each event: its earlier ones are then only context.
        Nothing is saved, and no embedding changes; `fit --update` does both.
        """
        from .streams.serving import StreamPredictor

        last = convert("last", last, int | None, least=1)
        if not isinstance(self._model, StreamPredictor):
            raise InputError("only a model made by fit can observe")
        if not _is_frame(lines):
            self._model.observe_lines(_queries(lines), last)
        elif last:
            raise InputError("last is for lines; a data frame's events count once by themselves")
        elif len(lines):
            self._model.observe_events(*frame_events(lines, self._columns, self.symbols))

    def _answer(
        self,
        queries: Sequence[Query],
        top: int,
        exclude_seen: bool,
        allowed: Collection[str] | None,
    ) -> list[Answer]:
        if (exclude_seen or allowed is not None) and not self.symbols:
            raise InputError(
                "leaving tokens out needs a model of symbols, and this one has subwords"
            )
        return self._model.answer(queries, convert("top", top, int, least=1), exclude_seen, allowed)


def answer_files(
    predictor: Predictor, files: ReadSettings, top: int, exclude_seen: bool, candidates: Path | None
) -> Iterator[tuple[list[Query], list[Answer]]]:
    """What `predict` reads, in batches with their answers."""
    allowed = None
    if candidates:
        field = files.field if files.field != DEFAULT_FIELD else predictor._columns.get("field")
        allowed = listed_ids(candidates, field or DEFAULT_FIELD, predictor.symbols)
    for batch in read_queries(files, predictor._columns, predictor.symbols):
        yield batch, predictor._answer(batch, top, exclude_seen, allowed)


def answer_table(
    queries: Sequence[Query], answers: Sequence[Answer], first: int = 1
) -> "pd.DataFrame":
    import pandas as pd

    rows = [
        (number if query.group is None else query.group, rank, *guess.values(), answer["new"])
        for number, (query, answer) in enumerate(zip(queries, answers, strict=True), first)
        for rank, guess in enumerate(answer["next"], 1)
    ]
    return pd.DataFrame(rows, columns=["group", "rank", "token", "probability", "new"])


def _is_frame(lines: object) -> "TypeGuard[pd.DataFrame]":
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(lines, pandas.DataFrame)


def _queries(lines: object) -> list[Query]:
    if isinstance(lines, str) or not isinstance(lines, Iterable):
        raise InputError("lines must be a list of lines, not one text")
    return list(map(Query, lines))


def _ids(candidates: Iterable[str | int] | None) -> frozenset[str] | None:
    if isinstance(candidates, str | PathLike):
        raise InputError("candidates must be a list of ids, not one text or a path")
    return None if candidates is None else frozenset(line_ids(candidates, str.split))


def _manifest(folder: Path) -> dict[str, Any]:
    """That of the results folder, also from its `model/` or one of its checkpoints."""
    for path in (folder.absolute(), *folder.absolute().parents[:2]):
        with suppress(InputError):
            return read_manifest(path)
    return {}
