import csv

import pytest
import torch

pytest.importorskip("lightning")

import lightning
from lightning.pytorch.callbacks import ModelCheckpoint, OnExceptionCheckpoint
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.plugins import MixedPrecision
from lightning.pytorch.strategies import SingleDeviceStrategy

from dualprocess import InputError, Monitor
from dualprocess.integrations.lightning import (
    ForgettingCallback,
    MonitorCallback,
    ProbabilisticForgettingCallback,
)
from tests.forgetting.models import drawn
from tests.integrations import runs
from tests.integrations.lightning_runs import Automatic, TwoOptimizers, fit
from tests.integrations.runs import FORGET, HELD_OUT, MONITOR, SWAP

pytestmark = pytest.mark.filterwarnings("ignore:::lightning")
both = pytest.mark.parametrize(
    ("callback", "options", "kind"),
    [
        (ForgettingCallback, {**FORGET, "table_lr": lambda age: 0.02 / (age + 1)}, "forget"),
        (ProbabilisticForgettingCallback, SWAP, "swap"),
    ],
    ids=["forget", "swap"],
)


def logged(logger, name):
    with open(logger.experiment.metrics_file_path) as file:  # noqa: PTH123
        return {int(row["step"]): float(row[name]) for row in csv.DictReader(file) if row[name]}


def saved_table(path):
    return torch.load(path, weights_only=True)["state_dict"]["net.model.embed_tokens.weight"]


@both
@pytest.mark.parametrize(
    ("module", "accumulation"), [(Automatic, 1), (Automatic, 2), (TwoOptimizers, 1)]
)
def test_equals_the_plain_loop(callback, options, kind, module, accumulation):
    split = {"batch_size": 4 // accumulation, "accumulate_grad_batches": accumulation}
    model = fit([callback(**options)], module(), **split)
    runs.assert_close(model, runs.plain_loop(**{kind: options}))
    with pytest.raises(AssertionError):
        runs.assert_close(model, runs.plain_loop())


@both
@pytest.mark.slow
def test_compiled(callback, options, kind):
    torch.compiler.reset()
    model = fit([callback(**options)], torch.compile(Automatic(), backend="eager"))
    runs.assert_close(model, runs.plain_loop(**{kind: options}))


@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"])
def test_mixed_precision(precision):
    def arguments():
        scaler = torch.amp.GradScaler("cpu", init_scale=128) if precision == "16-mixed" else None
        return {"plugins": MixedPrecision(precision, "cpu", scaler)}

    runs.assert_near_table(
        fit([ForgettingCallback(**FORGET)], **arguments()), runs.plain_loop(forget=FORGET)
    )
    model = fit([ProbabilisticForgettingCallback(**SWAP)], **arguments())
    assert runs.table(model).equal(runs.table(runs.model()))


@both
@pytest.mark.parametrize("module", [Automatic, TwoOptimizers])
def test_resumed_run_ends_with_the_same_weights(tmp_path, callback, options, kind, module):
    arguments = {"examples": runs.EXAMPLES[:8], "max_epochs": 5}  # Two steps an epoch.
    saving = ModelCheckpoint(tmp_path, "{epoch}", save_top_k=-1)
    unbroken = fit([callback(**options), saving], module(), enable_checkpointing=True, **arguments)
    for epoch in (1, 2):  # Between two resets, and on one.
        resumed = fit(
            [callback(**options)], module(), resume=tmp_path / f"epoch={epoch}.ckpt", **arguments
        )
        runs.assert_equal(resumed, unbroken)


def test_resets_show_in_the_log_and_no_checkpoint_has_just_been_wiped(tmp_path):
    logger = CSVLogger(tmp_path)
    saving = ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=3, save_top_k=-1)
    fit(
        [ForgettingCallback(**FORGET), saving],
        logger=logger,
        log_every_n_steps=1,
        enable_checkpointing=True,
    )
    assert logged(logger, "forgetting/resets") == dict(enumerate([0, 0, 0, 1, 1, 1, 2, 2]))
    assert logged(logger, "forgetting/last_reset") == {3: 3, 4: 3, 5: 3, 6: 6, 7: 6}
    assert saved_table(tmp_path / "step=3.ckpt").equal(runs.table(runs.plain_loop(steps=3)))


