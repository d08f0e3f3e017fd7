from collections import Counter

import pytest
import torch

from dualprocess.synthetic.evaluation import Evaluation
from dualprocess.synthetic.tasks import Labels, UserTask


def parts(sentence):
    """The pairs, the query and the answer."""
    return list(zip(sentence[:16:2], sentence[1:16:2], strict=True)), *sentence[16:]


@pytest.mark.parametrize("alpha", [0, 1, 10])
@pytest.mark.parametrize("burstiness", [0, 1, 2, 4])
def test_training_sentences_follow_the_rule(burstiness, alpha):
    task = Labels(vocab=40, alpha=alpha, burstiness=burstiness)
    for pairs, query, answer in map(parts, task.batch(3, 100).tolist()):
        counts = Counter(item for item, _ in pairs)
        assert counts[query] == burstiness and set(counts.values()) == {burstiness or 1}
        assert all(
            item < 40 and label == 40 + item % 32 for item, label in [*pairs, (query, answer)]
        )


def test_neither_place_nor_rank_gives_the_query_away():
    ids = Labels(vocab=500, burstiness=2).batch(0, 4000)
    items, query = ids[:, :16:2], ids[:, 16, None]
    assert (items == query).float().mean(0).tolist() == pytest.approx([0.25] * 8, abs=0.03)
    assert (items.amin(1, keepdim=True) == query).float().mean() == pytest.approx(0.25, abs=0.03)


def test_the_metrics_and_patches_tell_the_strategies_apart():
    task = UserTask(Labels(vocab=100, alpha=1))

    def score(strategy):
        def answer(inputs):
            return torch.tensor([[[strategy(*parts(row)[:2])] for row in inputs[0].tolist()]])

        table = torch.zeros(1, task.rows, 2)
        return Evaluation([task], 100, causal=False).metrics(answer, table, table[..., 0], [1])[0]

    context = score(lambda pairs, query: dict(pairs).get(query, 0))
    memory = score(lambda pairs, query: 100 + query % 32 if query < 100 else 0)
    assert context["val"] == memory["val"] == 1
    for name in ("in_context", "unseen", "follows_context_1", "follows_context_64"):
        assert (context[name], memory[name]) == (1, 0)
    for name in ("in_weights", "follows_row_1", "follows_row_64"):
        assert (context[name], memory[name]) == (0, 1)


def test_guessing():
    task = UserTask(Labels())
    guesses = {name: task.guessing(ids) for name, ids in task.sets(2000).items()}
    wanted = {"val": 0.52, "in_context": 0.5, "unseen": 0.5, "in_weights": 0.04}
    assert guesses == pytest.approx(wanted, abs=0.02)


def test_the_commonest_classes_and_the_labels_are_spared():
    task = UserTask(Labels(vocab=100, alpha=1.5))
    assert task.keep(3) == [0, 1, 2, *range(100, 132), task.mask]
