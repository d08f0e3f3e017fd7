"""Scores, prompts and reliance, each against a known truth or a slow reference."""

import random
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy

from dualprocess.auditing import passages as passages_module
from dualprocess.auditing.kinds import token_kinds
from dualprocess.auditing.passages import PER_TOKEN, Passages
from dualprocess.auditing.reliance import chosen_tokens, reliance
from dualprocess.auditing.row_scores import row_scores
from dualprocess.auditing.settings import TokensSettings
from dualprocess.auditing.verdicts import verify
from dualprocess.corpora.documents import Document
from dualprocess.models import copying
from dualprocess.models.network import Unseen
from tests.auditing import symbols
from tests.auditing.symbols import KEPT_OUT


def passages_of(lines, length=8, causal=True, **options):
    documents = [Document(Path(), 1, line) for line in lines]
    return Passages(documents, symbols.tokenizer(), length=length, causal=causal, seed=0, **options)


@pytest.mark.parametrize("padding", [0, 4])
@pytest.mark.parametrize(
    ("family", "tied"), [("gpt2", True), ("llama", False), ("bert", True), ("bert", False)]
)
def test_tokens_kept_out_of_training_score_worst(family, tied, padding):
    rows = 120 + padding
    network = symbols.network(family, steps=60, tie_word_embeddings=tied, vocab_size=rows)
    scores, basis = row_scores(network, token_kinds(network.tokenizer, rows))
    assert sorted(np.argsort(-scores[3:120])[: len(KEPT_OUT)] + 3) == KEPT_OUT
    assert ("padding rows" in basis, "input row's norm" in basis) == (bool(padding), not tied)


@pytest.mark.parametrize("family", ["llama", "bert"])
def test_batched_prompts_agree_with_one_token_at_a_time(family):
    network = symbols.network(family, initializer_range=0.4, tie_word_embeddings=True)

    def chances(token):
        for before, after in copying._prompts(network):
            ids = [token if one == copying._TOKEN else one for one in before]
            at, ids = len(ids), ids + ([0, *after] if family == "bert" else [0, 0, 0])
            if family == "bert":
                ids[at] = network.tokenizer.mask_token_id
                yield network.model(torch.tensor([ids])).logits[0, at].softmax(0)[token]
                continue
            for place in range(at, at + 3):
                odds = network.model(torch.tensor([ids[:place]])).logits[0, -1].softmax(0)
                ids[place] = int(odds.argmax())
                yield odds[token]

    tokens = list(range(3, 120))
    with torch.no_grad():
        wanted = [bool(max(chances(token)) >= 10 / 120) for token in tokens]
    assert copying.can_repeat(network, tokens).tolist() == wanted and len(set(wanted)) == 2


def test_a_choice_among_a_list_agrees_with_one_prompt_at_a_time():
    network = symbols.network("llama", initializer_range=0.4, tie_word_embeddings=True)
    lists = [np.random.default_rng(seed).permutation(100)[:4].tolist() for seed in range(60)]
    right = 0
    for number, tokens in enumerate(lists):
        cut = 1 + number % 3
        logits = network.model(torch.tensor([tokens + tokens[:cut]])).logits[0, -1]
        right += int(logits[tokens].argmax()) == cut
    assert 0 < right < 60 and copying.copied_share(network, lists) == right / 60


@pytest.mark.parametrize("failing", [[5, 6], range(0, 120, 3)])
def test_nothing_is_verified_unless_the_control_repeats(monkeypatch, failing):
    monkeypatch.setattr(
        "dualprocess.auditing.verdicts.can_repeat", lambda _, ids, __: ~np.isin(ids, failing)
    )
    settings = TokensSettings(model="m", verify=10, quiet=True)
    found = verify(None, np.linspace(0.5, 0, 120), np.arange(3, 120), settings)
    if len(failing) > 2:
        assert not found.verified and 50 < found.controls_repeated < 80
    else:
        assert (found.suspects, found.controls) == (list(range(3, 13)), 100)
        assert [token for token, failed in found.verified.items() if failed] == failing


def test_counts_are_exact_and_samples_bounded_however_the_text_is_split(monkeypatch):
    draw, words = random.Random(0), [*symbols.WORDS[5:40], "new"]
    weights = [1 / rank**2 for rank in range(1, len(words) + 1)]
    lines = [" ".join(draw.choices(words, weights, k=draw.randint(1, 30))) for _ in range(200)]
    whole = passages_of(lines)
    monkeypatch.setattr(passages_module, "_CHARACTERS_AT_A_TIME", 300)
    parts = passages_of(lines)
    counts = Counter(sum(symbols.tokenizer()(lines)["input_ids"], []))  # noqa: RUF017
    assert parts.counts.tolist() == [counts[token] for token in range(120)]
    assert whole.digest == parts.digest and len(parts.of(8)) == PER_TOKEN
    for token in range(120):
        assert [*map(list, parts.of(token))] == [*map(list, whole.of(token))]
        assert all(token in passage[:-1] for passage in parts.of(token))
    chosen = chosen_tokens(whole, np.arange(3, 120), 4, 0)
    assert [len(str(counts[token])) for token in chosen] == [4, 3, 2, 1]


@pytest.mark.parametrize("family", ["llama", "bert"])
def test_reliance_is_the_loss_that_editing_the_row_adds(family):
    network = symbols.network(family, initializer_range=0.3, tie_word_embeddings=False)
    unseen, table = Unseen(network, 0.5, 0), network.embeddings.weight
    lines = ["w10 w9 w11 w9 w12 w13", "w9 w14 w15", "w16 w17"]
    found = reliance(network, passages_of(lines, causal=network.decoder), [9, 16], unseen)

    def loss(ids, hidden):
        ids = torch.tensor(ids)
        if network.decoder:
            return cross_entropy(network.model(ids[None]).logits[0, :-1], ids[1:], reduction="sum")
        logits = network.model(ids.index_fill(0, torch.tensor(hidden), 2)[None]).logits[0]
        return cross_entropy(logits[hidden], ids[hidden], reduction="sum")

    with torch.no_grad():
        before = loss([10, 9, 11, 9, 12, 13], [2]) + loss([9, 14, 15], [1])
        table[9] = unseen(torch.tensor([9]))
        added = loss([10, 9, 11, 9, 12, 13], [2]) + loss([9, 14, 15], [1]) - before
    assert found[9] == pytest.approx(added.item() / 3, abs=1e-5) and abs(added) > 0.01


def test_reliance_is_the_same_wherever_the_logits_lie():
    """gpt2's lie near -100, where a random output row would take every softmax."""
    network = symbols.network("gpt2", initializer_range=0.4, tie_word_embeddings=False)
    text = [Document(Path(), 1, " ".join(network.tokenizer.convert_ids_to_tokens(range(3, 20))))]
    passages = Passages(text, network.tokenizer, length=16, causal=True, seed=0)
    norm, head = network.model.transformer.ln_f, network.model.lm_head
    norm.weight.data[0], norm.bias.data[0], found = 0, 10, []
    for shift in (0, -10):
        head.weight.data[:, 0] = shift
        found.append(reliance(network, passages, [4, 5], Unseen(network, None, 0)))
    assert found[0] == pytest.approx(found[1], abs=1e-3) and all(found[0].values())
