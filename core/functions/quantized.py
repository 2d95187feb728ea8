"""A tensor that reads as a float matrix, but is held as integers and scales."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from typing import Any, NoReturn

import plugrad as pg
from plugrad.engine import context, dtypes
from plugrad.engine.aliasing.sharing import leave
from plugrad.engine.autocast import Precisions
from plugrad.engine.cell import Cell, Detour, read, wrap
from plugrad.engine.dispatch import bind
from plugrad.engine.dtypes import DType
from plugrad.engine.history import is_tracked
from plugrad.engine.op import Op
from plugrad.engine.plan import Params
from plugrad.engine.spec import NOWHERE
from plugrad.engine.value import Implicit, Value
from plugrad.functions.tensor.tensor import Tensor
from plugrad.ops.precision import cast
from plugrad.ops.quantized import GROUP, dequantize, quantized_matmul

_PRODUCTS = ("matmul", "half_matmul", "rounded_matmul")
_LAYERS = ("linear", "rounded_linear")


class _Packed(Implicit):
    """The first `width` columns of what `integers` and `scales` stand for, or their transpose."""

    __slots__ = ("_integers", "_is_transposed", "_scales", "_width")

    def __init__(
        self, integers: Value, scales: Value, width: int, dtype: DType, is_transposed: bool = False
    ) -> None:
        self._integers, self._scales = integers, scales
        self._width, self._is_transposed = width, is_transposed
        shape = (*scales.spec.shape[:-1], width)
        self.spec = scales.spec.like(shape[::-1] if is_transposed else shape, dtype)
        self.node = self.level = None

    def explicit(self) -> Value:
        whole = dequantize(wrap(self._integers), wrap(self._scales), dtype=self.spec.dtype)
        matrix = _first_columns(whole, self._width)
        return read(matrix.mT if self._is_transposed else matrix)

    def apply(self, op: Op, values: Sequence[Value], params: Params) -> list[Value] | None:
        name, options = op.name, dict(params)
        if name in ("identity", "stop_gradient"):
            return [self]
        if name == "transpose":
            return [self._transposed() if options["axes"] == (1, 0) else self]
        if name in ("gather", "slice") and values[0] is self:
            return self._rows(op, values[1:], params)
        if name not in (*_PRODUCTS, *_LAYERS) or any(x.spec.device is NOWHERE for x in values):
            return None
        plan = op.plan([value.spec for value in values], params)  # to raise in the op's words
        dtype = (plan.targets or plan.outputs)[0].dtype
        if dtypes.KINDS[dtype] != "f":
            return None
        precision = options.get("precision")
        with context.changed(autocast=Precisions(precision, precision)):
            if values[1] is not self:
                return (
                    [read(self._transposed()._times(wrap(values[1]).mT, dtype).mT)]
                    if name in _PRODUCTS
                    else None
                )
            if name in _PRODUCTS:
                return [read(self._times(wrap(values[0]), dtype))]
            x, *bias = map(wrap, (values[0], *values[2:]))
            rows = x.reshape((math.prod(x.shape[:-1]), x.shape[-1]))
            product = self._transposed()._times(rows, dtype)
            return [read(sum(bias, start=product).reshape((*x.shape[:-1], self.spec.shape[0])))]

    def _transposed(self) -> _Packed:
        parts = self._integers, self._scales, self._width, self.spec.dtype
        return _Packed(*parts, not self._is_transposed)

    def _rows(self, op: Op, indices: Sequence[Value], params: Params) -> list[Value] | None:
        """A gather or a slice, which unpacks only the rows that it takes."""
        window = dict(params).get("window")
        if self._is_transposed or (window and window[1] != (0, self._width, 1)):
            return None

        def part(whole: Value) -> Value:
            own = (("window", (window[0], (0, whole.spec.shape[1], 1))),) if window else params
            return bind(op, [whole, *indices], own)[0]

        rows = _Packed(part(self._integers), part(self._scales), self._width, self.spec.dtype)
        return [rows if window else rows.explicit()]

    def _times(self, x: Tensor, dtype: DType) -> Tensor:
        """`x @ self`"""
        x, parts = cast(x, dtype), (wrap(self._integers), wrap(self._scales))
        if not self._is_transposed:
            return _first_columns(quantized_matmul(x, *parts, transposed=False), self._width)
        if spare := -self._width % GROUP:
            x = pg.concat([x, x.new_zeros((x.shape[0], spare))], axis=1)
        return quantized_matmul(x, *parts, transposed=True)


def _first_columns(x: Tensor, count: int) -> Tensor:
    return x if x.shape[-1] == count else x[..., :count]


class _Parts(Detour):
    """The scope of a quantized tensor. `like` has its dtype and its columns, and no rows."""

    def __init__(self, integers: Tensor, scales: Tensor, like: Tensor) -> None:
        super().__init__(context.current().scope)
        self.tensors = integers, scales, like

    def read(self, cell: Cell) -> Value:
        integers, scales, like = map(read, self.tensors)
        packed = _Packed(integers, scales, like.spec.shape[1], like.spec.dtype)
        return packed.explicit() if is_tracked(integers) or is_tracked(scales) else packed


def _refuse(*arguments: Any) -> NoReturn:
    raise RuntimeError(
        "a quantized weight cannot be written to or trained. Change the model before "
        "nn.quantize, train adapters beside it, or work on a copy: weight.clone()"
    )


class QuantizedTensor(Tensor):
    """It shows the present elements of its parts. Products and look-ups read only those."""

    _parts: _Parts
    _scope = property(lambda self: self._parts, _refuse)
    _value = property(lambda self: self._parts.read(self), _refuse)

    def __init__(self, integers: Tensor, scales: Tensor, like: Tensor) -> None:
        self._parts = _Parts(integers, scales, like)
        self._grad = self._place = None

    @property
    def bits(self) -> int:
        return 8 if self._parts.tensors[0].dtype == dtypes.int8 else 4

    def take_place_of(self, tensor: Tensor) -> None:
        """Turn `tensor` into one like this, so that its floats go and its users follow."""
        leave(tensor)
        tensor._value, tensor._grad = Value(None, read(tensor).spec), None
        tensor.__class__ = QuantizedTensor
        vars(tensor)["_parts"] = self._parts

    def _copied(self, memo: dict[int, Any] | None) -> Tensor:
        parts = self._parts.tensors if memo is None else copy.deepcopy(self._parts.tensors, memo)
        return QuantizedTensor(*parts)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return QuantizedTensor, self._parts.tensors
