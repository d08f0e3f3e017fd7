"""What `adapt` reads besides models and text: tokens to add or to start again, and treebanks."""

import copy
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from ..common.errors import InputError
from ..common.text import Malformed, named
from ..corpora.lines import read_lines
from ..corpora.treebanks import formats
from ..forgetting.symbols import add_symbols
from ..models.loading import Files
from ..probing.preparing import prepare
from ..probing.settings import ProbeSettings
from ..probing.tasks.base import Labelling
from ..results.token_files import read_tokens
from .settings import AdaptSettings

_LONGEST_TOKEN = 256
_MOST_TOKENS = 1_000_000


def tokens_to_add(path: Path) -> list[str]:
    """One on each line. Blank lines, outer blanks and repeats do not count."""
    tokens: dict[str, None] = {}
    with named(path, "the list of tokens"):
        for number, text in read_lines(path):
            if len(text) > _LONGEST_TOKEN or "\t" in text:
                reason = f"at most {_LONGEST_TOKEN} characters, and no tab"
                raise Malformed(number, f"a line is one token, with {reason}")
            if text:
                tokens[text] = None
            if len(tokens) > _MOST_TOKENS:
                raise Malformed(number, f"over {_MOST_TOKENS:,} tokens by here")
    if not tokens:
        raise InputError(f"{path} holds no tokens")
    return list(tokens)


def extended(files: Files, tokens: list[str]) -> Any:
    """The model's tokenizer with `tokens`. It may have them already, if the table does not."""
    tokenizer = copy.deepcopy(files.tokenizer)
    first = len(tokenizer)
    ids = add_symbols(tokenizer, tokens)
    if max(ids) < min(first, files.config.get_text_config().vocab_size):
        raise InputError(f"{files.source} already has every token of --add-tokens")
    return tokenizer


def undertrained(folder: Path, files: Files) -> list[int]:
    table, rows = read_tokens(folder), files.config.get_text_config().vocab_size
    if len(table) != rows:
        raise InputError(
            f"{folder} is about a model of {len(table):,} tokens, and {files.source} has {rows:,}"
        )
    ids = table["id"][table["undertrained"] & (table["kind"] == "ordinary")].tolist()
    if not ids:
        raise InputError(f"{folder} lists no ordinary token as undertrained")
    return ids


def with_treebanks_apart(settings: AdaptSettings) -> tuple[AdaptSettings, Labelling | None, Any]:
    """The settings with text alone in `dev`; the probe's task; and a digest of its sentences."""
    banks = [path for path in settings.dev if _is_treebank(path, read=bool(settings.train))]
    if not settings.train:
        if banks:
            raise InputError(f"{banks[0]} is a treebank; name one in the old language with --train")
        return settings, None, None
    if not banks:
        raise InputError("--train needs a treebank in the new language among --dev")
    found = prepare(
        ProbeSettings(
            models=settings.models,
            tasks=("cpos",),
            train=settings.train,
            dev=tuple(banks),
            sentences=settings.sentences,
            dev_sentences=settings.sentences,
        )
    )
    text = tuple(path for path in settings.dev if path not in banks)
    return replace(settings, dev=text), cast(Labelling, found.tasks[0]), found.digest


def _is_treebank(path: Path, *, read: bool) -> bool:
    """By its name, so that a damaged one is reported; or by whether it can be `read` as one."""
    if {".conllu", ".conllx", ".conll", ".mrg"} & {suffix.lower() for suffix in path.suffixes}:
        return True
    try:
        return read and bool(formats.read(path))
    except InputError:
        return False
