from dataclasses import replace

import pandas as pd
import pytest
import torch
from torch import nn

from dualprocess import Forgetting, InputError, frequent_tokens
from dualprocess.cli import main
from dualprocess.results.folder_format import Metric
from dualprocess.results.notes import read_note
from dualprocess.studies import TrainSettings, TuneSettings
from dualprocess.synthetic import loop
from dualprocess.synthetic.checkpoint import Record
from dualprocess.synthetic.run import Run
from dualprocess.synthetic.stack import Stack
from dualprocess.synthetic.tuning import study
from dualprocess.synthetic.tuning.playoff import affordable, play_off
from dualprocess.synthetic.tuning.search import Search
from dualprocess.synthetic.tuning.space import candidates, vanilla_run
from tests.bare import train, tune
from tests.synthetic.tiny import final

MODEL = {"vocab": 60, "layers": 1, "batch": 16, "steps": 100, "lr": 3e-3, "dropout": 0.1}
SPACE = {"every": (2, 5), "until": (10, 20, 50, None), "reset_std": 1.0, "keep_top": (0, 3)}
TINY = TuneSettings(**MODEL, **SPACE, budget=24, fresh_seeds=2, quiet=True)


@pytest.fixture(autouse=True, scope="module")
def small_evaluations():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(study, "_EVAL_SIZE", 40)
        patch.setattr(loop, "embedding_maps", lambda groups, table: {})
        yield


@pytest.fixture
def trained(monkeypatch):
    """The steps of each run that is trained."""
    counts, work = [], Stack.work

    def counted(stack, count):
        counts.extend([count] * len(stack.runs))
        return work(stack, count)

    monkeypatch.setattr(Stack, "work", counted)
    return counts


@pytest.mark.slow
def test_the_search_equals_training_each_run_from_the_start(tmp_path, trained):
    found = tune(TINY, out=tmp_path / "tune")
    note = read_note(tmp_path / "tune", "tune")
    played = sum(map(len, note["play_off"].values()))
    assert sum(trained) - (played + 3 * 2) * 100 == pytest.approx(note["cost"] * 100)
    assert 0 < played <= TINY.budget - note["cost"]
    assert note["cost"] < 16 * 0.6

    alive, runs = note["searched"], found.results.runs.set_index("run")
    keys = ["every", "until", "keep_top"]
    for steps, kept in ((30, (4, 2)), (60, (2, 1)), (100, (1, 1))):
        whole = TrainSettings(
            **MODEL | {"steps": steps}, **SPACE, evals=1, eval_size=40, quiet=True
        )
        reference = train(whole, out=tmp_path / str(steps))
        names = reference.runs.fillna({"until": 0}).set_index(keys)["run"]
        scores = {}
        for name in alive:
            twin = names[tuple(runs.fillna({"until": 0}).loc[name, keys])]
            scores[name] = final(reference, twin)
            ours = found.results.metrics.query("run == @name and step == @steps")
            assert dict(ours[["metric", "value"]].to_numpy()) == scores[name]
        ranked = sorted(alive, key=lambda name: study._merit(TINY, scores[name]), reverse=True)
        endless = [name for name in ranked if "Nnone" in name]
        alive = [name for name in ranked if name not in endless][: kept[0]] + endless[: kept[1]]
    assert ranked[0] == next(iter(note["play_off"]))
    assert (runs["status"] == "dropped").sum() == 16 - 3


@pytest.mark.slow
def test_the_winner_is_confirmed_on_other_seeds_and_its_call_runs(tmp_path):
    found = tune(replace(TINY, seed=4, keep_top=3), out=tmp_path)
    runs = found.results.runs.set_index("run")
    arms = [f"{arm}-seed{seed}" for arm in ("winner", "control", "vanilla") for seed in (104, 105)]
    assert runs.index[runs["seed"] > 50].tolist() == arms
    assert runs.loc[arms[::2], "method"].tolist() == ["selective", "control", "vanilla"]
    again = train(
        TrainSettings(**MODEL, **found.best, seed=104, eval_size=40), out=tmp_path / "again"
    )
    assert final(again, "selective") == final(found.results, "winner-seed104")

    model = nn.Embedding(20, 4)
    before, optimizer = model.weight.clone(), torch.optim.AdamW(model.parameters())
    names = {"model": model, "optimizer": optimizer, "special_ids": [19], "data": [*range(20)]}
    forgetting = eval(found.call, names | {f.__name__: f for f in (Forgetting, frequent_tokens)})
    assert forgetting.before_step(found.best["every"])
    assert (model.weight == before).all(1).nonzero().flatten().tolist() == [*range(6), 19]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    return tune(TINY, out=tmp_path_factory.mktemp("unbroken"))


@pytest.mark.parametrize("calls", [3, 12, 18, 30])
@pytest.mark.slow
def test_a_stopped_search_resumes_to_the_same_result(tmp_path, monkeypatch, unbroken, calls):
    work, left = Stack.work, iter(range(calls))

    def stop(stack, count):
        if next(left, None) is None:
            raise KeyboardInterrupt
        return work(stack, count)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Stack, "work", stop)
        tune(TINY, out=tmp_path / "out")
    resumed = tune(TINY, out=tmp_path / "out")
    pd.testing.assert_frame_equal(resumed.results.runs, unbroken.results.runs)
    pd.testing.assert_frame_equal(resumed.results.metrics, unbroken.results.metrics)


