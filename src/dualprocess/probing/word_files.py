"""The files that `probe` adds to a results folder: its word lists, and results by word."""

import re
import zlib
from pathlib import Path

import pandas as pd

from ..results.folder_format import encode_rows, write_atomically

LISTS, WORDS = "word_lists.csv", "words"


def write_lists(folder: Path, lists: pd.DataFrame) -> None:
    _write(folder / LISTS, lists)


def write_words(folder: Path, run: str, words: pd.DataFrame) -> None:
    """Save a checkpoint's accuracy on each word, in a file of its own: models differ in depth."""
    name = re.sub("[^A-Za-z0-9]+", "-", run)[-60:].strip("-")
    frame = words.assign(run=run)[["run", *words]]
    _write(folder / WORDS / f"{name}-{zlib.crc32(run.encode()):08x}.csv", frame)


def _write(file: Path, frame: pd.DataFrame) -> None:
    write_atomically(file, encode_rows([frame.columns, *frame.itertuples(index=False)]))
