"""Set-ups in which an edit of the table would be lost or wrong, refused by name."""

from collections.abc import Iterable

from torch import Tensor, nn
from torch.optim import Optimizer

from ..common.errors import InputError
from .tables.shards import is_sharded

_OWN_COPY = "keeps its own copy of the weights, which would overwrite an edit of the table"
# By the top-level package that defines a model's or an optimizer's class.
_PACKAGES = {
    "deepspeed": f"DeepSpeed is not supported: it {_OWN_COPY}. Use DDP or FSDP2",
    "megatron": f"Megatron is not supported: it {_OWN_COPY}. Use DDP or FSDP2",
    "colossalai": f"Colossal-AI is not supported: it {_OWN_COPY}. Use DDP or FSDP2",
}


def refuse_deepspeed() -> None:
    raise InputError(_PACKAGES["deepspeed"])


def check_model(model: object) -> None:
    if not isinstance(model, nn.Module):
        raise InputError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    for kind in {type(module) for module in model.modules()}:
        check_class(kind)
    # DeepSpeed marks the parameters, so it shows when only the inner model is passed.
    if any(hasattr(p, "ds_id") or hasattr(p, "_hp_mapping") for p in model.parameters()):
        refuse_deepspeed()
    if any(getattr(p, "_fsdp_flattened", False) for p in model.parameters()):
        _refuse_fsdp1()


def check_table(model: nn.Module, name: str) -> None:
    weight = model.get_parameter(name)
    holder = model.get_submodule(name.rpartition(".")[0])
    if getattr(holder, "_is_fsdp_managed_module", False) and not is_sharded(weight):
        raise InputError(
            f"{name} is a copy that FSDP2 has gathered, so an edit would be lost; pass the "
            "outermost module that fully_shard was called on"
        )
    if not weight.is_floating_point() or weight.element_size() < 2:
        raise InputError(f"{name} is quantized ({weight.dtype}); forgetting needs float weights")
    for placement in weight.placements if is_sharded(weight) else ():
        if type(placement).__name__ not in ("Shard", "Replicate"):
            raise InputError(
                f"{name} has the DTensor placement {placement!r}, which is not supported; FSDP2 "
                "and tensor parallelism must not both split the same axis of the table"
            )


def check_loaded(name: str, weight: nn.Parameter) -> None:
    if weight.is_meta:
        raise InputError(f"{name} is on the meta device (offloaded, or not yet loaded)")


def check_optimizer(optimizer: object) -> None:
    check_class(type(optimizer))
    defaults = getattr(optimizer, "defaults", {})
    if getattr(optimizer, "master_weights", False) or defaults.get("master_weights"):
        _refuse_master(optimizer)


def check_master_copy(weight: Tensor, optimizer: Optimizer, others: Iterable[Tensor]) -> None:
    """Refuse an optimizer that trains a copy of `weight`, in its state or among `others`.

    `others` are the optimizer's parameters that are not the model's.
    """
    in_state = any("master" in str(key) for key in optimizer.state.get(weight, ()))
    if in_state or any(p.shape == weight.shape and p.dtype != weight.dtype for p in others):
        _refuse_master(optimizer)


def check_class(kind: type) -> None:
    """Refuse a module, optimizer or framework strategy of this class."""
    for base in kind.__mro__:
        if message := _PACKAGES.get(base.__module__.partition(".")[0]):
            raise InputError(message)
        if base.__name__.startswith("DeepSpeed"):  # Other libraries' wrappers around it.
            refuse_deepspeed()
        if base.__name__.endswith(("FullyShardedDataParallel", "FSDPStrategy")):
            _refuse_fsdp1()


def _refuse_fsdp1() -> None:
    raise InputError(
        "FullyShardedDataParallel (FSDP1) is not supported: it flattens the table. "
        "Use FSDP2 (fully_shard)"
    )


def _refuse_master(optimizer: object) -> None:
    raise InputError(
        f"{type(optimizer).__name__} with master weights is not supported: it {_OWN_COPY}. "
        "Keep the model in float32 and use autocast"
    )
