"""Adding nodes to a graph, in dtypes that runtimes have kernels for."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from plugrad.engine import dtypes
from plugrad.engine.dtypes import DType
from plugrad.engine.graph.ir import Equation
from plugrad.engine.sizes.asking import Message, is_free
from plugrad.engine.sizes.size import fixed
from plugrad.engine.spec import Shape, Spec
from plugrad.exporting.onnx.nodes import Node, Wire, constant, stored
from plugrad.exporting.onnx.sizes import Sizes

# The standard allows arithmetic on most of these, but runtimes seldom have it.
_WIDER = {
    **dict.fromkeys([dtypes.bool_, dtypes.int8, dtypes.int16], dtypes.int32),
    **dict.fromkeys([dtypes.uint8, dtypes.uint16], dtypes.int32),
    **dict.fromkeys([dtypes.uint32, dtypes.uint64], dtypes.int64),
    dtypes.bfloat16: dtypes.float32,
}
_MOVES = {"Concat", "Gather", "GatherElements", "Reshape", "ScatterND", "Shape", "Slice"}
_MOVES |= {"Transpose", "Unsqueeze"}
_KEPT_BY = {
    dtypes.bool_: {"And", "Equal", "Expand", "Not", "Or", "Xor"},
    dtypes.uint64: {"Abs", "BitShift", "Div", "Less", "LessOrEqual", "Max", "Min", "Mod"},
}
_RESULTS = {
    **dict.fromkeys(["Equal", "IsNaN", "Less", "LessOrEqual"], dtypes.bool_),
    **dict.fromkeys(["ArgMax", "ArgMin", "Shape"], dtypes.int64),
}


@dataclasses.dataclass(eq=False, repr=False)
class Term:
    """A variable of the graph: its wire, and how it was computed, for a rule to `match`."""

    __match_args__ = ("op", "operands", "params")

    wire: Wire
    spec: Spec
    op: str | None = None
    operands: Sequence[Term] = ()
    params: dict[str, Any] = dataclasses.field(default_factory=dict)

    def __post_init__(self) -> None:
        self.wire.shape = tuple(map(_declared, stored(self.spec).shape))

    @classmethod
    def unknown(cls, spec: Spec) -> Term:
        """An input of a graph."""
        return cls(Wire(stored(spec).dtype), spec)

    @property
    def dtype(self) -> DType:
        return self.wire.dtype

    @property
    def shape(self) -> Shape:
        return self.spec.shape

    @property
    def ndim(self) -> int:
        return self.spec.ndim

    @property
    def number(self) -> Any:
        """The value of a scalar constant, or else None."""
        array = self.wire.array
        return None if array is None or array.ndim else array.item()


def _declared(length: Any) -> int | str | None:
    if not is_free(length):
        return length
    name: str = length.spelled()
    return name if name.isidentifier() else None


def _without_free_sizes(attribute: Any) -> Any:
    return list(map(fixed, attribute)) if isinstance(attribute, list | tuple) else fixed(attribute)


def wire_of(x: Term | Wire) -> Wire:
    return x.wire if isinstance(x, Term) else x


class Builder:
    """`g.Add(x, 1)` adds that node and returns its result.

    A number takes the dtype of the other operands, and a list or tuple is of int64. Either may
    have free sizes, which `sizes` computes.
    """

    def __init__(self, sizes: Sizes | None = None) -> None:
        self.sizes = sizes
        self.nodes: list[Node] = []
        self.source: Equation | None = None

    def __getattr__(self, op: str) -> Callable[..., Wire]:
        if not op[0].isupper():
            raise AttributeError(op)
        return functools.partial(self._operator, op)

    def _operator(self, op: str, *operands: Any, **attributes: Any) -> Wire:
        data = operands[1:] if op == "Where" else operands
        dtype = next((x.dtype for x in data if isinstance(x, Term | Wire)), dtypes.int64)
        is_kept = op in _MOVES or op in _KEPT_BY.get(dtype, ())
        wide = dtype if is_kept else _WIDER.get(dtype, dtype)

        def converted(x: Any) -> Wire:
            if isinstance(x, Term | Wire):
                return self.cast(x, wide if x.dtype == dtype else x.dtype)
            return self.numbers(x, dtypes.int64 if isinstance(x, Sequence) else wide)

        inputs = [*operands[: len(operands) - len(data)], *map(converted, data)]
        [result] = self.add(op, inputs, [_RESULTS.get(op, wide)], **attributes).outputs
        return result if op in _RESULTS else self.cast(result, dtype)

    def numbers(self, x: Any, dtype: DType = dtypes.int64) -> Wire:
        """A number, or a list of them."""
        if self.sizes and is_free(x):
            return self.cast(self.sizes.scalar(x), dtype)
        if self.sizes and isinstance(x, Sequence) and any(map(is_free, x)):
            return self.sizes.vector(x)
        return constant(x, dtype)

    def add(
        self, op: str, inputs: Sequence[Term | Wire], results: Sequence[DType], **attributes: Any
    ) -> Node:
        """Add a node exactly as it is given."""
        wires = list(map(wire_of, inputs))
        attributes = {name: _without_free_sizes(value) for name, value in attributes.items()}
        self.nodes.append(Node(op, wires, list(map(Wire, results)), attributes, self.source))
        return self.nodes[-1]

    def cast(self, x: Term | Wire, dtype: DType) -> Wire:
        if x.dtype == dtype:
            return wire_of(x)
        return self.add("Cast", [x], [dtype], to=dtype).outputs[0]

    def widened(self, x: Term | Wire) -> Wire:
        return self.cast(x, _WIDER.get(x.dtype, x.dtype))

    def reshape(self, x: Term | Wire, shape: Shape) -> Wire:
        if sum(map(is_free, shape)) == 1 and 0 not in shape:  # runtimes do better with a constant
            shape = tuple(-1 if is_free(length) else length for length in shape)
        return self.Reshape(x, shape, allowzero=int(0 in shape))

    def fail_where(self, failed: Term | Wire, message: str | Message) -> Node:
        """ONNX cannot raise, but an index out of range is an error. Otherwise this gives zeros."""
        node = self.add("Gather", [constant([0]), self.cast(failed, dtypes.int64)], [dtypes.int64])
        if isinstance(message, Message):
            message = message.template.format(*map(repr, message.sizes))
        node.failure = message
        return node

    def zeros(self, spec: Spec) -> Wire:
        return self.full(stored(spec).shape, 0, stored(spec).dtype)

    def full(self, shape: Shape, value: float, dtype: DType) -> Wire:
        if 0 in shape:
            is_fixed = not any(map(is_free, shape))
            nothing = constant(np.empty(shape if is_fixed else 0, dtype))
            return nothing if is_fixed else self.reshape(nothing, shape)
        return self.Expand(constant(value, dtype), shape)
