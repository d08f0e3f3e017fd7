"""A corpus, tokenised once into a results folder and read from there in pieces."""

import hashlib
import json
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from filelock import FileLock

from ..common.errors import InputError
from ..common.progress import Progress
from ..corpora.documents import Document, read_documents, text_files
from ..models.loading import load_tokenizer
from ..results import folder_format
from ..results.writer import Store
from .config import LanguageSettings
from .vocabulary import encoder, frame_of

_ID = np.dtype("<i4")
_CHARACTERS_AT_A_TIME = 250_000
_SAMPLE_CHARACTERS = 100_000_000


class Survey(NamedTuple):
    """Equal text has an equal digest, however its files were saved."""

    digest: str
    characters: dict[str, int]


class Texts:
    """The files of `--text` and `--dev`, which are the parts `train` and `dev`."""

    def __init__(self, settings: LanguageSettings) -> None:
        parts = {"train": settings.text, "dev": settings.dev}
        self.files = {part: text_files(paths) for part, paths in parts.items() if paths}
        self._field, self._quiet = settings.field, settings.quiet
        trained = {file.resolve() for file in self.files["train"]}
        if both := [file for file in self.files.get("dev", ()) if file.resolve() in trained]:
            raise InputError(f"{both[0]} is in both --text and --dev, so it is not held out")

    def documents(self, part: str) -> Iterator[Document]:
        return read_documents(self.files[part], self._field)

    def stamps(self) -> list[Any]:
        """What changes when a file does."""
        found = [(part, file) for part, files in self.files.items() for file in files]
        sizes = [[part, str(file.resolve()), *_stamp(file)] for part, file in found]
        return [self._field, *sizes]

    def survey(self, out: Path) -> Survey:
        """Check every line, unless these very files have been tokenised into `out`."""
        for file in (out / folder_format.TOKENS).glob("*/about.json"):
            about = _about(file.parent)
            if about.get("stamps") == self.stamps():
                return Survey(*about["survey"])
        digest, characters = hashlib.blake2b(digest_size=8), dict.fromkeys(self.files, 0)
        with Progress("Checking the text", None, quiet=self._quiet) as progress:
            for part in self.files:
                for document in self.documents(part):
                    digest.update(f"{part}\0{document.text}\0".encode())
                    characters[part] += len(document.text)
                    progress.advance(len(document.text))
        return Survey(digest.hexdigest(), characters)

    def sample(self, survey: Survey) -> Iterator[str]:
        """Training documents from all through the corpus, few enough to train a tokenizer on."""
        stride = survey.characters["train"] // _SAMPLE_CHARACTERS + 1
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
    tokenizer: Any
    parts: dict[str, Stream]
    digest: str
    """Equal for equal tokens, so runs that share it can be compared."""


def tokenise(
    texts: Texts,
    survey: Survey,
    key: Any,
    make: Callable[[], Any],
    store: Store,
    *,
    quiet: bool,
    numbered: bool = False,
) -> TokenStore:
    """Write the tokens, or find those written before. Several processes may call this at once.

    `make` gives the tokenizer, and `key` is all that decides it apart from the text. If
    `numbered`, each symbol outside the vocabulary has an id of its own within its line.
    """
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
    """Remove the tokens of a run that was refused, and its folder if it holds nothing else."""
    if out.is_dir() and not (out / folder_format.MANIFEST).exists():
        for about in (out / folder_format.TOKENS).glob("*/about.json"):
            if "survey" in _about(about.parent):  # Never a folder of the user's own.
                shutil.rmtree(about.parent, ignore_errors=True)
        (out / folder_format.TOKENS / folder_format.LOCK).unlink(missing_ok=True)
        for folder in (out / folder_format.TOKENS, out):
            if folder.is_dir() and not any(folder.iterdir()):
                folder.rmdir()


def _write(
    texts: Texts, tokenizer: Any, folder: Path, progress: Progress, numbered: bool
) -> dict[str, Any]:
    separator = frame_of(tokenizer, causal=True).separator
    encode = encoder(tokenizer, numbered=numbered)
    digest, sizes = hashlib.blake2b(digest_size=6), {}
    for part in texts.files:
        with (folder / f"{part}.bin").open("wb") as file:
            for group in _groups(texts.documents(part)):
                ids = [token for own in encode(group) for token in (*own, *separator)]
                content = np.array(ids, _ID).tobytes()
                file.write(content)
                digest.update(content)
                progress.advance(sum(map(len, group)))
            sizes[part] = file.tell() // _ID.itemsize
    return {"tokens": sizes, "digest": f"t{digest.hexdigest()}"}  # No spreadsheet reads a number.


def _groups(documents: Iterable[Document]) -> Iterator[Sequence[str]]:
    group: list[str] = []
    size = 0
    for document in documents:
        group.append(document.text)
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
    known = isinstance(about, dict) and about.keys() == {"tokens", "digest", "stamps", "survey"}
    return about if known else {}


def _is_whole(folder: Path) -> bool:
    sizes = _about(folder).get("tokens", {})
    return bool(sizes) and all(
        _stamp(folder / f"{part}.bin")[:1] == [size * _ID.itemsize] for part, size in sizes.items()
    )
