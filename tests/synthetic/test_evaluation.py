import pytest
import torch
import torch.nn.functional as F
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn
from transformers import GPT2Config, GPT2LMHeadModel

from dualprocess import InputError
from dualprocess.synthetic import Task
from dualprocess.synthetic.embeddings import embedding_maps, probe_accuracy
from dualprocess.synthetic.engines.plain import PlainEngine
from dualprocess.synthetic.evaluation import DRAWN, Evaluation, drawn_rows
from dualprocess.synthetic.exporting import to_transformers
from dualprocess.synthetic.run import Run, Shape
from dualprocess.synthetic.stack import Stack
from tests.synthetic.runs import by_rule, grammar_of, parse

GRAMMAR = grammar_of(400, 1.2, 0.1, 0)


def reads_context(sentence):
    return by_rule(*parse(GRAMMAR, sentence), sentence[3])


def remembers_classes(sentence):
    noun, adjective = sorted(parse(GRAMMAR, sentence))
    return by_rule(noun, adjective, sentence[3]) if adjective < GRAMMAR.vocab else [0, 0, 0]


def score(strategy, grammar=GRAMMAR, causal=False):
    def answer(inputs):
        return torch.tensor([[strategy(row[causal:]) for row in inputs[0].tolist()]])

    evaluation = Evaluation([grammar], 200, causal=causal)
    return evaluation.metrics(answer, torch.randn(1, 442, 8), torch.zeros(1, 442), [1.0])[0]


@pytest.mark.parametrize("causal", [False, True])
def test_the_metrics_tell_the_two_strategies_apart(causal):
    context, memory = score(reads_context, causal=causal), score(remembers_classes, causal=causal)
    for name in ("head", "tail", "frequent"):
        assert (context[f"{name}_in_context"], context[f"{name}_in_weights"]) == (1, 0)
        assert (memory[f"{name}_in_context"], memory[f"{name}_in_weights"]) == (0, 1)
    for name in ("head", "tail", *(f"decile_{tenth}" for tenth in range(10))):
        assert context[name] == memory[name] == 1
    for name in ("unseen", *DRAWN):
        assert (context[name], memory[name]) == (1, 0)
    for band in (1, 4, 16, 64):
        assert (context[f"follows_context_{band}"], context[f"follows_row_{band}"]) == (1, 0)
        assert (memory[f"follows_context_{band}"], memory[f"follows_row_{band}"]) == (0, 1)
    assert context["val"] == 1 > memory["val"]  # Only `val` has ambiguous tokens.
    assert context["dual"] == memory["dual"] == 0


def test_dual_needs_both_strategies():
    def both(sentence):
        common = all(t < 400 and t % 200 < 100 for t in parse(GRAMMAR, sentence))
        return (remembers_classes if common else reads_context)(sentence)

    metrics = score(both)
    assert 0.8 < metrics["dual"] == metrics["frequent_in_weights"] < 1


def test_two_right_tokens_of_three_are_a_wrong_answer():
    assert score(lambda sentence: [*reads_context(sentence)[:2], 400])["val"] == 0


