"""One call of an ATen op on our tensors, by a row of the table and with PyTorch's rules."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

import plugrad as pg
from plugrad import Tensor, _internal
from plugrad.nn.torch_import import kernels
from plugrad.nn.torch_import.arrays import THEIR_DTYPES, flat
from plugrad.nn.torch_import.aten import TABLE, Lowering
from plugrad.nn.torch_import.inference import Result, infer, raise_as_pytorch

_IGNORED = {"device", "generator", "layout", "memory_format", "non_blocking", "pin_memory"}
_HALVES = (pg.float16, pg.bfloat16)
_NUMBERS = (int, float, complex)


def name_of(op: Any) -> str:
    """An op's key in the table."""
    return str(op).removeprefix("aten.").removesuffix(".default")


class Call:
    """Calls the `row` of `op`. Of the op's arguments, any that has a default may be left out."""

    def __init__(self, op: Any, row: Lowering) -> None:
        self.op, self.row, formals = op, row, op._schema.arguments
        self._positional = [(x.name, x.default_value) for x in formals if not x.kwarg_only]
        self._named = {
            x.name: x.default_value for x in formals if x.kwarg_only and x.name not in _IGNORED
        }
        names = [name for name, _ in self._positional]
        self._dtype_position = names.index("dtype") if "dtype" in names else None
        self._fillers = [i for i, x in enumerate(formals) if row.fills and "number" in str(x.type)]
        self._may_alias = op.is_view or row.aliases

    def __call__(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        row = self.row
        positional = [*args, *[kwargs.get(*formal) for formal in self._positional[len(args) :]]]
        named = {name: kwargs.get(name, default) for name, default in self._named.items()}
        expected = None
        if row.infers and not (self._may_alias or row.reads_values):
            expected, common = infer(self.op, args, kwargs, True, row.asks)
            dtype = expected.dtype if type(expected) is Result else None
            if "dtype" in named:
                named["dtype"] = dtype
            elif self._dtype_position is not None:
                positional[self._dtype_position] = dtype
            for position in self._fillers:
                positional[position] = _as_element(positional[position], expected)
            if row.promotes:
                positional = _promoted(positional, dtype if common is None else common, row.scales)
        try:
            returned = row.function(*positional, **named)
        except (ValueError, TypeError, IndexError, ZeroDivisionError) as error:
            if isinstance(error, pg.TraceError):
                raise
            if not self._may_alias and any(isinstance(x, Tensor) and not x.size for x in args):
                return kernels.run(self.op, args, kwargs)  # it takes more that is empty than we do
            if isinstance(error, np.linalg.LinAlgError):
                raise torch.linalg.LinAlgError(*error.args) from None
            if expected is None:
                raise_as_pytorch(self.op, args, kwargs)
            raise
        if returned is NotImplemented:
            return kernels.run(self.op, args, kwargs, row.asks)
        if self._may_alias:
            return _internal.as_array(returned) if isinstance(returned, Tensor) else returned
        return _fitted(returned, expected, set(map(id, flat(args))))


@functools.cache
def of(op: Any) -> Call | None:
    """None if the table has no row for `op`."""
    row = TABLE.get(name_of(op))
    return row and Call(op, row)


def _as_element(number: Any, result: Result) -> Any:
    """PyTorch wraps some numbers that a dtype cannot hold, and refuses others."""
    kind = type(number)
    if kind not in _NUMBERS or (kind is int and 0 <= number < 128):
        return number
    count = 1 if math.prod(result.shape) < 2 else 2  # a lone element may overflow
    return torch.full((count,), number, dtype=THEIR_DTYPES[result.dtype], device="cpu").tolist()[0]


def _promoted(operands: list[Any], dtype: Any, scales: bool) -> list[Any]:
    """As on PyTorch's CPU: scalars round and wrap as tensors do, but for a factor or a divisor."""
    if scales and dtype in _HALVES:
        x, y = operands
        if not isinstance(y, Tensor) or (y.dtype != dtype and not y.ndim):
            operands, dtype = [pg.asarray(x, dtype), y], pg.float32

    def converted(x: Any) -> Any:
        if isinstance(x, Tensor):
            return pg.asarray(x, dtype)
        if type(x) is int and dtype.kind in "iu" and dtype.itemsize < 8:
            return np.array(x).astype(dtype).item()
        return float(x) if type(x) is int and dtype.kind not in "biu" else x

    return list(map(converted, operands))


def _fitted(returned: Any, expected: Any, operands: set[int]) -> Any:
    """Tensors that share nothing, with the dtypes and the strides that PyTorch would give them."""
    if isinstance(returned, Tensor):
        result = returned.clone() if id(returned) in operands else returned  # `no_grad` must see it
        if expected is None:
            return _internal.laid_out(result)
        return _internal.laid_out(pg.asarray(result, expected.dtype), expected.order)
    if not isinstance(returned, list | tuple):
        return returned
    if expected is None:
        return tuple(_fitted(x, None, operands) for x in returned)
    notes = [pg.zeros(x.shape, x.dtype) for x in expected[len(returned) :]]  # for a backward op
    pairs = zip([*returned, *notes], expected, strict=True)
    return type(expected)(_fitted(x, outline, operands) for x, outline in pairs)


@functools.cache
def without_writes(op: Any) -> Any:
    """For `add_` or `add.out`, the overload of `add` that only returns what they write. Or None."""
    schema = op._schema
    written = [x for x in schema.arguments if x.alias_info and x.alias_info.is_write]
    given = [x for x in schema.arguments if not x.is_out]
    if not all(x.is_out or x.name == given[0].name for x in written):
        return None
    name = schema.name.partition("::")[2]
    name = f"__{name[3:]}" if name.startswith("__i") else name.removesuffix("_")
    for spelling in (name, f"{name}_functional"):
        packet = getattr(getattr(torch.ops, op.namespace), spelling, None)
        for twin in (getattr(packet, overload) for overload in packet or ()):
            theirs = twin._schema
            is_alike = [x.type for x in theirs.arguments] == [x.type for x in given]
            if is_alike and not theirs.is_mutable and len(theirs.returns) == len(written):
                return twin
    return None


def store(target: Tensor, result: Tensor, resizes: bool) -> None:
    """Write what `without_writes` gave."""
    if not np.can_cast(_kind(result), _kind(target)):
        raise RuntimeError(
            f"result type {result.dtype.name} can't be cast to the desired output type "
            f"{target.dtype.name}"
        )
    if result.shape == target.shape:
        target.copy_(result)
    elif resizes:
        target.data = result.astype(target.dtype)
    else:
        raise RuntimeError(
            f"output with shape {list(target.shape)} doesn't match the broadcast shape "
            f"{list(result.shape)}"
        )


def _kind(x: Tensor) -> type:
    return {"b": bool, "i": int, "u": int, "c": complex}.get(x.dtype.kind, float)
