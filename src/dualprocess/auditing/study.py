"""`tokens`: every token of a model, or of a series of checkpoints, into a results folder."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import torch
from transformers import AutoModelForCausalLM, PreTrainedConfig, TokenizersBackend

from ..common.devices import advising_on_memory, resolve_device
from ..common.errors import InputError
from ..common.progress import Progress
from ..common.settings import absent_values, recorded
from ..corpora.corpus import Corpus
from ..models.checkpoint_walk import first_sound, local_signature, refuse_changed, working_on
from ..models.encoding import framing
from ..models.loading import (
    Files,
    Unusable,
    check_weights_fit,
    is_decoder,
    load,
    load_model,
    outline,
    signature,
)
from ..models.network import Network, NotFinite, Unseen
from ..models.open_model import OpenModel
from ..models.open_network import OpenNetwork, is_open
from ..models.series import Checkpoint, find_checkpoints
from ..results.folder_format import Metric
from ..results.token_files import KEEP, LOOKS_UNUSED, TABLE, mend_keep, read_tokens, write_tokens
from ..results.writer import ResultsWriter
from . import verdicts
from .kinds import TokenKinds, token_kinds
from .page.saved import note
from .passages import Passages
from .reliance import affordable, bands, chosen_tokens, reliance
from .row_scores import row_scores
from .settings import TokensSettings

_KIND = "tokens"
_EXAMPLES, _AROUND = 20, 8


@advising_on_memory("choose a smaller model, a lower --length, or another --device")
def tokens(
    settings: TokensSettings, *, out: str | PathLike[str], device: str = "auto"
) -> pd.DataFrame:
    """Write `tokens.csv`, `keep.txt` and the report into `out`, and return a row per token.

    Of a series, the rows are those of its last sound checkpoint. Each checkpoint is saved as it
    ends, so the same call on the same folder goes on from there.
    """
    checkpoints = find_checkpoints([settings.model], settings.model_seeds, settings.model_steps)
    latest_first = checkpoints[::-1]
    if len(seeds := sorted({one.seed or 0 for one in latest_first})) > 1:
        raise InputError(f"{settings.model} has the seeds {seeds}; choose one with --model-seeds")
    place = resolve_device(device)
    corpus = Corpus(settings, hold_out=False, quiet=settings.quiet) if settings.text else None
    look = partial(outline, tokenizer=settings.tokenizer, allow_pickle=settings.allow_pickle)
    config, tokenizer = first_sound(latest_first, look)
    check_weights_fit(settings.model, config, place)
    passages = _read(corpus, config, tokenizer, settings) if corpus else None
    manifest = {**recorded(settings), "text_digest": passages and passages.digest}
    with ResultsWriter(
        out,
        kind=_KIND,
        settings=manifest,
        absent=absent_values(settings),
        device=str(place),
        also=(TABLE, KEEP),
    ) as writer:
        _Auditor(settings, passages, writer, place).run(latest_first)
        audit = read_tokens(out)
        mend_keep(writer.path, audit)
        return audit


def _read(
    corpus: Corpus, config: PreTrainedConfig, tokenizer: TokenizersBackend, settings: TokensSettings
) -> Passages:
    positions = getattr(config.get_text_config(), "max_position_embeddings", None) or 0
    # RoBERTa counts positions from 2.
    room = positions - sum(map(len, framing(tokenizer))) - 2 if positions > 0 else settings.length
    with Progress("Counting the text's characters", None, quiet=settings.quiet) as progress:
        return Passages(
            corpus.documents("train"),
            tokenizer,
            length=min(settings.length, max(room, 2)),
            causal=is_decoder(config),
            numbered=is_open(config),
            seed=settings.seed,
            advance=progress.advance,
        )


class _Auditor:
    def __init__(
        self,
        settings: TokensSettings,
        passages: Passages | None,
        writer: ResultsWriter,
        device: torch.device,
    ) -> None:
        self._settings, self._passages, self._writer = settings, passages, writer
        self._device = device
        self._say = Progress("", 0, quiet=settings.quiet).note
        self._note: dict[str, Any] = note(writer.path) | {"gaps": {}}
        self._vocabulary: TokenKinds | None = None

    def run(self, latest_first: Sequence[Checkpoint]) -> None:
        listed = False
        for checkpoint in latest_first:
            try:
                if not self._is_done(checkpoint, needs_list=not listed):
                    self._examine(checkpoint, with_list=not listed)
                listed = True
            except Unusable as gap:
                if not checkpoint.in_series:
                    raise
                self._say(f"warning: skipped: {gap}")
                self._note["gaps"][checkpoint.source] = str(gap)
        self._writer.write_note(_KIND, self._note)
        if not listed:
            first = next(iter(self._note["gaps"].values()))
            raise InputError(f"none of the {len(latest_first)} checkpoints could be read: {first}")

    def _is_done(self, checkpoint: Checkpoint, needs_list: bool) -> bool:
        if not self._writer.metrics(checkpoint.source):
            return False
        out = self._writer.path
        refuse_changed(checkpoint, self._note["signatures"].get(checkpoint.source), out)
        is_listed = self._note.get("table", {}).get("source") == checkpoint.source
        return not needs_list or (is_listed and (out / TABLE).exists())

    def _examine(self, checkpoint: Checkpoint, with_list: bool) -> None:
        settings, name, out = self._settings, checkpoint.source, self._writer.path
        with working_on(
            checkpoint, out, tokenizer=settings.tokenizer, allow_pickle=settings.allow_pickle
        ) as (files, _):
            network, predicts = _load(files, self._device)
            audit, basis = self._scored(network)
            if self._passages:
                self._add_text(audit, self._passages, network if predicts else None, name)
            if with_list:
                facts = {"source": name, "basis": basis, "predicts": predicts}
                facts["weights_digest"] = signature(files.weights.parent)
                self._list(audit, network, facts)
            fingerprint = network.fingerprint() if checkpoint.in_series else None
        self._note["signatures"][name] = local_signature(checkpoint)
        self._writer.write_note(_KIND, self._note)
        row = {"model": checkpoint.model, "step": checkpoint.step, "fingerprint": fingerprint}
        metrics = (Metric(checkpoint.step or 0, None, *pair) for pair in _metrics(audit))
        self._writer.set_run(name, row, metrics)
        self._writer.flush()

    def _scored(self, network: Network) -> tuple[pd.DataFrame, str]:
        rows = network.embeddings.num_embeddings
        if self._vocabulary is None or len(self._vocabulary.texts) != rows:
            self._vocabulary = token_kinds(network.tokenizer, rows)
        if len(self._vocabulary.ids("ordinary")) < 2:
            raise InputError("the model has rows for fewer than two of the tokenizer's own tokens")
        scores, basis = row_scores(network, self._vocabulary)
        if not np.isfinite(scores).all():
            raise NotFinite
        columns = {
            "id": np.arange(rows),
            "token": self._vocabulary.texts,
            "kind": self._vocabulary.kinds,
            "score": scores.astype(float).round(5),
            "verified": pd.array([None] * rows, "Int64"),
        }
        return pd.DataFrame(columns), basis

    def _add_text(
        self, audit: pd.DataFrame, passages: Passages, network: Network | None, title: str
    ) -> None:
        """Add the text's counts to `audit`, and reliance if a `network` predicts."""
        settings, found = self._settings, {}
        if (highest := int(passages.counts.nonzero()[0][-1])) >= len(audit):
            raise InputError(
                f"the tokenizer does not fit the model: the text gives token {highest:,}, and the "
                f"model has {len(audit):,}"
            )
        if network:
            most = (
                affordable(network, passages.length)
                if settings.measure is None
                else settings.measure
            )
            allowed = audit["id"][audit["kind"] != "special"].to_numpy()
            chosen = chosen_tokens(passages, allowed, most, settings.seed)
            unseen = Unseen(network, settings.unseen_std, settings.seed)
            with Progress(f"{title}: replacing rows", 1, quiet=settings.quiet) as progress:
                found = reliance(network, passages, chosen, unseen, progress.advance)
        readable = pd.Series(passages.readable).reindex(audit.index, fill_value=0)
        audit["count"] = pd.Series(passages.counts).reindex(audit.index, fill_value=0)
        audit["reliance"] = audit["id"].map(found).astype(float).round(5)
        audit["loss_change"] = (audit["reliance"] * readable / readable.sum()).round(10)

    def _list(self, audit: pd.DataFrame, network: Network, facts: dict[str, Any]) -> None:
        """Verify the worst tokens, and write every token's row."""
        checked = verdicts.Verification({}, [], 0, 0)
        if facts["predicts"]:
            ordinary = audit["id"][audit["kind"] == "ordinary"].to_numpy()
            checked = verdicts.verify(network, audit["score"].to_numpy(), ordinary, self._settings)
        audit["verified"] = audit["id"].map(checked.verified).astype("Int64")
        audit["undertrained"] = verdicts.undertrained(audit, checked.suspects)
        audit["keep"] = verdicts.spared(audit, self._settings.keep_mass)
        write_tokens(self._writer.path, audit)
        self._note["rows"] = len(audit)
        self._note["table"] = facts | {
            "suspects": len(checked.suspects),
            "confirmed": sum(checked.verified[token] for token in checked.suspects),
            "controls": checked.controls,
            "controls_repeated": checked.controls_repeated,
            "unknown": network.tokenizer.unk_token_id,
            "examples": list(self._examples(audit)),
        }

    def _examples(self, audit: pd.DataFrame) -> Iterator[dict[str, Any]]:
        """The text around a use of each of the commonest undertrained tokens."""
        if not self._passages:
            return
        met = audit[audit["undertrained"] & (audit["count"] > 0)]
        for token in met.nlargest(_EXAMPLES, "count")["id"].tolist():
            before, after = self._passages.around(token, _AROUND)
            yield {"id": token, "before": before, "after": after}


