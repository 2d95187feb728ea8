"""Following dependence through branches, loops and equations that are solved."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from plugrad.engine.catalog import LOOPS
from plugrad.engine.cell import read, wrap
from plugrad.engine.context import eagerly
from plugrad.engine.graph.ir import Graph
from plugrad.engine.graph.trace import trace_pure
from plugrad.engine.plan import Plan
from plugrad.engine.spec import Shape
from plugrad.engine.value import Value
from plugrad.sparse.dependence import (
    Names,
    Sets,
    TooDense,
    linked,
    merged,
    relation,
    singletons,
    sizes,
    stacked,
    taken,
    union,
)
from plugrad.sparse.known import Known
from plugrad.sparse.propagation import (
    Operand,
    broadcast,
    dense,
    moved,
    numbered,
    propagate,
    reduced,
    rule,
)
from plugrad.transforms.control.derive import map_graph, split
from plugrad.transforms.control.loop import Loop

_MOST_UNROLLED = 2**14  # equations
_MOST_SIDE_BY_SIDE = 2**23  # elements of one array
_MOST_ROUNDS = 12  # in which the dependence of a loop's carries must stop growing
_MOST_PER_ELEMENT = 256  # inputs that an element of those may depend on, as a mean


def pattern_of(
    graph: Graph, operands: Sequence[Operand], moving: Sequence[bool], **limit: int
) -> Sets:
    """How all the results depend on all the `moving` operands, each taken in order."""
    counts = [x.size if flag else 0 for x, flag in zip(operands, moving, strict=True)]
    names = Names(sum(counts))
    parts = _divided(singletons(sum(counts)), [(count,) for count in counts])
    inputs = [
        Operand(x.shape, part) if flag else x
        for x, part, flag in zip(operands, parts, moving, strict=True)
    ]
    return names.spell_out(stacked([y.rows for y in propagate(names, graph, inputs)]), **limit)


def _divided(sets: Sets, shapes: Sequence[Shape]) -> list[Sets]:
    ends = [0, *itertools.accumulate(map(math.prod, shapes))]
    return [sets[start:end] for start, end in itertools.pairwise(ends)]


@rule("branch")
def _branch(names: Names, plan: Plan, flag: Operand, *operands: Operand) -> list[Sets]:
    sides = [propagate(names, graph, operands) for graph in plan.params["branches"]]
    return [union([x.rows, y.rows]) for x, y in zip(*sides, strict=True)]


@rule(*LOOPS)
def _loop(names: Names, plan: Plan, *operands: Operand) -> list[Sets]:
    loop = Loop(**plan.params, is_bounded=plan.op.name == "bounded_loop")
    steps = 0 if loop.is_bounded else loop.length or 0
    if steps and steps * len(loop.body.equations) <= _MOST_UNROLLED:
        return _step_by_step(names, loop, steps, operands)
    made = (var for equation in loop.body.equations for var in equation.outputs)
    largest = max(var.spec.size for var in (*loop.body.outputs, *made))
    try:
        if steps and steps * largest <= _MOST_SIDE_BY_SIDE:
            return _side_by_side(names, loop, steps, operands)
        return _at_any_step(names, loop, operands)
    except TooDense:
        return NotImplemented


def _step_by_step(names: Names, loop: Loop, steps: int, operands: Sequence[Operand]) -> list[Sets]:
    carry, xs, constants = loop.split(operands)
    rows = []
    for index in range(steps)[:: loop.stride]:
        results = propagate(names, loop.body, [*carry, *(_row(x, index) for x in xs), *constants])
        carry, row = split(results, loop.carries)
        rows.append([y.rows for y in row])
    return [*(x.rows for x in carry), *map(stacked, zip(*rows[:: loop.stride], strict=True))]


def _row(x: Operand, index: int) -> Operand:
    def pick(value: Value) -> Value:
        with eagerly():
            return read(wrap(value)[index])

    size = math.prod(x.shape[1:])
    sets = None if x.sets is None else x.sets[index * size : (index + 1) * size]
    return Operand(x.shape[1:], sets, x.known and Known(pick, [x.known]))


def _side_by_side(names: Names, loop: Loop, steps: int, operands: Sequence[Operand]) -> list[Sets]:
    """All steps as a batch, which is exact if the carries remember only a few of them."""
    carry, xs, constants = loop.split(operands)
    batched = [index < loop.carries + loop.sequences for index in range(len(operands))]
    specs = [var.spec for var in loop.body.inputs]
    body = trace_pure(
        lambda *inputs: map_graph(
            loop.body, inputs, batched, steps, [True] * len(loop.body.outputs)
        )[0],
        [s.like((steps, *s.shape)) if flag else s for s, flag in zip(specs, batched, strict=True)],
    )

    def handed_on(first: np.ndarray, after: np.ndarray) -> np.ndarray:
        return np.concatenate([first[None], after[:: loop.stride][:-1]])[:: loop.stride]

    before = [Operand((steps, *x.shape)) for x in carry]
    for count in range(_MOST_ROUNDS):
        after, ys = split(propagate(names, body, [*before, *xs, *constants]), loop.carries)
        given = [moved(handed_on, *pair) for pair in zip(carry, after, strict=True)]
        if count and all(
            union([x.rows, new]).nnz == x.rows.nnz for x, new in zip(before, given, strict=True)
        ):
            last = 0 if loop.reverse else steps - 1
            return [*(_row(x, last).rows for x in after), *(y.rows for y in ys)]
        before = [
            Operand(x.shape, new if new.nnz else None) for x, new in zip(before, given, strict=True)
        ]
    # The carries remember more. What any step can give them covers each.
    anywhen = _at_any_step(names, loop, operands)[: loop.carries]
    before = [
        Operand(x.shape, broadcast(Operand(x.shape[1:], names.shorten(sets)), x.shape))
        for x, sets in zip(before, anywhen, strict=True)
    ]
    ys = propagate(names, body, [*before, *xs, *constants])[loop.carries :]
    return [*anywhen, *(y.rows for y in ys)]


def _at_any_step(names: Names, loop: Loop, operands: Sequence[Operand]) -> list[Sets]:
    """For any number of steps, each of which may read any row of the sequences."""
    carry, xs, constants = loop.split(operands)
    rows = [Operand(x.shape[1:], reduced(names, x, [0]).sets) for x in xs]
    moving = [*[True] * (len(carry) + len(rows)), *(x.sets is not None for x in constants)]
    links = pattern_of(loop.body, [*carry, *rows, *constants], moving)
    others = [x.sets for x in (*rows, *constants) if x.sets is not None]
    state = stacked([*(x.rows for x in carry)] or [links[:0]])
    for _ in range(_MOST_ROUNDS):
        results = linked(links, stacked([state, *others]))
        state, before = union([state, results[: state.shape[0]]]), state
        if state.nnz == before.nnz:
            break
        if sizes(state).mean() > _MOST_PER_ELEMENT:
            raise TooDense
    else:
        raise TooDense
    shapes = [spec.shape for spec in loop.body.output_specs]
    ys = list(map(Operand, shapes, _divided(results, shapes)))[loop.carries :]
    final = _divided(state, shapes[: loop.carries])
    return [*final, *(broadcast(y, (loop.length or 0, *y.shape)) for y in ys)]


def _solved(names: Names, jacobian: Sets, sides: Sets, columns: int = 1) -> Sets:
    """An unknown depends on the right-hand sides of the equations that it is connected to."""
    from scipy.sparse.csgraph import connected_components

    height, width = jacobian.shape
    rows, unknowns = jacobian.nonzero()
    edges = relation(rows, height + unknowns, (height + width, height + width))
    count, labels = connected_components(edges, directed=False)
    groups = numbered((count, columns))[labels]
    return taken(names.shorten(merged(sides, groups[:height], count * columns)), groups[height:])


@rule("sparse_solve")
def _sparse_solve(names: Names, plan: Plan, values: Operand, b: Operand) -> Sets:
    if values.sets is not None:
        return NotImplemented
    pattern = plan.params["pattern"]
    matrix = pattern.filled(np.ones(pattern.size, bool), plan.params["transposed"])
    return _solved(names, matrix, b.sets, math.prod(b.shape[1:]))


@rule("implicit")
def _implicit(names: Names, plan: Plan, *operands: Operand) -> list[Sets]:
    """The equation tells more than its solver, which may well mix what is independent."""
    residual = plan.params["residual"]
    shapes, others = split([spec.shape for spec in plan.outputs], len(residual.outputs))
    unknowns = list(map(Operand, shapes))
    inputs = [*unknowns, *(x._replace(sets=None) for x in operands)]
    try:
        jacobian = pattern_of(residual, inputs, [i < len(unknowns) for i in range(len(inputs))])
    except TooDense:
        return NotImplemented
    sides = stacked([r.rows for r in propagate(names, residual, [*unknowns, *operands])])
    return [*_divided(_solved(names, jacobian, sides), shapes), *dense(names, others, operands)]
