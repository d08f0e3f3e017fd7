"""The frameworks on two ranks, each against the plain loop in one process."""

from importlib.util import find_spec

import pytest
import torch
import torch.distributed as dist
from transformers.distributed import DistributedConfig

from dualprocess import InputError
from dualprocess.integrations import transformers as for_trainer
from tests.integrations import hf_runs, runs
from tests.integrations.runs import FORGET, HELD_OUT, MONITOR, SWAP


def each_kind(adapter):
    monitor = adapter.MonitorCallback(HELD_OUT, **MONITOR)
    forgetting = adapter.ForgettingCallback(**FORGET, wipe_pretrained=True)  # One check loads.
    yield [forgetting, monitor], runs.plain_loop(forget=FORGET)
    yield [adapter.ProbabilisticForgettingCallback(**SWAP), monitor], runs.plain_loop(swap=SWAP)


def trainer_with_ddp(folder):
    for callbacks, expected in each_kind(for_trainer):
        split = {"batch_size": 1, "gradient_accumulation_steps": 2}
        fitted = hf_runs.train(folder, callbacks, ddp_backend="gloo", **split)
        assert isinstance(fitted.model_wrapped, torch.nn.parallel.DistributedDataParallel)
        runs.assert_close(fitted.model, expected)


def assert_shards_close(model, expected):
    whole = {name: value.full_tensor() for name, value in model.state_dict().items()}
    torch.testing.assert_close(whole, expected.state_dict(), rtol=1e-4, atol=1e-4)


def trainer_with_fsdp2(folder):
    """Sharded on loading, because the `fsdp` training argument needs an accelerator."""
    runs.model().save_pretrained(folder / "model")
    dist.barrier()
    for callbacks, expected in each_kind(for_trainer):
        sharding = DistributedConfig(fsdp_size=2)
        model = type(expected).from_pretrained(folder / "model", distributed_config=sharding)
        split = {"batch_size": 1, "gradient_accumulation_steps": 2}
        hf_runs.train(folder, callbacks, model, ddp_backend="gloo", **split)
        assert_shards_close(model, expected)


def trainer_with_a_seed_per_rank(folder):
    callback = for_trainer.ForgettingCallback(**FORGET, seed=dist.get_rank())
    with pytest.raises(InputError, match="ranks have different"):
        hf_runs.train(folder, [callback], ddp_backend="gloo")


def lightning_with(make_module, make_strategy):
    from dualprocess.integrations import lightning as for_lightning
    from tests.integrations.lightning_runs import fit

    share = runs.EXAMPLES[dist.get_rank() :: 2]
    for callbacks, expected in each_kind(for_lightning):
        model = fit(
            callbacks,
            make_module(),
            examples=share,
            batch_size=2,
            devices=2,
            strategy=make_strategy(),
        )
        yield model, expected


def lightning_with_ddp(_):
    from tests.integrations.lightning_runs import Automatic

    for model, expected in lightning_with(Automatic, lambda: "ddp"):
        runs.assert_close(model, expected)


def lightning_with_fsdp2(_):
    from lightning.pytorch.strategies import ModelParallelStrategy
    from torch.distributed.fsdp import fully_shard

    from tests.integrations.lightning_runs import Automatic

    class Sharded(Automatic):
        def configure_model(self):
            fully_shard(self.net, mesh=self.device_mesh["data_parallel"])

    for model, expected in lightning_with(Sharded, lambda: ModelParallelStrategy(2, 1)):
        assert_shards_close(model, expected)


CHECKS = [trainer_with_ddp, trainer_with_a_seed_per_rank]
if hasattr(DistributedConfig, "fsdp_size"):
    CHECKS += [trainer_with_fsdp2]
if find_spec("lightning"):
    CHECKS += [lightning_with_ddp, lightning_with_fsdp2]
