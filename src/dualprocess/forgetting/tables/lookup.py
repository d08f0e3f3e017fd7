"""Finding a model's token tables, and the output weights and biases that go with them."""

from collections.abc import Iterator
from functools import reduce
from typing import Any, cast

from torch import Tensor, nn

from ...common.errors import InputError
from ..checks import TableRef

_EMBEDDINGS = (nn.Embedding, nn.EmbeddingBag)
_CONTAINERS = (nn.ModuleDict, nn.ModuleList, nn.ParameterDict, nn.ParameterList)


def unwrapped(model: nn.Module) -> Iterator[nn.Module]:
    """`model`, then what each wrapper (DDP, `torch.compile`, Fabric) holds, innermost last."""
    yield model
    inner = model._modules.get("_orig_mod", model._modules.get("_forward_module"))
    if isinstance(model, nn.parallel.DistributedDataParallel | nn.DataParallel):
        inner = model.module
    if inner is not None:
        yield from unwrapped(inner)


def owners(model: nn.Module) -> list[nn.Module]:
    """The outermost modules that name their own input embeddings, as Hugging Face models do."""
    *_, model = unwrapped(model)
    if input_weight(model) is not None:
        return [model]
    return [owner for child in model.children() for owner in owners(child)]


def input_weight(module: nn.Module) -> Any:
    """The token table that `module` names, if it does: vision and audio towers name others."""
    embeddings = _ask(module, "get_input_embeddings")
    weight = _weight_of(embeddings)
    is_table = isinstance(weight, Tensor) and weight.ndim == 2
    return weight if is_table and not isinstance(embeddings, nn.Linear) else None


def default_table(model: nn.Module) -> nn.Parameter:
    """The model's input embeddings, or else its only embedding module."""
    found = [input_weight(owner) for owner in owners(model)]
    found = found or [m.weight for m in model.modules() if isinstance(m, _EMBEDDINGS)]
    found = list({id(weight): weight for weight in found}.values())
    if not found:
        raise InputError(
            f"no embedding table found in {type(model).__name__}; name the module or parameter "
            "that holds it with tables=[...]"
        )
    if len(found) > 1:
        names = [name_of(model, weight) for weight in found]
        raise InputError(
            f"{type(model).__name__} has several embedding tables; choose among {names} "
            "with tables=[...]"
        )
    return found[0]


def named(model: nn.Module, path: str) -> object:
    """What a dotted path leads to, or None. It may leave wrappers out."""
    reached = (_follow(level, path) for level in unwrapped(model))
    return next((item for item in reached if item is not None), None)


def named_tables(model: nn.Module, ref: TableRef) -> list[nn.Parameter]:
    """The weight that a name, module or parameter stands for, or those in a container of them."""
    found = named(model, ref) if isinstance(ref, str) else ref
    if found is None:
        names = [name for name, m in model.named_modules() if isinstance(m, _EMBEDDINGS)]
        raise InputError(f"no table named {ref!r} found in the model, which has {names}")
    if isinstance(found, _CONTAINERS) and len(found):
        members = found.values() if isinstance(found, nn.ModuleDict | nn.ParameterDict) else found
        return [weight for member in members for weight in named_tables(model, member)]
    weight = found if isinstance(found, Tensor) else _weight_of(found)
    if not isinstance(weight, Tensor) or weight.ndim != 2:
        what = repr(ref) if isinstance(ref, str) else f"this {type(ref).__name__}"
        raise InputError(f"{what} is not a table: it needs a weight with one row per token")
    return [cast(nn.Parameter, weight)]  # `name_of` refuses any other tensor.


def name_of(model: nn.Module, weight: Tensor) -> str:
    for name, parameter in model.named_parameters():
        if parameter is weight:
            return name
    raise InputError(
        f"the table of shape {tuple(weight.shape)} is not a parameter of the model: it belongs to "
        "another model, is a buffer, or is computed by a parametrization"
    )


def is_embedding(model: nn.Module, weight: Tensor) -> bool:
    return any(isinstance(m, _EMBEDDINGS) and m.weight is weight for m in model.modules())


def padding_row(model: nn.Module, weight: Tensor) -> int | None:
    for module in model.modules():
        if isinstance(module, _EMBEDDINGS) and module.weight is weight:
            return module.padding_idx
    return None


def owner_of(model: nn.Module, weight: Tensor) -> nn.Module | None:
    """The outermost module whose input embeddings are `weight`."""
    return next((module for module in model.modules() if input_weight(module) is weight), None)


def input_copies(owner: nn.Module | None, weight: Tensor) -> list[Any]:
    """An encoder's or decoder's own table, where it is not tied to the one the model names."""
    inner = [] if owner is None else [input_weight(module) for module in owner.modules()]
    return [w for w in inner if w is not None and w is not weight and w.shape == weight.shape]


def output_weight(owner: nn.Module | None) -> nn.Parameter | None:
    weight = getattr(_ask(owner, "get_output_embeddings"), "weight", None)
    return weight if isinstance(weight, nn.Parameter) else None


def output_biases(model: nn.Module, weight: Tensor) -> list[Any]:
    """The per-token bias of each layer that multiplies by `weight`. Some heads keep it outside."""
    holders = [model] if model._parameters.get("weight") is weight else []
    for parent in model.modules():
        for child in parent.children():
            if child._parameters.get("weight") is weight and not isinstance(child, _EMBEDDINGS):
                holders += [child, parent]
    biases = [holder._parameters.get("bias") for holder in holders]
    return [bias for bias in biases if bias is not None and bias.shape == weight.shape[:1]]


def _weight_of(module: object) -> Any:
    """A module's `weight`; for an adapter, which computes its own, that of the embedding inside."""
    weight = getattr(module, "weight", None)
    if isinstance(module, nn.Module) and not isinstance(weight, nn.Parameter | None):
        inner = [child for child in module.modules() if isinstance(child, _EMBEDDINGS)]
        return inner[0].weight if len(inner) == 1 else weight
    return weight


def _ask(module: nn.Module | None, method: str) -> object:
    try:
        return getattr(module, method)()
    except (AttributeError, NotImplementedError):
        return None


def _follow(module: nn.Module, path: str) -> object:
    try:
        return reduce(getattr, path.split("."), module)
    except AttributeError:
        return None
