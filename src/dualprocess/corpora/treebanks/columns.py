"""One word a line with its entity tag: CoNLL-2003, IOB2 and their relatives."""

import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ...common.text import Malformed
from ..lines import Line, blocks, quoted
from . import penn
from .sentence import Sentence, column

_TAG = re.compile(r"O|[BIESLU]-\S+")


class ColumnLayout(NamedTuple):
    """How many columns there are, and which holds what."""

    width: int
    word: int
    entity: int
    pos: int | None


def find_layout(sample: Sequence[Line]) -> ColumnLayout | None:
    """Either `word ... tag` or `number word tag ...`. A majority decides, not one bad line."""
    rows = [line.cells() for line in sample if line.text and not _is_heading(line)]
    if not rows:
        return None
    width = Counter(map(len, rows)).most_common(1)[0][0]
    columns = list(zip(*(row for row in rows if len(row) == width), strict=True))
    tagged = [index for index in range(1, width) if _mostly(map(_TAG.fullmatch, columns[index]))]
    if not tagged:
        return None
    if (
        tagged[0] >= 2
        and columns[0][0] in ("0", "1")
        and _mostly(map(str.isdigit, columns[0]), 0.9)
    ):
        return ColumnLayout(width, 1, tagged[0], None)
    tags = list(filter(None, column(columns[1]) or ()))
    has_pos = tagged[0] >= 2 and tags and _mostly(tag in penn.COARSE for tag in tags)
    return ColumnLayout(width, 0, tagged[-1], 1 if has_pos else None)


def read_columns(lines: Iterable[Line], layout: ColumnLayout) -> Iterator[Sentence]:
    """A blank line ends a sentence, unless the words' numbers show that it goes on."""
    rows: list[list[str]] = []
    for block in blocks(lines):
        first = True
        for line in block:
            cells = line.cells()
            fits = len(cells) == layout.width and _TAG.fullmatch(cells[layout.entity])
            # In a file without numbers `# O` is a word, and a comment can only open a sentence.
            comment = line.text.startswith("#") and (layout.word or (first and not fits))
            if comment or line.text.startswith("-DOCSTART-"):
                first = True
                continue
            if len(cells) != layout.width:
                reason = f"{len(cells)} columns where the other lines have {layout.width}"
                raise Malformed(line.number, reason)
            if not fits:
                raise Malformed(line.number, f"{quoted(cells[layout.entity])} is no IOB tag")
            if _starts_sentence(line, rows) if layout.word else first:
                if rows:
                    yield _sentence(rows, layout)
                rows = []
            cells[layout.word] = word_in(line, layout.word)
            rows.append(cells)
            first = False
    if rows:
        yield _sentence(rows, layout)


def word_in(line: Line, index: int) -> str:
    """The word in that cell. It may be a space, as taggers write for a gap in the text."""
    if word := line.cells()[index]:
        return word
    if not line.text.split("\t")[index]:
        raise Malformed(line.number, "the word is empty")
    return " "


def _starts_sentence(line: Line, rows: Sequence[Sequence[str]]) -> bool:
    number = line.cells()[0]
    if rows and number == str(int(rows[0][0]) + len(rows)):
        return False
    if number not in ("0", "1"):
        raise Malformed(line.number, f"word {quoted(number)} is out of order")
    return True


def _sentence(rows: Sequence[Sequence[str]], layout: ColumnLayout) -> Sentence:
    fpos = None if layout.pos is None else column(row[layout.pos] for row in rows)
    return Sentence(
        words=tuple(penn.unescaped(row[layout.word]) for row in rows),
        format="columns",
        cpos=penn.coarse_column(fpos),
        fpos=fpos,
        entities=tuple(_iob2(row[layout.entity] for row in rows)),
    )


def _iob2(tags: Iterable[str]) -> Iterator[str]:
    """IOB1, IO, BIOES and BILOU tags all become IOB2, where every entity starts with `B-`."""
    inside = None
    for tag in tags:
        place, kind = tag[0], tag[2:]
        begins = place in "BSU" or kind != inside
        yield "O" if tag == "O" else sys.intern(f"{'B' if begins else 'I'}-{kind}")
        inside = kind if place in "BI" else None


def _is_heading(line: Line) -> bool:
    return line.text.startswith(("#", "-DOCSTART-"))


def _mostly(answers: Iterable[object], share: float = 0.5) -> bool:
    truths = list(map(bool, answers))
    return sum(truths) >= share * len(truths)
