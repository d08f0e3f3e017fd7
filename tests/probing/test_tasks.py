"""Labels, baselines and samples of the pushdown tasks, and the syllogism."""

from collections import Counter

import numpy as np
import pytest
import torch

from dualprocess import InputError
from dualprocess.corpora.treebanks.formats import read
from dualprocess.corpora.treebanks.sentence import Sentence
from dualprocess.models.encoding import MASK, encode
from dualprocess.models.network import Unseen
from dualprocess.models.syllogism import syllogism_scores
from dualprocess.probing.measuring import pushdown
from dualprocess.probing.preparing import prepare
from dualprocess.probing.settings import ProbeSettings
from dualprocess.probing.tasks.base import Split
from dualprocess.probing.tasks.generated import generated_task, single_token_words
from dualprocess.probing.tasks.tagging import entity_spans, tagging_task
from tests.corpora.samples import TREES
from tests.probing import tiny


def data(train, *tasks, **changes):
    return prepare(ProbeSettings(models="m", train=train, tasks=tasks, **changes))


def test_phrase_labels_mark_the_edges_of_constituents(tmp_path):
    (tmp_path / "a.mrg").write_text(TREES, encoding="utf-8")
    trees = read(tmp_path / "a.mrg")  # [The old cafés] [tried [to [close]]] .
    starts, ends = (tagging_task(f"phrase-{end}", Split(trees, trees)) for end in ("start", "end"))
    assert starts.train[0].labels == ["yes", "no", "no", "yes", "yes", "yes", "no"]
    assert ends.train[0].labels == ["no", "no", "yes", "no", "no", "yes", "yes"]


def test_a_lost_word_takes_its_label_along_and_a_new_label_counts_as_wrong(run_pass):
    words = ("\u200b", "bog", "jig", "bog")
    train = [Sentence(words, "dependencies", ("X", "NOUN", "ADJ", "NOUN"))] * 100
    dev = [Sentence((*words, "hat"), "dependencies", ("X", "NOUN", "ADJ", "NOUN", "NEW"))]
    task = tagging_task("cpos", Split(train, dev))
    scores = task.score(run_pass(tiny.network(), task.words()))
    assert scores["cpos"].tolist() == [0.75] * 3
    assert scores["cpos_baseline"] == 0.5


def test_a_word_without_a_tag_is_read_but_not_scored():
    sentences = [Sentence(("a", "b", "c"), "dependencies", fpos=("X", None, "Y"))]
    split = Split(sentences, sentences)
    (words, labels), *_ = tagging_task("fpos", split).train
    assert (words.text.words, words.positions, labels) == (("a", "b", "c"), [0, 2], ["X", "Y"])
    assert split.facts == {"unannotated_words": 2}


def test_dev_sentences_are_left_out_of_training_however_they_are_spelt(corpora, tmp_path):
    first, *rest = corpora[0].read_text().split("\n\n")[:10]
    (tmp_path / "dev").write_text("\n\n".join([first.replace("The", "THE"), *rest]))
    held = {sentence.words for sentence in read(corpora[0])[:10]}
    found = data(corpora[0], "cpos", dev=tmp_path / "dev", dev_sentences=2)
    kept = [sentence.words for sentence in read(corpora[0]) if sentence.words not in held]
    assert [one.words.text.words for one in found.tasks[0].train] == kept
    assert found.facts["cpos"]["held_out_too"] == 60 - len(kept) >= 10
    with pytest.raises(InputError, match="every training sentence of cpos is held out too"):
        data(corpora[0], "cpos", dev=corpora[0])


@pytest.mark.parametrize("family", ["bert", "gpt2", "llama"])
@pytest.mark.parametrize(
    ("task", "row"),
    [("cpos", "{0}\t{1}\t_\t{2}\t_\t_\t_\t_\t_\t_"), ("ner", "{0}\t{1}\t{3}"), ("ner", "{1}\t{3}")],
)
def test_a_space_is_a_word_and_moves_no_label(tmp_path, run_pass, family, task, row):
    words = [(1, "bog", "NOUN", "B-A"), (2, " ", "X", "O"), (3, "jig", "ADJ", "B-B")]
    (tmp_path / "a").write_text("\n".join(row.format(*word) for word in words))
    (sentence,) = read(tmp_path / "a")
    assert sentence.words == ("bog", " ", "jig")
    tagging = tagging_task(task, Split([sentence] * 100, [sentence]))
    assert tagging.score(run_pass(tiny.network(family), tagging.words()))[task][0] == 1
    (tmp_path / "a").write_text((tmp_path / "a").read_text().replace(" ", ""))
    with pytest.raises(InputError, match=r"line 2: (the word is empty|1 columns)"):
        read(tmp_path / "a")


def test_entities_are_scored_whole(planted):
    tags = ["B-A", "I-A", "I-A", "I-B", "O", "I-A", "B-A"]
    assert entity_spans(tags, {2}) == {
        ("A", 0, 1),
        ("A", 2, 2),
        ("B", 3, 3),
        ("A", 5, 5),
        ("A", 6, 6),
    }
    right = ("B-A", "I-A", "O", "B-A")
    train, dev = (Sentence((word,) * 4, "columns", entities=right) for word in "ab")
    code = torch.eye(3).repeat(1, 20)[:, None]
    vectors = planted({train.words: code[[0, 1, 2, 0]], dev.words: code[[0, 2, 2, 0]]})
    scores = tagging_task("ner", Split([train] * 100, [dev])).score(vectors)
    assert (scores["ner"].tolist(), scores["ner_f1"].tolist()) == ([0.75], [0.5])


