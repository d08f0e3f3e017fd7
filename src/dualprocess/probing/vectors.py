"""The one pass through a model, and the word vectors that it leaves on disk."""

import errno
import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..models.encoding import Encoded, Text, encode
from ..models.network import Network, NotFinite, Unseen

ABSENT = -1
_BATCH_TOKENS = {"cpu": 1_024}
_ACCELERATOR_BATCH_TOKENS = 4_096
_CHUNK_BYTES = 12 * 2**20
_LARGEST = torch.finfo(torch.float16).max
_FIRST_LARGEST = 16  # Leaves room for values 4,000 times as large, and 250,000 times as small.


class Words(NamedTuple):
    """The words of one text that a task reads."""

    text: Text
    positions: Sequence[int]


class Vectors:
    """One `[layers, width]` row per word, in a scratch file, so that memory stays bounded.

    The file is read rather than mapped: mapped pages would count as the process's memory. It
    holds `(vector - origin) / unit` in float16, both taken from the first batch. So a feature that
    varies little about a large mean keeps its digits, and a layer's scale does not matter.
    """

    def __init__(self, file: BinaryIO, device: torch.device) -> None:
        self.device = device
        self.layers = self.width = 0
        self.origin = self.unit = torch.empty(0)  # `[layers, 1, width]` and `[layers, 1, 1]`.
        self.skipped: Counter[str] = Counter()
        self.on_read: Callable[[int], None] = lambda rows: None
        self._file, self._count = file, 0
        self._rows: dict[Text, np.ndarray] = {}

    def rows(self, words: Words) -> np.ndarray:
        """The row of each word, or `ABSENT` where the model could not take it."""
        known = self._rows.get(words.text)
        return np.full(len(words.positions), ABSENT) if known is None else known[[*words.positions]]

    def append(self, batch: Sequence[Words], vectors: Tensor) -> None:
        """Store `[words, layers, width]` vectors for the words of `batch`, in order."""
        if not self._count:
            self.layers, self.width = vectors.shape[1:]
            self.origin = vectors.median(0).values[:, None]
            largest = vectors.abs().amax((0, 2))[:, None, None]
            self.unit = (largest / _FIRST_LARGEST).where(largest > 0, 1)
        stored = (vectors - self.origin[:, 0]).div_(self.unit[:, 0])
        if max(-stored.min(), stored.max()) > _LARGEST:
            excess = (stored.abs().amax((0, 2)) / _LARGEST).clamp(min=1).log2().ceil()
            self._widen(factors := 2 ** excess[:, None])
            stored /= factors
        self._file.seek(self._count * self.row_bytes)
        self._file.write(stored.half().cpu().contiguous().numpy().data)
        for text, positions in batch:
            self._rows[text] = np.full(len(text.words), ABSENT)
            self._rows[text][[*positions]] = self._count + np.arange(len(positions))
            self._count += len(positions)

    def _widen(self, factors: Tensor) -> None:
        """Multiply each layer's unit by its power of two, `[layers, 1]`, in the stored rows too."""
        for part, chunk in self.chunks(np.arange(self._count), stored=True):
            self._file.seek(part.start * self.row_bytes)
            self._file.write(
                (chunk.transpose(0, 1) / factors).half().cpu().contiguous().numpy().data
            )
        self.unit = self.unit * factors[..., None]

    @property
    def row_bytes(self) -> int:
        return 2 * self.layers * self.width

    def read(self, rows: np.ndarray) -> Tensor:
        """`[layers, len(rows), width]`, in float32."""
        found = self.stored(rows).float()
        return torch.addcmul(self.origin, found, self.unit, out=found)

    def stored(self, rows: np.ndarray) -> Tensor:
        """As `read`, but as the file holds them. Rows that follow each other are read at once."""
        found = torch.empty(len(rows), self.layers, self.width, dtype=torch.float16)
        buffer = found.numpy()
        edges = [0, *(np.flatnonzero(np.diff(rows) != 1) + 1).tolist(), len(rows)]
        for start, end in pairwise(edges):
            self._file.seek(int(rows[start]) * self.row_bytes)
            self._file.readinto(buffer[start:end].data)  # type: ignore[attr-defined]
        self.on_read(len(rows))
        return found.to(self.device).transpose(0, 1)

    def chunks(self, rows: np.ndarray, *, stored: bool = False) -> Iterator[tuple[slice, Tensor]]:
        """Read `rows` a few megabytes at a time. Each part comes with its slice of `rows`."""
        size = max(_CHUNK_BYTES // self.row_bytes, 128)
        for start in range(0, len(rows), size):
            part = slice(start, start + size)
            yield part, (self.stored if stored else self.read)(rows[part])


def extract(
    network: Network,
    wanted: Iterable[Words],
    unseen: Unseen,
    vectors: Vectors,
    *,
    scratch: Path,
    advance: Callable[[float], None],
) -> None:
    """Fill `vectors` with the mean of each wanted word's tokens at every layer.

    A text that several tasks want is run once. `advance` gets the share done by each batch.
    """
    queue = sorted(_runnable(network, wanted, vectors.skipped), key=lambda one: -len(one[1].ids))
    tokens_in_all = sum(len(tokens.ids) for _, tokens in queue)
    budget = _BATCH_TOKENS.get(network.device.type, _ACCELERATOR_BATCH_TOKENS)
    start = 0
    while start < len(queue):
        end = start + max(budget // len(queue[start][1].ids), 1)
        words, tokens = zip(*queue[start:end], strict=True)
        vectors.append(words, _pooled(network.streams(tokens, unseen), words, tokens))
        if start == 0:
            _check_room(scratch, sum(len(w.positions) for w, _ in queue[end:]) * vectors.row_bytes)
        advance(sum(len(one.ids) for one in tokens) / tokens_in_all)
        start = end


def _runnable(
    network: Network, wanted: Iterable[Words], skipped: Counter[str]
) -> Iterator[tuple[Words, Encoded]]:
    """Each wanted text once, with its tokens. What the model cannot read is counted as skipped."""
    masks: dict[Text, np.ndarray] = {}
    for text, positions in wanted:
        if len(positions):
            masks.setdefault(text, np.zeros(len(text.words), bool))[[*positions]] = True
    for (text, mask), tokens in zip(
        masks.items(), encode(network.tokenizer, list(masks)), strict=True
    ):
        if len(tokens.ids) > network.max_tokens:
            skipped[f"sentences longer than the model's {network.max_tokens:,} tokens"] += 1
            continue
        lost = mask & (tokens.spans[:, 0] >= tokens.spans[:, 1])
        if lost.any():
            skipped["words that the tokenizer drops"] += int(lost.sum())
        if positions := np.flatnonzero(mask & ~lost).tolist():
            yield Words(text, positions), tokens


def _pooled(streams: Sequence[Tensor], batch: Sequence[Words], tokens: Sequence[Encoded]) -> Tensor:
    """The mean of each wanted word's tokens: `[words, layers, width]`."""
    length, device = streams[0].shape[1], streams[0].device
    spans = np.concatenate(
        [
            one.spans[[*words.positions]] + row * length
            for row, (words, one) in enumerate(zip(batch, tokens, strict=True))
        ]
    )
    sizes = spans[:, 1] - spans[:, 0]
    offsets = np.cumsum(sizes) - sizes
    # The places of all the words' tokens, one word after another.
    members = np.repeat(spans[:, 0] - offsets, sizes) + np.arange(sizes.sum())
    bags = [torch.from_numpy(array).long().to(device) for array in (members, offsets)]
    pooled = torch.stack(
        [
            torch.nn.functional.embedding_bag(bags[0], state.flatten(0, 1).float(), bags[1])
            for state in streams
        ],
        dim=1,
    )
    if not pooled.sum().isfinite():
        raise NotFinite
    return pooled


def _check_room(scratch: Path, needed: int) -> None:
    free = shutil.disk_usage(scratch).free
    if needed > free:
        raise OSError(
            errno.ENOSPC,
            f"the word vectors need {needed / 1e9:,.1f} GB of scratch space and {free / 1e9:,.1f} "
            "GB are free; make room, or fit on fewer --sentences",
            str(scratch),
        )
