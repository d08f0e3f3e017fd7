"""A corpus, tokenised once into a results folder and read from there in pieces."""

import hashlib
import json
import sys
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from filelock import FileLock
from transformers import PreTrainedTokenizerBase

from ...common.errors import InputError
from ...common.progress import Progress
from ...corpora.corpus import Corpus
from ...corpora.documents import Document
from ...corpora.overlap import Cut, End, fingerprint
from ...corpora.symbols import TAB
from ...models.framing import frame_of
from ...models.loading import load_tokenizer
from ...models.origin import SENTENCEPIECE_FILES
from ...models.tokenizer_files import save_tokenizer
from ...results import folder_format
from ...results.folder_format import TOKENIZER_FILES, model_files
from ...results.migrations import StoredTokens
from ...results.notes import fits
from ...results.store import Store
from ..settings import LanguageSettings
from .unknown import UnknownNames, UnknownTokens
from .vocabulary import Encoder, text_encoder

_UNKNOWN, _SPANS = "unknown.safetensors", "spans.safetensors"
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
    """The text of a training run, whose parts `train` and `dev` share no document.

    Without `--dev`, the end is held out here, before any tokenizer sees it.
    """

    def __init__(self, settings: LanguageSettings, out: Path) -> None:
        super().__init__(settings, quiet=settings.quiet)
        self._columns = [settings.field, settings.group, settings.order]
        if settings.has_events:
            self._columns += [settings.time_format, settings.ties, settings.cells]
        self._quiet, self._out, self._given = settings.quiet, out, list(self.parts)
        self._note = Progress("", 0, quiet=settings.quiet).note_once
        self._separates = not settings.has_events  # Events have times to go by.
        self.holds_out_end = self._separates and "dev" not in self.parts
        self._symbols = getattr(settings, "symbols", False)
        unit = 1 if self._symbols else _CHARACTERS_IN_A_TOKEN
        self._most_held_out = settings.eval_size * settings.length * unit
        self.split_key = ["apart"]
        """All that decides the parts, besides the files."""
        self.window = 0
        """The most events in a held-out document and its history. Other text has no history."""
        if settings.has_events:  # A packed sequence holds special tokens too.
            self.window = settings.length - (0 if getattr(settings, "new_tokens", None) else 2)
            self.split_key += [f"window {self.window}"]
        if self.holds_out_end:
            self.parts = ["train", "dev"]
            self.split_key += [f"{self._most_held_out} {self._symbols}"]

    def documents(self, part: str, *, window: int = 0) -> Iterator[Document]:
        if part == "train" and self._separates:
            return self._training(self._scan[1])
        if self.holds_out_end:
            return iter(self._scan[1].held_out)
        return super().documents(part, window=window)

    def stamps(self) -> list[Any]:
        """What changes when a file does."""
        found = [(part, file) for part, files in self.files.items() for file in files]
        sizes = [[part, str(file.resolve()), *_stamp(file)] for part, file in found]
        return json.loads(json.dumps([self._columns, *sizes]))

    @cached_property
    def survey(self) -> Survey:
        """Check every line, unless these very files have been tokenised into the folder."""
        for file in (self._out / folder_format.TOKENS).glob("*/about.json"):
            about = _about(file.parent)
            if about.get("stamps") == self.stamps():
                return Survey(*about["survey"])
        return self._survey_of_events() if self.window else self._scan[0]

    def _survey_of_events(self) -> Survey:
        """The survey, from the events' arrays, which is many times faster than from documents."""
        events, digest = self.events, hashlib.blake2b(digest_size=8)
        digest.update(TAB.join(events.item_names).encode())
        for array_of_events in (events.items, events.starts, events.ticks, events.held_out):
            digest.update(array_of_events.data)
        sizes = np.array([len(name) + 1 for name in events.item_names], np.int32)[events.items]
        late = int(sizes.sum(where=events.held_out))
        return Survey(digest.hexdigest(), {"train": int(sizes.sum()) - late, "dev": late})

    @cached_property
    def _scan(self) -> tuple[Survey, Cut]:
        digest, characters = hashlib.blake2b(digest_size=8), dict.fromkeys(self._given, 0)
        end, held_out = End(self._most_held_out, symbols=self._symbols), set()
        with Progress("Checking the text", None, quiet=self._quiet) as progress:
            for part in self._given:
                for document in super().documents(part):
                    text = TAB.join(document.items) or document.text
                    digest.update(f"{part}\0{text}\0".encode())
                    characters[part] += len(text)
                    progress.advance(len(text))
                    if self.holds_out_end:
                        end.add(document)
                    elif self._separates and part == "dev":
                        held_out.add(fingerprint(document))
        cut = end.cut() if self.holds_out_end else Cut(sys.maxsize, None, [], held_out)
        return Survey(digest.hexdigest(), characters), cut

    def _training(self, cut: Cut) -> Iterator[Document]:
        kept = left_out = 0
        before = islice(super().documents("train"), cut.whole)
        for document in chain(before, [cut.head] if cut.head else []):
            if fingerprint(document) in cut.fingerprints:
                left_out += 1
            else:
                kept += 1
                yield document
        if not kept:
            cause = "is held out too" if left_out else "is too short to hold any of it out"
            raise InputError(
                f"all the training text in {self.files['train'][0]} {cause}, so nothing is left "
                "to train on; give other text as --text or --dev"
            )
        if left_out:
            self._note(
                f"Leaving out {left_out:,} of {kept + left_out:,} training documents, which are "
                "also held-out text."
            )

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
    unknown: UnknownTokens | None = None
    spans: np.ndarray | None = None
    """`[documents, 3]` places in `dev`: the starts of the history and the events, and the end."""