@pytest.mark.parametrize(
    ("margin", "baseline", "layer"),
    [(0.01, 0.5, 2), (0.1, 0.5, 1), (0, 0.5, 3), (0.01, 0.895, None)],
)
def test_pushdown_is_the_earliest_layer_within_the_margin(margin, baseline, layer):
    scores = {"dep": np.array([0.6, 0.85, 0.89, 0.9, 0.7]), "dep_baseline": baseline}
    assert pushdown("dep", scores, margin).get("dep_pushdown") == layer


def test_each_task_takes_the_first_format_with_its_annotation(corpora):
    tasks = ("cpos", "dist", "ner", "phrase-end", "dep")
    for files, first in ((corpora, "dependencies"), (corpora[::-1], "trees")):
        formats = [facts["format"] for facts in data(files, *tasks).facts.values()]
        assert formats == [first, first, "columns", "trees", "dependencies"]
    with pytest.raises(InputError, match=r"ner needs entity tags .* none in .*toy\.conllu"):
        data(corpora[0], "ner")
    with pytest.raises(InputError, match=r"dep needs dependency labels .* none in .*toy\.mrg"):
        data(corpora[0], "dep", dev=corpora[1])


def test_held_out_sentences_are_apart_and_two_annotations_share_a_sample(corpora):
    cpos, ner = data(corpora, "cpos", "ner", sentences=20).tasks
    train, dev = ({one.words.text for one in part} for part in (cpos.train, cpos.dev))
    assert len(cpos.train) == 20 and dev and not train & dev
    assert list(cpos.words()) == list(ner.words())
    assert data(corpora, "cpos", sentences=20, seed=1).tasks[0].train != cpos.train


def test_sentences_without_the_annotation_are_counted(corpora, tmp_path):
    (tmp_path / "more.conllu").write_text("1\tHm\t_\t_\t_\t_\t_\t_\t_\t_\n")
    facts = data((corpora[0], tmp_path / "more.conllu"), "cpos").facts["cpos"]
    assert facts["unannotated"] == 1


@pytest.mark.parametrize("kind", tiny.TOKENIZERS)
def test_generated_words_are_one_token_each(kind):
    tokenizer = tiny.tokenizer(kind)
    words = single_token_words(tokenizer, 0)
    assert len(set(words)) == 33
    lengths = [len(tokenizer(" ".join(words[:count])).input_ids) for count in (1, 33)]
    assert lengths[1] - lengths[0] == 32


def test_prev_and_dup_mean_what_they_say():
    network = tiny.network()
    for words, labels in generated_task("prev", network, 30, 0).train:
        assert list(labels) == [words.text.words[place - 1] for place in words.positions]
    twice = Counter()
    for words, labels in generated_task("dup", network, 400, 0).train:
        for place, label in zip(words.positions, labels, strict=True):
            word = words.text.words[place]
            assert words.text.words.count(word) == words.text.words[: place + 1].count(word)
            assert words.text.words.count(word) == {"once": 1, "twice": 2}[label]
            twice[place] += label == "twice"
    assert all(160 < count < 240 for count in twice.values())


@pytest.mark.parametrize("family", ["bert", "gpt2"])
def test_ind_shows_the_answer_only_in_the_first_copy(family):
    network = tiny.network(family)
    task = generated_task("ind", network, 30, 0)
    assert not {one.words.text for one in task.train} & {one.words.text for one in task.dev}
    for (text, (place,)), (label,) in task.train:
        (tokens,) = encode(network.tokenizer, [text])
        shown = [network.tokenizer.decode([token]).strip() for token in tokens.ids]
        cue = place - 1 if family == "bert" else place
        assert text.swaps == (((place, MASK),) if family == "bert" else ())
        assert shown.count(label) == 1
        assert shown[shown.index(label) - 1] == text.words[cue]


@pytest.mark.parametrize("family", ["gpt2", "llama", "gemma3_text"])
def test_syllogisms_agree_with_one_prompt_at_a_time(family, monkeypatch):
    network = tiny.network(family, initializer_range=0.5)
    tokenizer, unseen, batches = network.tokenizer, Unseen(network, "init", 0), []
    run = network.next_logits
    monkeypatch.setattr(network, "next_logits", lambda b, u: (batches.extend(b), run(b, u))[1])
    scores = syllogism_scores(network, unseen, 40, 0, lambda share: None)
    right = Counter()
    for number, tokens in enumerate(batches[:40]):
        prompt = tokenizer.decode(tokens.ids, skip_special_tokens=True)
        x, y, z = prompt[4], prompt[10], prompt[23]
        assert prompt == f"All {x} are {y}. All {y} are {z}. Therefore, all {x} are"
        assert tokens.ids[-1] != tokenizer.eos_token_id and len({x, y, z}) == 3
        x, y, z = (tokenizer(f"are {c}", add_special_tokens=False).input_ids[-1] for c in (x, y, z))
        table = network.embeddings.weight.data
        row = table[x].clone()
        for name, vector in (
            ("syllogism_unseen", unseen(torch.tensor([number]))[0]),
            ("syllogism", row),
        ):
            table[x] = vector
            logits = network.model(torch.tensor(tokens.ids[None]).long()).logits[0, -1]
            right[name] += int(logits[z] > logits[y])
    assert scores == {"syllogism_baseline": 0.5, **{name: n / 40 for name, n in right.items()}}
