"""What `adapt` reads besides models and text: tokens to add or to start again, and treebanks."""

from dataclasses import replace
from pathlib import Path
from typing import cast

from ..common.errors import InputError
from ..common.text import Malformed, named
from ..corpora.lines import read_lines
from ..corpora.treebanks import formats
from ..models.loading import Files, signature
from ..probing.preparing import prepare
from ..probing.settings import ProbeSettings
from ..probing.tasks.base import Labelling
from ..results.notes import read_note
from ..results.token_files import read_tokens
from ..training.model_config import special_ids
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


def undertrained(folder: Path, files: Files) -> list[int]:
    """The ids whose rows start again: not those that the audit's prompts cleared, nor padding."""
    table, rows = read_tokens(folder), files.config.get_text_config().vocab_size
    if len(table) != rows:
        raise InputError(
            f"{folder} is about a model of {len(table):,} tokens, and {files.source} has {rows:,}"
        )
    table = table[table["undertrained"]]
    _check_audited(folder, files)
    is_cleared = table["verified"].eq(0).fillna(False)
    is_padding = table["id"] == special_ids(files.tokenizer)["pad_token_id"]
    ids = table["id"][table["kind"].isin(["ordinary", "special"]) & ~is_cleared & ~is_padding]
    if ids.empty:
        raise InputError(f"{folder} lists no undertrained token that the model fails to repeat")
    return ids.tolist()


def _check_audited(folder: Path, files: Files) -> None:
    """Refuse an audit of other weights. One that has no digest of them goes by their name."""
    shape = {"signatures?": {str: str | None}, "table?": {"source": str, "weights_digest?": str}}
    note = read_note(folder.expanduser(), "tokens", shape) or {}
    if audited := note.get("table"):
        digest = audited.get("weights_digest") or note.get("signatures", {}).get(audited["source"])
        if (digest or audited["source"]) not in (signature(files.weights.parent), files.source):
            raise InputError(
                f"{folder} is an audit of {audited['source']}, and {files.source} has other "
                f"weights; run: dualprocess tokens {files.source}"
            )


def with_treebanks_apart(settings: AdaptSettings) -> tuple[AdaptSettings, Labelling | None, object]:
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
    """Whether the file is named as a treebank or, if we may `read` it, parses as one."""
    if {".conllu", ".conllx", ".conll", ".mrg"} & {suffix.lower() for suffix in path.suffixes}:
        return True
    try:
        return read and bool(formats.read(path))
    except InputError:
        return False
