"""A treatment of new tokens gives `pretrain` its tokenizer, batches, model and scores."""

from dataclasses import asdict, replace
from functools import partial
from itertools import islice
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from ...common.errors import InputError
from ...forgetting.aliasing import Aliased, Order
from ...models.loading import load_tokenizer
from ...models.open_model import OpenModel
from ...models.predictions import Batch
from .. import starting
from ..data import vocabulary
from ..data.batches import Sequences
from ..data.line_batches import LineSequences
from ..launch import MUCH_UNKNOWN, Launch
from ..plan import Model, RunPlan, Stage
from ..settings import PretrainSettings
from .scores import OpenEvaluator, open_samples

RANKED_ALIASES = 32  # Repeats of a lower rank are rare, and share the last alias.


class ClosedVocabulary:
    """The treatment without `--new-tokens`: packed sequences and a stock model."""

    def __init__(self, settings: PretrainSettings, launch: Launch, *, causal: bool) -> None:
        if settings.new_tokens and not causal:
            raise InputError("--new-tokens needs --symbols and --causal")
        self.settings, self.launch, self.causal = settings, launch, causal
        self.given = None
        if settings.tokenizer:
            self.given = load_tokenizer(settings.tokenizer)
            starting.check_tokenizer(self.given, settings.tokenizer, causal=causal)

    def tokenizer(self) -> PreTrainedTokenizerBase:
        if self.given is not None:
            return self.given
        self.launch.say("Training a tokenizer.")
        settings, texts = self.settings, self.launch.texts
        if settings.symbols:
            documents = texts.documents("train")
            return vocabulary.symbol_tokenizer(documents, settings.vocab, causal=self.causal)
        return vocabulary.subword_tokenizer(texts.sample(), settings.vocab, causal=self.causal)

    def data(self) -> Sequences:
        settings = self.settings
        digest = None if self.given is None else vocabulary.digest(self.given)
        key = [digest, settings.symbols, settings.vocab, self.causal]
        data = Sequences(self.launch.tokens(key, self.tokenizer), settings, causal=self.causal)
        if settings.symbols and (share := data.unseen_share()) > MUCH_UNKNOWN:
            self.launch.say(
                f"Warning: {share:.0%} of the held-out symbols are new to this model, which cannot "
                "predict them. With --causal --new-tokens copy it can."
            )
        return data

    def model(self, body: PreTrainedModel, data: Sequences) -> Model:
        return body

    def amended(self, run: RunPlan) -> RunPlan:
        return run


class OpenTreatment(ClosedVocabulary):
    """What every `--new-tokens` shares: a sequence is one line, and its new symbols are renamed."""

    def spare(self) -> int:
        """How many rows the tokenizer sets aside for new symbols."""
        return 0

    def order(self) -> Order:
        return "recent"

    def tokenizer(self) -> PreTrainedTokenizerBase:
        documents = self.launch.texts.documents("train")
        size = self.settings.vocab
        return vocabulary.symbol_tokenizer(documents, size, causal=True, spare=self.spare())

    def data(self) -> LineSequences:
        settings = self.settings
        key = ["numbered", settings.vocab, self.spare(), settings.eval_size, settings.length]
        tokens = self.launch.tokens(key, self.tokenizer, vocabulary.numbering_encoder)
        return LineSequences(tokens, settings, self.order(), self.example)

    def example(self, tokens: Tensor, real: Tensor, aliased: Aliased) -> Batch:
        """A batch from lines of true ids, the places that are `real`, and the lines renamed."""
        return {"input_ids": aliased.input_ids[:, :-1], "labels": aliased.labels[:, 1:]}

    def model(self, body: PreTrainedModel, data: Sequences) -> OpenModel:
        assert isinstance(data, LineSequences)
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed((self.settings.seed + 1) % 2**63)
            return OpenModel(body, data.vocabulary)

    def amended(self, run: RunPlan) -> RunPlan:
        """The run, with this treatment's loss and tests, and named by it and by any forgetting."""
        data = run.data
        assert isinstance(data, LineSequences)
        return replace(
            run,
            name=f"{self.settings.new_tokens}-{run.name}".removesuffix("-vanilla"),
            row=run.row | {"hidden_share": round(data.hidden_share, 6), "alias_order": None},
            stages=[OpenStage(**vars(stage)) for stage in run.stages],
            evaluator=lambda model, say: OpenEvaluator(model, data),
            samples=partial(self._samples, data),
            facts=lambda step: {**run.facts(step), "reading": asdict(data.vocabulary)},
        )

    def _samples(self, data: LineSequences, model: OpenModel) -> dict[str, Any]:
        """The tokens on disk lack the names of new symbols, so the held-out text is read again."""
        length, count = self.settings.length, self.settings.eval_size
        texts = self.launch.texts
        documents = islice(texts.documents("dev", window=texts.window), count)
        return open_samples(model, data, documents, length)


class OpenStage(Stage):
    def loss(self, model: nn.Module, batch: Batch) -> Tensor:
        return model(batch)
