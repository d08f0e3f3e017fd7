"""`adapt`: from trained models and new text to models of that text, with a report."""

from dataclasses import replace
from os import PathLike
from pathlib import Path

from ..common.settings import changed, recorded
from ..models.loading import Files, signature
from ..models.network import Network
from ..models.origin import origin_of
from ..results import Results
from ..results.migrations import restarted_ids, with_old_defaults
from ..training import starting
from ..training.data import vocabulary
from ..training.data.batches import Sequences
from ..training.launch import Launch
from ..training.model_config import outline
from ..training.plan import RunPlan
from . import inputs
from .examining import ENGLISH
from .replacing import Change
from .settings import AdaptSettings, completed
from .sources import FLOOR, SourceModel, check_kinds, model_folder, run_names
from .spellings import Vocabulary
from .tokenizing import given_tokenizer, tokenised


def adapt(settings: AdaptSettings, *, out: str | PathLike[str], device: str = "auto") -> Results:
    """Adapt each model by each rule into `out`, or resume that, and write the report.

    Under `torchrun`, every process makes this call.
    """
    settings = completed(with_old_defaults(settings, Path(out)))
    manifest = {"command": "adapt"} | recorded(settings)
    settings, tagging, manifest["treebank_digest"] = inputs.with_treebanks_apart(settings)
    trains = bool(settings.text)
    if not trains:  # The package's English then serves to compare the model with its original.
        settings = replace(settings, text=(ENGLISH,), steps=1, batch=1)
    launch = Launch(settings, out, device)
    added = inputs.tokens_to_add(settings.add_tokens) if settings.add_tokens else []
    sources = {}
    for name in settings.models:
        launch.say(f"Loading {name}.")
        sources[name] = starting.pretrained_files(name, None, allow_pickle=settings.allow_pickle)
        launch.refuse_own_folder(sources[name])
    check_kinds(sources, settings)
    if not changed(settings, ["length"]):
        settings = replace(settings, length=min(settings.length, *map(_longest, sources.values())))
    given = {name: given_tokenizer(settings, files, added) for name, files in sources.items()}
    again: dict[str, list[int]] = {name: [] for name in sources}
    if settings.undertrained:
        for name, files in sources.items():
            earlier = restarted_ids(launch.out, name)
            again[name] = earlier or inputs.undertrained(settings.undertrained, files)
    manifest |= {
        "length": settings.length,
        "weights_digest": [signature(files.weights.parent) for files in sources.values()],
        "tokenizer_digest": [one and vocabulary.digest(one) for one in given.values()],
        "undertrained_ids": list(again.values()),
    }
    names = [*run_names(settings).values()]
    models = [model_folder(settings, name) for name in (*names, FLOOR)]

    def plan() -> list[RunPlan]:
        planned: list[RunPlan] = []
        floor: list[RunPlan] = []
        for name, files in sources.items():
            origin = origin_of(files, tokenizer=settings.tokenizer)
            tokens = tokenised(launch, settings, name, files, origin, given[name])
            old, new = Vocabulary(files.tokenizer), Vocabulary(tokens.tokenizer)
            rows = files.config.get_text_config().vocab_size
            extends = not (given[name] or settings.vocab)
            change = Change(old, new, rows, again[name], extends=extends)
            data = Sequences(tokens, settings, causal=files.is_decoder)
            source = SourceModel(
                name, files, origin, change, data, settings, launch, tagging, trains=trains
            )
            planned += source.runs()
            if settings.floor and len(names) > 1 and not floor and not change.is_partial:
                floor = [source.floor()]
        return planned + floor

    return launch.train(launch.folder("adapt", manifest, models), plan)


def _longest(files: Files) -> int:
    return Network(outline(files.config), files.tokenizer, decoder=files.is_decoder).max_tokens
