"""`adapt`: from trained models and new text to models of that text, with a report."""

from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any

from ..common.settings import changed, recorded
from ..models.loading import Files, load_tokenizer, signature
from ..models.network import Network
from ..results import Results
from ..training import starting
from ..training.data import vocabulary
from ..training.data.batches import Sequences
from ..training.launch import Launch
from ..training.model_config import outline
from ..training.plan import RunPlan
from . import inputs
from .replacing import Change
from .settings import AdaptSettings
from .sources import FLOOR, SourceModel, check_kinds, model_folder, run_names
from .spellings import Vocabulary


def adapt(settings: AdaptSettings, *, out: str | PathLike[str], device: str = "auto") -> Results:
    """Adapt each model by each rule into `out`, or resume that, and write the report.

    Under `torchrun`, every process makes this call.
    """
    manifest = {"command": "adapt"} | recorded(settings)
    settings, tagging, manifest["treebank_digest"] = inputs.with_treebanks_apart(settings)
    launch = Launch(settings, out, device)
    added = inputs.tokens_to_add(settings.add_tokens) if settings.add_tokens else []
    sources = {}
    for name in settings.models:
        launch.say(f"Loading {name}.")
        sources[name] = starting.pretrained_files(name, None, allow_pickle=settings.allow_pickle)
    check_kinds(sources, settings)
    if not changed(settings, ["length"]):
        settings = replace(settings, length=min(settings.length, *map(_longest, sources.values())))
    given = {name: _given_tokenizer(settings, files, added) for name, files in sources.items()}
    again = {
        name: inputs.undertrained(settings.undertrained, files) if settings.undertrained else []
        for name, files in sources.items()
    }
    digests = {name: one and vocabulary.digest(one) for name, one in given.items()}
    manifest |= {
        "length": settings.length,
        "weights_digest": [signature(files.weights.parent) for files in sources.values()],
        "tokenizer_digest": list(digests.values()),
        "undertrained_ids": list(again.values()),
    }
    names = [*run_names(settings).values()]
    models = [model_folder(settings, name) for name in (*names, FLOOR)]

    def plan() -> list[RunPlan]:
        planned: list[RunPlan] = []
        floor: list[RunPlan] = []
        for name, files in sources.items():
            causal = files.is_decoder
            key = digests[name] or [settings.symbols, settings.vocab, causal]
            make = partial(_tokenizer, given[name], settings, launch, causal)
            tokens = launch.tokens(key, make)
            old, new = Vocabulary(files.tokenizer), Vocabulary(tokens.tokenizer)
            change = Change(old, new, files.config.get_text_config().vocab_size, again[name])
            data = Sequences(tokens, settings, causal=causal)
            source = SourceModel(name, files, change, data, settings, launch, tagging)
            planned += source.runs()
            if settings.floor and len(names) > 1 and not floor and not change.is_partial:
                floor = [source.floor()]
        return planned + floor

    return launch.train(launch.folder("adapt", manifest, models), plan)


def _longest(files: Files) -> int:
    return Network(outline(files.config), files.tokenizer, decoder=files.is_decoder).max_tokens


def _given_tokenizer(settings: AdaptSettings, files: Files, added: list[str]) -> Any:
    """None if one is to be trained."""
    if settings.tokenizer:
        tokenizer = load_tokenizer(settings.tokenizer)
    elif added:
        tokenizer = inputs.extended(files, added)
    elif settings.undertrained:
        tokenizer = files.tokenizer
    else:
        return None
    starting.check_tokenizer(tokenizer, settings.tokenizer or files.source, causal=files.is_decoder)
    return tokenizer


def _tokenizer(given: Any, settings: AdaptSettings, launch: Launch, causal: bool) -> Any:
    if given is not None:
        return given
    launch.say("Training a tokenizer.")
    texts = launch.texts
    if settings.symbols:
        return vocabulary.symbol_tokenizer(texts.documents("train"), settings.vocab, causal=causal)
    return vocabulary.subword_tokenizer(texts.sample(), settings.vocab, causal=causal)
