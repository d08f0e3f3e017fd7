"""Symbols that hold spaces, as the ids of events may. Their tokenizer splits at tabs."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

    from .documents import Document

TAB = "\t"


def splitter(known: Iterable[str]) -> Callable[[str], Sequence[str]]:
    """From a line to its symbols, for a vocabulary of `known` ones.

    If some of those hold spaces, a line is split at its tabs. One without tabs is split at its
    spaces, apart from those inside a known symbol.
    """
    spaced = {tuple(words): symbol for symbol in known if len(words := symbol.split()) > 1}
    if not spaced:
        return str.split
    sizes = sorted(set(map(len, spaced)), reverse=True)

    def split(line: str) -> list[str]:
        if TAB in line:
            return list(filter(None, map(str.strip, line.split(TAB))))
        words, symbols, at = tuple(line.split()), [], 0
        while at < len(words):
            runs = (words[at : at + size] for size in sizes)
            run = next((run for run in runs if run in spaced), words[at : at + 1])
            symbols.append(spaced.get(run, run[0]))
            at += len(run)
        return symbols

    return split


def speller(tokenizer: "PreTrainedTokenizerBase") -> Callable[["Document"], str]:
    """From a `Document` to the text in which `tokenizer` finds the same symbols."""
    splits = getattr(getattr(tokenizer, "backend_tokenizer", None), "pre_tokenizer", None)
    if getattr(splits, "delimiter", None) != TAB:
        return lambda document: document.text
    split = splitter(tokenizer.get_vocab())
    return lambda document: TAB.join(document.items or split(document.text))
