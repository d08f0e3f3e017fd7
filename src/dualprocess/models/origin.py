"""The files that a model came from, so that it can be saved in the same form."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import torch
from safetensors import safe_open

from .loading import Files, explained, fetch_present

SENTENCEPIECE_FILES = ("tokenizer.model", "spiece.model", "sentencepiece.bpe.model")
TOKENIZER_FILES = (
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("chat_template.jinja", "vocab.json", "merges.txt", "vocab.txt", *SENTENCEPIECE_FILES),
)
_OTHERS_ON_THE_HUB = (
    *("generation_config.json", "LICENSE", "LICENSE.txt", "LICENSE.md", "NOTICE", "README.md"),
    *("preprocessor_config.json", "processor_config.json", "video_preprocessor_config.json"),
    "chat_template.json",
)
# The old weights in any format, and what a trainer saved with them, would be out of date.
_DESCRIPTIONS = ("", ".json", ".txt", ".md", ".jinja", ".yaml", ".yml", ".py")
_OF_OLD_WEIGHTS = (".index.json", "trainer_state.json")
_LARGEST_DESCRIPTION = 2**20
_FLOATS = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}


@dataclass(frozen=True, kw_only=True)
class Origin:
    """A new model has no weights or other files, and may have no config or tokenizer either."""

    config: Path | None = None
    weights: tuple[Path, ...] = ()
    precision: torch.dtype = torch.float32
    tokenizer: Mapping[str, Path] = field(default_factory=dict)
    """By name, the files of the tokenizer that the saved one may equal or extend."""
    others: Mapping[str, Path] = field(default_factory=dict)
    """By name, the other files: the settings for generation, a licence, a processor's."""


def origin_of(files: Files, *, tokenizer: str | None) -> Origin:
    """The origin of a trained model. `tokenizer` names one that stands in for its own."""
    folder = files.weights.parent
    if Path(files.source).is_dir():
        others = {file.name: file for file in sorted(folder.iterdir()) if _is_description(file)}
    else:
        others = fetch_present(files.source, _OTHERS_ON_THE_HUB)
    pattern = "model*.safetensors" if "safetensors" in files.weights.name else "pytorch_model*.bin"
    weights = tuple(sorted(folder.glob(pattern)))
    with explained(files.source):
        precision = _commonest_precision(weights) or files.config.dtype or torch.float32
    return Origin(
        config=folder / "config.json",
        weights=weights,
        precision=precision,
        tokenizer=fetch_present(tokenizer or files.source, TOKENIZER_FILES),
        others=others,
    )


def origin_of_new(config_file: Path | None, tokenizer: str | None) -> Origin:
    """The origin of a model with new weights."""
    found = fetch_present(tokenizer, TOKENIZER_FILES) if tokenizer else {}
    return Origin(config=config_file, tokenizer=found)


def _is_description(file: Path) -> bool:
    is_saved_anew = file.name in ("config.json", *TOKENIZER_FILES)
    if is_saved_anew or file.name.startswith(".") or file.name.endswith(_OF_OLD_WEIGHTS):
        return False
    is_text = file.is_file() and file.suffix in _DESCRIPTIONS
    return is_text and file.stat().st_size <= _LARGEST_DESCRIPTION


def _commonest_precision(weights: tuple[Path, ...]) -> torch.dtype | None:
    """The type of most of the weights, which the config may misstate. None for pickles."""
    sizes: Counter[torch.dtype] = Counter()
    for file in (file for file in weights if file.suffix == ".safetensors"):
        with safe_open(file, "pt") as tensors:
            for part in map(tensors.get_slice, tensors.keys()):
                if part.get_dtype() in _FLOATS:
                    sizes[_FLOATS[part.get_dtype()]] += torch.Size(part.get_shape()).numel()
    return max(sizes, key=sizes.__getitem__, default=None)
