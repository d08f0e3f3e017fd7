"""DDP, FSDP2 and tensor parallelism on two ranks, each against a single process."""

import pytest
import torch
import torch.distributed as dist
from torch import nn, optim
from torch.nn.parallel import DistributedDataParallel

from dualprocess import Forgetting, InputError, Monitor, ProbabilisticForgetting, add_tokens
from tests.forgetting.models import Operations, Plain, batch, drawn, loss_of, tiny

KEEP = [1, 18, 19, 36]  # On both sides of the uneven split, at 19.


def mesh():
    return dist.init_device_mesh("cpu", (2,))


def fsdp(model, **options):
    from torch.distributed.fsdp import fully_shard

    return fully_shard(model, mesh=mesh(), **options)


def share(step):
    return batch(step).chunk(2)[dist.get_rank()]


def whole(model):
    return {
        name.removeprefix("module."): value.full_tensor() if hasattr(value, "placements") else value
        for name, value in model.state_dict().items()
    }


def run(model, data, make=optim.AdamW, **options):
    """Train through two resets, evaluating before each. Returns the weights after each step."""
    optimizer = make(model.parameters(), lr=0.01)
    forgetting = Forgetting(model, optimizer, every=2, std=0.5, **options)
    history = []
    for step in range(6):
        with torch.no_grad():
            loss_of(model, data(0))  # FSDP2 keeps the gathered table after this.
        torch.manual_seed(dist.get_rank())
        forgetting.before_step(step)
        loss_of(model, data(step)).backward()
        optimizer.step()
        optimizer.zero_grad()
        history.append({name: value.clone() for name, value in whole(model).items()})
    return history


def same_as_one_process(wrap, build=Plain, make=optim.AdamW, data=share, **options):
    actual, expected = (
        run(wrap(build()), data, make, **options),
        run(build(), batch, make, **options),
    )
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)


def ddp(_):
    same_as_one_process(DistributedDataParallel)
    same_as_one_process(DistributedDataParallel, keep=KEEP, tables="table")


def ddp_with_sharded_optimizer_state(_):
    from torch.distributed.optim import ZeroRedundancyOptimizer

    def zero(parameters, lr):
        return ZeroRedundancyOptimizer(parameters, optim.AdamW, lr=lr)

    options = {"keep": KEEP, "table_lr": lambda age: 0.1}
    actual = run(DistributedDataParallel(Plain()), share, zero, **options)
    torch.testing.assert_close(actual, run(Plain(), batch, **options), rtol=1e-4, atol=1e-5)


def fsdp_training(_):
    same_as_one_process(fsdp)
    same_as_one_process(fsdp, lambda: Plain(padding_idx=20), keep=KEEP, table_lr=lambda age: 0.1)
    same_as_one_process(fsdp, lambda: tiny("llama", initializer_range=0.5), keep=KEEP)


def fsdp_finds_the_same_tables(_):
    same_as_one_process(fsdp, lambda: Plain(tied=False), keep=KEEP)


def looking_at_a_model_sends_nothing_to_other_ranks(_):
    class Talking(Plain):
        def forward(self, ids):
            dist.all_reduce(torch.ones(()))
            return super().forward(ids)

    if dist.get_rank() == 0:
        ProbabilisticForgetting(Talking(), std=1.0)
    total = torch.tensor(10.0)
    dist.all_reduce(total)
    assert total == 20


def sharded_and_replicated_models_do_not_grow(_):
    for wrap in (fsdp, DistributedDataParallel):
        with pytest.raises(InputError, match="before the model is sharded"):
            add_tokens(wrap(Plain()), 1, std=1.0)


def fsdp_by_columns(_):
    from torch.distributed.tensor import Shard

    def by_columns(model):
        return fsdp(model, shard_placement_fn=lambda parameter: Shard(parameter.ndim - 1))

    same_as_one_process(by_columns, keep=KEEP)


def tensor_parallel(_):
    from torch.distributed.tensor import Replicate
    from torch.distributed.tensor.parallel import RowwiseParallel, parallelize_module

    def split(model):
        return parallelize_module(
            model, mesh(), {"table": RowwiseParallel(input_layouts=Replicate())}
        )

    same_as_one_process(split, lambda: Plain(tied=False), data=batch, keep=KEEP)


def reset_is_exact_even_if_sharded_later_or_a_rank_has_no_rows(_):
    for rows in (1, 37):
        model = nn.Embedding(rows, 8)
        optimizer = optim.SGD(model.parameters())
        forgetting = Forgetting(model, optimizer, every=1, std=1.0, tables=model.weight)
        optimizer.param_groups[0]["params"] = list(fsdp(model).parameters())
        forgetting.before_step(1)
        assert model.weight.full_tensor().equal(drawn(1, shape=(rows, 8)))


