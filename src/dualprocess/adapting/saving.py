"""Saving an adapted model as its original was, and checking that it loads as it was trained."""

import shutil
import tempfile
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors import safe_open
from transformers import (
    GenerationConfig,
    PretrainedConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)

from ..common.errors import InputError
from ..models.loading import Files, explained, hushed, load_tokenizer

_FLOATS = {"F32": torch.float32, "F16": torch.float16, "BF16": torch.bfloat16}


def stored_precision(files: Files) -> torch.dtype:
    """That of most of its weights. The config may name another, so it serves for pickles alone."""
    sizes: Counter[torch.dtype] = Counter()
    for file in files.weights.parent.glob("model*.safetensors"):
        with explained(files.source), safe_open(file, "pt") as tensors:
            for part in map(tensors.get_slice, tensors.keys()):
                if part.get_dtype() in _FLOATS:
                    sizes[_FLOATS[part.get_dtype()]] += torch.Size(part.get_shape()).numel()
    return max(sizes, key=sizes.__getitem__) if sizes else files.config.dtype or torch.float32


def as_loaded(
    tokenizer: PreTrainedTokenizerBase, config: PretrainedConfig
) -> PreTrainedTokenizerBase:
    """What `AutoTokenizer` makes of it beside `config`. For Qwen2, it puts in its own splitting."""
    with tempfile.TemporaryDirectory() as folder, hushed():
        tokenizer.save_pretrained(folder)
        config.save_pretrained(folder)
        return load_tokenizer(folder)


def save(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    folder: Path,
    *,
    precision: torch.dtype,
    also: Sequence[Path],
    texts: Sequence[str],
) -> None:
    """Save with the files `also`, then load it and compare its weights and its ids for `texts`."""
    for weights in model.parameters():
        weights.data = weights.data.to(precision)
    generation = model.generation_config if model.can_generate() else None
    if generation:  # Many published settings would be refused, such as top_p without do_sample.
        model.generation_config = GenerationConfig()
    model.save_pretrained(folder)
    if generation:
        model.generation_config = generation
        generation.to_json_file(folder / "generation_config.json")
    for file in also:
        shutil.copyfile(file, folder / file.name)
    tokenizer.save_pretrained(folder)
    _compare(model, tokenizer, folder, texts)
    for weights in model.parameters():
        weights.data = weights.data.float()


def _compare(
    model: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, folder: Path, texts: Sequence[str]
) -> None:
    with explained("the adapted model"):
        loaded = dict(type(model).from_pretrained(folder, use_kernels=False).named_parameters())
    for name, weights in model.named_parameters():
        found = loaded.get(name, torch.empty(0))
        if not found.float().nan_to_num().equal(weights.cpu().float().nan_to_num()):
            raise InputError(f"the adapted model does not load as it was saved: {name} differs")
    again = load_tokenizer(str(folder))
    for text in texts:
        if again.encode(text, verbose=False) != tokenizer.encode(text, verbose=False):
            raise InputError(
                f"the saved tokenizer gives other ids than training did, for {text[:60]!r}"
            )
