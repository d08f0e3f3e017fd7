"""`adapt`: from trained models and new text to models of that text, with a report."""

from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from ..common.settings import absent_values, changed, recorded
from ..models.loading import Files, load_tokenizer, signature
from ..models.network import Network
from ..results import Results
from ..results.writer import ResultsWriter
from ..training import starting
from ..training.data import vocabulary
from ..training.data.batches import Sequences
from ..training.data.token_store import Survey, Texts, tokenise
from ..training.model_config import outline
from ..training.running import Planned, begin, carry_out, is_quiet, say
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
    place, texts = begin(settings, device)
    added = inputs.tokens_to_add(settings.add_tokens) if settings.add_tokens else []
    sources = {}
    for name in settings.models:
        say(settings, f"Loading {name}.")
        sources[name] = starting.pretrained_files(name, None, allow_pickle=settings.allow_pickle)
    check_kinds(sources, settings)
    if not changed(settings, ["length"]):
        settings = replace(settings, length=min(settings.length, *map(_longest, sources.values())))
    given = {name: _given_tokenizer(settings, files, added) for name, files in sources.items()}
    again = {
        name: inputs.undertrained(settings.undertrained, files) if settings.undertrained else []
        for name, files in sources.items()
    }
    survey = texts.survey(Path(out))
    digests = {name: one and vocabulary.digest(one) for name, one in given.items()}
    manifest |= {
        "length": settings.length,
        "text_digest": survey.digest,
        "weights_digest": [signature(files.weights.parent) for files in sources.values()],
        "tokenizer_digest": list(digests.values()),
        "undertrained_ids": list(again.values()),
    }
    names = [*run_names(settings).values()]
    folder = ResultsWriter(
        out,
        kind="adapt",
        settings=manifest,
        absent=absent_values(settings),
        device=str(place),
        also=[model_folder(settings, name) for name in (*names, FLOOR)],
    )

    def plan() -> list[Planned]:
        planned: list[Planned] = []
        floor: list[Planned] = []
        for name, files in sources.items():
            causal = files.is_decoder
            key = digests[name] or [settings.symbols, settings.vocab, causal]
            make = partial(_tokenizer, given[name], settings, texts, survey, causal)
            tokens = tokenise(texts, survey, key, make, folder, quiet=is_quiet(settings))
            old, new = Vocabulary(files.tokenizer), Vocabulary(tokens.tokenizer)
            change = Change(old, new, files.config.get_text_config().vocab_size, again[name])
            data = Sequences(tokens, settings, causal=causal)
            own: dict[str, Any] = {"tagging": tagging, "out": folder.path, "device": place}
            source = SourceModel(name, files, change, data, settings, **own)
            planned += source.runs()
            if settings.floor and names[1:] and not floor and not change.is_partial:
                floor = [source.floor()]
        return planned + floor

    return carry_out(plan, folder, settings, place)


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


def _tokenizer(
    given: Any, settings: AdaptSettings, texts: Texts, survey: Survey, causal: bool
) -> Any:
    if given is not None:
        return given
    say(settings, "Training a tokenizer.")
    if settings.symbols:
        return vocabulary.symbol_tokenizer(texts.documents("train"), settings.vocab, causal=causal)
    return vocabulary.subword_tokenizer(texts.sample(survey), settings.vocab, causal=causal)
