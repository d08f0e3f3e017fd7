"""OntoNotes in the CoNLL-2012 shared task's columns."""

import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from ...common.text import Malformed
from ..lines import Line, check_length, quoted
from .sentence import Sentence
from .trees import Tree

_NUMBER, _WORD, _POS, _PARSE, _ENTITY = 2, 3, 4, 5, 10
_PARSE_BIT = re.compile(r"((?:\([^()*]+)*)\*(\)*)")
_ENTITY_BIT = re.compile(r"(?:\(([^()*]+)\*?|\*)(\)?)")


def is_conll2012(line: Line) -> bool:
    cells = line.text.split()
    return (
        len(cells) > _ENTITY and cells[_NUMBER].isdigit() and "*" in cells[_ENTITY] + cells[_PARSE]
    )


def read_conll2012(lines: Iterable[Line]) -> Iterator[Sentence]:
    """A sentence starts at each word 0."""
    rows: list[tuple[int, list[str]]] = []
    for line in lines:
        if not line.text or line.text.startswith("#"):
            continue
        cells = line.text.split()
        if len(cells) <= _ENTITY:
            raise Malformed(line.number, f"{len(cells)} columns where CoNLL-2012 has 11 or more")
        if cells[_WORD] == "[WORD]":
            reason = "a skeleton file holds no words; make the _conll files with skeleton2conll"
            raise Malformed(line.number, reason)
        if cells[_NUMBER] == "0" and rows:
            yield _sentence(rows)
            rows = []
        if cells[_NUMBER] != str(len(rows)):
            raise Malformed(line.number, f"word {quoted(cells[_NUMBER])} where {len(rows)} is next")
        rows.append((line.number, cells))
        check_length(len(rows), rows[0][0])
    if rows:
        yield _sentence(rows)


def _sentence(rows: Sequence[tuple[int, Sequence[str]]]) -> Sentence:
    tree = Tree(rows[0][0])
    tree.open(tree.number)  # A wrapper, as a sentence without a parse has no bracket of its own.
    for number, cells in rows:
        bit = _PARSE_BIT.fullmatch("*" if cells[_PARSE] == "-" else cells[_PARSE])
        if not bit:
            raise Malformed(number, f"{quoted(cells[_PARSE])} is no parse bit")
        for label in [*bit[1].split("(")[1:], "_" if cells[_POS] == "-" else cells[_POS]]:
            tree.open(number)
            tree.name(label, number)
        tree.name(re.sub(r"^/(?=[.?-]$)", "", cells[_WORD]), number)  # Speech ends in `/.`.
        if len(bit[2]) + 1 >= len(tree.stack):
            raise Malformed(number, "the parse bit closes a bracket that is not open")
        for _ in range(len(bit[2]) + 1):
            tree.close(number)
    tree.close(rows[-1][0])
    if tree.stack:
        raise tree.unclosed()
    sentence = tree.sentence()
    if len(sentence.words) != len(rows):
        raise Malformed(tree.number, "this sentence holds a trace, which CoNLL-2012 leaves out")
    sentence = replace(sentence, format="conll-2012", entities=tuple(_entities(rows)))
    if set(sentence.fpos or ()) <= {"XX", None}:  # OntoNotes' mark for text that was not parsed.
        return replace(sentence, cpos=None, fpos=None, heads=None, phrases=None)
    return sentence if sentence.phrases else replace(sentence, heads=None, phrases=None)


def _entities(rows: Sequence[tuple[int, Sequence[str]]]) -> Iterator[str]:
    inside = None
    for number, cells in rows:
        bit = _ENTITY_BIT.fullmatch(cells[_ENTITY])
        if not bit or (bit[1] and inside) or (bit[2] and not (bit[1] or inside)):
            raise Malformed(
                number, f"the entity bracket {quoted(cells[_ENTITY])} does not fit here"
            )
        yield sys.intern(f"B-{bit[1]}" if bit[1] else f"I-{inside}" if inside else "O")
        inside = None if bit[2] else bit[1] or inside
    if inside:
        raise Malformed(rows[-1][0], f"the sentence ends inside a {inside} entity")
