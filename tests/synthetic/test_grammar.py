import random

import pytest
import torch
from scipy import stats

from tests.synthetic.runs import by_rule, grammar_of, parse


def random_grammar(seed):
    rng = random.Random(seed)
    vocab = 2 * rng.choice([10, 17, 53, 200, 1001])
    return grammar_of(
        vocab, rng.choice([0, 0.5, 1.0001, 1.5, 3]), rng.choice([0, 0.1, 0.5, 1]), seed
    )


@pytest.mark.parametrize("seed", range(25))
def test_every_sentence_obeys_the_grammar(seed):
    grammar = random_grammar(seed)
    for sentence in grammar.batches(range(3), 100).flatten(0, 1).tolist():
        noun, adjective = parse(grammar, sentence)
        assert sentence[4:] == by_rule(noun, adjective, sentence[3])
        assert 0 <= noun < grammar.vocab and 0 <= adjective < grammar.vocab
        assert noun < grammar.ranks or grammar.ambiguous[noun - grammar.ranks]
        assert adjective >= grammar.ranks or grammar.ambiguous[adjective]


@pytest.mark.parametrize("alpha", [0, 1.2])
def test_ranks_follow_the_zipf_law(alpha):
    grammar = grammar_of(400, alpha, 0.1, 0)
    sentences = grammar.batches(range(100), 1000).flatten(0, 1)
    nouns = torch.where(sentences[:, 0] == grammar.copula, sentences[:, 2], sentences[:, 0])
    counts = (nouns % 200).bincount(minlength=200).numpy()

    def fit(skew):
        law = torch.arange(1, 201).double() ** -skew
        return stats.chisquare(counts, (law / law.sum() * len(nouns)).numpy()).pvalue

    assert fit(alpha) > 0.001
    assert fit(alpha + 0.05) < 1e-6
    swapped = nouns[grammar.ambiguous[nouns % 200]] >= 200
    for coin in (swapped, sentences[:, 0] == grammar.copula, sentences[:, 3] == nouns):
        assert coin.float().mean() == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize("seed", range(10))
def test_ambiguity_marks_its_share_of_each_mass_bin(seed):
    alpha = random.Random(seed).uniform(0, 2)
    grammar = grammar_of(1000, alpha, 0.3, seed)
    weights = [rank**-alpha for rank in range(1, 501)]
    bins = [[] for _ in range(10)]
    for rank in range(500):
        bins[int(10 * sum(weights[:rank]) / sum(weights))].append(rank)
    for members in bins:
        assert grammar.ambiguous[members].sum() == round(0.3 * len(members))


def test_a_step_decides_its_batch():
    grammar = grammar_of(200, 1.2, 0.1, 3)
    assert torch.equal(grammar.batches(range(10), 8)[7], grammar.batches(range(7, 8), 8)[0])
    assert not torch.equal(
        grammar.batches(range(1), 8), grammar_of(200, 1.2, 0.1, 4).batches(range(1), 8)
    )


@pytest.mark.parametrize("causal", [False, True])
def test_no_position_sees_its_own_answer(causal):
    grammar = grammar_of(200, 0, 0, 0)
    inputs = grammar.inputs(torch.arange(7), causal=causal).tolist()
    assert inputs == ([201, 0, 1, 2, 3, 4, 5] if causal else [0, 1, 2, 3, 201, 201, 201])


@pytest.mark.parametrize("alpha", [0, 1.5])
def test_training_never_shows_the_head_and_tail_pairs(alpha):
    grammar = grammar_of(100, alpha, 0.1, 0)
    shown = {parse(grammar, row) for row in grammar.batches(range(1), 60_000)[0].tolist()}
    sets = grammar.sets(200)
    for name in ("head", "tail"):
        assert not shown & {parse(grammar, row) for row in sets[name].tolist()}
    assert shown & {parse(grammar, row) for row in sets["decile_0"].tolist()}
