"""Watching what a model does with a few token ids.

What runs is its hollow twin, and no operation reaches a real tensor or another process. So the
model itself is untouched, and may be sharded, compiled or not yet loaded.
"""

import inspect
import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.weak import WeakIdKeyDictionary

from .lookup import input_weight
from .twin import generators_restored, hollow, twin_of

FILLER = 1  # The value of every input other than the ids: a mask, a target, another kind of id.
_LOOKUPS = {"embedding", "_embedding_bag", "_embedding_bag_forward_only", "index", "index_select"}
_PRODUCTS = {"mm", "addmm", "bmm", "baddbmm"}
_SUMS = {"add", "add_", "sub", "sub_"}
# Any other operation may talk to other ranks, or read a hollow weight as if it were whole.
_SAFE_NAMESPACES = {"aten", "prim", "profiler"}
_MOST_OPERATIONS = 100_000  # A loop that waits for convergence may never end on zeros.


class Lookup(NamedTuple):
    """The model took rows of a tensor that it computed from the weights called `names`."""

    names: frozenset[str]
    rows: int | None  # How many there were to take from, if this was an embedding layer.
    indices: list[int]


class Score(NamedTuple):
    """The weight called `name` gave one value to each of `width` outputs."""

    name: str
    width: int
    linear: bool  # As a layer's matrix or bias, and not for example as a factor.


class Trace(NamedTuple):
    lookups: list[Lookup]
    scores: frozenset[Score]
    used: set[str]
    has_logits: bool  # Whether the model itself calls its output logits.


def trace(module: nn.Module, names: Mapping[Tensor, str], ids: list[int]) -> Trace | None:
    """Call `module` with `ids` as one sequence. None if it cannot be called that way."""
    recorder = _Recorder(names)
    try:
        with (
            generators_restored(),
            warnings.catch_warnings(action="ignore"),
            torch.compiler.set_stance("force_eager"),
            torch.inference_mode(False),
            torch.no_grad(),
            torch.device("cpu"),
        ):
            twin, sequence = twin_of(module, recorder.stand_in), torch.tensor([ids])
            filler = torch.full_like(sequence, FILLER)
            recorder.scored_by.update({sequence: frozenset(), filler: frozenset()})
            with recorder:
                output = _call(twin, sequence, filler)
    except Exception:  # Anybody's code can fail in any way on inputs that it does not expect.
        return None
    has_logits = isinstance(output, Mapping) and "logits" in output
    if has_logits or hasattr(output, "last_hidden_state"):
        output = output.get("logits")
    scores = _union(recorder.scored_by, _tensors(output))
    return Trace(recorder.lookups, scores, recorder.used, has_logits)


def _call(twin: nn.Module, ids: Tensor, filler: Tensor) -> Any:
    parameters = inspect.signature(twin.forward).parameters
    if "input_ids" in parameters and input_weight(twin) is not None:
        decoder = {"decoder_input_ids": filler} if "decoder_input_ids" in parameters else {}
        return twin(input_ids=ids, **decoder)
    required = [
        p for p in parameters.values() if p.default is p.empty and p.kind is p.POSITIONAL_OR_KEYWORD
    ]
    return twin(ids, *[filler] * (len(required) - 1))


class _Recorder(TorchDispatchMode):
    """Follows the weights through every operation."""

    def __init__(self, names: Mapping[Tensor, str]) -> None:
        super().__init__()
        self._names, self._operations = names, 0
        self._stand_ins = WeakIdKeyDictionary()
        self.lookups: list[Lookup] = []
        self.used: set[str] = set()
        # Each tensor that is computed from weights alone, with their names.
        self.made_of = WeakIdKeyDictionary()
        # Each tensor that depends on the input, with the scores since the last matrix product.
        self.scored_by = WeakIdKeyDictionary()

    def stand_in(self, tensor: Tensor) -> Tensor:
        """A hollow copy of one of the model's tensors. The twin's own are returned as they are."""
        if tensor in self.made_of or tensor in self.scored_by:
            return tensor
        if tensor not in self._stand_ins:
            self._stand_ins[tensor] = other = hollow(tensor)
            self.made_of[other] = frozenset([self._names[tensor]] if tensor in self._names else [])
        return self._stand_ins[tensor]

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self._operations += 1
        if func.namespace not in _SAFE_NAMESPACES or self._operations > _MOST_OPERATIONS:
            raise NotImplementedError(func)
        args, kwargs = tree_map_only(Tensor, self.stand_in, (args, kwargs or {}))
        if "generator" in kwargs:
            kwargs["generator"] = None
        operation, tensors = func.overloadpacket.__name__, _tensors((args, kwargs))
        on_input = any(tensor in self.scored_by for tensor in tensors)
        if operation in _PRODUCTS and on_input:  # The values do not matter, so spare the work.
            result = args[-1].new_zeros(*args[-2].shape[:-1], args[-1].shape[-1])
        elif operation == "_grouped_mm":  # A mixture of experts.
            result = args[0].new_zeros(*args[0].shape[:-1], args[1].shape[-1])
        elif operation.endswith("_") and tensors[0] in self.made_of and 0 in tensors[0].stride():
            result = args[0]  # A hollow weight cannot be edited.
        else:
            result = func(*args, **kwargs)
        weights = _union(self.made_of, tensors)
        self.used |= weights
        if on_input:
            record, value = self.scored_by, self._scores(operation, tensors, result)
        else:
            record, value = self.made_of, weights
        record.update(dict.fromkeys(_tensors(result), value))
        return result

    def _scores(self, operation: str, tensors: list[Tensor], result: Any) -> frozenset[Score]:
        """What an operation on the input passes on. Lookups are noted on the way."""

        def scores(tensor: Tensor, width: int, linear: bool = True) -> set[Score]:
            return {Score(name, width, linear) for name in self.made_of.get(tensor, ())}

        if operation in _LOOKUPS and tensors[0] in self.made_of:
            table, indices = tensors[:2]
            rows = len(table) if "embedding" in operation else None
            self.lookups.append(Lookup(self.made_of[table], rows, indices.flatten().tolist()))
            return frozenset()
        found: set[Score] = set()
        if operation in _PRODUCTS:
            *others, left, right = tensors
            found = scores(left, result.shape[-2]) | scores(right, result.shape[-1])
        elif operation == "convolution":
            _, kernel, *others = tensors
            found = scores(kernel, result.shape[1])
        else:
            others = tensors
        linear = operation in _PRODUCTS | _SUMS | {"convolution"}
        for vector in others:
            if vector.numel() in vector.shape:
                found |= scores(vector, vector.numel(), linear)
        return _union(self.scored_by, others) | found


def _tensors(tree: object) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def _union(record: WeakIdKeyDictionary, tensors: list[Tensor]) -> frozenset[Any]:
    return frozenset().union(*(record.get(tensor, ()) for tensor in tensors))
