"""A tiny model of each family, with its tokenizer."""

import torch
import transformers

from dualprocess.training.starting import untrained
from tests.probing import tiny
from tests.training import toy

_SIZES = {key: value for key, value in toy.CONFIG.items() if key != "model_type"}
_GEMMA = {"hidden_size_per_layer_input": 4, "num_key_value_heads": 1, "head_dim": 8}
_GEMMA["vocab_size_per_layer_input"] = len(tiny.tokenizer("pieces"))
FAMILIES = {name: own for name, own in tiny.FAMILIES.items() if name != "t5"} | {
    "gemma4_text": ("pieces", _SIZES | _GEMMA),
    "deberta-v2": ("pieces", _SIZES | {"legacy": False}),
    "mobilebert": ("wordpiece", _SIZES | {"embedding_size": 8, "intra_bottleneck_size": 8}),
    "mpnet": ("wordpiece", _SIZES),
}


def model_of(family, **changes):
    kind, sizes = FAMILIES[family]
    old = tiny.tokenizer(kind)
    ids = {"vocab_size": len(old), "pad_token_id": 1, "bos_token_id": 0, "eos_token_id": 2}
    model = untrained(transformers.AutoConfig.for_model(family, **ids | sizes | changes), 0)
    for name, weights in model.named_parameters():
        if name.endswith("bias"):
            weights.data.copy_(torch.arange(len(weights)).sin())
    return model.eval(), old
