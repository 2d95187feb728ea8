"""Leaving the batch axis free.

A trace has fixed shapes, so the program is traced at three sizes. The three graphs must be the
same but for their constants. Two sizes give a formula for each of those, and the third checks it.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from plugrad.engine import dtypes
from plugrad.engine.plugins.formats import ExportedProgram, ExportError
from plugrad.exporting.onnx.builder import Builder
from plugrad.exporting.onnx.nodes import Body, Node, Wire, constant
from plugrad.exporting.onnx.program import translated

# One odd and one even, and far apart. Each has a substitute, in case the example has that size.
_OTHER_SIZES = [(3, 7), (1000, 1002)]


class _Dependence(Exception):
    """The program depends on the batch size in a way that one graph cannot hold."""

    def __init__(self, reason: str, node: Node | None = None) -> None:
        self.reason, self.source = reason, node.source if node else None


def with_free_batch(program: ExportedProgram) -> Body:
    """The program's graph, with each constant that follows the batch size computed from it."""
    position, axis = next((i, x) for i, x in enumerate(program.batch_axes) if x is not None)
    size = program.graph.inputs[position].spec.shape[axis]
    sizes = [size, *(other if other != size else spare for other, spare in _OTHER_SIZES)]
    bodies = [translated(program)]
    try:
        for other in sizes[1:]:
            bodies.append(translated(_retraced(program, other)))
            _require_same_nodes(bodies[0], bodies[-1], {}, f"{size} and {other}")
        g = Builder()
        batch = g.Gather(g.Shape(bodies[0].inputs[position]), constant(axis, dtypes.int64))
        _Generalizer(g, batch, sizes).merge(bodies)
    except _Dependence as found:
        raise ExportError(_explained(found, size)) from found.__cause__
    bodies[0].nodes[:0] = g.nodes
    bodies[0].prune()
    return bodies[0]


def _retraced(program: ExportedProgram, size: int) -> ExportedProgram:
    try:
        return program.retrace(size)
    except Exception as error:  # the user's code may raise anything
        raise _Dependence(f"at size {size} it raises {type(error).__name__}: {error}") from error


def _explained(found: _Dependence, size: int) -> str:
    lines = ["export: the batch axis cannot be left free, as the function depends on its size:"]
    if found.source:
        lines += str(ExportError.for_ops("", [(found.source, found.reason)])).splitlines()[1:]
    else:
        lines.append(f"  {found.reason}")
    if size == 1:
        lines.append("A size of 1 broadcasts, so it is often special. Try a larger example.")
    return "\n".join(lines)


def _require_same_nodes(a: Body, b: Body, twins: dict[Wire, Wire], sizes: str) -> None:
    """`twins` maps the wires of `a` to those of `b`."""

    def same(ours: Sequence[Wire], theirs: Sequence[Wire]) -> bool:
        return len(ours) == len(theirs) and all(
            (x.dtype, len(x.shape or ())) == (y.dtype, len(y.shape or ()))
            and (x.array is None) == (y.array is None)
            and twins.setdefault(x, y) is y
            for x, y in zip(ours, theirs, strict=True)
        )

    def settings(node: Node) -> Any:
        return node.op, {k: v for k, v in node.attributes.items() if not isinstance(v, Body)}

    differs = f"it computes differently at sizes {sizes}"
    if not same(a.inputs, b.inputs):
        raise _Dependence(differs)
    for x, y in itertools.zip_longest(a.nodes, b.nodes):
        is_alike = x and y and settings(x) == settings(y)
        if not (is_alike and same([*x.inputs, *x.outputs], [*y.inputs, *y.outputs])):
            raise _Dependence(differs, x or y)
        for ours, theirs in zip(x.bodies, y.bodies, strict=True):
            _require_same_nodes(ours, theirs, twins, sizes)
    if not same(a.outputs, b.outputs):
        raise _Dependence(differs)


class _Law(NamedTuple):
    """value ** root = slope * batch ** degree + offset, for each element of a constant."""

    root: int
    degree: int
    slope: np.ndarray
    offset: np.ndarray


def _integer_law(values: Sequence[np.ndarray], sizes: Sequence[int]) -> _Law | None:
    """That of a shape, a position or a count. It must hold exactly."""
    wide = [x.astype(np.int64) for x in values]
    for degree in (1, 2):
        powers = [size**degree for size in sizes]
        slope = (wide[1] - wide[0]) // (powers[1] - powers[0])
        offset = wide[0] - slope * powers[0]
        if all(np.array_equal(slope * n + offset, x) for n, x in zip(powers, wide, strict=True)):
            return _Law(1, degree, slope, offset)
    return None


def _real_law(values: Sequence[np.ndarray], sizes: Sequence[int]) -> _Law | None:
    """That of a factor such as n, 1 / n, n / (n - 1) or √n. It must hold up to rounding."""
    tolerance = 4 * np.finfo(np.result_type(values[0].dtype, np.float32)).eps
    order = np.argsort(sizes)  # the outer two, so that rounding errors are not magnified
    wide = np.array(values, np.float64)[order]
    for root, degree in itertools.product((1, -1, 2, -2), (-1, 1, 2)):
        powers = np.array(sizes, np.float64)[order] ** degree
        with np.errstate(all="ignore"):
            y = wide**root
            slope = (y[2] - y[0]) / (powers[2] - powers[0])
            nearest = 2 if degree < 0 else 0
            offset = y[nearest] - slope * powers[nearest]
            offset = np.where(abs(offset) <= tolerance * abs(y[nearest]), 0, offset)
            found = [(slope * n + offset) ** (1 / root) for n in powers]
        if np.allclose(found, wide, rtol=tolerance, atol=0):
            return _Law(root, degree, slope, offset)
    return None


