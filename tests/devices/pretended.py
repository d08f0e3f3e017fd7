"""A pretended GPU. Every value stays on the CPU, and a set of storages counts as being on it.

It finds tensors that meet on different devices, and float64, which Apple's GPUs lack. It says
nothing of CUDA's kernels, autocast, graphs, memory or NCCL.
"""

import traceback
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest.mock import patch
from weakref import WeakSet

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

CPU, GPU = torch.device("cpu"), torch.device("cuda", 0)
_CUDA_ANSWERS = {
    "set_device": None,
    "manual_seed": None,
    "memory_reserved": 0,
    "memory_allocated": 0,
    "mem_get_info": (2**34, 2**34),
    "get_device_capability": (7, 0),
    "is_bf16_supported": False,
}
_PROPERTIES = {
    Tensor.device.__get__: GPU,
    Tensor.is_cpu.__get__: False,
    Tensor.is_cuda.__get__: True,
}
_COPYING = {"copy_", "_foreach_copy_", "set_"}
_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}  # They take CPU indices.


class Gpu:
    """Faults are noted and not raised, as the code under test may catch errors."""

    def __init__(self, most_operations):
        self.faults, self.operations, self.most_operations = set(), 0, most_operations
        self.is_in_a_call = False  # Then tensors made from nothing are that call's own scratch.
        self._storages = WeakSet()

    def holds(self, value):
        return isinstance(value, Tensor) and _storage(value) in self._storages

    def place(self, tensor, here=True):
        (self._storages.add if here else self._storages.discard)(_storage(tensor))
        if here and tensor.dtype == torch.float64:
            self.fault("float64")
        return tensor

    def fault(self, what):
        ours = [f for f in traceback.extract_stack() if "dualprocess" in Path(f.filename).parts]
        self.faults.add(f"{what} at {ours[-1].filename}:{ours[-1].lineno}" if ours else what)


def _storage(tensor):
    with torch._C.DisableTorchFunction():
        return (tensor._values() if tensor.is_sparse else tensor).untyped_storage()


def _tensors(*nested):
    return [leaf for leaf in tree_leaves(nested) if isinstance(leaf, Tensor)]


def _names_gpu(value):
    return isinstance(value, str | torch.device) and str(value).startswith("cuda")


class _Operators(TorchDispatchMode):
    """Sees every operator, those of the backward pass too."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        gpu, kwargs, name = self.gpu, kwargs or {}, operator.overloadpacket.__name__
        given, result = _tensors(args, kwargs), operator(*args, **kwargs)
        if name in _COPYING or not (any(map(gpu.holds, given)) if given else gpu.is_in_a_call):
            return result
        checked = _tensors(args[2:]) if name in _INDEXING and gpu.holds(args[0]) else given
        if any(tensor.ndim and not gpu.holds(tensor) for tensor in checked):
            gpu.fault(f"mixed devices in {name}")
        if kwargs.get("generator") is not None:
            gpu.fault(f"a CPU generator in {name}")
        for tensor in _tensors(result):
            if not any(tensor is other for other in given):
                gpu.place(tensor)
        gpu.operations += 1
        return result


class _Calls(TorchFunctionMode):
    """Sees Python's calls, before torch would try to start CUDA."""

    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_function__(self, call, types, args=(), kwargs=None):
        gpu, kwargs = self.gpu, kwargs or {}
        if call in _PROPERTIES:
            return _PROPERTIES[call] if gpu.holds(args[0]) else call(*args)
        if gpu.most_operations and gpu.operations > gpu.most_operations:
            gpu.most_operations = None
            raise KeyboardInterrupt
        if call in (Tensor.numpy, Tensor.__array__) and gpu.holds(args[0]):
            if not kwargs.get("force"):
                gpu.fault("NumPy")
        elif (wanted := self._destination(call, args, kwargs)) is not None:
            return self._moved(call, args, kwargs, wanted)
        before, gpu.is_in_a_call = gpu.is_in_a_call, any(map(gpu.holds, _tensors(args, kwargs)))
        try:
            return call(*args, **kwargs)
        finally:
            gpu.is_in_a_call = before

    def _destination(self, call, args, kwargs):
        """Whether the call asks for its result on the GPU; None if it does not say."""
        if call is Tensor.cpu:
            return False
        if call is torch._C._nn._parse_to:
            return None
        if kwargs.get("device") is not None:
            return _names_gpu(kwargs["device"])
        if call is Tensor.new_tensor:
            return self.gpu.holds(args[0])
        if call in (Tensor.to, Tensor.type_as) and len(args) > 1:
            if isinstance(args[1], str | torch.device):
                return _names_gpu(args[1])
            return self.gpu.holds(args[1]) if isinstance(args[1], Tensor) else None
        return None

    def _moved(self, call, args, kwargs, to_gpu):
        if to_gpu and kwargs.get("generator") is not None:
            self.gpu.fault(f"a CPU generator in {call.__name__}")
        args = [CPU if _names_gpu(value) else value for value in args]
        kwargs = {key: CPU if _names_gpu(value) else value for key, value in kwargs.items()}
        with _without_new_faults(self.gpu):
            result = call(*args, **kwargs)
            if not isinstance(result, Tensor) or result.is_meta:
                return result
            shared = any(_storage(result) is _storage(tensor) for tensor in _tensors(args))
            if shared and self.gpu.holds(result) != to_gpu:
                result = result.clone()
        return self.gpu.place(result, to_gpu)


@contextmanager
def _without_new_faults(gpu):
    """A move may convert its tensor as well, which is no work of the GPU's."""
    faults = set(gpu.faults)
    yield
    gpu.faults = faults


@contextmanager
def pretended_gpu(most_operations=None):
    """In the block, the device `cuda` works. After `most_operations` on it comes a Ctrl-C."""
    gpu = Gpu(most_operations)
    with ExitStack() as stack:
        stack.enter_context(patch.dict("os.environ", ACCELERATE_TORCH_DEVICE=str(GPU)))
        for name, answer in _CUDA_ANSWERS.items():
            stack.enter_context(patch.object(torch.cuda, name, return_value=answer))
        stack.enter_context(_Calls(gpu))
        stack.enter_context(_Operators(gpu))
        yield gpu
