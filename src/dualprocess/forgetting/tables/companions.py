"""Everything that a table's ids also index, on the way in or out, judged by what the model does."""

from dataclasses import dataclass, field

from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from torch.optim.swa_utils import AveragedModel

from . import lookup
from .tracing import FILLER, Trace, trace

# The ids to try, as shares of the table: in no order and far from 0, so unlike any positions.
_SEQUENCES = ((0.61, 0.37, 0.53, 0.43), (0.47, 0.59, 0.31, 0.67))


@dataclass
class Companions:
    """Names of parameters and buffers, the table's own among them."""

    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    # Those that may belong with the table too, each with the reason for thinking so.
    doubtful_inputs: dict[str, str] = field(default_factory=dict)
    doubtful_outputs: dict[str, str] = field(default_factory=dict)
    other_ids: bool = False  # Whether the model takes a second kind of id.


def tensors_of(model: nn.Module) -> dict[str, Tensor]:
    """The parameters and buffers by name, but for a lazy module's, which have no shape yet."""
    named = [*model.named_parameters(), *model.named_buffers()]
    return {name: tensor for name, tensor in named if not is_lazy(tensor)}


def companions(model: nn.Module, name: str) -> Companions:
    """All that the ids of the table called `name` also index.

    A weight that the model was not seen to use is judged by its shape.
    """
    tensors, found = tensors_of(model), Companions()
    rows, width = tensors[name].shape
    explained: set[str] = set()
    sequences = [[int(share * rows) for share in shares] for shares in _SEQUENCES]
    if traces := _traces(model, name, sequences):
        _sort_lookups(found, traces, sequences, tensors, rows)
        _sort_scores(found, traces[0], tensors, rows, width)
        by_filler = [one.names for one in traces[0].lookups if set(one.indices) == {FILLER}]
        found.other_ids = bool(by_filler)
        explained = traces[0].used.difference(*by_filler)
        explained |= {key for key, tensor in tensors.items() if not tensor.requires_grad}
    explained |= {key for key, _ in model.named_buffers()}
    averages = [module for module in model.modules() if isinstance(module, AveragedModel)]
    for other in lookup.owners(model) + averages:  # A whole other model, such as a teacher.
        its_tensors = set(tensors_of(other).values())
        if tensors[name] not in its_tensors:
            explained |= {key for key, tensor in tensors.items() if tensor in its_tensors}
    for key, tensor in tensors.items():
        long_axes = [size for size in tensor.shape if size > 1]
        if key not in explained and long_axes[:1] == [rows]:
            found.doubtful_inputs[key] = "also has a row per token, by its shape"
    return found


def _traces(model: nn.Module, name: str, sequences: list[list[int]]) -> list[Trace]:
    """A trace of each sequence, through the outermost module that looks its ids up in the table."""
    names = {tensor: key for key, tensor in tensors_of(model).items()}
    path = name.split(".")[:-1]
    for depth in range(len(path)):
        module, traces = model.get_submodule(".".join(path[:depth])), []
        for ids in sequences:
            seen = trace(module, names, ids)
            if not seen or not any(name in o.names and o.indices == ids for o in seen.lookups):
                break
            traces.append(seen)
        else:
            return traces
    return []


def _sort_lookups(
    found: Companions,
    traces: list[Trace],
    sequences: list[list[int]],
    tensors: dict[str, Tensor],
    rows: int,
) -> None:
    """Add to `found` the weights whose rows the model took, by the ids or by a function of them."""
    for first, second in zip(traces[0].lookups, traces[1].lookups, strict=False):
        by_id = [first.indices, second.indices] == sequences
        for name in sorted(first.names):
            shape = tensors[name].shape
            if by_id and (rows in shape or shape[:1] == (first.rows,)):
                found.inputs.append(name)
            elif by_id and len(shape) > 1:
                found.doubtful_inputs[name] = "goes into the vectors that tokens look up"
            elif first.rows and first.indices != second.indices:
                found.doubtful_inputs[name] = "is indexed by something made from the token ids"


def _sort_scores(
    found: Companions, seen: Trace, tensors: dict[str, Tensor], rows: int, width: int
) -> None:
    """Add to `found` the weights that gave, or may have given, an output to each token."""
    for score in sorted(seen.scores):
        shape = tensors[score.name].shape
        if score.width not in shape:
            continue
        may_be_hidden = score.width == width and not seen.has_logits
        if score.width == rows and score.linear and not may_be_hidden:
            found.outputs.append(score.name)
        elif score.width == rows and (len(shape) > 1 or not may_be_hidden):
            found.doubtful_outputs[score.name] = "may give an output to each token"
        elif len(shape) > 1 and not may_be_hidden and abs(score.width - rows) < rows / 4:
            reason = f"may give an output to each token, though it gives {score.width}, not {rows}"
            found.doubtful_outputs[score.name] = reason
