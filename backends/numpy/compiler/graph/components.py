"""Many small vectors or matrices, as one long array for each of their elements.

An array of shape (N, 3) fills no vector register along its last axis. As three arrays of shape
(N,), its slices, stacks and transposes cost nothing, its products and sums are plain arithmetic,
and all of that fuses into loops along N.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import plugrad as pg
from plugrad._sizes import same
from plugrad.backends.fusion.strided import Shape
from plugrad.backends.numpy.compiler.graph import retracing
from plugrad.backends.numpy.compiler.graph.tails import COMBINES, Tails, cut, is_all
from plugrad.extend import Equation, Graph, Spec, Var, as_slices, get_op


def split(graph: Graph, tails: Tails) -> Graph:
    """`graph`, with the groups of ops that gain from it done component by component."""
    original, graph = graph, _with_slim_products_as_sums(graph, tails)
    if not (chosen := tails.chosen(graph)):
        return original
    known = retracing.known_values(graph)

    def rule(equation: Equation, operands: Sequence[Any]) -> Sequence[Any]:
        if equation not in chosen:
            return retracing.unchanged(equation, list(map(_whole, operands)))
        pairs = zip(equation.inputs, operands, strict=True)
        arrays = [x if isinstance(x, _Array) else _Array(v.spec, x, known.get(v)) for v, x in pairs]
        result = _Array(equation.outputs[0].spec)
        result.parts = _apply(equation, arrays, chosen[equation], tails)
        return [result]

    return retracing.retraced(
        graph, lambda inputs: list(map(_whole, retracing.interpret(graph, inputs, rule)))
    )


def _with_slim_products_as_sums(graph: Graph, tails: Tails) -> Graph:
    """The rows of such a product are the long axis, which leaves them no matrix in their tail."""
    swaps = {
        e.outputs[0]
        for e in graph.equations
        if e.op.name == "transpose" and e.params["axes"] == (1, 0)
    }
    unswapped: dict[Var, pg.Tensor] = {}

    def is_slim(equation: Equation) -> bool:
        if equation.op.name != "matmul" or any(var.spec.ndim != 2 for var in equation.inputs):
            return False
        (rows, depth), (_, columns) = (var.spec.shape for var in equation.inputs)
        long, short = (depth, rows) if equation.inputs[0] in swaps else (rows, depth)
        is_wide = equation.outputs[0].spec.dtype.name in ("float32", "float64")
        return is_wide and tails.is_slim(long, (short, columns))

    def rule(equation: Equation, operands: Sequence[pg.Tensor]) -> Sequence[pg.Tensor]:
        if equation not in slim:
            unswapped.update((var, operands[0]) for var in swaps.intersection(equation.outputs))
            return retracing.unchanged(equation, operands)
        left, right = operands
        if (rows := unswapped.get(equation.inputs[0])) is not None:
            return [(rows[:, :, None] * right[:, None]).sum(axis=0)]
        return [(left[:, :, None] * right).sum(axis=1)]

    if not (slim := set(filter(is_slim, graph.equations))):
        return graph
    return retracing.retraced(graph, lambda inputs: retracing.interpret(graph, inputs, rule))


class _Zero:
    """What surrounds the windows of `unslice`, and is not even added."""


_ZERO = _Zero()


def _each(function: Callable[..., Any], *parts: np.ndarray) -> np.ndarray:
    """Of arrays of objects, which are broadcast."""
    arrays = np.broadcast_arrays(*parts)
    result = np.empty(arrays[0].shape, object)
    for index in np.ndindex(result.shape):
        result[index] = function(*(array[index] for array in arrays))
    return result


def _tensor(part: Any, spec: Spec, shape: Shape | None = None) -> pg.Tensor:
    x = (
        part
        if isinstance(part, pg.Tensor)
        else pg.asarray(0 if part is _ZERO else part, spec.dtype, device=spec.device)
    )
    return x if shape is None else pg.broadcast_to(x, shape)


class _Array:
    """A value, whole or in `parts`: an array of objects that is shaped like a tail of the spec.

    A part is `_ZERO`, a NumPy scalar, or a tensor that broadcasts to the axes before that tail.
    """

    def __init__(self, spec: Spec, whole: Any = None, known: np.ndarray | None = None) -> None:
        self.spec, self._whole, self._known = spec, whole, known
        self.parts: np.ndarray | None = None

    def whole(self) -> pg.Tensor:
        if self._whole is None:
            assert self.parts is not None
            lead = cut(self.spec.shape, self.parts.ndim)[0]
            columns = [_tensor(part, self.spec, lead) for part in self.parts.flat]
            stacked = pg.stack(columns, axis=-1) if len(columns) > 1 else columns[0]
            self._whole = stacked.reshape(self.spec.shape)
        result: pg.Tensor = self._whole
        return result

    def by(self, tail: int) -> np.ndarray:
        """Its parts, for this tail."""
        lead, rest = cut(self.spec.shape, tail)
        if self.parts is not None and self.parts.ndim == len(rest):
            return self.parts
        if self.parts is not None and self.parts.size == math.prod(rest):
            return self.reshaped(self.parts, lead, rest)
        parts, is_one = np.empty(rest, object), same(math.prod(lead), 1)
        for index in np.ndindex(rest):
            if is_one and self._known is not None:
                parts[index] = self._known.reshape(rest)[index]
            else:
                parts[index] = self.whole()[(..., *index)]
        return parts

    def reshaped(self, parts: np.ndarray, lead: Shape, rest: Shape) -> np.ndarray:
        old = cut(self.spec.shape, parts.ndim)[0]
        if not same(old, lead):
            parts = _along_lead(lambda x: x.reshape(lead), parts, self.spec, old)
        return parts.reshape(rest)


def _whole(x: Any) -> Any:
    return x.whole() if isinstance(x, _Array) else x


def _along_lead(
    move: Callable[[pg.Tensor], pg.Tensor], parts: np.ndarray, spec: Spec, lead: Shape
) -> np.ndarray:
    """A part that is one number stays so, however the axes before the tail are moved."""

    def moved(part: Any) -> Any:
        is_one = not isinstance(part, pg.Tensor) or not part.ndim
        return part if is_one else move(_tensor(part, spec, lead))

    return _each(moved, parts)


def _elementwise(name: str, specs: Sequence[Spec], *parts: Any, **params: Any) -> Any:
    first, last = parts[0], parts[-1]
    if name == "where" and not isinstance(first, pg.Tensor):
        return parts[1] if first is not _ZERO and first else last
    if name == "masked_multiply" and (
        first is _ZERO or (isinstance(first, np.generic) and first == 0)
    ):
        return _ZERO
    if (name in ("add", "subtract") and last is _ZERO) or (name == "negative" and first is _ZERO):
        return first
    if name == "add" and first is _ZERO:
        return last
    if name == "multiply" and any(ones := [isinstance(x, np.generic) and x == 1 for x in parts]):
        return last if ones[0] else first
    return get_op(name)(*map(_tensor, parts, specs), **params)


def _combined(name: str, spec: Spec, parts: np.ndarray, axes: Sequence[int]) -> np.ndarray:
    """Along these axes, which stay with length 1."""
    pair = functools.partial(_each, functools.partial(_elementwise, name, [spec, spec]))
    for axis in axes:
        parts = functools.reduce(pair, np.split(parts, parts.shape[axis], axis))
    return parts


def _apply(equation: Equation, operands: Sequence[_Array], tail: int, tails: Tails) -> np.ndarray:
    """The parts of the result."""
    op, params, spec = equation.op, equation.params, equation.outputs[0].spec
    (lead, rest), specs = cut(spec.shape, tail), [x.spec for x in operands]
    if op.name == "reshape":
        return operands[0].reshaped(operands[0].by(tails.of(specs[0].shape)), lead, rest)
    parts, leads = [x.by(tail) for x in operands], [cut(s.shape, tail)[0] for s in specs]
    first, count = parts[0], len(leads[0])

    def by_column(**params: Any) -> np.ndarray:
        """The op itself, along the leading axes."""
        return _each(lambda *xs: op(*map(_tensor, xs, specs, leads), **params), *parts)

    match op.name:
        case "broadcast_to" | "materialize":
            return np.broadcast_to(first, rest)
        case "transpose":
            axes = params["axes"]
            if list(axes[:count]) != list(range(count)):
                first = _along_lead(
                    lambda x: pg.permute_dims(x, axes[:count]), first, spec, leads[0]
                )
            return first.transpose([axis - count for axis in axes[count:]])
        case "slice":
            window = params["window"]
            first = first[as_slices(window[count:])]
            if is_all(window[:count], leads[0]):
                return first
            return _along_lead(lambda x: op(x, window=window[:count]), first, spec, leads[0])
        case "concat":
            axis = params["axis"]
            return by_column(axis=axis) if axis < count else np.concatenate(parts, axis - count)
        case "update_slice":
            updated = first.copy()
            updated[as_slices(params["window"][count:])] = parts[1]
            return updated
        case "unslice":
            windows = params["windows"]
            if not all(is_all(window[:count], lead) for window in windows):
                return by_column(shape=lead, windows=tuple(window[:count] for window in windows))
            layers = np.full((len(parts), *rest), _ZERO, object)
            for layer, part, window in zip(layers, parts, windows, strict=True):
                layer[as_slices(window[count:])] = part
            return _combined("add", spec, layers, [0]).reshape(rest)
        case "matmul":
            product = functools.partial(_elementwise, "multiply", specs)
            terms = _each(product, first[..., :, :, None], parts[1][..., None, :, :])
            return _combined("add", spec, terms, [-2]).reshape(rest)
        case name if name in COMBINES:
            inner = [axis - count for axis in params["axes"] if axis >= count]
            parts = [_combined(COMBINES[name], spec, first, inner)]
            if outer := tuple(axis for axis in params["axes"] if axis < count):
                parts = [by_column(axes=outer, keepdims=params["keepdims"])]
            return parts[0] if params["keepdims"] else parts[0].squeeze(tuple(inner))
    return _each(functools.partial(_elementwise, op.name, specs, **params), *parts)