def no_rank_holds_the_whole_table(_):
    from torch.distributed.tensor.debug import CommDebugMode

    model = fsdp(nn.Embedding(8192, 256))
    optimizer = optim.AdamW(model.parameters())
    forgetting = Forgetting(model, optimizer, every=1, std=1.0, keep=KEEP)
    forgetting.before_step(0)
    model(batch(0)).sum().backward()
    optimizer.step()
    with CommDebugMode() as collectives, Operations() as operations:
        assert forgetting.before_step(1)
    assert collectives.get_total_counts() == 0
    assert 0 < max(operations.sizes) <= model.weight.numel() / 8
    with Operations() as control:
        model.weight.full_tensor()
    assert max(control.sizes) == model.weight.numel()


def distributed_checkpoint_right_after_a_reset(folder):
    import torch.distributed.checkpoint as checkpoint
    from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

    def steps(model, optimizer, span):
        forgetting = Forgetting(model, optimizer, every=2, std=1.0)
        for step in span:
            forgetting.before_step(step)
            model(share(step)).backward()
            optimizer.step()
            optimizer.zero_grad()
        return forgetting

    model, resumed = fsdp(Plain()), fsdp(Plain())
    optimizer, new = optim.AdamW(model.parameters()), optim.AdamW(resumed.parameters())
    steps(model, optimizer, range(2)).before_step(2)
    checkpoint.save(dict(enumerate(get_state_dict(model, optimizer))), checkpoint_id=folder / "dcp")
    saved = dict(enumerate(get_state_dict(resumed, new)))
    checkpoint.load(saved, checkpoint_id=folder / "dcp")
    set_state_dict(resumed, new, model_state_dict=saved[0], optim_state_dict=saved[1])
    steps(model, optimizer, range(2, 5))
    steps(resumed, new, range(2, 5))
    torch.testing.assert_close(whole(resumed), whole(model), rtol=0, atol=0)


def probabilistic(_):
    def tune(model, data):
        optimizer = optim.AdamW(model.parameters(), lr=0.01, weight_decay=0.5)
        swap = ProbabilisticForgetting(model, p=0.5, std=1.0)
        for step in range(3):
            for last, ids in enumerate([data(step), data(step + 10)]):
                if hasattr(model, "set_requires_gradient_sync"):
                    model.set_requires_gradient_sync(bool(last))
                    model.set_reshard_after_backward(bool(last))
                with swap(ids, step):
                    model(ids).backward()
            optimizer.step()
            optimizer.zero_grad()
            with torch.no_grad():
                loss = model(batch(0))
        assert whole(model)["table.weight"].equal(Plain().table.weight)
        return whole(model), loss

    for wrap, tied in [(fsdp, True), (DistributedDataParallel, False)]:
        actual, expected = tune(wrap(Plain(tied=tied)), share), tune(Plain(tied=tied), batch)
        torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5)


def monitor(_):
    def measure(model):
        monitor = Monitor(model, [{"input_ids": batch(0)}], head=range(9), std=1.0)
        assert monitor.measure() == monitor.measure()
        return monitor.measure()

    for wrap in (fsdp, DistributedDataParallel):
        assert measure(wrap(tiny("llama"))) == pytest.approx(measure(tiny("llama")))


def ranks_that_disagree_are_refused(_):
    for wrap in (DistributedDataParallel, fsdp):
        for options in ({"seed": dist.get_rank()}, {"keep": [dist.get_rank()]}):
            model = wrap(Plain())
            forgetting = Forgetting(model, optim.SGD(model.parameters()), every=9, std=1, **options)
            with pytest.raises(InputError, match="ranks have different forgetting settings"):
                forgetting.before_step(0)


def gathered_copy_is_refused(_):
    model = fsdp(Plain())
    with torch.no_grad():
        model(batch(0))
    with pytest.raises(InputError, match="pass the outermost module"):
        ProbabilisticForgetting(model.table, std=1.0)


def fsdp1_is_refused(_):
    from torch.distributed.fsdp import FullyShardedDataParallel

    for use_orig_params in (False, True):
        inner = Plain()
        model = FullyShardedDataParallel(
            inner, device_id=torch.device("cpu"), use_orig_params=use_orig_params
        )
        for given in (model, inner):
            with pytest.raises(InputError, match="FSDP1"):
                Forgetting(given, optim.SGD(model.parameters()), every=1, std=1.0)


CHECKS = [
    ddp,
    ddp_with_sharded_optimizer_state,
    fsdp_training,
    fsdp_finds_the_same_tables,
    looking_at_a_model_sends_nothing_to_other_ranks,
    sharded_and_replicated_models_do_not_grow,
    fsdp_by_columns,
    tensor_parallel,
    reset_is_exact_even_if_sharded_later_or_a_rank_has_no_rows,
    no_rank_holds_the_whole_table,
    distributed_checkpoint_right_after_a_reset,
    probabilistic,
    monitor,
    ranks_that_disagree_are_refused,
    fsdp1_is_refused,
    gathered_copy_is_refused,
]
