"""Bracketed trees, as the Penn Treebank and its relatives write them."""

import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ...common.text import Malformed
from ..lines import Line, check_length, quoted
from . import penn
from .head_rules import head_child
from .sentence import Sentence, column

MAX_DEPTH = 1_000
BANNER = ("*x*", "#", ";")  # PTB-3's copyright box, and comments between trees.
_TOKEN = re.compile(r"[()]|[^() \t]+")
_WRAPPERS = ("", "ROOT", "TOP")


class _Child(NamedTuple):
    label: str
    head: int  # Its head word, counted from 0.


@dataclass
class _Open:
    """A constituent whose closing bracket is still to come."""

    start: int
    label: str | None = None
    word: str | None = None
    branches: bool = False
    children: list[_Child] = field(default_factory=list)


class Tree:
    """Takes one tree's brackets, labels and words in order, and builds its sentence.

    Traces, and constituents that hold nothing else, are dropped. Labels lose their functions.
    """

    def __init__(self, number: int) -> None:
        self.number = number
        self.stack: list[_Open] = []
        self._words: list[str] = []
        self._tags: list[str] = []
        self._heads: list[int] = []
        self._phrases: list[tuple[str, int, int]] = []

    def open(self, number: int) -> None:
        if self.stack:
            parent = self.stack[-1]
            if parent.word is not None:
                raise Malformed(number, f"a bracket is not closed after {quoted(parent.word)}")
            if parent.label is None and len(self.stack) > 1:
                raise self.unclosed()  # Only a new tree starts with a bare bracket.
            parent.label, parent.branches = parent.label or "", True
        if len(self.stack) == MAX_DEPTH:
            raise Malformed(number, f"brackets are nested over {MAX_DEPTH:,} deep")
        self.stack.append(_Open(len(self._words)))

    def name(self, token: str, number: int) -> None:
        node = self.stack[-1]
        if node.label is None:
            if token in _WRAPPERS and any(above.label == token for above in self.stack):
                raise self.unclosed()
            node.label = token
        elif node.word is None and not node.branches:
            node.word = token
        else:
            raise Malformed(number, f"{quoted(token)} stands outside a (TAG word) pair")

    def close(self, number: int) -> None:
        node = self.stack.pop()
        label = node.label or ""
        if node.word is not None:
            child = self._add_word(label, node.word)
        elif node.branches or (label in _WRAPPERS and not self.stack):
            child = self._add_phrase(label, node)
        else:
            raise Malformed(number, f"{quoted(f'({label})')} has no word")
        if child and self.stack:
            self.stack[-1].children.append(child)

    def unclosed(self) -> Malformed:
        return Malformed(self.number, "the tree that starts here is not closed")

    def sentence(self) -> Sentence:
        return Sentence(
            words=tuple(self._words),
            format="trees",
            cpos=penn.coarse_column(column(self._tags)),
            fpos=column(self._tags),
            heads=tuple(self._heads),
            phrases=tuple(self._phrases),
        )

    def _add_word(self, tag: str, word: str) -> _Child | None:
        if tag == "-NONE-":
            return None
        # PTB-3 writes `JJ|NN` where annotators were unsure, and `^NN` for a typing error.
        tag = sys.intern(re.split(r"[|^]", tag.lstrip("^"))[0] or tag)
        self._words.append(penn.unescaped(word))
        self._tags.append(tag)
        self._heads.append(0)
        check_length(len(self._words), self.number)
        return _Child(tag, len(self._words) - 1)

    def _add_phrase(self, label: str, node: _Open) -> _Child | None:
        if not node.children:
            return None
        label = sys.intern(re.split(r"[-=|]", label)[0] or label)
        names = [child.label for child in node.children]
        marks = [penn.coarse(name) == "PUNCT" for name in names]
        head = node.children[head_child(label, names, marks)].head
        for child in node.children:
            if child.head != head:
                self._heads[child.head] = head + 1
        if label not in _WRAPPERS:
            self._phrases.append((label, node.start, len(self._words)))
        return _Child(label, head)


def read_trees(lines: Iterable[Line]) -> Iterator[Sentence]:
    """Trees may share a line or spread over many."""
    tree = Tree(0)
    for number, text in lines:
        if not tree.stack and text.startswith(BANNER):
            continue
        for token in _TOKEN.findall(text):
            if not tree.stack:
                if token != "(":
                    raise Malformed(number, f"{quoted(token)} stands outside any tree")
                tree = Tree(number)
            if token == "(":
                tree.open(number)
            elif token != ")":
                tree.name(token, number)
            else:
                tree.close(number)
                if not tree.stack and (sentence := tree.sentence()).words:
                    yield sentence
    if tree.stack:
        raise tree.unclosed()
