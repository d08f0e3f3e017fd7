"""`train` with a task or a model of the user's."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from dualprocess import Forgetting, InputError
from dualprocess.cli import main
from dualprocess.cli.flags import parse
from dualprocess.studies import TrainSettings
from dualprocess.synthetic import Task, export
from dualprocess.synthetic.engines.module import ModuleEngine
from dualprocess.synthetic.own_code import load
from dualprocess.synthetic.stack import Stack
from dualprocess.synthetic.study import expand
from tests.bare import train
from tests.synthetic.runs import CPU, Echo
from tests.synthetic.tiny import final

EXAMPLES = Path(__file__).parents[2] / "examples"
LOOKUP, LSTM = f"{EXAMPLES}/lookup_task.py:Lookup", f"{EXAMPLES}/lstm_model.py:LSTM"
SMALL = TrainSettings(width=16, batch=8, steps=6, lr=1e-2, evals=1, eval_size=10, engine="plain")


def runs_from(flags):
    return expand(parse(TrainSettings, flags.split(), command="train").settings)


def test_flags_win_over_the_tasks_defaults_and_options_make_a_grid():
    (run,) = runs_from("--task labels")
    assert (run.shape.vocab, run.alpha, run.row()["ambiguity"]) == (2048, 0, None)
    runs = runs_from("--task labels --alpha 1.5 --vocab 10000 --option burstiness=1,2 labels=4")
    assert [run.name for run in runs] == ["vanilla-burstiness1", "vanilla-burstiness2"]
    assert {(run.shape.vocab, run.alpha, run.row()["labels"]) for run in runs} == {(10_000, 1.5, 4)}
    in_python = TrainSettings(task="labels", option={"burstiness": [1, 2], "labels": 4})
    assert expand(replace(in_python, alpha=1.5, vocab=10_000)) == runs


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"task": "label"}, "grammar, labels or FILE.py:NAME"),
        ({"task": "nowhere.py:Task"}, "no file nowhere.py"),
        ({"task": LOOKUP + "s"}, "defines no Lookups; it has Lookup"),
        ({"task": LSTM}, "must be a subclass"),
        ({"task": LOOKUP, "alpha": 1}, "Lookup takes no alpha"),
        ({"task": LOOKUP, "option": "name=3"}, "Lookup has names"),
        ({"task": LOOKUP, "option": "names=three"}, "names must be a whole number"),
        ({"task": LOOKUP, "option": ["names=3", "names=4"]}, "given twice"),
        ({"task": LOOKUP, "option": "names=3,50"}, r"lookup_task.py, line \d+: RuntimeError"),
        ({"task": LOOKUP, "every": 1, "keep_top": 500}, "cannot keep the top 500"),
        ({"task": "labels", "option": "burstiness=3"}, "burstiness must be 0 or divide 8"),
        ({"model": LSTM, "heads": 2}, "LSTM takes no heads"),
        ({"model": nn.Linear(2, 2)}, "class or function"),
        ({"model": lambda tokens: nn.Embedding(tokens, 5), "width": 64}, "must give logits over"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_written(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        train(replace(SMALL, **settings), out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"batch": lambda self, step, size: torch.full((size, 7), 31)}, "holds the id 31"),
        ({"batch": lambda self, step, size: torch.zeros(size, 7)}, "must be integers"),
        ({"batch": lambda self, step, size: torch.randint(9, (size, 7))}, "self.generator"),
        ({"held_out": range(2)}, "id that is held_out"),
        ({"sets": lambda self, size: {"short": torch.zeros(3, 6).long()}}, "set 'short' must be"),
        ({"special": [99]}, "special must be below 31"),
        ({"__annotations__": {"steps": int}, "steps": 3}, "the lab has its own steps"),
    ],
)
def test_a_faulty_task_is_refused(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        train(replace(SMALL, task=type("Faulty", (Echo,), change)), out=tmp_path)


def test_a_folder_resumes_with_a_moved_file_but_not_with_other_data(tmp_path):
    source = (EXAMPLES / "lookup_task.py").read_text()
    settings = replace(SMALL, layers=1, every=2, keep_top=3, alias=0.01, quiet=True)
    whole = train(replace(settings, task=LOOKUP), out=tmp_path / "whole")
    train(replace(settings, task=LOOKUP, steps=3), out=tmp_path / "run")
    (moved := tmp_path / "moved.py").write_text(source + "# A remark.")
    resumed = train(replace(settings, task=f"{moved}:Lookup"), out=tmp_path / "run")
    assert final(resumed, "selective+aliasing") == final(whole, "selective+aliasing")
    moved.write_text(source.replace("asked + 1", "asked"))
    with pytest.raises(InputError, match="task_digest was"):
        train(replace(settings, task=f"{moved}:Lookup"), out=tmp_path / "run")


@pytest.mark.slow
def test_the_example_runs_through_jobs_to_a_report(tmp_path, capsys):
    pytest.importorskip("submitit")
    flags = f"--config {EXAMPLES}/lookup.toml --steps 4 --evals 1 --eval-size 10 --engine plain"
    flags += f" --option names=3 --task {LOOKUP} --cluster local --out {tmp_path}"
    assert main(["train", *flags.split()]) == 0
    assert "Cannot tell whether forgetting helped: it has not learned" in capsys.readouterr().out
    page = (tmp_path / "report.html").read_text()
    assert all(words in page for words in ("a list of names", "Attention", "guessing", "Wanted"))


def test_a_module_follows_stock_training_step_for_step():
    (run,) = expand(replace(SMALL, model=LSTM, layers=1, vocab=20, every=2, keep_top=2))
    assert run.init_std == 0.3 and run.method.init_std is None
    stack, task = Stack([run], CPU), Task(vocab=20)
    model = load(LSTM)(task.table_size, width=16)

    def state():
        views = stack.layout.views(stack.weights[0])
        return {own: views[ours] for ours, own in stack.layout.names.items()}

    model.load_state_dict(state(), strict=False)
    optimizer = torch.optim.AdamW(model.parameters(), lr=run.lr)
    forgetting = Forgetting(model, optimizer, every=2, std=1.0, keep=task.keep(2))
    for step in range(5):
        forgetting.before_step(step)
        batch = task.batch(step, 8)
        optimizer.zero_grad()
        F.cross_entropy(model(batch["input_ids"]).mT, batch["labels"]).backward()
        optimizer.step()
    ModuleEngine(stack).train(stack.work(5))
    torch.testing.assert_close(state(), dict(model.named_parameters()), rtol=0, atol=1e-4)


class Awkward(nn.Module):
    """Has dropout, a frozen weight, running statistics and a second embedding, and reads ahead."""

    def __init__(self, tokens, length):
        super().__init__()
        self.places, self.table = nn.Embedding(length, 8), nn.Embedding(tokens, 8)
        self.gain = nn.Parameter(torch.tensor(2.0), requires_grad=False)
        self.rest = nn.Sequential(nn.BatchNorm1d(length), nn.Dropout(0.3), nn.Linear(8, tokens))

    def forward(self, ids):
        x = self.table(ids)
        return self.rest(self.gain * x.mean(1, keepdim=True) + self.places.weight)


def test_any_module_resumes_and_exports(tmp_path):
    settings = replace(SMALL, model=Awkward, width=64, vocab=20, every=2, quiet=True)
    generator = torch.get_rng_state()
    whole = train(settings, out=tmp_path / "whole")
    assert torch.equal(torch.get_rng_state(), generator)
    for steps in (3, 6):
        train(replace(settings, steps=steps), out=tmp_path / "grown")
    model, grown = (export(tmp_path / name, "active", model=Awkward) for name in ("whole", "grown"))
    torch.testing.assert_close(model.state_dict(), grown.state_dict(), rtol=0, atol=0)
    assert model.gain == 2 and model.rest[0].running_mean.abs().min() > 0
    assert Task(vocab=20).evaluate(model, std=1.0, size=10) == final(whole, "active")
    with pytest.raises(InputError, match="needs its model, Awkward"):
        export(whole.path, "active")
    with pytest.raises(InputError, match="would see the answer"):
        train(replace(settings, causal=True), out=tmp_path / "causal")


def test_a_module_without_a_table_trains_but_cannot_forget(tmp_path):
    class OneHot(nn.Linear):
        def __init__(self, tokens):
            super().__init__(tokens, tokens)

        def forward(self, ids):
            return super().forward(F.one_hot(ids[:, 0], self.in_features).float())

    settings = replace(SMALL, task=Echo, option="answers=1", model=OneHot, width=64, lr=0.3)
    assert final(train(replace(settings, steps=60), out=tmp_path / "a"), "vanilla")["val"] > 0.8
    with pytest.raises(InputError, match="cannot forget"):
        train(replace(settings, every=1), out=tmp_path / "b")


def test_guessing_is_the_best_blind_rule_that_does_not_solve_the_task():
    task = Stack(expand(replace(SMALL, task=LOOKUP)), CPU).tasks[0]
    sentences = task.sets(2000)["val"]
    assert task.guessing(sentences) == pytest.approx(0.5, abs=0.05)  # The second or third name.
    for place in (1, 2):
        sentences[:, -1] = sentences[:, place]
        assert task.guessing(sentences) < 0.4
