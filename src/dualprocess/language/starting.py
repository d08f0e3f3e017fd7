"""The model that a run starts from: a new one, or a pretrained one."""

import copy
import json
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForMaskedLM

from ..common.devices import free_memory
from ..common.errors import InputError
from ..forgetting.tables.rows import redraw
from ..forgetting.tables.shards import shard_of
from ..forgetting.tables.targets import Tables
from ..models.loading import Files, explained, fetch, fetch_config, is_decoder, load_model
from ..models.network import Network
from ..models.series import find_checkpoints
from .config import FinetuneSettings, PretrainSettings

_SIZES = {"tiny": (4, 128, 4), "small": (6, 384, 6), "base": (12, 768, 12)}  # Layers, width, heads.
_BYTES_PER_WEIGHT = 16  # With its gradient and AdamW's two moments, in float32.


def new_config(settings: PretrainSettings) -> Any:
    """ModernBERT or Llama at a preset size, or the user's own config.

    Both have rotary positions. With BERT's learned ones, a small model is slow to use context.
    """
    if settings.model_config:
        return _users_config(settings.model_config, causal=settings.causal)
    layers, width, heads = _SIZES[settings.size]
    shape: dict[str, Any] = {
        "num_hidden_layers": layers,
        "hidden_size": width,
        "num_attention_heads": heads,
        "intermediate_size": width * 8 // 3 // 16 * 16,
        "max_position_embeddings": settings.length,
        "tie_word_embeddings": True,
    }
    if settings.causal:
        return transformers.LlamaConfig(**shape)
    return transformers.ModernBertConfig(**shape, layer_types=["full_attention"] * layers)


def described(config: Any) -> dict[str, Any]:
    """A config as JSON, by which a folder notices that the file was edited."""
    return {k: v for k, v in json.loads(config.to_json_string()).items() if "version" not in k}


def new_model(config: Any, tokenizer: Any, settings: PretrainSettings, device: torch.device) -> Any:
    """Random weights that depend on the seed alone, with a row for each of the tokenizer's ids."""
    config = copy.deepcopy(config)
    text = config.get_text_config()
    text.vocab_size = len(tokenizer)
    for role in ("pad", "bos", "eos", "cls", "sep", "mask"):
        if hasattr(text, name := f"{role}_token_id"):
            setattr(text, name, getattr(tokenizer, name))
    auto: Any = _auto(config)
    options = {"dtype": torch.float32, "trust_remote_code": False}
    with explained(settings.model_config or "the model"), torch.random.fork_rng([]):
        with torch.device("meta"):
            _check_memory(auto.from_config(config, **options), device)
        torch.default_generator.manual_seed(settings.seed % 2**63)
        model = auto.from_config(config, **options)
    if settings.init_std is not None:
        for target in Tables(model, None, std=settings.init_std).targets(output=True):
            shard = shard_of(target.parameter)
            redraw(target, shard, target.unspared(shard), settings.seed, "initial", 0)
    return model


def pretrained_files(settings: FinetuneSettings) -> Files:
    first, *others = find_checkpoints([settings.model])
    folder = Path(settings.model).expanduser() / "model"
    if (folder / "config.json").is_file():  # A results folder stands for its final model.
        first, others = find_checkpoints([str(folder)])[0], []
    if others:
        raise InputError(
            f"{settings.model} is a series; name one model, such as {others[-1].source}"
        )
    _check_kind(fetch_config(first), settings.model)  # Before the weights are downloaded.
    return fetch(first, tokenizer=settings.tokenizer, allow_pickle=settings.allow_pickle)


def pretrained_model(files: Files, device: torch.device) -> Any:
    """With its token table frozen: probabilistic forgetting gives it no update anyway."""
    model = load_model(files, _auto(files.config))
    _check_memory(model, device)
    model.get_input_embeddings().weight.requires_grad_(False)
    return model


def check_tokenizer(tokenizer: Any, name: str, *, causal: bool) -> None:
    if not causal and tokenizer.mask_token_id is None:
        raise InputError(f"the tokenizer of {name} has no mask token, which a masked model needs")


def check_fit(model: Any, tokenizer: Any, length: int) -> None:
    network = Network(model, tokenizer, decoder=is_decoder(model.config))
    if length > network.max_tokens:
        raise InputError(
            f"length is {length:,}, and the model takes {network.max_tokens:,} at most"
        )
    if len(tokenizer) > (rows := network.embeddings.num_embeddings):
        raise InputError(
            f"the tokenizer has {len(tokenizer):,} tokens, and the model only {rows:,}"
        )


def _users_config(source: str, *, causal: bool) -> Any:
    path = Path(source).expanduser()
    if path.is_file():
        with explained(source):
            config = AutoConfig.from_pretrained(path, trust_remote_code=False)
    elif path.suffix == ".json":
        raise InputError(f"the model config {source} does not exist")
    else:
        config = fetch_config(find_checkpoints([source])[0])
    _check_kind(config, source)
    if causal and not is_decoder(config):
        if type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
            raise InputError(f"{source} is a {config.model_type} model, which cannot be causal")
        config.is_decoder = True
    return config


def _check_kind(config: Any, source: str) -> None:
    masked = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
    if config.is_encoder_decoder or not (masked or is_decoder(config)):
        raise InputError(
            f"{source} is a {config.model_type} model; only masked and causal language models can "
            "be trained"
        )


def _auto(config: Any) -> Any:
    return AutoModelForCausalLM if is_decoder(config) else AutoModelForMaskedLM


def _check_memory(model: Any, device: torch.device) -> None:
    count, free = model.num_parameters(), free_memory(device)
    if model.device == device:
        free += 4 * count  # The weights are there already.
    if count * _BYTES_PER_WEIGHT > free:
        raise InputError(
            f"training {count:,} weights takes over {count * _BYTES_PER_WEIGHT / 1e9:,.1f} GB, and "
            f"{device} has {free / 1e9:,.1f} GB free"
        )
