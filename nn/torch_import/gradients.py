"""Making a traced graph say where gradients stop.

An exported graph keeps `detach`, but forgets `no_grad` and `.data`, so those are spelled with it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from plugrad.nn.torch_import.substitutes import SUBSTITUTES

_WRITING_OPERATORS = {"__setitem__", "__iadd__", "__isub__", "__imul__", "__itruediv__", "__ipow__"}
_LESS_THAN = (torch.Tensor.lt, torch.Tensor.__lt__)


def _owner(x: torch.Tensor) -> torch.Tensor:
    return x if x._base is None else x._base


class ExplicitStops(TorchFunctionMode):
    """Sees each of the model's calls to PyTorch while it is traced."""

    def __init__(self) -> None:
        super().__init__()
        # By id. Holding the tensors keeps their ids from being reused.
        self._cut: dict[int, torch.Tensor] = {}  # they share memory with one that has a gradient
        self._draws: dict[int, torch.Tensor] = {}

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = getattr(function, "__name__", ""), kwargs or {}
        if function is torch.Tensor.detach or function == torch.Tensor.data.__get__:
            return self._detached(args[0])
        if name == "__get__":
            return function(*args)
        if function in _LESS_THAN and id(args[0]) in self._draws and _is_zero(args[1]):
            return torch.tensor(False)  # layer drop at a rate of 0, which models branch on
        if not torch.is_grad_enabled():
            args, kwargs = tree_map_only(torch.Tensor, self._unrecorded, (args, kwargs))
        writes = name in _WRITING_OPERATORS or (name.endswith("_") and not name.endswith("__"))
        writes = (writes and name != "requires_grad_") or kwargs.get("inplace", False)
        is_cut = args and isinstance(args[0], torch.Tensor) and id(_owner(args[0])) in self._cut
        if (writes and is_cut) or function == torch.Tensor.data.__set__:
            raise NotImplementedError(
                "this writes to a tensor behind autograd's back, through no_grad, detach() or "
                ".data. Compute a new tensor instead, or do the write outside forward"
            )
        result = SUBSTITUTES.get(function, function)(*args, **kwargs)
        if function is torch.rand and result.ndim == 0:
            self._draws[id(result)] = result
        return result

    def _unrecorded(self, x: torch.Tensor) -> torch.Tensor:
        return self._detached(x) if x.is_floating_point() or x.is_complex() else x

    def _detached(self, x: torch.Tensor) -> torch.Tensor:
        result = x.detach()
        if x.requires_grad or id(_owner(x)) in self._cut:
            self._cut[id(result)] = result
        return result


def _is_zero(x: Any) -> bool:
    return isinstance(x, int | float) and x == 0