@pytest.mark.parametrize("base", [Automatic, TwoOptimizers])
def test_true_table_in_every_validation_and_save_and_after_an_exception(tmp_path, base):
    true, seen = runs.table(runs.model()), []

    class Failing(base):
        def training_step(self, batch, batch_idx):
            assert not runs.table(self.net).equal(true)
            if batch_idx == 5:
                raise MemoryError
            return None if batch_idx == 1 else super().training_step(batch)

        def validation_step(self, batch):
            seen.append(runs.table(self.net).equal(true))

    module = Failing()
    saving = [
        ModelCheckpoint(tmp_path, every_n_train_steps=2, save_top_k=-1),
        OnExceptionCheckpoint(tmp_path),
    ]
    callbacks = [
        *saving,
        ProbabilisticForgettingCallback(**SWAP, ids=lambda batch: batch["input_ids"]),
    ]
    with pytest.raises(MemoryError):
        fit(callbacks, module, val_check_interval=2, enable_checkpointing=True)
    assert runs.table(module.net).equal(true)
    assert seen == [True, True]
    saved = {path.name: saved_table(path).equal(true) for path in tmp_path.glob("*.ckpt")}
    assert len(saved) > 2 and all(saved.values()), saved


@pytest.mark.parametrize("module", [Automatic, TwoOptimizers])
def test_monitor_sees_the_true_table_and_leaves_the_run_unchanged(tmp_path, module):
    arguments = {"examples": runs.EXAMPLES[:24]}
    if module is Automatic:
        arguments |= {"batch_size": 2, "accumulate_grad_batches": 2}
    logger, swap = CSVLogger(tmp_path), ProbabilisticForgettingCallback(**SWAP)
    model = fit([MonitorCallback(HELD_OUT, **MONITOR), swap], module(), logger=logger, **arguments)
    runs.assert_equal(model, fit([swap], module(), **arguments))
    for name, value in Monitor(model, HELD_OUT, head=range(10), std=0.5).measure().items():
        history = logged(logger, f"monitor/{name}")
        assert list(history) == [2, 5]
        assert history[5] == value


def test_an_average_of_the_weights_follows_each_reset():
    if not hasattr(lightning.pytorch.callbacks, "EMAWeightAveraging"):
        pytest.skip("this Lightning has no EMAWeightAveraging")
    forgetting = ForgettingCallback(every=1, std=0.5, keep=[1])
    model = fit([forgetting, lightning.pytorch.callbacks.EMAWeightAveraging(decay=0.7)])
    last = drawn(runs.STEPS - 1, std=0.5)
    torch.testing.assert_close(runs.table(model)[2:], last[2:], rtol=0, atol=2 * runs.RATE)


def test_a_run_that_ends_before_the_first_reset_is_refused_unless_it_is_a_trial():
    with pytest.raises(InputError, match=r"never fires.*end of training at step 3"):
        fit([ForgettingCallback(**FORGET)], TwoOptimizers(), max_steps=6)
    fit([ForgettingCallback(**FORGET)], fast_dev_run=True)


def test_several_steps_per_batch_are_refused():
    class Twice(TwoOptimizers):
        def training_step(self, batch):
            super().training_step(batch)
            super().training_step(batch)

    with pytest.raises(InputError, match="several steps of one optimizer"):
        fit([ForgettingCallback(**FORGET)], Twice())


@both
@pytest.mark.parametrize(
    ("name", "cause"), [("DeepSpeedStrategy", "DeepSpeed"), ("FSDPStrategy", "FSDP1")]
)
def test_unsupported_strategies_are_refused(callback, options, kind, name, cause):
    stand_in = type(name, (SingleDeviceStrategy,), {})  # The real ones do not start on a CPU.
    with pytest.raises(InputError, match=cause):
        fit([callback(**options)], strategy=stand_in())
