"""Saving a model in the form in which it came.

transformers 5 writes configs that version 4 misreads: it finds no `rope_theta`, for one, and takes
10,000. So a file that came with the model is copied, with only the values that have changed.
"""

import json
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import save_file
from torch import Tensor
from transformers import GenerationConfig, PreTrainedModel, PreTrainedTokenizerBase

from ..common.errors import InputError
from .json_files import edited, read_json, write_json
from .loading import explained, read_config
from .open_model import OpenModel
from .origin import Origin
from .tokenizer_files import save_tokenizer

_GENERATION, _INDEX = "generation_config.json", "model.safetensors.index.json"
# Constants that old versions of transformers stored among the weights.
_OLD_BUFFERS = re.compile(r".*\.((attn|attention)\.(masked_)?bias|inv_freq|position_ids)")
# They describe the class that we trained with. The file's own describe all that it holds.
_NOT_OURS = ("architectures", "transformers_version", "_name_or_path", "dtype")


def save_model(
    model: PreTrainedModel | OpenModel,
    tokenizer: PreTrainedTokenizerBase,
    folder: Path,
    origin: Origin,
) -> None:
    """Write `model` and `tokenizer` into `folder`, with all else that `origin` had.

    The weights are rounded to the origin's precision, in `model` too.
    """
    for name, file in origin.others.items():
        shutil.copyfile(file, folder / name)
    if isinstance(model, PreTrainedModel) and origin.weights:
        _save_trained(model, folder, origin)
    else:
        model.save_pretrained(folder)
    _write_config(model, folder / "config.json", origin)
    save_tokenizer(tokenizer, folder, origin.tokenizer)
    if isinstance(model, PreTrainedModel) and origin.weights:
        _check_loads(model, folder)


def _save_trained(model: PreTrainedModel, folder: Path, origin: Origin) -> None:
    for weights in model.parameters():
        weights.data = weights.data.to(origin.precision)
    generation = model.generation_config if model.can_generate() else None
    if generation:  # Many published settings would be refused, such as top_p without do_sample.
        model.generation_config = GenerationConfig()
    model.save_pretrained(folder)
    for weights in model.parameters():
        weights.data = weights.data.float()
    if generation:
        model.generation_config = generation
        _write_generation(generation, folder / _GENERATION, origin.others.get(_GENERATION))
    _add_other_weights(model, folder, origin)


def _write_generation(generation: GenerationConfig, file: Path, original: Path | None) -> None:
    if original is None:
        generation.to_json_file(file)
        return
    content = read_json(original)
    before = GenerationConfig.from_dict(dict(content)).to_dict()
    after = generation.to_dict()
    changes = [name for name in after if not name.startswith("_") and name not in _NOT_OURS]
    write_json(file, edited(content, before, {name: after[name] for name in changes}), original)


def _write_config(model: PreTrainedModel | OpenModel, file: Path, origin: Origin) -> None:
    """Rewrite `file`, which transformers 5 has saved, in the origin's form."""
    saved = read_json(file)
    if origin.config is None:
        rope = saved.get("rope_parameters") or {}
        if "rope_theta" in rope:
            write_json(file, saved | {"rope_theta": rope["rope_theta"]})
        return
    before = json.loads(read_config(origin.config).to_json_string(use_diff=False))
    after = json.loads(model.config.to_json_string(use_diff=False))
    content = edited(read_json(origin.config), before, _without(after, _NOT_OURS))
    if not origin.weights:
        content["architectures"] = saved["architectures"]
    for name in {"dtype", "torch_dtype"} & content.keys():
        content[name] = saved["dtype"]
    write_json(file, content, origin.config)


def _without(config: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    """`config` without those keys, at any depth."""
    return {
        key: _without(value, names) if isinstance(value, dict) else value
        for key, value in config.items()
        if key not in names
    }


def _add_other_weights(model: PreTrainedModel, folder: Path, origin: Origin) -> None:
    """Put back what the language model did not load: a classifier's head, or BERT's pooler."""
    files = sorted(folder.glob("model*.safetensors"))
    loaded = {*model.state_dict(), *(name for file in files for name in _names_in(file))}
    loaded |= {name.removeprefix(f"{model.base_model_prefix}.") for name in loaded}

    def is_left_out(name: str) -> bool:
        today = name.replace("LayerNorm.gamma", "LayerNorm.weight")
        today = today.replace("LayerNorm.beta", "LayerNorm.bias")
        return today not in loaded and not _OLD_BUFFERS.fullmatch(name)

    others: dict[str, Tensor] = {}
    for file in origin.weights:
        others |= dict(_tensors_in(file, list(filter(is_left_out, _names_in(file)))))
    if not others:
        return
    last, draft = files[-1], folder / "other weights"
    save_file(dict(_tensors_in(last, _names_in(last))) | others, draft, {"format": "pt"})
    draft.replace(last)
    if (folder / _INDEX).exists():
        index = read_json(folder / _INDEX)
        index["weight_map"] |= dict.fromkeys(others, last.name)
        write_json(folder / _INDEX, index)


def _names_in(file: Path) -> list[str]:
    if file.suffix != ".safetensors":  # The user has allowed pickles, or it would not be here.
        return list(torch.load(file, "meta", weights_only=True))
    with safe_open(file, "pt") as tensors:
        return list(tensors.keys())


def _tensors_in(file: Path, names: list[str]) -> Iterator[tuple[str, Tensor]]:
    if file.suffix == ".safetensors":
        with safe_open(file, "pt") as tensors:
            yield from ((name, tensors.get_tensor(name).clone()) for name in names)
    elif names:
        pickled = torch.load(file, "cpu", weights_only=True)
        yield from ((name, pickled[name].contiguous().clone()) for name in names)


def _check_loads(model: PreTrainedModel, folder: Path) -> None:
    with explained("the saved model"):
        again = type(model).from_pretrained(folder, config=read_config(folder), use_kernels=False)
    loaded = dict(again.named_parameters())
    for name, weights in model.named_parameters():
        found = loaded.get(name, torch.empty(0))
        if not found.float().nan_to_num().equal(weights.cpu().nan_to_num()):
            raise InputError(
                f"the model does not load as it was saved: {name} differs. The last checkpoint is "
                "kept; try another version of transformers"
            )
