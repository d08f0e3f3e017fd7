"""What `pretrain --new-tokens` does differently: its tokenizer, its model and its run."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
import torch

from ...corpora.documents import Document
from ...forgetting.aliasing import MATCHED
from ...integrations.transformers import ForgettingCallback
from ...models.open_model import OpenModel
from .. import runs, starting
from ..data.line_batches import LineSequences, training_end
from ..data.token_store import Texts
from ..data.vocabulary import symbol_tokenizer
from ..samples import open_samples
from ..settings import PretrainSettings
from .open_scores import OpenEvaluator

_RANKED_ALIASES = 32  # Repeats of a lower rank are rare, and share the last one.


def tokenizer_key(settings: PretrainSettings) -> list[Any]:
    """All that decides the tokenizer, apart from the text."""
    return ["numbered", settings.vocab, _spare(settings), settings.eval_size, settings.length]


def new_tokenizer(texts: Texts, settings: PretrainSettings) -> Any:
    """From the training symbols alone, so that those of the held-out end can be new."""
    documents = texts.documents("train")
    if "dev" not in texts.parts:
        documents = split_documents(texts, settings, held_out=False)
    return symbol_tokenizer(documents, settings.vocab, causal=True, spare=_spare(settings))


def split_documents(
    texts: Texts, settings: PretrainSettings, *, held_out: bool
) -> Iterator[Document]:
    """The lines before or after the place where the held-out end of the text begins."""
    sizes = np.fromiter((len(one.symbols()) for one in texts.documents("train")), np.int64)
    left = training_end(sizes, settings)
    for document in texts.documents("train"):
        symbols = document.symbols()
        if own := symbols[left:] if held_out else symbols[:left]:
            yield document._replace(text=" ".join(own), items=tuple(own))
        left = max(left - len(symbols), 0)


def new_model(config: Any, settings: PretrainSettings, device: torch.device, data: Any) -> Any:
    body = starting.new_model(config, data.tokenizer, settings, device)
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed((settings.seed + 1) % 2**63)
        return OpenModel(body, data.reading)


def pretraining(
    settings: PretrainSettings, texts: Texts, model: Any, data: Any
) -> list[runs.LanguageRun]:
    """Named by its treatment of new tokens, and by its forgetting if it has any."""
    (run,) = runs.pretraining(settings, model, data)
    name = f"{settings.new_tokens}-{run.name}".removesuffix("-vanilla")
    row = run.row | {"hidden_share": round(data.hidden_share, 6)}
    if settings.new_tokens != "alias":
        row["alias_order"] = None
    run = replace(
        run,
        name=name,
        row=row,
        loss=lambda model, batch: model(batch),
        evaluator=OpenEvaluator,
        samples=partial(_samples, settings, texts),
        facts={**run.facts, "reading": asdict(data.reading)},
    )
    if settings.new_tokens == "rows":
        run = replace(run, own_callbacks=[_fresh_rows(run, data, settings)])
    return [run]


def _samples(settings: PretrainSettings, texts: Texts, model: Any, data: LineSequences) -> Any:
    """The tokens on disk lack the names of new symbols, so the held-out text is read again."""
    held_out = split_documents(texts, settings, held_out=True)
    documents = texts.documents("dev") if "dev" in texts.parts else held_out
    lines = [one.symbols()[: settings.length] for one in islice(documents, settings.eval_size)]
    return open_samples(model, data, lines, settings.length)


def _fresh_rows(run: runs.LanguageRun, data: LineSequences, settings: PretrainSettings) -> Any:
    """The spare rows are drawn anew at every step, so that nothing is ever learned in them."""
    others: Iterable[int] = set(range(len(data.tokenizer))) - set(data.reading.spare)
    std = run.method.last_std(settings.steps, run.std)
    return ForgettingCallback(every=1, std=std, keep=others, seed=settings.seed)


def _spare(settings: PretrainSettings) -> int:
    if settings.new_tokens in ("alias", "copy") and settings.alias_order in MATCHED:
        return min(_RANKED_ALIASES, settings.length)
    return settings.length if settings.new_tokens in ("alias", "rows") else 0
