"""Asking PyTorch for the dtypes and strides of an op's results, and whether it would refuse."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from plugrad import Tensor, _internal
from plugrad._sizes import Free, example_of
from plugrad.nn.torch_import.arrays import THEIR_DTYPES, mapped, our_dtype

_MAX_KNOWN = 8192


class Outline(NamedTuple):
    """A tensor less its elements, at the present values of any free sizes."""

    shape: tuple[int, ...]
    strides: tuple[int, ...] | None  # None if it is dense and row-major
    dtype: Any

    def blank(self, device: str) -> torch.Tensor:
        options = {"dtype": THEIR_DTYPES[self.dtype], "device": device}
        if self.strides is None or device != "meta":
            return torch.zeros(self.shape, **options)
        return torch.empty_strided(self.shape, self.strides, **options)


class Result(NamedTuple):
    shape: tuple[int, ...]
    order: tuple[int, ...] | None  # of its axes in memory, the slowest first, unless row-major
    dtype: Any


class Inferred(NamedTuple):
    results: Any  # what the op returns, with a `Result` for each tensor
    common: Any = None  # for a comparison, the dtype that it is made in


_known: dict[Any, Inferred] = {}


def memory_order(strides: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(strides)), key=lambda axis: -strides[axis]))


def _outline(item: Any) -> Any:
    """A hashable form of an argument."""
    if isinstance(item, Tensor):
        spec, strides = _internal.read(item).spec, _internal.odd_strides(item)
        shape = spec.shape if spec.symbols is None else tuple(map(example_of, spec.shape))
        return Outline(shape, strides and tuple([abs(example_of(n)) for n in strides]), spec.dtype)
    if type(item) is list or type(item) is tuple:
        return list, tuple(map(_outline, item))
    item = item.example if isinstance(item, Free) else item
    return type(item), item  # 1 == 1.0 == True, but they promote differently


def _example(outline: Any, device: str) -> Any:
    if type(outline) is Outline:
        return outline.blank(device)
    kind, item = outline
    return [_example(part, device) for part in item] if kind is list else item


def described(x: Any) -> Any:
    """A `Result` for a tensor. Anything else stays as it is."""
    if not isinstance(x, torch.Tensor):
        return x
    order = None if x.is_contiguous() else memory_order(x.stride())
    return Result(tuple(x.shape), order, our_dtype(x.dtype))


def _run(op: Any, args: Sequence[Any], kwargs: Sequence[Any], device: str) -> Inferred:
    operands = [_example(x, device) for x in args]
    options = {name: _example(x, device) for name, x in kwargs}
    if any(formal.name == "device" and formal.kwarg_only for formal in op._schema.arguments):
        options["device"] = device
    returned = op(*operands, **options)
    is_test = len(operands) == 2 and getattr(returned, "dtype", None) == torch.bool
    compares = is_test and torch.Tag.pointwise in op.tags
    common = our_dtype(torch.result_type(*operands)) if compares else None
    return Inferred(mapped(described, returned), common)


def infer(
    op: Any, args: Sequence[Any], kwargs: dict[str, Any], tries_zeros: bool, device: str = "meta"
) -> Inferred:
    """From the op's meta kernel. If that fails and it `tries_zeros`, the real kernel decides."""
    key = op, tuple(map(_outline, args)), tuple([(k, _outline(x)) for k, x in kwargs.items()])
    if (found := _known.get(key)) is None:
        try:
            found = _run(*key, device)
        except Exception:
            if not tries_zeros:
                raise
        if len(_known) >= _MAX_KNOWN:
            _known.clear()
        found = _known[key] = found or _run(*key, "cpu")
    return found


def raise_as_pytorch(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> None:
    """Raise what the real kernel does for operands like these, if anything."""
    _run(op, list(map(_outline, args)), [(k, _outline(x)) for k, x in kwargs.items()], "cpu")
