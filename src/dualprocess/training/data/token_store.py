"""A corpus, tokenised once into a results folder and read from there in pieces."""

import hashlib
import json
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from filelock import FileLock
from transformers import PreTrainedTokenizerBase

from ...common.errors import InputError
from ...common.processes import is_main_process
from ...common.progress import Progress, warn
from ...corpora.corpus import Corpus
from ...corpora.documents import Document
from ...corpora.overlap import End, repeated
from ...corpora.symbols import TAB
from ...models.loading import load_tokenizer
from ...results import folder_format
from ...results.folder_format import TOKENIZER_FILES
from ...results.reader import fits
from ...results.writer import Store
from ..settings import LanguageSettings
from .vocabulary import encoder, frame_of

_ID = np.dtype("<i4")
_CHARACTERS_AT_A_TIME = 250_000
_SAMPLE_CHARACTERS = 100_000_000
_CHARACTERS_IN_A_TOKEN = 4  # About.
_ABOUT = {
    "tokens": {str: int},
    "digest": str,
    "stamps": list,
    "survey": lambda found: fits(found, [(str, {str: int})]) and len(found) == 2,
}


class Survey(NamedTuple):
    """Equal text has an equal digest, however its files were saved."""

    digest: str
    characters: dict[str, int]


class Texts(Corpus):
    """The text of a training run."""

    def __init__(self, settings: LanguageSettings, out: Path) -> None:
        super().__init__(settings, quiet=settings.quiet)
        self._columns = [settings.field, settings.group, settings.order]
        self._quiet, self._out = settings.quiet, out
        self._most_held_out = settings.eval_size * settings.length * _CHARACTERS_IN_A_TOKEN

    def stamps(self) -> list[Any]:
        """What changes when a file does."""
        found = [(part, file) for part, files in self.files.items() for file in files]
        sizes = [[part, str(file.resolve()), *_stamp(file)] for part, file in found]
        return [self._columns, *sizes]

    @cached_property
    def survey(self) -> Survey:
        """Check every line, unless these very files have been tokenised into the folder."""
        for file in (self._out / folder_format.TOKENS).glob("*/about.json"):
            about = _about(file.parent)
            if about.get("stamps") == self.stamps():
                return Survey(*about["survey"])
        digest, characters = hashlib.blake2b(digest_size=8), dict.fromkeys(self.parts, 0)
        end = End(self._most_held_out)
        with Progress("Checking the text", None, quiet=self._quiet) as progress:
            for part in self.parts:
                for document in self.documents(part):
                    text = TAB.join(document.items) or document.text
                    digest.update(f"{part}\0{text}\0".encode())
                    characters[part] += len(text)
                    progress.advance(len(text))
                    end.add(document.text)
            if is_main_process() and (warning := self._overlap(end)):
                warn(warning)
        return Survey(digest.hexdigest(), characters)

    def _overlap(self, end: End) -> str | None:
        """Events that are held out by their time are other events, even where they are alike."""
        training = (document.text for document in self.documents("train"))
        if "dev" in self.files:
            return repeated((document.text for document in self.documents("dev")), training)
        return None if "dev" in self.parts else end.repeated(training)

    def sample(self) -> Iterator[str]:
        """Training documents from all through the corpus, few enough to train a tokenizer on."""
        stride = self.survey.characters["train"] // _SAMPLE_CHARACTERS + 1
        return (one.text for at, one in enumerate(self.documents("train")) if at % stride == 0)


@dataclass(frozen=True)
class Stream:
    """The tokens from `start` to `stop` of a file."""

    file: Path
    start: int
    stop: int

    def __len__(self) -> int:
        return self.stop - self.start

    def windows(self, starts: Iterable[int], span: int) -> torch.Tensor:
        """`[len(starts), span]` ids. Unlike a memory map, this leaves nothing resident."""
        pieces = []
        with self.file.open("rb", buffering=0) as file:
            for start in starts:
                file.seek((self.start + start) * _ID.itemsize)
                pieces.append(file.read(span * _ID.itemsize))
        return torch.from_numpy(np.frombuffer(b"".join(pieces), _ID).astype(np.int64)).view(
            -1, span
        )

    def counts(self, size: int) -> torch.Tensor:
        """How often each of `size` ids occurs. Those outside the vocabulary are left out."""
        counts, span = torch.zeros(size, dtype=torch.long), 2**20
        for start in range(0, len(self), span):
            ids = self.windows([start], min(span, len(self) - start))[0]
            counts += ids[ids < size].bincount(minlength=size)
        return counts


