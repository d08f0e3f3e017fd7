"""`predict`: a line of JSON out for each line, row or group of events in."""

import gc
import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..common.errors import InputError
from ..common.settings import setting
from ..corpora.config import ReadSettings


@dataclass(frozen=True, kw_only=True)
class PredictSettings(ReadSettings):
    """Print the likeliest next tokens, and the chance of a new one, as JSON.

    There is an answer for each line, or for each group of events. A table that has the columns
    of the one that was trained on needs no flags.
    """

    folder: Path = setting(positional=True, help="A results folder with a causal model.")
    text: tuple[Path, ...] = setting(
        (), help="Files or folders of lines, or tables. By default standard input is read."
    )
    top: int = setting(10, least=1, help="Tokens in each answer.")
    device: str = setting("auto", help="cpu, cuda, cuda:1, ... auto takes a GPU if there is one.")
    quiet: bool = setting(False, help="Taken as by other commands; only answers are ever printed.")


class PredictCommand:
    summary = "predict what comes next after each line, new symbols included"

    def parse(self, command: str, arguments: Sequence[str]) -> PredictSettings:
        from .flags import read_flags

        flags = read_flags([PredictSettings], arguments, command=command, saved={})
        return PredictSettings(**flags)

    def run(self, command: str, arguments: Sequence[str]) -> None:
        flags = self.parse(command, arguments)
        if missing := [path for path in flags.text if not path.expanduser().exists()]:
            raise InputError(f"the text {missing[0]} does not exist")
        with _without_collecting():
            from ..corpora.queries import queries
            from ..training.predicting import Predictor

            predictor = Predictor.load(flags.folder, device=flags.device)
        known = predictor.symbols
        try:
            for batch in queries(flags, _trained_with(flags.folder), known):
                lines = [one.line if known else one.text for one in batch]
                for query, answer in zip(batch, predictor(lines, top=flags.top), strict=True):
                    name = {} if query.group is None else {"group": query.group}
                    print(json.dumps({**name, **answer}))
                sys.stdout.flush()
        except BrokenPipeError:  # As after `| head`. Python would flush again as it ends.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _trained_with(folder: Path) -> dict[str, Any]:
    """The settings of the results folder, also from its `model/` or one of its checkpoints."""
    from ..results.reader import read_manifest

    folder = folder.expanduser().absolute()
    for path in (folder, *folder.parents[:2]):
        with suppress(InputError):
            return read_manifest(path)["settings"]
    return {}


@contextmanager
def _without_collecting() -> Iterator[None]:
    """Imports make millions of objects and no garbage. Walking through them takes a second."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
