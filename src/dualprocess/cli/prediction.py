"""`predict`: lines in, a line of JSON out for each."""

import gc
import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, cast

from ..common.errors import InputError
from ..common.settings import Settings, setting
from ..common.text import named, stream_lines, text_lines

_LINES_AT_A_TIME = 1_024


@dataclass(frozen=True, kw_only=True)
class PredictSettings(Settings):
    """Print the likeliest next tokens after each line, and the chance of a new one, as JSON."""

    folder: Path = setting(positional=True, help="A results folder with a causal model.")
    text: Path | None = setting(None, help="A file of lines. By default standard input is read.")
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
        if flags.text and not flags.text.expanduser().exists():
            raise InputError(f"the text {flags.text} does not exist")
        with _without_collecting():
            from ..training.predicting import Predictor

            predictor = Predictor.load(flags.folder, device=flags.device)
        together = 1 if not flags.text and sys.stdin.isatty() else _LINES_AT_A_TIME
        lines = _lines(flags.text)
        try:
            while some := list(islice(lines, together)):
                print(*map(json.dumps, predictor(some, top=flags.top)), sep="\n", flush=True)
        except BrokenPipeError:  # As after `| head`. Python would flush again as it ends.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _lines(path: Path | None) -> Iterator[str]:
    with named(path or Path("standard input"), "the text"):
        yield from text_lines(path) if path else stream_lines(cast(Any, sys.stdin.buffer))


@contextmanager
def _without_collecting() -> Iterator[None]:
    """Imports make millions of objects and no garbage. Walking through them takes a second."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
