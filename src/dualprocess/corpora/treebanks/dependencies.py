"""CoNLL-U and CoNLL-X, which share their ten columns."""

import re
from collections.abc import Iterable, Iterator, Sequence

from ...common.text import Malformed
from ..lines import Line, check_length, quoted
from . import penn
from .columns import word_in
from .sentence import Column, Sentence, column

_NO_WORD = re.compile(r"\d+[-.]\d+")  # A multiword range, or an empty node.
_NUMBER = re.compile(r"[0-9]{1,9}")


def read_dependencies(lines: Iterable[Line]) -> Iterator[Sentence]:
    """A sentence starts at each word 1, so a stray or missing blank line changes nothing."""
    rows: list[list[str]] = []
    numbers: list[int] = []
    for line in lines:
        if not line.text or line.text.startswith("#"):
            continue
        cells = line.cells()
        if len(cells) != 10:
            raise Malformed(line.number, f"{len(cells)} columns where CoNLL-U and CoNLL-X have 10")
        if _NO_WORD.fullmatch(cells[0]):
            continue
        if cells[0] == "1" and rows:
            yield _sentence(rows, numbers)
            rows, numbers = [], []
        if cells[0] != str(len(rows) + 1):
            raise Malformed(line.number, f"word {quoted(cells[0])} where {len(rows) + 1} is next")
        cells[1] = word_in(line, 1)
        rows.append(cells)
        numbers.append(line.number)
        check_length(len(rows), numbers[0])
    if rows:
        yield _sentence(rows, numbers)


def _sentence(rows: Sequence[Sequence[str]], numbers: Sequence[int]) -> Sentence:
    cpos, fpos, heads, relations = (column(row[index] for row in rows) for index in (3, 4, 6, 7))
    if cpos is None and fpos and all(tag in penn.COARSE for tag in fpos if tag):
        cpos = fpos
    return Sentence(
        words=tuple(penn.unescaped(row[1]) for row in rows),
        format="dependencies",
        cpos=penn.coarse_column(cpos),
        fpos=fpos,
        heads=_heads(heads, numbers) if heads else None,
        relations=relations,
    )


def _heads(cells: Column, numbers: Sequence[int]) -> tuple[int | None, ...]:
    for cell, number in zip(cells, numbers, strict=True):
        if cell and (not _NUMBER.fullmatch(cell) or int(cell) > len(cells)):
            raise Malformed(number, f"head {quoted(cell)} is not from 0 to {len(cells)}")
    heads = tuple(int(cell) if cell else None for cell in cells)
    rooted = {0}
    for word in range(1, len(heads) + 1):
        path = set()
        while word not in rooted:
            if word in path:
                raise Malformed(numbers[word - 1], "the heads form a cycle through this word")
            path.add(word)
            word = heads[word - 1] or 0
        rooted |= path
    return heads
