"""A model's config, made to suit a tokenizer."""

import copy

import torch
from torch import nn
from transformers import (
    AutoModelForCausalLM,
    AutoModelForMaskedLM,
    PreTrainedConfig,
    PreTrainedModel,
    PreTrainedTokenizerBase,
)

from ..common.errors import InputError
from ..models.loading import explained, is_decoder

ROLES = ("mask", "sep", "eos", "cls", "bos", "unk", "pad")


def auto_class(config: PreTrainedConfig) -> type[AutoModelForCausalLM | AutoModelForMaskedLM]:
    return AutoModelForCausalLM if is_decoder(config) else AutoModelForMaskedLM


def outline(config: PreTrainedConfig) -> PreTrainedModel:
    """The model without values in its weights, which takes no time or memory."""
    with explained(f"a {config.model_type} model"), torch.device("meta"):
        return auto_class(config).from_config(copy.deepcopy(config), trust_remote_code=False)


def resized_config(config: PreTrainedConfig, rows: int) -> PreTrainedConfig:
    """A copy with `rows` rows in every token table."""
    config = copy.deepcopy(config)
    text = config.get_text_config()
    for name in {"vocab_size", *(name for name in vars(text) if name.startswith("vocab_size"))}:
        setattr(text, name, rows)
    return config


def fitted_config(
    config: PreTrainedConfig, tokenizer: PreTrainedTokenizerBase, rows: int
) -> PreTrainedConfig:
    """The same, with the tokenizer's special ids."""
    config, ids = resized_config(config, rows), special_ids(tokenizer)
    for holder in (config, config.get_text_config()):
        for name in (name for name in ids if hasattr(holder, name)):
            setattr(holder, name, ids[name])
    _check_padding(config, ids["pad_token_id"])
    return config


def special_ids(tokenizer: PreTrainedTokenizerBase) -> dict[str, int | None]:
    """A padding row never learns from being read, so a pad with another role too gets none."""
    ids = {f"{role}_token_id": getattr(tokenizer, f"{role}_token_id") for role in ROLES}
    pad = ids.pop("pad_token_id")
    return ids | {"pad_token_id": None if pad in ids.values() else pad}


def position_tables(model: PreTrainedModel) -> list[nn.Embedding]:
    """The position tables that count from after a padding row, as RoBERTa's does."""
    size = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    tables = (module for module in model.modules() if isinstance(module, nn.Embedding))
    return [
        table
        for table in tables
        if table.padding_idx is not None and table.num_embeddings == size
        if table is not model.get_input_embeddings()
    ]


def _check_padding(config: PreTrainedConfig, pad: int | None) -> None:
    positions = getattr(config.get_text_config(), "max_position_embeddings", None) or 0
    if not positions or (pad is not None and pad < positions - 1):
        return
    trial = copy.deepcopy(config)
    trial.get_text_config().pad_token_id = 0
    if any(table.padding_idx == 0 for table in position_tables(outline(trial))):
        raise InputError(
            f"a {config.model_type} model counts positions from its pad token's id, so it needs a "
            f"tokenizer whose pad token has no other role and an id well below {positions:,}"
        )