@pytest.mark.parametrize("budget", [3, 10, 20, 30])
def test_the_budget_is_kept_and_used(budget):
    settings = TuneSettings()
    space = candidates(settings, vanilla_run(settings)[0])
    search = Search.within(space, budget, 0)
    assert budget - 3 < search.cost() / settings.steps <= budget
    assert (len(search.runs) == len(space)) == (budget == settings.budget / 2)


def test_the_play_off_goes_by_the_mean_over_seeds():
    duals = {"lucky": [0.9, 0.5, 0.5], "steady": [0.7, 0.8, 0.8], "poor": [0.1], "fair": [0.6, 0.6]}

    def train(runs):
        scores = [duals[run.name.partition("-")[0]][run.seed - 8] for run in runs]
        last = [
            [Metric(run.shape.steps, None, "dual", x)] for run, x in zip(runs, scores, strict=True)
        ]
        return [Record(run, metrics=own) for run, own in zip(runs, last, strict=True)]

    entrants = [Run(name=name, seed=7) for name in duals]
    winner, played = play_off(entrants, lambda metrics: (metrics["dual"],), train)
    assert winner == entrants[1]
    assert {name: len(runs) for name, runs in played.items()} == {n: len(duals[n]) for n in duals}
    assert [affordable(4, budget) for budget in (-1, 1.9, 2, 8.9, 9, 99)] == [1, 1, 2, 3, 4, 4]
    assert play_off(entrants[:1], None, None) == (entrants[0], {})


def test_a_named_preference_outranks_dual_but_not_unseen():
    def best(**wish):
        scores = {"dual": (0.9, 0.9), "aimed": (0.95, 0.35), "blind": (0.5, 0.3)}
        metrics = {
            name: {"unseen": new, "frequent_in_weights": old, "tail_in_context": 1, "dual": old}
            for name, (new, old) in scores.items()
        }
        return max(metrics, key=lambda name: study._merit(TuneSettings(**wish), metrics[name]))

    assert [best(), best(in_weights=0.3), best(in_weights=0.3, unseen=0.5)] == [
        "dual",
        "aimed",
        "blind",
    ]


def test_the_task_follows_the_users_counts(tmp_path):
    counts = [500, 300, 60, 40, *[5] * 20, 1]
    (tmp_path / "counts.csv").write_text("".join(f"t{i},{n}\n" for i, n in enumerate(counts)))
    (tmp_path / "text.txt").write_text("\n".join(f"t{i} " * n for i, n in enumerate(counts)))
    run, data = vanilla_run(TuneSettings(counts=tmp_path / "counts.csv", ambiguity=0))
    assert run == vanilla_run(TuneSettings(text=tmp_path / "text.txt", ambiguity=0))[0]
    assert run.shape.vocab == 24 and "24 commonest of the 25" in data
    assert run.row()["alpha"] is None and run.row() != replace(run, counts=(1,) * 12).row()
    premises = Stack([run], torch.device("cpu")).tasks[0].batches(range(10), 1000)[..., :3]
    shares = premises[premises < 12].bincount() / 10_000  # Of the nouns.
    assert shares[:3].tolist() == pytest.approx([0.8, 0.1, 0.01], abs=0.015)
    assert "counts" not in Run().row()


@pytest.mark.slow
def test_the_command_prints_the_verdict_and_refuses_changed_counts(tmp_path, capsys):
    counts = tmp_path / "<b>$.csv"
    counts.write_text("".join(f"t{i},{1000 // i}\n" for i in range(1, 61)))
    flags = "tune --steps 20 --layers 1 --every 1 --reset-std init --keep-top 0 --until None"
    flags = [*flags.split(), "--in-weights=1", f"--counts={counts}", f"--out={tmp_path}/out"]
    assert main(flags) == 0
    output = capsys.readouterr().out
    assert 'Forgetting(model, optimizer, every=1, std="init", keep=special_ids)\n' in output
    assert "does not meet the wish" in " ".join(output.split())
    assert "&lt;b&gt;$.csv" in (tmp_path / "out" / "report.html").read_text()
    counts.write_text(counts.read_text().replace("1000", "2000"))
    assert main(flags) == 2
    assert "counts_digest was" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"counts": "a.csv", "text": "a.txt"}, "not both"),
        ({"counts": "a.csv", "alpha": 1}, "take the place of --alpha"),
        ({"counts": "missing.csv"}, "cannot read the counts missing.csv"),
        ({"unseen": 0.5}, "needs --in-weights"),
        ({"every": 500}, "none of these settings ever resets"),
        ({"keep_top": 31}, "cannot keep the top 31"),
        ({"budget": 2, "until": range(31, 43), "every": 1}, "too small"),
    ],
)
def test_bad_settings_leave_nothing(tmp_path, settings, cause):
    with pytest.raises(InputError, match=cause):
        tune(replace(TINY, **settings), out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_search_in_which_all_diverge_says_so(tmp_path):
    with pytest.raises(InputError, match="all diverged"):
        tune(replace(TINY, lr=1e9, every=2, keep_top=0), out=tmp_path)


def test_the_ids_of_events_are_counted_whole(tmp_path):
    ids = [f"item-{rank}" for rank in range(1, 21) for _ in range(20 // rank)]
    (tmp_path / "events.csv").write_text("user,item\n" + "".join(f"u,{one}\n" for one in ids))
    run, _ = vanilla_run(TuneSettings(text=tmp_path / "events.csv", group="user", field="item"))
    assert run.shape.vocab == 20 and run.counts[:2] == (20 + 10, 6 + 5)