@dataclass(frozen=True)
class TokenStore:
    tokenizer: PreTrainedTokenizerBase
    parts: dict[str, Stream]
    digest: str
    """Equal for equal tokens, so runs that share it can be compared."""


def tokenise(
    texts: Texts,
    key: object,
    make: Callable[[], PreTrainedTokenizerBase],
    store: Store,
    *,
    quiet: bool,
    numbered: bool = False,
) -> TokenStore:
    """Write the tokens, or find those written before. Several processes may call this at once.

    `make` gives the tokenizer, and `key` is all that decides it apart from the text. If
    `numbered`, each symbol outside the vocabulary has an id of its own within its line.
    """
    survey = texts.survey
    digest = hashlib.blake2b(json.dumps([survey.digest, key]).encode(), digest_size=8)
    name = f"{folder_format.TOKENS}/{digest.hexdigest()}"
    folder = store.path / name
    with FileLock(store.path / folder_format.TOKENS / folder_format.LOCK):
        if not _is_whole(folder):
            total = sum(survey.characters.values())
            with store.write_folder(name) as draft:
                make().save_pretrained(draft)
                with Progress("Tokenising", total, quiet=quiet) as progress:
                    about = _write(texts, load_tokenizer(str(draft)), draft, progress, numbered)
                about |= {"stamps": texts.stamps(), "survey": survey}
                folder_format.write_atomically(
                    draft / "about.json", folder_format.encode_json(about)
                )
    about = _about(folder)
    parts = {part: Stream(folder / f"{part}.bin", 0, n) for part, n in about["tokens"].items()}
    return TokenStore(load_tokenizer(str(folder)), parts, about["digest"])


def discard(out: Path) -> None:
    """Remove the tokens of a run that was refused. The caller has reserved the folder."""
    tokens = out / folder_format.TOKENS
    if tokens.is_dir() and not (out / folder_format.MANIFEST).exists():
        for about in tokens.glob("*/about.json"):
            if _about(about.parent):  # Never a folder of the user's own.
                shutil.rmtree(about.parent, ignore_errors=True)
        (tokens / folder_format.LOCK).unlink(missing_ok=True)
        if not any(tokens.iterdir()):
            tokens.rmdir()


def _write(
    texts: Texts,
    tokenizer: PreTrainedTokenizerBase,
    folder: Path,
    progress: Progress,
    numbered: bool,
) -> dict[str, Any]:
    separator = frame_of(tokenizer, causal=True).separator
    encode = encoder(tokenizer, numbered=numbered)
    sizes = {}
    for part in texts.parts:
        with (folder / f"{part}.bin").open("wb") as file:
            for group in _groups(texts.documents(part)):
                ids = [token for line in encode(group) for token in (*line, *separator)]
                file.write(np.array(ids, _ID).tobytes())
                progress.advance(sum(len(document.text) for document in group))
            sizes[part] = file.tell() // _ID.itemsize
    return {"tokens": sizes, "digest": _digest(folder, sizes)}


def _digest(folder: Path, parts: Iterable[str]) -> str:
    digest = hashlib.blake2b(digest_size=6)
    for part in parts:
        with (folder / f"{part}.bin").open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return f"t{digest.hexdigest()}"  # No spreadsheet reads a number.


def _groups(documents: Iterable[Document]) -> Iterator[Sequence[Document]]:
    group: list[Document] = []
    size = 0
    for document in documents:
        group.append(document)
        size += len(document.text)
        if size >= _CHARACTERS_AT_A_TIME:
            yield group
            group, size = [], 0
    if group:
        yield group


def _stamp(file: Path) -> list[int]:
    return [file.stat().st_size, file.stat().st_mtime_ns] if file.exists() else []


def _about(folder: Path) -> dict[str, Any]:
    """Empty if it is damaged: everything in the folder can be made again."""
    try:
        about = folder_format.read_json(folder / "about.json")
    except (InputError, OSError):
        return {}
    return about if fits(about, _ABOUT) else {}


def _is_whole(folder: Path) -> bool:
    if not (about := _about(folder)) or not folder_format.is_whole(folder, TOKENIZER_FILES):
        return False
    sizes = {part: [size * _ID.itemsize] for part, size in about["tokens"].items()}
    found = {part: _stamp(folder / f"{part}.bin")[:1] for part in sizes}
    return found == sizes and _digest(folder, sizes) == about["digest"]
