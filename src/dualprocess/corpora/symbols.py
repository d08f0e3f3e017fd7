"""Symbols that hold spaces, as the ids of events may. Their tokenizer splits at tabs."""

import unicodedata
from collections.abc import Callable, Container, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from ..common.errors import InputError
from .cells import BadCell, id_text

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

    from .documents import Document

TAB = "\t"
Line = str | Iterable[str | int]


def line_ids(
    line: Line, split: Callable[[str], Sequence[str]], known: Container[str] = ()
) -> list[str]:
    """The ids in a text or a list, as the readers of events leave them."""
    if isinstance(line, str):
        line = split(unicodedata.normalize("NFC", line.strip()))
    elif isinstance(line, bytes) or not isinstance(line, Iterable):
        raise InputError(f"a line must be text or a list, not {type(line).__name__}")
    try:
        ids = [one if type(one) is str and one in known else id_text(one) for one in line]
    except BadCell as error:
        raise InputError(f"a line {error}") from None
    return list(filter(None, ids))


def splitter(known: Iterable[str]) -> Callable[[str], Sequence[str]]:
    """From a line to its symbols, for a vocabulary of `known` ones.

    If some of those hold spaces, a line is split at its tabs. One without tabs is split at its
    spaces, apart from those inside a known symbol.
    """
    spaced = {tuple(words): symbol for symbol in known if len(words := symbol.split()) > 1}
    if not spaced:
        return str.split
    return partial(_split, spaced, sorted(set(map(len, spaced)), reverse=True))


def _split(spaced: dict[tuple[str, ...], str], sizes: list[int], line: str) -> list[str]:
    if TAB in line:
        return list(filter(None, map(str.strip, line.split(TAB))))
    words, symbols, at = tuple(line.split()), [], 0
    while at < len(words):
        runs = (words[at : at + size] for size in sizes)
        run = next((run for run in runs if run in spaced), words[at : at + 1])
        symbols.append(spaced.get(run, run[0]))
        at += len(run)
    return symbols


def speller(tokenizer: "PreTrainedTokenizerBase") -> Callable[["Document"], str]:
    """From a `Document` to the text in which `tokenizer` finds the same symbols."""
    splits = getattr(getattr(tokenizer, "backend_tokenizer", None), "pre_tokenizer", None)
    if getattr(splits, "delimiter", None) != TAB:
        return lambda document: document.text
    split = splitter(tokenizer.get_vocab())
    return lambda document: TAB.join(document.items or split(document.text))