def test_sets_draw_from_their_own_tokens():
    sets = GRAMMAR.sets(300)
    pairs = {
        name: torch.tensor([parse(GRAMMAR, s) for s in rows.tolist()])
        for name, rows in sets.items()
    }
    for name, tenth in {"head": 0, "tail": 9, "tail_in_context": 9, "decile_4": 4}.items():
        assert ((pairs[name] % 200) // 20 == tenth).all()
    for name in pairs.keys() - {"val", "unseen"}:
        assert not GRAMMAR.ambiguous[pairs[name] % 200].any()
    assert pairs["unseen"].min() == 402 and pairs["unseen"].max() == 441
    assert (pairs["unseen"][:, 0] != pairs["unseen"][:, 1]).all()
    assert (pairs["frequent_in_weights"] % 200 == 0).float().mean() > 0.2


def test_sets_without_tokens_give_no_metric():
    assert set(score(reads_context, grammar_of(400, 1.2, 1, 0))) == {"val", "unseen", *DRAWN}


@pytest.mark.parametrize(
    ("name", "mean", "std"),
    [("unseen_fresh", 0, 0.3), ("unseen_uniform", 0.5, 12**-0.5), ("unseen_wide", 5, 5)],
)
def test_drawn_rows(name, mean, std):
    rows = drawn_rows(GRAMMAR, name, 0.3, 256)
    assert (rows.mean(), rows.std()) == pytest.approx((mean, std), abs=0.04 * std)


def test_fresh_rows_take_the_scale_last_drawn_from():
    run = Run().using(every=10, reset_std=3.0, init_std=0.5)
    assert [run.method.last_std(step, 0.02) for step in (0, 10, 11)] == [0.5, 0.5, 3.0]


@pytest.mark.parametrize(("gap", "low", "high"), [(0, 0.35, 0.65), (0.3, 0.65, 0.9), (2, 0.99, 1)])
def test_the_probe_equals_scikit_learn(gap, low, high):
    rows = torch.randn(2, 83, 32, generator=torch.Generator().manual_seed(0))
    rows[0] += gap
    labels, folds = [1] * 83 + [0] * 83, PredefinedSplit([i % 5 for i in range(83)] * 2)
    reference = make_pipeline(StandardScaler(), RidgeClassifier(alpha=32))
    guesses = cross_val_predict(reference, rows.flatten(0, 1).double().numpy(), labels, cv=folds)
    assert low <= probe_accuracy(*rows) == (guesses == labels).mean() <= high


def test_maps_keep_groups_apart():
    table = torch.randn(442, 16, generator=torch.Generator().manual_seed(0))
    table[402:] += 10
    maps = embedding_maps(GRAMMAR.groups(), table)
    for method in ("pca", "tsne"):
        unseen, head, tail = (
            torch.tensor(maps[f"{method}/{group}"]).mean(0)
            for group in ("unseen", "head_nouns", "tail_adjectives")
        )
        assert (unseen - head).norm() > 3 * (tail - head).norm()


@pytest.mark.slow
def test_the_task_scores_a_stock_model_as_the_lab_does_and_leaves_it_alone():
    run = Run(shape=Shape(vocab=200, layers=1, batch=32, dropout=0), lr=3e-3, seed=2)
    stack = Stack([run.using(init_std=1.0)], torch.device("cpu"))
    engine = PlainEngine(stack)
    engine.train(stack.work(200))
    before = stack.state.clone()
    expected = Evaluation(stack.tasks, 50, causal=False).of_stack(stack, engine)[0]
    assert torch.equal(stack.state, before)
    assert expected["val"] > 0.2 and expected["unseen_fresh"] > 0

    model = to_transformers(run.shape, stack.layout.views(stack.weights[0])).train()
    weights = {name: value.clone() for name, value in model.state_dict().items()}
    assert Task(vocab=200, seed=2).evaluate(model, std=1.0, size=50) == expected
    assert model.training
    torch.testing.assert_close(model.state_dict(), weights, rtol=0, atol=0)


def test_the_task_refuses_a_model_with_too_few_tokens():
    stack = Stack([Run(shape=Shape(vocab=200, layers=1))], torch.device("cpu"))
    model = to_transformers(stack.shape, stack.layout.views(stack.weights[0]))
    with pytest.raises(InputError, match="needs 332 tokens"):
        Task(vocab=300).evaluate(model)


class Oracle(nn.Module):
    """Gives the right answer at the positions where one way of training would put it."""

    def __init__(self, start_token, early, sees_answer):
        super().__init__()
        self.table = nn.Embedding(GRAMMAR.tokens, 4)
        self.skip, self.first, self.sees_answer = start_token, 4 - early, sees_answer

    def forward(self, ids):
        logits = torch.zeros(*ids.shape, GRAMMAR.tokens)
        for scores, row in zip(logits, ids[:, self.skip :].tolist(), strict=True):
            if GRAMMAR.copula in row[:2] and row[3] in parse(GRAMMAR, row):
                answer = reads_context(row)
                if (row[4] == GRAMMAR.mask) == self.sees_answer:
                    answer[1:] = 0, 0  # Not what it was trained to read.
                scores[range(self.first, self.first + 3), answer] = 9
        return logits, None


@pytest.mark.parametrize("way", [(0, 0, False), (0, 1, False), (0, 1, True), (1, 0, True)])
def test_the_task_finds_where_a_module_gives_its_answer(way):
    assert Task(vocab=400, alpha=1.2).evaluate(Oracle(*way), size=10)["val"] == 1


def test_a_module_that_reads_ahead_is_never_shown_the_answer():
    class Peeking(Oracle):
        def forward(self, ids):
            return F.one_hot(ids.roll(-1, 1), GRAMMAR.tokens) * 9.0

    assert Task(vocab=400).evaluate(Peeking(0, 0, False), size=10)["val"] == 0


@pytest.mark.slow
def test_a_decoder_scores_what_it_generates():
    torch.manual_seed(0)
    task = Task(vocab=20, ambiguity=0)
    sizes = {"n_embd": 32, "n_layer": 1, "n_head": 2, "n_positions": 7}
    model = GPT2LMHeadModel(GPT2Config(vocab_size=task.table_size, **sizes)).eval()
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-3)
    for step in range(100):
        batch = task.batch(step, 32)
        ids = batch["labels"].where(batch["labels"] >= 0, batch["input_ids"])
        optimizer.zero_grad()
        model(ids, labels=batch["labels"]).loss.backward()
        optimizer.step()
    val = grammar_of(20, 1.5, 0, 0).sets(100)["val"]
    ids = val[:, :4]
    for _ in range(3):
        ids = torch.cat([ids, model(ids).logits[:, -1:].argmax(-1)], 1)
    assert task.evaluate(model, size=100)["val"] == (ids == val).all(1).sum().item() / 100 > 0.6


def test_a_model_that_pads_with_the_commonest_noun_is_refused():
    from transformers import BertConfig, BertForMaskedLM

    task = Task(vocab=20)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    with pytest.raises(InputError, match=r"id 0 for padding.*noun1.*task\.config"):
        task.evaluate(BertForMaskedLM(BertConfig(vocab_size=task.table_size, **sizes)))

    model = BertForMaskedLM(BertConfig(**task.config, **sizes))
    model.bert(task.batch(0, 8)["input_ids"]).last_hidden_state[..., 0].sum().backward()
    assert model.get_input_embeddings().weight.grad[0].any()
    assert "val" in task.evaluate(model, size=10)
