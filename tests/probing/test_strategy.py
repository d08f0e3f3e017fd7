"""The strategy test, on vectors whose strategy is known."""

import random

import numpy as np
import pytest
import torch
from scipy.stats import ttest_1samp

from dualprocess import InputError
from dualprocess.corpora.treebanks.formats import read
from dualprocess.corpora.treebanks.sentence import Sentence
from dualprocess.probing.fitting.intervals import half_width
from dualprocess.probing.preparing import prepare
from dualprocess.probing.settings import ProbeSettings
from dualprocess.probing.tasks.strategy import word_lists
from tests.probing import tiny

TAGS = ("NOUN", "ADJ")


def tagged(*uses):
    """Sentences of one word from (word, tag, count)."""
    return [Sentence((word,), "dependencies", (tag,)) for word, tag, n in uses for _ in range(n)]


def task(corpora, **changes):
    return prepare(ProbeSettings(models="m", train=corpora, examples=60, **changes)).tasks[0]


def test_it_tells_weights_from_context(planted, corpora):
    """Layer 0 knows only which word it is; layer 1 only whether `is` comes next."""
    strategy = task(corpora)
    by_text = {}
    for text, _ in strategy.words():
        unseen = dict(text.swaps)
        known = [
            0 if place in unseen else (word in tiny.NOUNS) - (word in tiny.ADJECTIVES)
            for place, word in enumerate(text.words)
        ]
        before_verb = [word == "is" for word in (*text.words[1:], "")]
        by_text[text] = torch.tensor([known, before_verb]).T[..., None].repeat(1, 1, 32)
    scores = strategy.score(planted(by_text))
    for name in ("dev", "head", "tail"):
        assert scores[name].tolist() == [1, 1]
    for end in ("head", "tail"):
        assert scores[f"{end}_switch"].tolist() == [0, 1]
        assert scores[f"{end}_gain"].tolist() == [0, 0]
    assert scores["unseen"].tolist() == scores["unseen_subwords"].tolist() == [0.5, 1]
    assert 0.5 < scores["dev_baseline"] < 0.85
    by_word = scores["by word"].set_index(["set", "word"])
    assert by_word.loc["head_switch", ["layer_0", "layer_1"]].mean().tolist() == [0, 1]
    assert by_word.loc["head", "uses"].sum() == 120


def test_a_gains_interval_pairs_each_word_with_itself_at_layer_0(run_pass, corpora):
    strategy = task(corpora, list_size=4)
    scores = strategy.score(run_pass(tiny.network(), strategy.words()))
    words = scores["by word"].query("set == 'tail'")
    assert words["uses"].nunique() == 1
    gains = words["layer_2"] - words["layer_0"]
    reach = ttest_1samp(gains, 0).confidence_interval(1 - 0.05 / 3).high - gains.mean()
    reach = max(3 / len(words), np.nan_to_num(reach))
    found = [scores[f"tail_gain{end}"] for end in ("_low", "", "_high")]
    assert [by_layer[0] for by_layer in found] == [0, 0, 0]
    wanted = gains.mean() + reach * np.array([-1, 0, 1])
    assert [by_layer[2] for by_layer in found] == pytest.approx(wanted, abs=2e-3)


def test_a_probe_that_reads_only_position_passes_one_template_and_not_the_varied(planted, corpora):
    strategy, by_text = task(corpora), {}
    slots = {}
    for examples in strategy.sets.values():
        slots |= {text: places for (text, places), _ in examples if text.swaps}
    for text, _ in strategy.words():
        is_noun = [word in tiny.NOUNS for word in text.words]
        if text in slots:
            is_noun = [place == min(slots[text]) for place in range(len(text.words))]
        by_text[text] = torch.tensor(is_noun)[:, None, None].repeat(1, 1, 32)
    scores = strategy.score(planted(by_text))
    assert scores["unseen"] == 1 and scores["unseen_low"] > 0.9
    assert scores["unseen_varied"] == 0.5 and scores["unseen_varied_low"] < 0.25


def test_intervals_are_students_over_groups_and_hold_for_the_best_layer():
    draw = np.random.default_rng(0)
    groups, misses = np.arange(240) % 12, 0
    for _ in range(200):
        hits = draw.random((7, 240)) < draw.uniform(0.3, 0.7, (7, 12))[:, groups]
        reach = half_width(hits, groups)
        misses += (abs(hits.mean(1) - 0.5) > reach).any()
    assert misses <= 0.08 * 200
    theirs = ttest_1samp(hits[0].reshape(-1, 12).mean(0), 0).confidence_interval(1 - 0.05 / 7)
    assert 2 * reach[0] == pytest.approx(theirs.high - theirs.low)


def test_the_sets_fill_every_template_and_follow_the_seed(corpora):
    options = {"templates": ("<adj> ist das <noun>!", "Ein <adj> <noun>"), "tags": ("NN", "JJ")}
    sets = task(corpora, **options).sets
    (first, labels), (second, _) = sets["head"][:2]
    adjective, *middle, noun, mark = first.text.words
    assert (middle, mark, first.positions, labels) == (["ist", "das"], "!", [3, 0], ("NN", "JJ"))
    assert noun in tiny.NOUNS and adjective in tiny.ADJECTIVES
    assert sets["head_switch"][0].words.text.words == (noun, "ist", "das", adjective, "!")
    assert (second.text.words[0], second.positions) == ("Ein", [2, 1])
    numbers = [number for one in sets["unseen"] for _, number in one.words.text.swaps]
    assert len(set(numbers)) == 120
    assert task(corpora, **options).sets == sets != task(corpora, **options, seed=1).sets


def test_lists_need_over_four_fifths_ignore_case_and_keep_the_usual_spelling():
    nouns = [("Haus", "NOUN", 5), ("haus", "NOUN", 3), ("run", "NOUN", 8), ("run", "VERB", 2)]
    others = [("walk", "NOUN", 5), ("walk", "VERB", 1), ("big", "ADJ", 3), ("odd", "ADJ", 1)]
    first, second = word_lists(tagged(*nouns, *others), TAGS, 10)
    assert (first[:3], second[:3]) == ((["Haus"], ["walk"], 2), (["big"], ["odd"], 2))
    assert first.counts["Haus"] == 8


def test_lists_shrink_to_stay_apart_and_ties_do_not_follow_the_files_order():
    sentences = tagged(
        *((f"n{i}", "NOUN", 1) for i in range(90)), *((f"a{i}", "ADJ", 1) for i in range(30))
    )
    lists = word_lists(sentences, TAGS, 1_500)
    assert [(len(one.head), len({*one.head, *one.tail})) for one in lists] == [(10, 20)] * 2
    random.Random(0).shuffle(sentences)
    assert word_lists(sentences, TAGS, 1_500) == lists
    assert len(word_lists(sentences, TAGS, 4)[0].tail) == 4


def test_an_unknown_tag_is_refused_with_the_known_ones(corpora):
    with pytest.raises(InputError, match=r"nearly always Noun.* among ADJ AUX DET NOUN PUNCT"):
        task(corpora, tags=("Noun", "ADJ"))


def test_the_lists_of_ewt(shared_data):
    sentences = read(shared_data / "ud-english-ewt/en_ewt-ud-train.conllu.gz")
    lists = word_lists(sentences, TAGS, 1_500)
    assert [(one.available, len(one.tail)) for one in lists] == [(5_611, 583), (1_750, 583)]