class _Generalizer:
    """Rewrites the first of several graphs that have the same nodes, to stand for them all."""

    def __init__(self, g: Builder, batch: Wire, sizes: list[int]) -> None:
        self._g, self._batch, self._sizes = g, batch, sizes
        self._general: dict[Wire, Wire] = {}
        self._computed: dict[Any, Wire] = {}

    def merge(self, bodies: Sequence[Body]) -> None:
        first = bodies[0]
        for nodes in zip(*(body.nodes for body in bodies), strict=True):
            if nodes[0].op == "Reshape":
                _leave_one_size_open(nodes)
            columns = zip(*(node.inputs for node in nodes), strict=True)
            nodes[0].inputs = [self._wire(wires, nodes[0]) for wires in columns]
            for inner in zip(*(node.bodies for node in nodes), strict=True):
                self.merge(inner)
            self._free_shapes([node.outputs for node in nodes])
        self._free_shapes([body.inputs for body in bodies])
        outputs = zip(*(body.outputs for body in bodies), strict=True)
        first.outputs = [self._wire(wires, None) for wires in outputs]

    def _free_shapes(self, lists: Sequence[Sequence[Wire]]) -> None:
        for wires in zip(*lists, strict=True):
            wires[0].shape = self._shape(wires)

    def _shape(self, wires: Sequence[Wire]) -> tuple[int | str | None, ...] | None:
        if any(wire.shape is None for wire in wires):
            return None
        return tuple(
            sizes[0] if len(set(sizes)) == 1 else "batch" if list(sizes) == self._sizes else None
            for sizes in zip(*(wire.shape or () for wire in wires), strict=True)
        )

    def _wire(self, wires: Sequence[Wire], reader: Node | None) -> Wire:
        first = wires[0]
        if first.array is not None and first not in self._general:
            arrays = [np.asarray(wire.array) for wire in wires]
            found = first if _all_equal(arrays) else self._array(arrays)
            if found is None:
                raise _Dependence("a constant follows the size by no simple formula", reader)
            self._general[first] = found
            if first.shape is not None:
                found.shape = self._shape(wires)
        return self._general.get(first, first)

    def _array(self, arrays: Sequence[np.ndarray]) -> Wire | None:
        g, dtype = self._g, arrays[0].dtype
        if len({x.shape for x in arrays}) == 1:
            return self._elements(arrays)
        if len({x.ndim for x in arrays}) > 1 or not all(x.size for x in arrays):
            return None
        shape = self._elements([np.array(x.shape) for x in arrays])
        if shape and all((x == x.flat[0]).all() for x in arrays):
            fill = self._elements([np.array(x.flat[0]) for x in arrays])
            return g.Expand(fill, shape) if fill else None
        if shape and all(np.array_equal(x.ravel(), np.arange(x.size)) for x in arrays):
            return g.Reshape(g.cast(g.Range(0, g.ReduceProd(shape, keepdims=0), 1), dtype), shape)
        return None

    def _elements(self, arrays: Sequence[np.ndarray]) -> Wire | None:
        if _all_equal(arrays):
            return constant(arrays[0])
        dtype = arrays[0].dtype
        key = (dtype, arrays[0].shape, *(x.tobytes() for x in arrays))
        if key not in self._computed:
            is_real = dtypes.KINDS[dtype] == "f"
            law = _real_law(arrays, self._sizes) if is_real else _integer_law(arrays, self._sizes)
            if law is None:
                return None
            self._computed[key] = self._g.cast(self._evaluated(law), dtype)
        return self._computed[key]

    def _evaluated(self, law: _Law) -> Wire:
        g = self._g
        batch = g.cast(self._batch, law.slope.dtype)
        power = g.Mul(batch, batch) if law.degree == 2 else batch
        scaled = (g.Div if law.degree < 0 else g.Mul)(constant(law.slope), power)
        value = g.Add(scaled, constant(law.offset))
        return value if law.root == 1 else g.Pow(value, 1 / law.root)


def _all_equal(arrays: Sequence[np.ndarray]) -> bool:
    first, *others = arrays
    return all(
        x.__array_interface__ == first.__array_interface__  # a weight need not be read
        or (x.shape == first.shape and x.tobytes() == first.tobytes())
        for x in others
    )


def _leave_one_size_open(reshapes: Sequence[Node]) -> None:
    """Runtimes optimise around a Reshape better if its shape is a constant."""
    shapes = np.array([node.inputs[1].array for node in reshapes])
    varies = (shapes != shapes[0]).any(axis=0) if shapes.ndim == 2 else np.zeros(0)
    if varies.sum() == 1 and (shapes > 0).all():
        for node in reshapes:
            node.inputs[1] = constant(np.where(varies, -1, shapes[0]))
