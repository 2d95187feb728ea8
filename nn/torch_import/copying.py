"""A copy of a PyTorch module in which every tensor is one of ours."""

from __future__ import annotations

import copy
import ctypes
import functools
import gc
import mmap
import sys
import types
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_leaves

import plugrad as pg
from plugrad import Tensor, _internal
from plugrad.nn.parameter import Parameter
from plugrad.nn.torch_import.arrays import as_array, our_dtype
from plugrad.nn.torch_import.interception import Wrapped

_MADV_PAGEOUT = 21
_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")


class _Shared:
    """Shows NumPy the memory of a lazy clone. If the original is written to, it moves first."""

    def __init__(self, x: torch.Tensor) -> None:
        self._clone = torch._lazy_clone(x.detach())
        self.__array_interface__ = {
            "data": (self._clone.const_data_ptr(), True),
            "shape": (x.nbytes,),
            "typestr": "|u1",
            "version": 3,
        }


def _held_once(x: torch.Tensor) -> np.ndarray:
    """The elements of `x`, in memory that no write to it will reach."""
    is_plain = x.is_cpu and x.layout == torch.strided and not (x.is_conj() or x.is_neg())
    if not (is_plain and x.is_contiguous() and x.nbytes >= mmap.PAGESIZE):
        return np.array(as_array(x), order="C")
    if x.untyped_storage().resizable() and not x.is_shared():
        return np.asarray(_Shared(x)).view(our_dtype(x.dtype)).reshape(x.shape)
    # The memory is not PyTorch's: mostly that of a mapped file, which the system can read again.
    array = as_array(x).copy()
    if sys.platform == "linux":
        start = x.const_data_ptr() // mmap.PAGESIZE * mmap.PAGESIZE
        ctypes.CDLL(None).madvise(ctypes.c_void_p(start), ctypes.c_size_t(x.nbytes), _MADV_PAGEOUT)
    return array


def adopted(x: torch.Tensor, elements: Tensor | None = None) -> Wrapped:
    """A tensor of ours with the attributes of `x`, and its `elements` or else a copy of them."""
    if torch.nn.parameter.is_lazy(x):
        raise ValueError("from_torch: a lazy module has no weights yet. Call it once in PyTorch")
    ours = elements
    if ours is None:
        ours = _internal.as_array(
            _internal.wrap(_internal.lent(_held_once(x), pg.asarray(False).device))
        )
    is_parameter = isinstance(x, torch.nn.Parameter)
    twin = Wrapped(Parameter(ours, x.requires_grad) if is_parameter else ours)
    twin.__dict__.update(vars(x))
    for hook in (x._backward_hooks or {}).values():
        twin.register_hook(hook)
    for hook in (x._post_accumulate_grad_hooks or {}).values():
        twin.register_post_accumulate_grad_hook(hook)
    return twin


def _extent(x: torch.Tensor) -> tuple[int, int]:
    """The addresses of its first byte, and of the one after its last."""
    if torch.nn.parameter.is_lazy(x) or x.layout != torch.strided or not x.numel():
        return 0, 0
    last = sum((length - 1) * stride for length, stride in zip(x.shape, x.stride(), strict=True))
    return x.const_data_ptr(), x.const_data_ptr() + (last + 1) * x.element_size()


def _adopted_together(tensors: list[torch.Tensor]) -> Iterator[tuple[torch.Tensor, Wrapped]]:
    """One that lies in the memory of another becomes a view of that one's twin."""

    def place(x: torch.Tensor) -> tuple[Any, ...]:
        start, end = _extent(x)
        return start, -end, not (end and x.is_contiguous()), not isinstance(x, torch.nn.Parameter)

    base, twin, end = None, None, 0
    for x in sorted(tensors, key=place):
        if base is None or twin is None or _extent(x)[0] >= end:
            base, twin, end = x, adopted(x), _extent(x)[1]
            yield x, twin
        elif _extent(x)[1] <= end and x.dtype == base.dtype and base.is_contiguous():
            whole = twin.inner if x.grad_fn else twin.inner.detach()
            offset = (_extent(x)[0] - _extent(base)[0]) // x.element_size()
            if x.is_contiguous():
                part = whole.reshape(-1)[offset : offset + x.numel()].reshape(tuple(x.shape))
            else:
                part = _internal.strided_view(whole, x.shape, offset, x.stride())
            yield x, adopted(x, part)
        else:
            yield x, adopted(x)


def _reachable(module: torch.nn.Module) -> Iterator[Any]:
    """What a deep copy would come upon."""
    ends = (torch.Tensor, type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType)
    pending, seen = [module], {id(x) for x in _collectors(module)}
    while pending:
        if id(x := pending.pop()) not in seen:
            seen.add(id(x))
            yield x
            pending += () if isinstance(x, ends) else gc.get_referents(x)


def _collectors(module: torch.nn.Module) -> list[Any]:
    """The objects behind its hooks. Whoever registered one will look there for what it has seen."""
    parts, found = list(module.modules()), []
    for hook in (x for part in parts for name in _HOOKS for x in vars(part)[name].values()):
        is_partial = isinstance(hook, functools.partial)
        for x in [hook.func, *hook.args, *hook.keywords.values()] if is_partial else [hook]:
            found.append(x.__self__ if isinstance(x, types.MethodType) else x)
    own = {id(x) for part in parts for x in (part, *vars(part).values())}
    return [
        x
        for x in found
        if id(x) not in own and not isinstance(x, types.FunctionType | torch.Tensor)
    ]


def _contents(cell: types.CellType) -> Any:
    return next(iter(gc.get_referents(cell)), None)


def copied(module: torch.nn.Module) -> torch.nn.Module:
    """A function that closes over a part, as `lambda x: self.layer(x)` does, gets the copy's."""
    for part in module.modules():
        if isinstance(part, torch.jit.ScriptModule) or "_orig_mod" in part._modules:
            raise TypeError("from_torch runs a module's Python: import it before it is compiled")
    members = {id(x) for x in (*module.parameters(), *module.buffers())}
    memo = {id(x): x for x in _collectors(module)}
    reached = list(_reachable(module))
    tensors = [x for x in reached if isinstance(x, torch.Tensor) and type(x) is not Wrapped]
    for x, twin in _adopted_together(tensors):
        memo[id(x)], twin.is_loose = twin, id(x) not in members
    functions = [x for x in reached if isinstance(x, types.FunctionType) and x.__closure__]

    parts = members | set(map(id, module.modules()))
    cells = {
        id(c): (c, types.CellType())
        for f in functions
        for c in f.__closure__ or ()
        if not parts.isdisjoint(map(id, tree_leaves(_contents(c))))
    }
    for f in functions:
        closure = tuple(cells.get(id(cell), (cell, cell))[1] for cell in f.__closure__ or ())
        if any(id(cell) in cells for cell in f.__closure__ or ()):
            memo[id(f)] = types.FunctionType(
                f.__code__, f.__globals__, f.__name__, f.__defaults__, closure
            )
            memo[id(f)].__kwdefaults__ = f.__kwdefaults__
            vars(memo[id(f)]).update(vars(f))
    result = copy.deepcopy(module, memo)
    for old, new in cells.values():
        new.cell_contents = copy.deepcopy(old.cell_contents, memo)
    return result
