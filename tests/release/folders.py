"""The calls that wrote the folders in format-1/, with that folder as the current one.

Those folders stand for what users have on their disks. Never write them again: if one no longer
opens or resumes, add to results/migrations.py. The folders of `paper` have no call: it now trains
other runs.
"""

from dualprocess import studies
from tests import bare

_LAB = {"vocab": 20, "layers": 1, "batch": 4, "quiet": True}
_MODEL = {"width": 8, "feed_forward": 8, "engine": "plain"}
_TEXT = {"text": "text.txt", "symbols": True, "model_config": "llama.json", "quiet": True}


def synthetic(out):
    """Stopped at step 4 of 8."""
    settings = studies.TrainSettings(
        **_LAB, **_MODEL, every=(None, 3), steps=8, evals=2, eval_size=10
    )
    return bare.train(settings, out=out)


def tune(out):
    """Without its checkpoints."""
    space = {"every": 1, "until": (5, 10), "reset_std": 1.0, "keep_top": 0, "budget": 4}
    settings = studies.TuneSettings(**_LAB, **space, steps=20, fresh_seeds=1)
    return bare.tune(settings, out=out).results


def language(out):
    """Stopped at step 3 of 6."""
    sizes = {"steps": 6, "batch": 2, "length": 8, "evals": 1, "eval_size": 4, "examples": 10}
    settings = studies.PretrainSettings(**_TEXT, **sizes, every=2, keep_top=2)
    return bare.pretrain(settings, out=out)


def probe(out):
    own = {"tasks": ("strategy", "cpos"), "train": "toy.conllu", "examples": 10, "quiet": True}
    return bare.probe(studies.ProbeSettings(models="language/checkpoints/step-0", **own), out=out)


def finetune(out):
    """Stopped at step 2 of 4, before its control."""
    sizes = {"steps": 4, "batch": 2, "length": 8, "evals": 1, "eval_size": 4, "examples": 10}
    source = {"model": "language/checkpoints/step-0", "text": "text.txt"}
    return bare.finetune(studies.FinetuneSettings(**source, **sizes, p=0.5, quiet=True), out=out)


def copy(out):
    """With a copy head, stopped at step 3 of 6."""
    sizes = {"steps": 6, "batch": 2, "length": 8, "evals": 1, "eval_size": 4, "examples": 10}
    settings = studies.PretrainSettings(**_TEXT, **sizes, causal=True, new_tokens="copy", vocab=20)
    return bare.pretrain(settings, out=out)


def adapt(out):
    """To a new vocabulary, which was the default. Stopped at step 3 of 6, in the first stage."""
    sizes = {"steps": 4, "full_steps": 2, "batch": 2, "length": 8, "evals": 1, "eval_size": 4}
    source = {"models": "language/checkpoints/step-0", "text": "text.txt"}
    return bare.adapt(studies.AdaptSettings(**source, **sizes, quiet=True), out=out)


def tokens(out):
    source = {"model": "language/checkpoints/step-0", "text": "text.txt"}
    settings = studies.TokensSettings(**source, verify=3, measure=3, length=8, quiet=True)
    return bare.tokens(settings, out=out)