def _load(files: Files, device: torch.device) -> tuple[Network, bool]:
    """The model, and whether it predicts tokens. Without that head it can still be scored."""
    if is_open(files.config):
        body = load_model(files, AutoModelForCausalLM, device, adds_copy_head=True)
        model = OpenModel.restore(body, files.tokenizer, files.weights.parent)
        return OpenNetwork(model, files.tokenizer), True
    if files.is_decoder or files.tokenizer.mask_token_id is not None:
        with suppress(Unusable):
            return load(files, device, with_head=True), True
    return load(files, device), False


def _metrics(audit: pd.DataFrame) -> Iterator[tuple[str, float]]:
    """What can be followed through a series."""
    ordinary = audit[audit["kind"] == "ordinary"]
    yield "looks_unused", float((ordinary["score"] >= LOOKS_UNUSED).sum())
    if "count" not in audit:
        return
    textual = audit[audit["kind"].isin(["ordinary", "byte"])]
    for number, band in textual.groupby(bands(textual["count"].to_numpy())):
        found = {
            "score": band["score"].median(),
            "measured": band["reliance"].count(),
            "reliance": band["reliance"].mean(),
            "reliance_error": band["reliance"].sem(),
        }
        for name, value in found.items():
            if pd.notna(value):
                yield f"band_{number}_{name}", round(float(value), 6)
