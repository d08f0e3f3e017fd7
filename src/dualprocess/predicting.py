"""`Predictor`: asks any model that a command saved, and imports only what that model needs."""

import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, Self, TypeGuard

from .common.answers import STREAM_MODEL, Answer
from .common.errors import InputError
from .common.settings import convert
from .corpora.config import DEFAULT_FIELD, ReadSettings
from .corpora.habits import Remembered
from .corpora.ids import TEXT
from .corpora.queries import Query, listed_ids
from .corpora.queries import queries as read_queries
from .corpora.symbols import Line, line_ids
from .results.folder_format import MODEL
from .results.notes import read_manifest

if TYPE_CHECKING:
    import pandas as pd

    from .streams.serving import StreamPredictor

_GROUPS_AT_A_TIME = 1_024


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


class Asking(NamedTuple):
    """The options of one call."""

    top: int
    exclude_seen: bool
    allowed: Collection[str] | None
    open_basket: bool


class Predictor:
    """Says what comes next after each line, or each group of events, given that it goes on.

        predictor = Predictor.load("runs/shop")
        predictor([["socks", "shoes"]], top=3)

    The chances of all tokens and `new` add up to 1. Threads may share a predictor, and it can be
    pickled for other processes.
    """

    def __init__(self, model: SavedModel, columns: Mapping[str, Any]) -> None:
        self._model, self._columns, self._then = model, columns, Remembered.of(columns)
        self._stream: StreamPredictor | None = None

    @classmethod
    def load(cls, folder: str | PathLike[str], *, device: str = "auto") -> Self:
        """Load a results folder, its `model/`, or one of its `checkpoints/step-N/`.

        A model of `fit` runs on the CPU, whatever the `device`.
        """
        path = Path(folder).expanduser()
        for place in (path / MODEL, path):
            if (place / STREAM_MODEL).is_file():
                from .streams.serving import StreamPredictor

                stream = StreamPredictor(place)
                predictor = cls(stream, stream.columns)
                predictor._stream = stream
                return predictor
        manifest = _manifest(path)
        if manifest.get("kind") == "streams":
            raise InputError(f"{path} has no model yet; run its command again to finish the fit")
        from .training.predicting import DecoderPredictor

        return cls(DecoderPredictor.load(folder, device=device), manifest.get("settings", {}))

    @property
    def symbols(self) -> Collection[str]:
        """The tokens that the model knows by name, as text. A model of subwords has none."""
        return self._model.symbols

    def __call__(
        self,
        lines: "Iterable[Line] | pd.DataFrame",
        *,
        top: int = 10,
        exclude_seen: bool = False,
        candidates: Iterable[str | int] | None = None,
        open_basket: bool = False,
    ) -> Any:
        """An answer for each line, which is text or a list of ids. A data frame gets a `table`.

        `next` has the `top` likeliest tokens. `new` is the chance of a token that neither the
        model nor the line holds. `exclude_seen` leaves out the line's own tokens, and `candidates`
        all but those; neither changes a probability. Of a long line, only the end is read.

        For a model of baskets, a line is one basket or a list of them. The answer is about the
        next basket or, with `open_basket`, about the rest of the last one.
        """
        asking = Asking(top, exclude_seen, _ids(candidates), open_basket)
        if _is_frame(lines):
            return self._table(lines, asking)
        return self._answer(self._queries(lines), asking)

    def table(
        self,
        lines: "Iterable[Line] | pd.DataFrame | None" = None,
        *,
        top: int = 10,
        exclude_seen: bool = False,
        candidates: Iterable[str | int] | None = None,
        open_basket: bool = False,
    ) -> "pd.DataFrame":
        """A row for each group and rank: `group, rank, token, probability, new`.

        A data frame has the columns that were trained on, and gets its ids back in their own types.
        The `group` of a line is its number, from 1. Without `lines`, every group that a model of
        `fit` holds is answered for.
        """
        return self._table(lines, Asking(top, exclude_seen, _ids(candidates), open_basket))

    def observe(self, lines: "Iterable[Line] | pd.DataFrame", *, last: int | None = None) -> None:
        """Count new events, so that their items can be recommended to anyone from now on.

        Give whole sessions, or a data frame of events. For a session that is still going on, give
        it again with `last=1` after each event: its earlier ones are then only context.
        Nothing is saved, and no embedding changes; `fit --update` does both.
        """
        last, stream = convert("last", last, int | None, least=1), self._of_fit("observe")
        if not _is_frame(lines):
            stream.observe_lines(self._queries(lines), last)
        elif last:
            raise InputError("last is for lines; a data frame's events count once by themselves")
        elif len(lines):
            from .corpora.frames import frame_events

            stream.observe_events(frame_events(lines, self._then, self.symbols))

    def _of_fit(self, action: str) -> "StreamPredictor":
        if self._stream is None:
            raise InputError(f"only a model made by fit can {action}")
        return self._stream

    def _queries(self, lines: object) -> list[Query]:
        if isinstance(lines, str) or not isinstance(lines, Iterable):
            raise InputError("lines must be a list of lines, not one text")
        return self._stream.line_queries(lines) if self._stream else list(map(Query, lines))

    def _table(self, lines: object, asking: Asking) -> "pd.DataFrame":
        from .corpora.answer_tables import answer_table
        from .corpora.frames import frame_queries

        dtypes = {}
        if lines is None:
            queries = list(self._of_fit("answer for its groups").group_queries())
        elif _is_frame(lines):
            queries = frame_queries(lines, self._then, self.symbols) if len(lines) else []
            sources = {"group": self._then.flags.group, "token": self._then.flags.field}
            dtypes = {to: lines[name].dtype for to, name in sources.items() if name in lines}
        else:
            queries = self._queries(lines)
        return answer_table(queries, self._answer(queries, asking), dtypes)

    def _answer(self, queries: Sequence[Query], asking: Asking) -> list[Answer]:
        """The model's answers, with each token written as the ids of its query were."""
        top, exclude_seen, allowed, open_basket = asking
        if (exclude_seen or allowed is not None) and not self.symbols:
            raise InputError(
                "leaving tokens out needs a model of symbols, and this one has subwords"
            )
        if open_basket:
            if not (self._stream and self._then.flags.ties == "basket"):
                raise InputError("an open basket needs a model made by fit with --ties basket")
            queries = [query._replace(is_open=True) for query in queries]
        top = convert("top", top, int, least=1)
        answers = self._model.answer(queries, top, exclude_seen, allowed)
        trained = self._stream.spellings if self._stream else {}
        for query, answer in zip(queries, answers, strict=True):
            asked = query.styles.items
            if self.symbols and (asked.kind != TEXT or asked.spellings or trained):
                for guess in answer["next"]:
                    guess["token"] = asked.value(guess["token"], trained)
        return answers


