"""Finding a corpus's files, and the format of each."""

import hashlib
import os
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from ...common.errors import InputError
from ...common.progress import warn
from ...common.text import Malformed, named
from ..folders import list_folder
from ..lines import Line, read_lines
from .columns import find_layout, read_columns
from .conll2012 import is_conll2012, read_conll2012
from .dependencies import read_dependencies
from .penn import with_quotes
from .sentence import Sentence
from .trees import BANNER, read_trees

_DEPENDENCIES = {".conllu", ".conllx"}
_TREES = {".mrg", ".ptb", ".parse", ".tree", ".trees"}
_SUFFIXES = _DEPENDENCIES | _TREES | {".conll", ".iob", ".iob2", ".bio"}
_SAMPLE = 200


def read(path: str | os.PathLike[str], digest: "hashlib.blake2b | None" = None) -> list[Sentence]:
    """Read a file, or the corpus files in and below a folder, in the order of their names.

    A file's content tells its format: CoNLL-U, CoNLL-X, bracketed trees, CoNLL-2012, or columns
    with IOB tags. It may be compressed. A malformed line raises `InputError` with its file and
    number. A `digest` from hashlib takes in each sentence, with its quotes as the file has them.
    """
    path = Path(path).expanduser()
    files = [path]
    if path.is_dir():
        listing = list_folder(path, _names_a_corpus)
        files = listing.files
        for warning in listing.warnings():
            warn(warning)
    sentences: list[Sentence] = []
    for file in files:
        with named(file, "the corpus"):
            sentences += _read_file(file)
    if not sentences:
        raise InputError(f"{path} holds no sentences")
    if digest:
        for sentence in sentences:
            digest.update(repr(sentence).encode())
    return list(map(with_quotes, sentences))


def _suffixes(file: Path) -> set[str]:
    return {suffix.lower() for suffix in file.suffixes}


def _names_a_corpus(suffix: str) -> bool:
    return suffix in _SUFFIXES or suffix.endswith("gold_conll")


def _read_file(file: Path) -> Iterator[Sentence]:
    lines = read_lines(file, space_is_a_word=True)
    sample: list[Line] = []
    for line in lines:
        if line.text and not line.text.startswith(("*x*", "#", "-DOCSTART-")):
            sample += [line, *islice(lines, _SAMPLE)]
            break
        sample = [*sample[-_SAMPLE:], line]  # `# O` may yet turn out to be a word.
    rows = [line for line in sample if line.text and not line.text.startswith(BANNER)]
    everything = chain(sample, lines)
    if any(map(is_conll2012, rows[:5])):
        return read_conll2012(everything)
    if any(map(_has_ten_columns, rows[:5])):
        return read_dependencies(everything)
    if layout := find_layout(sample):
        return read_columns(everything, layout)
    # From here on the file is likely malformed, and its name tells which reader can say how.
    if _suffixes(file) & _DEPENDENCIES:
        return read_dependencies(everything)
    if not rows or rows[0].text.startswith("(") or _suffixes(file) & _TREES:
        return read_trees(everything)
    raise Malformed(
        rows[0].number, "not CoNLL-U, CoNLL-X, CoNLL-2012, bracketed trees or words with IOB tags"
    )


def _has_ten_columns(line: Line) -> bool:
    cells = line.cells()
    return len(cells) == 10 and cells[0].isdigit()
