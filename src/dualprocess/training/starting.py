"""The model that a run starts from: a new one, or a pretrained one."""

import json
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

from ..common.errors import InputError
from ..forgetting.prior import token_targets
from ..forgetting.tables.rows import redraw
from ..forgetting.tables.shards import shard_of
from ..forgetting.tables.targets import Tables
from ..models.loading import (
    Files,
    Unusable,
    explained,
    fetch,
    fetch_config,
    is_decoder,
    load_model,
    read_config,
)
from ..models.network import Network
from ..models.open_network import is_open
from ..models.series import find_checkpoints
from ..models.tokenizer_files import as_loaded
from .data.batches import Sequences
from .memory import check_memory
from .model_config import auto_class, fitted_config, outline
from .settings import FinetuneSettings, PretrainSettings

_SIZES = {"tiny": (4, 128, 4), "small": (6, 384, 6), "base": (12, 768, 12)}  # Layers, width, heads.


def new_config(settings: PretrainSettings) -> PreTrainedConfig:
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
    shape["layer_types"] = ["full_attention"] * layers
    shape["global_attn_every_n_layers"] = 1  # The same, for transformers 4.
    return transformers.ModernBertConfig(**shape)


def config_file(config: PreTrainedConfig) -> Path | None:
    """The file that `new_config` read; None for a preset."""
    if not config.name_or_path:
        return None
    path = Path(config.name_or_path)
    return path / "config.json" if path.is_dir() else path


def described(config: PreTrainedConfig) -> dict[str, Any]:
    """A config as JSON, by which a folder notices that the file was edited."""
    return {k: v for k, v in json.loads(config.to_json_string()).items() if "version" not in k}


def new_outline(
    config: PreTrainedConfig, data: Sequences, settings: PretrainSettings, device: torch.device
) -> PreTrainedModel:
    """The new model without its weights' values, once it is known to suit the data and device."""
    with explained(settings.model_config or "the model"):
        model = outline(fitted_config(config, data.tokenizer, len(data.tokenizer)))
    if settings.model_config:
        _check_reloads(data.tokenizer, config)
    check_fit(model, data, settings.length)
    check_memory(model, device, step=settings, lines=data.lengths)
    return model


def _check_reloads(tokenizer: PreTrainedTokenizerBase, config: PreTrainedConfig) -> None:
    """Refuse an architecture whose saved model would read text otherwise than it was trained."""
    if (loaded := as_loaded(tokenizer, config)) is not tokenizer:
        raise InputError(
            f"AutoTokenizer loads every {config.model_type} model with {type(loaded).__name__}, "
            "which would misread this vocabulary; name a tokenizer of that class with "
            "--tokenizer, or choose another architecture, such as llama"
        )


def new_model(
    config: PreTrainedConfig, tokenizer: PreTrainedTokenizerBase, settings: PretrainSettings
) -> PreTrainedModel:
    """Random weights that depend on the seed alone, with a row for each of the tokenizer's ids."""
    with explained(settings.model_config or "the model"):
        model = untrained(fitted_config(config, tokenizer, len(tokenizer)), settings.seed)
    if settings.init_std is not None:
        for target in Tables(model, None, std=settings.init_std).targets(output=True):
            shard = shard_of(target.parameter)
            redraw(target, shard, target.unspared(shard), settings.seed, "initial", 0)
    return model


def untrained(config: PreTrainedConfig, seed: int) -> PreTrainedModel:
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed % 2**63)
        return auto_class(config).from_config(config, dtype=torch.float32, trust_remote_code=False)


def pretrained_files(source: str, tokenizer: str | None, *, allow_pickle: bool) -> Files:
    """The files of one language model, with its own tokenizer unless `tokenizer` names another."""
    first, *others = find_checkpoints([source])
    folder = Path(source).expanduser() / "model"
    if (folder / "config.json").is_file():  # A results folder stands for its final model.
        first, others = find_checkpoints([str(folder)])[0], []
    if others:
        raise InputError(f"{source} is a series; name one model, such as {others[-1].source}")
    _check_kind(fetch_config(first), source)  # Before the weights are downloaded.
    return fetch(first, tokenizer=tokenizer, allow_pickle=allow_pickle)


def files_to_finetune(settings: FinetuneSettings) -> Files:
    """The model's files. `--tokenizer` may stand in for one that it lacks, but not replace one."""
    find = partial(pretrained_files, settings.model, allow_pickle=settings.allow_pickle)
    files = find(settings.tokenizer)
    if is_open(files.config):
        raise InputError(
            f"{settings.model} was trained with --new-tokens, and finetune would drop its copy "
            "head or aliases; run pretrain on the old and the new text together"
        )
    if not settings.tokenizer:
        return files
    try:
        expected = find(None).tokenizer.get_vocab()
    except Unusable:
        return files
    rows, special = files.config.get_text_config().vocab_size, files.tokenizer.all_special_ids
    differing = expected.items() ^ files.tokenizer.get_vocab().items()
    if tokens := {token for token, at in differing if at < rows or at not in special}:
        raise InputError(
            f"{settings.tokenizer} is not the tokenizer of {settings.model}: they differ in "
            f"{len(tokens):,} tokens, such as {min(tokens)!r}, which would read rows that are not "
            f"theirs. To move the model to it, run: dualprocess adapt {settings.model} "
            f"--tokenizer {settings.tokenizer} --text FILE"
        )
    return files


def pretrained_model(files: Files, *, with_prior: bool = False) -> PreTrainedModel:
    """The model, with the tables frozen that probabilistic forgetting gives no update.

    Those are the input table, and `with_prior` also an untied output table and its bias.
    """
    model = load_model(files, auto_class(files.config))
    model.get_input_embeddings().weight.requires_grad_(False)
    for target in token_targets(model) if with_prior else ():
        target.parameter.requires_grad_(False)
    return model


def check_tokenizer(tokenizer: PreTrainedTokenizerBase, name: str, *, causal: bool) -> None:
    if not causal and tokenizer.mask_token_id is None:
        raise InputError(f"the tokenizer of {name} has no mask token, which a masked model needs")


def check_fit(model: PreTrainedModel, data: Sequences, length: int) -> None:
    """Refuse sequences that are too long for `model`, or that hold a token with no row in it."""
    network = Network(model, data.tokenizer, decoder=is_decoder(model.config))
    if length > network.max_tokens:
        raise InputError(
            f"length is {length:,}, and the model takes {network.max_tokens:,} at most; lower "
            "--length"
        )
    if past := data.keep_to(rows := network.embeddings.num_embeddings):
        raise InputError(
            f"the tokenizer has {len(data.tokenizer):,} tokens, and the model only {rows:,}, so "
            f"{data.tokenizer.convert_ids_to_tokens(past[0])!r} has no row. To give new tokens "
            "rows, run: dualprocess adapt MODEL --add-tokens FILE --text FILE"
        )


def _users_config(source: str, *, causal: bool) -> PreTrainedConfig:
    path = Path(source).expanduser()
    if path.is_file():
        with explained(source):
            config = read_config(path)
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


def _check_kind(config: PreTrainedConfig, source: str) -> None:
    masked = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
    if config.is_encoder_decoder or not (masked or is_decoder(config)):
        raise InputError(
            f"{source} is a {config.model_type} model; only masked and causal language models can "
            "be trained"
        )
