"""The calls that wrote the folders in format-1/ whose names end in -2, a release after the others.

As with those of `folders`, never write them again.
"""

from dualprocess import studies
from tests import bare

_LAB = {"vocab": 20, "layers": 1, "batch": 4, "quiet": True}
_SIZES = {"batch": 2, "length": 8, "evals": 1, "eval_size": 4, "quiet": True}
_NEW_MODEL = {"model_config": "llama.json", "causal": True, "steps": 6, "examples": 10}
_SOURCE = "language-2/checkpoints/step-0"


def synthetic(out):
    """With aliases and kept weights. Stopped at step 4 of 8."""
    model = {"width": 8, "feed_forward": 8, "engine": "plain"}
    method = {"every": 1, "keep_top": 2, "alias_rate": 0.3, "keep_weights": True}
    settings = studies.TrainSettings(**_LAB, **model, **method, steps=8, evals=2, eval_size=10)
    return bare.train(settings, out=out)


def tune(out):
    """Without its checkpoints."""
    space = {"every": 1, "until": (5, 10), "reset_std": 1.0, "keep_top": 0, "budget": 4}
    settings = studies.TuneSettings(**_LAB, **space, steps=20, fresh_seeds=1)
    return bare.tune(settings, out=out).results


def language(out):
    """With a tokenizer of subwords. Stopped at step 3 of 6."""
    method = {"every": 2, "keep_top": 2}
    settings = studies.PretrainSettings(
        text="text.txt", vocab=270, **_NEW_MODEL, **_SIZES, **method
    )
    return bare.pretrain(settings, out=out)


def copy(out):
    """With a copy head, on a table of events. Stopped at step 3 of 6."""
    events = {"text": "events.csv", "field": "item", "group": "user", "order": "time"}
    symbols = {"symbols": True, "new_tokens": "copy", "vocab": 20}
    settings = studies.PretrainSettings(**events, **symbols, **_NEW_MODEL, **_SIZES)
    return bare.pretrain(settings, out=out)


def finetune(out):
    """Stopped at step 2 of 4, before its control."""
    own = {"model": _SOURCE, "text": "text.txt", "steps": 4, "examples": 10, "p": 0.5}
    return bare.finetune(studies.FinetuneSettings(**own, **_SIZES), out=out)


def adapt(out):
    """With an extended tokenizer. Stopped at step 2 of 4."""
    own = {"models": _SOURCE, "text": "text.txt", "steps": 4, "extend": 4}
    return bare.adapt(studies.AdaptSettings(**own, **_SIZES), out=out)


def adapted(out):
    """The same, finished."""
    return adapt(out)


def probe(out):
    own = {"tasks": ("strategy", "cpos"), "train": "toy.conllu", "examples": 10, "quiet": True}
    return bare.probe(studies.ProbeSettings(models=_SOURCE, **own), out=out)


def tokens(out):
    own = {"model": _SOURCE, "text": "text.txt", "verify": 3, "measure": 3, "length": 8}
    return bare.tokens(studies.TokensSettings(**own, quiet=True), out=out)


def fit(out):
    events = {"text": "events.csv", "field": "item", "group": "user", "order": "time"}
    return bare.fit(studies.FitSettings(**events, quiet=True), out=out)
