import pytest
import torch
import transformers
from safetensors.torch import load_file

from dualprocess import InputError, Monitor
from dualprocess.integrations.transformers import (
    ForgettingCallback,
    MonitorCallback,
    ProbabilisticForgettingCallback,
)
from tests.forgetting.models import drawn, tiny
from tests.integrations import runs
from tests.integrations.hf_runs import train, trainer
from tests.integrations.runs import FORGET, HELD_OUT, MONITOR, SWAP

both = pytest.mark.parametrize(
    ("callback", "options", "kind"),
    [(ForgettingCallback, FORGET, "forget"), (ProbabilisticForgettingCallback, SWAP, "swap")],
    ids=["forget", "swap"],
)


def saved_table(folder, step):
    return load_file(folder / f"checkpoint-{step}" / "model.safetensors")[
        "model.embed_tokens.weight"
    ]


@both
@pytest.mark.parametrize("accumulation", [1, 2])
def test_equals_the_plain_loop(tmp_path, callback, options, kind, accumulation):
    split = {"batch_size": 4 // accumulation, "gradient_accumulation_steps": accumulation}
    model = train(tmp_path, [callback(**options)], **split).model
    runs.assert_close(model, runs.plain_loop(**{kind: options}))
    with pytest.raises(AssertionError):
        runs.assert_close(model, runs.plain_loop())


@both
@pytest.mark.slow
def test_compiled(tmp_path, callback, options, kind):
    torch.compiler.reset()
    fitted = train(tmp_path, [callback(**options)], torch_compile_backend="eager")
    assert hasattr(fitted.model_wrapped, "_orig_mod")
    runs.assert_close(fitted.model, runs.plain_loop(**{kind: options}))


def test_mixed_precision(tmp_path):
    model = train(tmp_path, [ForgettingCallback(**FORGET)], bf16=True).model
    runs.assert_near_table(model, runs.plain_loop(forget=FORGET))
    model = train(tmp_path, [ProbabilisticForgettingCallback(**SWAP)], bf16=True).model
    assert runs.table(model).equal(runs.table(runs.model()))


@pytest.mark.parametrize(
    ("make", "optim"),
    [
        (lambda: ForgettingCallback(**FORGET, table_lr=lambda age: 0.1), "adamw_torch_fused"),
        (lambda: ForgettingCallback(every=3, std="init"), "adafactor"),
        (lambda: ProbabilisticForgettingCallback(**SWAP), "adamw_torch"),
    ],
)
def test_resumed_run_ends_with_the_same_weights(tmp_path, make, optim):
    arguments = {"optim": optim, "batch_size": 2, "gradient_accumulation_steps": 2}
    saving = {"save_strategy": "steps", "save_steps": 1}
    unbroken = train(tmp_path, [make()], tiny("gpt2"), **arguments, **saving)
    for step in (3, 4):
        checkpoint = str(tmp_path / f"checkpoint-{step}")
        resumed = train(tmp_path, [make()], tiny("gpt2"), resume=checkpoint, **arguments)
        runs.assert_equal(resumed.model, unbroken.model)


def test_no_checkpoint_evaluation_or_final_model_has_just_been_wiped(tmp_path):
    periodic = {
        "save_strategy": "steps",
        "save_steps": 3,
        "eval_strategy": "steps",
        "eval_steps": 3,
    }
    fitted = train(tmp_path, [ForgettingCallback(**FORGET)], max_steps=6, **periodic)
    unreset = train(tmp_path / "plain", [], max_steps=3, **periodic)
    assert saved_table(tmp_path, 3).equal(runs.table(unreset.model))
    assert fitted.state.log_history[0]["eval_loss"] == unreset.state.log_history[0]["eval_loss"]
    runs.assert_close(fitted.model, runs.plain_loop(forget=FORGET, steps=6))


def test_resets_show_in_the_log_and_in_a_tracker(tmp_path):
    tracked = []

    class Tracker(transformers.TrainerCallback):
        def on_log(self, args, state, control, logs, **_):
            tracked.append(logs["forgetting/resets"])

    fitted = train(tmp_path, [Tracker(), ForgettingCallback(**FORGET)], logging_steps=2)
    logged = [
        (entry["step"], entry["forgetting/resets"], entry.get("forgetting/last_reset"))
        for entry in fitted.state.log_history
    ]
    assert logged == [(2, 0, None), (4, 1, 3), (6, 1, 3), (8, 2, 6), (8, 2, 6)]
    assert tracked == [0, 1, 1, 2, 2]


@both
def test_nothing_stays_attached(tmp_path, callback, options, kind):
    fitted = trainer(tmp_path, [callback(**options)], max_steps=4)
    callbacks, step = list(fitted.callback_handler.callbacks), fitted.training_step
    fitted.train()
    assert fitted.callback_handler.callbacks == callbacks
    assert fitted.training_step == step
    assert not fitted.optimizer.optimizer._optimizer_step_pre_hooks


def test_true_table_in_every_evaluation_and_save(tmp_path):
    model, seen = runs.model(), {True: [], False: []}
    true = runs.table(model).detach().clone()
    model.register_forward_pre_hook(lambda m, _: seen[m.training].append(runs.table(m).equal(true)))
    periodic = {
        "save_strategy": "steps",
        "save_steps": 4,
        "eval_strategy": "steps",
        "eval_steps": 4,
    }
    train(tmp_path, [ProbabilisticForgettingCallback(**SWAP)], model, **periodic)
    assert seen == {True: [False] * 8, False: [True] * 2}
    assert saved_table(tmp_path, 4).equal(true)


@pytest.mark.parametrize("hook", ["register_forward_pre_hook", "register_full_backward_pre_hook"])
def test_true_table_after_an_exception_and_training_can_go_on(tmp_path, hook):
    def interrupt(*_):
        raise KeyboardInterrupt

    callback = ProbabilisticForgettingCallback(**SWAP, ids=lambda batch: batch["input_ids"])
    fitted = trainer(tmp_path, [callback])
    handle = getattr(fitted.model.lm_head, hook)(interrupt)
    with pytest.raises(KeyboardInterrupt):
        fitted.train()
    runs.assert_equal(fitted.model, runs.model())
    handle.remove()
    fitted.train()
    runs.assert_close(fitted.model, runs.plain_loop(swap=SWAP))


def test_monitor_logs_before_the_reset_and_leaves_the_run_unchanged(tmp_path):
    def run(*callbacks):
        callbacks = [ForgettingCallback(**FORGET), *callbacks]
        return train(tmp_path, callbacks, tiny("gpt2"), max_steps=6, logging_steps=3)

    plain, monitored = run(), run(MonitorCallback(HELD_OUT, **MONITOR))
    runs.assert_equal(monitored.model, plain.model)
    history = monitored.state.log_history
    assert [entry for entry in history if "loss" in entry] == plain.state.log_history[:2]
    measured = {entry["step"]: entry for entry in history if "monitor/loss" in entry}
    assert list(measured) == [3, 6]
    for name, value in Monitor(plain.model, HELD_OUT, head=range(10), std=0.5).measure().items():
        assert measured[6][f"monitor/{name}"] == value


def test_monitor_leaves_a_subclass_its_pending_metrics(tmp_path):
    fitted = trainer(tmp_path, [MonitorCallback(HELD_OUT, **MONITOR)], max_steps=3, logging_steps=3)
    pending, log = [{"entropy": 1.0}], fitted.log
    fitted.log = lambda logs, *args: log(logs | (pending.pop() if pending else {}), *args)
    fitted.train()
    (row,) = (row for row in fitted.state.log_history if "entropy" in row)
    assert "loss" in row and "monitor/loss" not in row


def test_a_callback_with_its_own_copy_of_the_weights_must_be_settled(tmp_path):
    class Smoothing(transformers.TrainerCallback):
        def on_train_begin(self, args, state, control, model, **_):
            self.shadow = {name: value.clone() for name, value in model.state_dict().items()}

    with pytest.raises(InputError, match="Smoothing keeps its own copy of the weights"):
        train(tmp_path, [ForgettingCallback(**FORGET), Smoothing()], max_steps=4)
    for follows in (True, False):
        smoothing = Smoothing()
        forgetting = ForgettingCallback(**FORGET, copies=[smoothing] if follows else [])
        train(tmp_path, [forgetting, smoothing], max_steps=4)
        shadow = smoothing.shadow["model.embed_tokens.weight"]
        assert shadow[3:20].equal(drawn(3, std=0.5)[3:20]) is follows


def test_a_run_that_ends_before_the_first_reset_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"never fires.*end of training at step 3"):
        train(tmp_path, [ForgettingCallback(**FORGET)], max_steps=3)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: ForgettingCallback(every=0, std=1), "every must be"),
        (lambda: ForgettingCallback(every=1, std="big"), "std must be"),
        (lambda: ForgettingCallback(every=1, std=1, untill=5), "unknown option untill"),
        (lambda: ProbabilisticForgettingCallback(p=2, std=1), "p must be"),
        (lambda: MonitorCallback([], **MONITOR), "at least one held-out batch"),
    ],
)
def test_bad_options_are_refused_before_there_is_a_trainer(make, cause):
    with pytest.raises(InputError, match=cause):
        make()


@both
def test_deepspeed_is_refused(tmp_path, callback, options, kind):
    fitted = trainer(tmp_path, [callback(**options)])
    fitted.args.deepspeed = {"zero_optimization": {"stage": 2}}
    with pytest.raises(InputError, match="DeepSpeed is not supported"):
        fitted.callback_handler.on_init_end(
            fitted.args, fitted.state, transformers.TrainerControl()
        )
