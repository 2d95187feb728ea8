"""Following dependence through a graph, with a rule for each kind of op.

The graph computes tangents, so the ops that matter are the few that linear functions are made of.
Any other is decomposed, or else each of its results depends on all of its operands.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from plugrad.engine.graph.ir import Equation, Graph, Var
from plugrad.engine.kinds import Elementwise
from plugrad.engine.plan import Plan
from plugrad.engine.spec import Shape
from plugrad.ops.linalg.matrices import MatrixOp
from plugrad.ops.slicing import as_slices
from plugrad.sparse.dependence import (
    Names,
    Sets,
    empty,
    linked,
    merged,
    relation,
    require_room,
    stacked,
    taken,
    union,
)
from plugrad.sparse.indices import Ends, ends_of, ranges
from plugrad.sparse.known import Known, results_of


class Operand(NamedTuple):
    """What the analysis has in place of an array."""

    shape: Shape
    sets: Sets | None = None  # None if no element depends on an input
    known: Known | None = None
    ends: Ends | None = None  # of indices that are not known
    is_detached: bool = False  # that alone stops nothing: a rule may detach the tangent it returns

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def rows(self) -> Sets:
        return empty(self.size) if self.sets is None else self.sets

    def constant(self) -> np.ndarray | None:
        return self.known.array() if self.known and self.known.is_constant else None


Rule: TypeAlias = Callable[..., Any]
"""`(names, plan, *operands) -> sets`, a list for several results. It may give NotImplemented."""

RULES: dict[str, Rule] = {}


def rule(*ops: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(ops, function))
        return function

    return register


def propagate(names: Names, graph: Graph, operands: Sequence[Operand]) -> list[Operand]:
    scope = dict(zip(graph.inputs, operands, strict=True))

    def look_up(var: Var) -> Operand:
        return Operand(var.spec.shape, None, Known.of(var.constant)) if var.constant else scope[var]

    for equation, spent in zip(graph.equations, graph.spent, strict=True):
        results = _apply(names, equation, list(map(look_up, equation.inputs)))
        scope.update(zip(equation.outputs, results, strict=True))
        for var in spent:
            del scope[var]
    return list(map(look_up, graph.outputs))


def _apply(names: Names, equation: Equation, operands: Sequence[Operand]) -> list[Operand]:
    plan, op = equation.plan, equation.op
    shapes = [spec.shape for spec in plan.outputs]
    if op.forwards is not None:
        return [operands[op.forwards]._replace(is_detached=op.name == "stop_gradient")]
    if all(x.sets is None for x in operands):
        known = [x.known for x in operands]
        ends = ends_of(equation, known, [x.ends for x in operands])
        pairs = zip(shapes, results_of(equation, known), strict=True)
        return [Operand(shape, None, x, ends) for shape, x in pairs]
    own = RULES.get(op.name) or next((r for kind, r in _KINDS if isinstance(op, kind)), None)
    if own is None and op.decomposition is not None:
        return propagate(names, plan.decomposition, operands)
    results = own(names, plan, *operands) if own else NotImplemented
    if results is NotImplemented:
        results = dense(names, shapes, operands)
    elif not isinstance(results, list):
        results = [results]
    # A flag or an index only chooses among tangents, as a solver's test for convergence does.
    return [
        Operand(spec.shape, names.shorten(sets) if spec.inexact and sets.nnz else None)
        for spec, sets in zip(plan.outputs, results, strict=True)
    ]


def numbered(shape: Shape) -> np.ndarray:
    return np.arange(math.prod(shape)).reshape(shape)


def broadcast(x: Operand, shape: Shape) -> Sets:
    if x.size == math.prod(shape):
        return x.rows
    return taken(x.rows, np.broadcast_to(numbered(x.shape), shape))


def reduced(names: Names, x: Operand, axes: Sequence[int]) -> Operand:
    """The unions along these axes, which are kept."""
    shape = tuple(1 if axis in axes else length for axis, length in enumerate(x.shape))
    sets = merged(x.rows, np.broadcast_to(numbered(shape), x.shape), math.prod(shape))
    return Operand(shape, names.shorten(sets))


def dense(
    names: Names, shapes: Sequence[Shape], operands: Sequence[Operand], stack: Shape = ()
) -> list[Sets]:
    """Every element depends on every other that has its place in the leading `stack` axes."""
    moving = [x for x in operands if x.sets is not None]
    sets = union(reduced(names, x, range(len(stack), len(x.shape))).sets for x in moving)
    sets = names.shorten(sets)
    padded = [stack + (1,) * (len(shape) - len(stack)) for shape in shapes]
    return [broadcast(Operand(own, sets), shape) for own, shape in zip(padded, shapes, strict=True)]


@rule("astype", "broadcast_to", "materialize", "reshape", "transfer")
def _elementwise(names: Names, plan: Plan, *operands: Operand) -> Sets:
    return union(broadcast(x, plan.outputs[0].shape) for x in operands if x.sets is not None)


def _per_matrix(names: Names, plan: Plan, *operands: Operand) -> list[Sets]:
    return dense(names, [spec.shape for spec in plan.outputs], operands, operands[0].shape[:-2])


_KINDS: list[tuple[type, Rule]] = [(Elementwise, _elementwise), (MatrixOp, _per_matrix)]


@rule("barrier")
def _unchanged(names: Names, plan: Plan, *operands: Operand) -> list[Sets]:
    return [x.rows for x in operands]


def moved(move: Callable[..., np.ndarray], *operands: Operand) -> Sets:
    """The rule of a function that only moves elements: it moves their numbers as well."""
    starts = np.cumsum([0, *(x.size for x in operands)])
    numbers = [start + numbered(x.shape) for x, start in zip(operands, starts, strict=False)]
    return taken(stacked([x.rows for x in operands]), np.asarray(move(*numbers)))


def _written(x: np.ndarray, index: Any, update: np.ndarray) -> np.ndarray:
    x = np.asarray(x)
    x[index] = update
    return x


_MOVES: dict[str, Callable[..., np.ndarray]] = {
    "concat": lambda *parts, axis: np.concatenate(parts, axis),
    "slice": lambda x, window: x[as_slices(window)],
    "transpose": np.transpose,
    "update_slice": lambda x, update, window: _written(x, as_slices(window), update),
}


@rule(*_MOVES)
def _move(names: Names, plan: Plan, *operands: Operand) -> Sets:
    return moved(lambda *numbers: _MOVES[plan.op.name](*numbers, **plan.params), *operands)


@rule("where")
def _where(names: Names, plan: Plan, condition: Operand, x: Operand, y: Operand) -> Sets:
    # A constant mask is structure, as that of a triangle is. A single flag is a setting.
    if condition.size > 1 and (mask := condition.constant()) is not None:
        return moved(lambda x, y: np.choose(mask, [y, x]), x, y)
    return _elementwise(names, plan, condition, x, y)


@rule("unslice")
def _unslice(names: Names, plan: Plan, *parts: Operand) -> Sets:
    numbers = numbered(plan.params["shape"])
    targets = [numbers[as_slices(window)].ravel() for window in plan.params["windows"]]
    return merged(stacked([x.rows for x in parts]), np.concatenate(targets), numbers.size)


@rule("sum", "long_sum", "max", "min", "prod", "fft", "rfft", "irfft")
def _along_axes(names: Names, plan: Plan, x: Operand) -> Sets:
    return broadcast(reduced(names, x, plan.params["axes"]), plan.outputs[0].shape)


def _mix_rows(names: Names, links: Sets, x: Operand) -> Operand:
    """For each row of `links`, the union of the rows of `x` that it names."""
    shape, (rows, columns) = (links.shape[0], *x.shape[1:]), links.nonzero()
    require_room(rows.size * math.prod(shape[1:]))
    links = relation(numbered(shape)[rows], numbered(x.shape)[columns], (math.prod(shape), x.size))
    return Operand(shape, names.shorten(linked(links, x.rows)))


@rule("gather")
def _gather(names: Names, plan: Plan, x: Operand, indices: Operand) -> Sets:
    if indices.known is not None:
        rows = indices.known.array()
        return moved(lambda x: x[rows], x)
    if x.is_detached and not indices.shape:
        return empty(plan.outputs[0].size)  # vmap's stand-in for an idle example, which is dropped
    numbers, members = ranges(indices.ends, indices.size, x.shape[0])
    of_ranges = _mix_rows(names, members, x)
    return moved(lambda of_ranges: of_ranges[numbers], of_ranges)


@rule("scatter_add")
def _scatter_add(names: Names, plan: Plan, indices: Operand, updates: Operand) -> Sets:
    (result,) = plan.outputs
    if indices.known is not None:
        return merged(updates.rows, numbered(result.shape)[indices.known.array()], result.size)
    numbers, members = ranges(indices.ends, indices.size, result.shape[0])
    owners = relation(numbers, numbered(indices.shape), (members.shape[0], indices.size))
    return _mix_rows(names, members.T, _mix_rows(names, owners, updates)).sets


@rule("scatter")
def _scatter(names: Names, plan: Plan, x: Operand, indices: Operand, updates: Operand) -> Sets:
    if indices.known is not None:
        rows = indices.known.array()
        return moved(lambda x, updates: _written(x, rows, updates), x, updates)
    return union([x.rows, _scatter_add(names, plan, indices, updates)])


@rule("matmul")
def _matmul(names: Names, plan: Plan, x: Operand, y: Operand) -> Sets:
    shape = plan.outputs[0].shape
    sides = [(x, y, len(shape) - 1), (y, x, len(shape) - 2)]
    return union(_times(names, shape, *side) for side in sides if side[0].sets is not None)


def _times(names: Names, shape: Shape, x: Operand, factor: Operand, axis: int) -> Sets:
    """The product of `x`, which is summed along `axis`, with a matrix that may have zeros."""
    matrix = factor.constant()
    if matrix is None or matrix.all():
        return broadcast(reduced(names, x, [axis]), shape)
    sources, targets = numbered(x.shape), numbered(shape)
    if axis == len(shape) - 1:  # put the matrix on the left
        matrix, sources, targets = matrix.mT, sources.mT, targets.mT
    present = np.broadcast_to(matrix != 0, shape[:-2] + matrix.shape[-2:])
    sources = np.broadcast_to(sources, shape[:-2] + sources.shape[-2:])
    require_room(int(np.count_nonzero(present)) * sources.shape[-1])
    *stack, rows, columns = np.nonzero(present)
    links = relation(targets[(*stack, rows)], sources[(*stack, columns)], (targets.size, x.size))
    return linked(links, x.sets)


@rule("solve", "solve_triangular")
def _solve(names: Names, plan: Plan, a: Operand, b: Operand) -> Sets:
    if a.sets is not None:
        return _per_matrix(names, plan, a, b)
    return broadcast(reduced(names, b, [len(b.shape) - 2]), b.shape)
