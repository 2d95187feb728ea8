"""Many small vectors or matrices, as one long array for each of their elements.

An array of shape (N, 3) fills no vector register along its last axis. As three arrays of shape
(N,), its slices, stacks and transposes cost nothing, its products and sums are plain arithmetic,
and all of that fuses into loops along N. The *tail* of a shape is the short axes at its end.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

import plugrad as pg
from plugrad._sizes import is_free, same, typical
from plugrad.backends.fusion.block import SHORT_AXIS
from plugrad.backends.fusion.expressions import HALVES, TRANSCENDENTAL
from plugrad.backends.fusion.fuse import TRANSCENDENTAL_WEIGHT
from plugrad.backends.fusion.views import Shape
from plugrad.backends.numpy.compiler.graph import retracing
from plugrad.extend import Equation, Graph, Spec, Var, as_slices, get_op

_LONG = 64  # elements in each component, at least
_MOST_COMPONENTS = 81
_LONGEST_SUM = 8  # a longer one, as over ten classes, does well enough in vectors
_MOST_WEIGHT = 4000  # of a group, in ops. The C compiler's time follows that
_COMBINES = {"sum": "add", "long_sum": "add", "max": "maximum", "min": "minimum"}


def _tail(shape: Shape) -> int:
    """How many axes it has."""
    is_long = [is_free(n) or n > SHORT_AXIS for n in reversed(shape)]
    return [*is_long, True].index(True)


def _cut(shape: Shape, tail: int | None = None) -> tuple[Shape, Shape]:
    first = max(len(shape) - (_tail(shape) if tail is None else tail), 0)
    return shape[:first], shape[first:]


def _count(var: Var) -> int:
    return math.prod(_cut(var.spec.shape)[1])


def _is_batch(var: Var) -> bool:
    return _count(var) > 1 and typical(var.spec.size) >= _LONG * _count(var)


def _windows(equation: Equation) -> Sequence[Sequence[tuple[int, int, int]]]:
    windows: Any = equation.params.get("windows") or [equation.params["window"]]
    return list(windows)


def _is_all(window: Sequence[tuple[int, int, int]], shape: Shape) -> bool:
    return all(
        same(count, n) and step == 1 for (_, count, step), n in zip(window, shape, strict=True)
    )


def _tail_of(equation: Equation) -> int | None:
    """The tail by which the op can be done component by component, if there is one."""
    name, params = equation.op.name, equation.params
    variables = *equation.inputs, *equation.outputs
    if len(equation.outputs) != 1 or not any(map(_is_batch, variables)):
        return None
    if any(v.spec.dtype in HALVES or _count(v) > _MOST_COMPONENTS for v in variables):
        return None
    first, result = variables[0].spec.shape, variables[-1].spec.shape
    tail, shared = _tail(result), min(_tail(var.spec.shape) for var in variables)
    if retracing.is_elementwise(equation.op) or name in ("broadcast_to", "materialize"):
        return tail
    if name == "reshape":
        return tail if same(_count(variables[0]), _count(variables[-1])) else None
    if name == "transpose":
        lead = len(result) - tail
        return tail if all(axis >= lead for axis in params["axes"][lead:]) else None
    if name == "matmul":
        return tail if shared >= 2 else None
    if name in _COMBINES:
        return _tail(first)
    if name in ("slice", "concat"):
        return shared
    if name in ("unslice", "update_slice"):
        lead, rest = _cut(result, shared)
        along = any(not _is_all(window[: len(lead)], lead) for window in _windows(equation))
        across = any(not _is_all(window[len(lead) :], rest) for window in _windows(equation))
        return None if along and (across or name == "update_slice") else shared
    return None


def _gains(equation: Equation, tail: int) -> bool:
    """Whether the op is one that is slow along a short axis."""
    name, (first, *_), (result,) = equation.op.name, equation.inputs, equation.outputs
    shape = first.spec.shape
    if name in _COMBINES:
        summed = [shape[axis] for axis in equation.params["axes"] if axis >= len(shape) - tail]
        return 1 < math.prod(summed) <= _LONGEST_SUM and len(shape) - 1 in equation.params["axes"]
    if name in ("slice", "concat", "unslice"):
        return _cut(shape, tail)[1] != _cut(result.spec.shape, tail)[1]
    return name == "matmul"


def _weight(equation: Equation) -> int:
    name, count = equation.op.name, _count(equation.outputs[0])
    if name == "matmul":
        return 2 * count * equation.inputs[0].spec.shape[-1]
    if name in _COMBINES:
        return _count(equation.inputs[0])
    return count * (
        TRANSCENDENTAL_WEIGHT if name in TRANSCENDENTAL else retracing.is_elementwise(equation.op)
    )


def _groups(equations: Sequence[Equation]) -> Iterator[list[Equation]]:
    """Those that are connected by batches."""
    touching: dict[Var, list[Equation]] = {}
    for equation in equations:
        for var in filter(_is_batch, (*equation.inputs, *equation.outputs)):
            touching.setdefault(var, []).append(equation)
    seen: set[Equation] = set()
    for first in equations:
        group, waiting = [], [first]
        while waiting:
            if (equation := waiting.pop()) not in seen:
                seen.add(equation)
                group.append(equation)
                for var in (*equation.inputs, *equation.outputs):
                    waiting += touching.pop(var, [])
        yield group


def split(graph: Graph) -> Graph:
    """`graph`, with the groups of ops that gain from it done component by component."""
    tails = {e: tail for e in graph.equations if (tail := _tail_of(e))}
    chosen = {
        equation: tails[equation]
        for group in _groups(list(tails))
        if any(_gains(e, tails[e]) for e in group) and sum(map(_weight, group)) <= _MOST_WEIGHT
        for equation in group
    }
    if not chosen:
        return graph
    known = retracing.known_values(graph)

    def rule(equation: Equation, operands: Sequence[Any]) -> Sequence[Any]:
        if equation not in chosen:
            return retracing.unchanged(equation, list(map(_whole, operands)))
        pairs = zip(equation.inputs, operands, strict=True)
        arrays = [x if isinstance(x, _Array) else _Array(v.spec, x, known.get(v)) for v, x in pairs]
        result = _Array(equation.outputs[0].spec)
        result.parts = _apply(equation, arrays, chosen[equation])
        return [result]

    return retracing.retraced(
        graph, lambda inputs: list(map(_whole, retracing.interpret(graph, inputs, rule)))
    )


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
            lead = _cut(self.spec.shape, self.parts.ndim)[0]
            columns = [_tensor(part, self.spec, lead) for part in self.parts.flat]
            stacked = pg.stack(columns, axis=-1) if len(columns) > 1 else columns[0]
            self._whole = stacked.reshape(self.spec.shape)
        result: pg.Tensor = self._whole
        return result

    def by(self, tail: int) -> np.ndarray:
        """Its parts, for this tail."""
        lead, rest = _cut(self.spec.shape, tail)
        if self.parts is not None and self.parts.ndim == len(rest):
            return self.parts
        if self.parts is not None and self.parts.size == math.prod(rest):
            return self.reshaped(lead, rest)
        parts = np.empty(rest, object)
        for index in np.ndindex(rest):
            is_number = self._known is not None and math.prod(lead) == 1
            source: Any = self._known.reshape(rest) if is_number else self.whole()  # type: ignore[union-attr]
            parts[index] = source[index] if is_number else source[(..., *index)]
        return parts

    def reshaped(self, lead: Shape, rest: Shape) -> np.ndarray:
        parts = self.parts
        if parts is None or parts.size != math.prod(rest):
            parts = self.by(_tail(self.spec.shape))
        old = _cut(self.spec.shape, parts.ndim)[0]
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


def _apply(equation: Equation, operands: Sequence[_Array], tail: int) -> np.ndarray:
    """The parts of the result."""
    op, params, spec = equation.op, equation.params, equation.outputs[0].spec
    (lead, rest), specs = _cut(spec.shape, tail), [x.spec for x in operands]
    if op.name == "reshape":
        return operands[0].reshaped(lead, rest)
    parts, leads = [x.by(tail) for x in operands], [_cut(s.shape, tail)[0] for s in specs]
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
            if _is_all(window[:count], leads[0]):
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
            if not all(_is_all(window[:count], lead) for window in windows):
                return by_column(shape=lead, windows=tuple(window[:count] for window in windows))
            layers = np.full((len(parts), *rest), _ZERO, object)
            for layer, part, window in zip(layers, parts, windows, strict=True):
                layer[as_slices(window[count:])] = part
            return _combined("add", spec, layers, [0]).reshape(rest)
        case "matmul":
            product = functools.partial(_elementwise, "multiply", specs)
            terms = _each(product, first[..., :, :, None], parts[1][..., None, :, :])
            return _combined("add", spec, terms, [-2]).reshape(rest)
        case name if name in _COMBINES:
            inner = [axis - count for axis in params["axes"] if axis >= count]
            parts = [_combined(_COMBINES[name], spec, first, inner)]
            if outer := tuple(axis for axis in params["axes"] if axis < count):
                parts = [by_column(axes=outer, keepdims=params["keepdims"])]
            return parts[0] if params["keepdims"] else parts[0].squeeze(tuple(inner))
    return _each(functools.partial(_elementwise, op.name, specs, **params), *parts)