def answer_files(
    predictor: Predictor, files: ReadSettings | None, asking: Asking, candidates: Path | None
) -> Iterator[tuple[list[Query], list[Answer]]]:
    """What `predict` reads, in batches with their answers. Without `files`, the model's groups."""
    if candidates:
        field = predictor._then.flags.field
        if files and files.field != DEFAULT_FIELD:
            field = files.field
        allowed = listed_ids(candidates, field or DEFAULT_FIELD, predictor.symbols)
        asking = asking._replace(allowed=allowed)
    if files:
        batches = read_queries(files, predictor._columns, predictor.symbols)
    else:
        groups = predictor._of_fit("answer for its groups").group_queries()
        batches = iter(lambda: list(islice(groups, _GROUPS_AT_A_TIME)), [])
    for batch in batches:
        yield batch, predictor._answer(batch, asking)


def _is_frame(lines: object) -> "TypeGuard[pd.DataFrame]":
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(lines, pandas.DataFrame)


def _ids(candidates: Iterable[str | int] | None) -> frozenset[str] | None:
    if isinstance(candidates, str | PathLike):
        raise InputError("candidates must be a list of ids, not one text or a path")
    return None if candidates is None else frozenset(line_ids(candidates, str.split))


def _manifest(folder: Path) -> dict[str, Any]:
    """The manifest of a results folder, found also from its `model/` or one of its checkpoints."""
    for path in (folder.absolute(), *folder.absolute().parents[:2]):
        with suppress(InputError):
            return read_manifest(path)
    return {}
