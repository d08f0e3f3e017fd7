"""A tiny model of a log's events."""

import json

from dualprocess.training.settings import PretrainSettings
from tests.bare import pretrain
from tests.corpora.logs import COLUMNS

SHAPE = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}


def trained_on(text, out, **changes):
    config = out.with_suffix(".json")
    config.write_text(json.dumps({"model_type": "llama", "num_attention_heads": 2, **SHAPE}))
    flags = {"symbols": True, "causal": True, "new_tokens": "copy", "quiet": True, **COLUMNS}
    flags |= {"steps": 60, "batch": 16, "length": 32, "lr": 0.02, "evals": 1}
    return pretrain(
        PretrainSettings(text=text, model_config=str(config), **flags | changes), out=out
    )
