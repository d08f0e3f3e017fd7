"""Which sentences each task is fitted and scored on. All of it is checked before a model loads."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..common.errors import InputError
from ..corpora.treebanks.ewt import fetch_ewt
from ..corpora.treebanks.formats import read
from ..corpora.treebanks.sentence import Sentence
from .settings import ProbeSettings
from .tasks import TASKS
from .tasks.base import ProbeTask, Split

_NEEDS = {name: kind.annotation for name, kind in TASKS.items() if kind.annotation}
_DESCRIPTIONS = {
    "cpos": "parts of speech (CoNLL-U, CoNLL-X, bracketed trees or CoNLL-2012)",
    "fpos": "fine parts of speech (CoNLL-U, CoNLL-X, bracketed trees or CoNLL-2012)",
    "relations": "dependency labels (CoNLL-U or CoNLL-X)",
    "heads": "parses (CoNLL-U, CoNLL-X, bracketed trees or CoNLL-2012)",
    "entities": "entity tags (IOB columns or CoNLL-2012)",
    "phrases": "constituents (bracketed trees or CoNLL-2012)",
}

_Corpora = dict[str, list[Sentence]]  # By format, in the order in which they were named.


@dataclass
class ProbeData:
    """The tasks that read a corpus, which are the same for every checkpoint."""

    tasks: list[ProbeTask] = field(default_factory=list)
    facts: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By task: what it was given and what it left out, for the report."""
    digest: str | None = None
    """Changes when the corpus's content does."""


def prepare(settings: ProbeSettings) -> ProbeData:
    """Read the corpora, if any task needs one. Held-out sentences are left out of training."""
    names = [name for name in settings.tasks if name in _NEEDS]
    data = ProbeData()
    if not names:
        return data
    if settings.train:
        train_files, dev_files = settings.train, settings.dev
    else:
        for name in names:
            if _NEEDS[name] in ("entities", "phrases"):
                raise InputError(
                    f"{name} needs {_DESCRIPTIONS[_NEEDS[name]]}: name them with --train"
                )
        first, second = fetch_ewt()
        train_files, dev_files = (first,), (second,)
    digest = hashlib.blake2b(digest_size=8)
    train, dev = _read(train_files, digest), _read(dev_files, digest)
    data.digest = digest.hexdigest()
    for name in names:
        kind, pool = _annotated(train, name, train_files)
        lacking = len(train[kind]) - len(pool)
        if dev:
            dev_kind, held = _annotated({kind: [], **dev}, name, dev_files)
            lacking += len(dev[dev_kind]) - len(held)
        else:
            pool, held = _hold_out(pool, settings.seed, name)
        available = len(pool)
        held_texts = set(map(_text, held))
        pool = [sentence for sentence in pool if _text(sentence) not in held_texts]
        if not pool:
            raise InputError(
                f"every training sentence of {name} is held out too; name other sentences with "
                "--dev, or leave that flag out to hold out a tenth of --train"
            )
        fitted = _sample(pool, settings.sentences, settings.seed)
        scored = _sample(held, settings.dev_sentences, settings.seed)
        known = {sentence.words for sentence in fitted}
        data.facts[name] = {
            "format": kind,
            "train": len(fitted),
            "train_available": len(pool),
            "dev": len(scored),
            "dev_available": len(held),
            "dev_in_train": sum(sentence.words in known for sentence in scored),
            "held_out_too": available - len(pool),
            "unannotated": lacking,
        }
        split = Split(fitted, scored, pool, data.facts[name])
        data.tasks.append(TASKS[name].make(name, split, settings))
    return data


def _text(sentence: Sentence) -> str:
    """The sentence without spaces or case, so that copies match however they were split."""
    return "".join("".join(sentence.words).split()).casefold()


def _read(paths: Sequence[Path], digest: "hashlib.blake2b") -> _Corpora:
    corpora: _Corpora = {}
    for path in paths:
        for sentence in read(path, digest):
            corpora.setdefault(sentence.format, []).append(sentence)
    return corpora


def _annotated(corpora: _Corpora, task: str, paths: Sequence[Path]) -> tuple[str, list[Sentence]]:
    """The first format that has what `task` needs, and those of its sentences that have it."""
    fields = ("cpos", "fpos") if task == "strategy" else (_NEEDS[task],)
    for kind, sentences in corpora.items():
        if found := [s for s in sentences if any(getattr(s, f) is not None for f in fields)]:
            return kind, found
    names = ", ".join(map(str, paths[:3])) + (", ..." if len(paths) > 3 else "")
    raise InputError(f"{task} needs {_DESCRIPTIONS[_NEEDS[task]]}, and there are none in {names}")


def _lot(sentence: Sentence, salt: str) -> bytes:
    """A draw from the words alone, so that two annotations of one text give the same sample."""
    return hashlib.blake2b("\n".join((salt, *sentence.words)).encode(), digest_size=8).digest()


def _sample(sentences: list[Sentence], size: int | None, seed: int) -> list[Sentence]:
    if size is None or size >= len(sentences):
        return sentences
    return sorted(sentences, key=lambda sentence: _lot(sentence, f"{seed}/sample"))[:size]


def _hold_out(
    sentences: list[Sentence], seed: int, task: str
) -> tuple[list[Sentence], list[Sentence]]:
    """The sentences to fit on, and a tenth to score on. Copies of a sentence stay together."""
    lots = [_lot(sentence, f"{seed}/dev") for sentence in sentences]
    distinct = sorted(set(lots))
    if len(distinct) < 2:
        raise InputError(f"{task} has one sentence, too few to hold some out; add more, or --dev")
    limit = distinct[max(len(distinct) // 10, 1)]
    pairs = list(zip(sentences, lots, strict=True))
    kept = [sentence for sentence, lot in pairs if lot >= limit]
    return kept, [sentence for sentence, lot in pairs if lot < limit]
