"""Numbered lines, however the file was saved."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from ..common.text import Malformed, text_lines
from .treebanks.sentence import MAX_WORDS

_SPACES = re.compile(" +")
_SPACE_CELL = re.compile(r" \t[^\s(#0-9]")  # Not an indented tree, comment or numbered word.


class Line(NamedTuple):
    number: int
    text: str

    def cells(self) -> list[str]:
        """Split at tabs, so that a word may hold a space; a line without tabs, at spaces."""
        if "\t" in self.text:
            return [cell.strip(" ") for cell in self.text.split("\t")]
        return _SPACES.split(self.text)


def read_lines(path: Path, *, space_is_a_word: bool = False) -> Iterator[Line]:
    """Yield each line without its outer blanks, in composed Unicode.

    With `space_is_a_word`, a first cell that is one space stays.
    """
    for number, text in enumerate(text_lines(path), 1):
        text = text.lstrip("\ufeff").rstrip("\r\n \t\x1a")
        if not (space_is_a_word and _SPACE_CELL.match(text)):
            text = text.lstrip("\ufeff \t")
        yield Line(number, "" if text.isspace() else unicodedata.normalize("NFC", text))


def blocks(lines: Iterable[Line]) -> Iterator[list[Line]]:
    """Group the lines that stand between blank lines."""
    block: list[Line] = []
    for line in lines:
        if line.text:
            block.append(line)
            check_length(len(block), block[0].number)
        elif block:
            yield block
            block = []
    if block:
        yield block


def check_length(words: int, number: int) -> None:
    """Refuse a sentence, begun on line `number`, that never ends."""
    if words > MAX_WORDS:
        raise Malformed(number, f"the sentence that starts here has over {MAX_WORDS:,} words")


def quoted(text: str) -> str:
    """A short quotation for a message."""
    return repr(text if len(text) <= 40 else f"{text[:40]}...")
