"""The structural probes' scores against SciPy, and their fit on a planted geometry."""

import numpy as np
import pytest
import torch
from scipy.sparse.csgraph import minimum_spanning_tree, shortest_path
from scipy.stats import spearmanr

from dualprocess import InputError
from dualprocess.corpora.treebanks.sentence import Sentence
from dualprocess.probing.fitting import tree_scores as trees
from dualprocess.probing.settings import ProbeSettings
from dualprocess.probing.tasks.base import Split
from dualprocess.probing.tasks.structural import Structural, structural_task
from tests.probing import tiny


def random_heads(draw, length):
    order = draw.permutation(length)
    heads = np.zeros(length, int)
    for rank, word in enumerate(order[1:], 1):
        heads[word] = order[draw.integers(rank)] + 1
    return tuple(heads.tolist())


@pytest.mark.parametrize("seed", range(10))
def test_scores_agree_with_scipy(seed):
    draw = np.random.default_rng(seed)
    heads = random_heads(draw, 12)
    edges = np.zeros((13, 13))
    edges[np.arange(1, 13), heads] = 1
    paths = shortest_path(edges, directed=False)
    assert (trees.distances(heads) == paths[1:, 1:]).all()
    assert (trees.depths(heads) == paths[0, 1:] - 1).all()

    noise = draw.uniform(0, 2, (3, 12, 12))
    predicted = paths[1:, 1:] + noise + noise.transpose(0, 2, 1)
    words = np.sort(draw.choice(12, 9, replace=False))
    correlations = trees.spearman(predicted, trees.distances(heads))
    for layer, found in enumerate(trees.right_edges(predicted, heads, words)):
        ends = minimum_spanning_tree(predicted[layer][np.ix_(words, words)]).nonzero()
        assert found == (paths[words[ends[0]] + 1, words[ends[1]] + 1] == 1).sum()
        wanted = spearmanr(predicted[layer, 4], paths[5, 1:]).statistic
        assert correlations[layer, 4] == pytest.approx(wanted)


def test_lengths_weigh_alike_and_punctuation_is_never_the_root():
    assert trees.mean_over_lengths([(5, np.ones(1))] * 9 + [(6, np.zeros(1))]) == [0.5]
    predicted = np.array([[2.0, 1.0, 0.0], [1.0, 2.0, 0.0]])
    assert trees.right_roots(predicted, (2, 0, 2), np.array([0, 1])).tolist() == [True, False]


@pytest.mark.parametrize(("name", "second"), [("depth", "depth_root"), ("dist", "dist_uuas")])
def test_a_planted_tree_is_found_in_its_layer_alone(planted, name, second):
    """With an axis per edge, squared norms are depths and squared distances are paths."""
    draw = np.random.default_rng(0)
    mixing = np.linalg.qr(draw.normal(size=(16, 16)))[0] * draw.uniform(0.1, 10, 16)
    sentences, by_text = [], {}
    for number in range(200):
        heads = random_heads(draw, draw.integers(3, 11))
        points = draw.normal(size=(len(heads), 2, 16))
        points[:, 1, :10] = 0
        points[:, 1, : len(heads)] = trees._ancestors(heads) * (np.array(heads) != 0)
        sentences.append(Sentence((str(number),) * len(heads), "dependencies", heads=heads))
        by_text[sentences[-1].words] = torch.tensor(points @ mixing)
    scores = Structural(name, sentences[:150], sentences[150:], 0).score(planted(by_text))
    assert scores[name][1] > 0.9 and scores[second][1] > 0.95
    assert scores[name][0] < 0.45 and scores[second][0] < 0.45
    assert scores[f"{name}_baseline"] < 0.45


def test_the_baseline_is_a_chain_and_a_sentence_with_a_lost_word_is_left_out(run_pass):
    chain = Sentence(("the", "bog", "is", "jig", "hat"), "dependencies", heads=(0, 1, 2, 3, 4))
    gappy = Sentence(("the", "\u200b", "is", "jig", "hat"), "dependencies", heads=(5, 5, 5, 5, 0))
    task = Structural("dist", [chain], [chain, gappy], 0)
    vectors = run_pass(tiny.network(), task.words())
    scores = task.score(vectors)
    assert (scores["dist_baseline"], scores["dist_uuas_baseline"]) == pytest.approx((1, 1))
    assert vectors.skipped["sentences left out of dist for a dropped word"] == 1


def test_sentences_too_short_to_score_are_refused():
    short = [Sentence(("a", "b"), "dependencies", heads=(0, 1))]
    with pytest.raises(InputError, match="5 to 50 words"):
        structural_task("depth", Split(short, short), ProbeSettings(models="m"))


def test_a_word_without_a_head_is_left_out_with_what_hangs_from_it(run_pass):
    words = ("the", "bog", "is", "jig", "hat", "the", "bog")
    gappy = Sentence(words, "dependencies", heads=(0, 1, None, 2, 3, 4, 6))
    split = Split([gappy], [gappy])
    task = structural_task("dist", split, ProbeSettings(models="m"))
    assert [one.positions for one in task.words()] == [[0, 1, 3, 5, 6]] * 2
    assert split.facts == {"unannotated_words": 4}
    scores = task.score(run_pass(tiny.network(), task.words()))
    assert scores["dist_uuas_baseline"] == 1  # What is left is a chain.