def tokenise(
    texts: Texts,
    key: object,
    make: Callable[[], PreTrainedTokenizerBase],
    store: Store,
    *,
    quiet: bool,
    encoder: Callable[[PreTrainedTokenizerBase], Encoder] = text_encoder,
    published: Mapping[str, Path] | None = None,
) -> TokenStore:
    """Write the tokens, or find those written before. Several processes may call this at once.

    `make` gives the tokenizer, and `key` is all that decides it and `encoder`, apart from the text.
    `published` is as for `save_tokenizer`.
    """
    survey = texts.survey
    decided_by = json.dumps([survey.digest, key, *texts.split_key])
    digest = hashlib.blake2b(decided_by.encode(), digest_size=8)
    name = f"{folder_format.TOKENS}/{digest.hexdigest()}"
    folder = store.path / name
    with FileLock(store.path / folder_format.TOKENS / folder_format.LOCK):
        if not _is_whole(folder):
            total = sum(survey.characters.values())
            with store.write_folder(name) as draft:
                save_tokenizer(make(), draft, published or {})
                with Progress("Tokenising", total, quiet=quiet) as progress:
                    saved = load_tokenizer(str(draft))
                    about = _write(texts, saved, encoder(saved), draft, progress)
                about |= {"stamps": texts.stamps(), "survey": survey}
                folder_format.write_atomically(
                    draft / "about.json", folder_format.encode_json(about)
                )
    return _opened(folder)


def reopened(stored: StoredTokens) -> TokenStore | None:
    """The tokens that an older folder has trained on; None if they are damaged."""
    if not _is_whole(stored.folder):
        return None
    parts = {part: Stream(*place) for part, place in stored.parts.items()}
    return replace(_opened(stored.folder), parts=parts)


def _opened(folder: Path) -> TokenStore:
    about, unknown, spans = _about(folder), None, None
    parts = {part: Stream(folder / f"{part}.bin", 0, n) for part, n in about["tokens"].items()}
    if (folder / _UNKNOWN).exists():
        unknown = UnknownTokens(**folder_format.read_arrays(folder / _UNKNOWN)[0])
    if (folder / _SPANS).exists():
        spans = folder_format.read_arrays(folder / _SPANS)[0]["places"]
    return TokenStore(load_tokenizer(str(folder)), parts, about["digest"], unknown, spans)


def discard(out: Path) -> None:
    """Remove the tokens of a run that was refused. The caller has reserved the folder."""
    tokens = out / folder_format.TOKENS
    if tokens.is_dir() and not (out / folder_format.MANIFEST).exists():
        for about in tokens.glob("*/about.json"):
            if _about(about.parent):  # Never a folder of the user's own.
                names = ("train.bin", "dev.bin", _UNKNOWN, _SPANS, *SENTENCEPIECE_FILES, about.name)
                for file in (*model_files(about.parent), *map(about.with_name, names)):
                    file.unlink(missing_ok=True)
                with suppress(OSError):
                    about.parent.rmdir()
        (tokens / folder_format.LOCK).unlink(missing_ok=True)
        if not any(tokens.iterdir()):
            tokens.rmdir()


def _write(
    texts: Texts,
    tokenizer: PreTrainedTokenizerBase,
    encode: Encoder,
    folder: Path,
    progress: Progress,
) -> dict[str, Any]:
    separator, names = frame_of(tokenizer, causal=True).separator, UnknownNames(tokenizer)
    sizes, spans = dict.fromkeys(texts.parts, 0), []
    for part in reversed(texts.parts):
        window = texts.window if part == "dev" else 0
        with (folder / f"{part}.bin").open("wb") as file:
            if window:  # So that the first event, too, follows a separator.
                sizes[part] = file.write(np.array(separator, _ID).tobytes()) // _ID.itemsize
            for group in _groups(texts.documents(part, window=window)):
                progress.advance(sum(len(document.text) for document in group))
                if window:
                    histories = encode([_holding(one, one.history) for one in group])
                    group = [_holding(one, one.history + one.items) for one in group]
                lines, ids = encode(group), array("i")
                if window:
                    whole, read = (np.array(list(map(len, found))) for found in (lines, histories))
                    taken = whole + len(separator)
                    starts = sizes[part] + taken.cumsum() - taken
                    spans.append(np.stack([starts, starts + read, starts + whole], 1))
                for line in lines:
                    ids.fromlist(line + separator)
                file.write(np.asarray(ids, _ID).tobytes())
                names.add(part, sizes[part], group, lines)
                sizes[part] += len(ids)
    if texts.window:
        places = np.concatenate([np.zeros((0, 3), int), *spans])
        (folder / _SPANS).write_bytes(folder_format.encode_arrays({"places": places}))
    if unknown := names.found():
        (folder / _UNKNOWN).write_bytes(folder_format.encode_arrays(unknown._asdict()))
    return {"tokens": sizes, "digest": _digest(folder, sizes)}


def _holding(document: Document, items: tuple[str, ...]) -> Document:
    return Document(document.file, document.line, " ".join(items), items)


def _digest(folder: Path, parts: Iterable[str]) -> str:
    digest = hashlib.blake2b(digest_size=6)
    for part in parts:
        with (folder / f"{part}.bin").open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    for name in (_UNKNOWN, _SPANS):
        with suppress(FileNotFoundError, InputError):  # Then the digest is not the saved one.
            digest.update(folder_format.read_arrays(folder / name)[0]["places"].tobytes())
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
    """The description of a folder of tokens; empty if it is damaged, and so must be made again."""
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
