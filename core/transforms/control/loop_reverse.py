"""Reverse mode through a loop: what its steps save, and the loop that runs backward over that."""

from __future__ import annotations

import contextvars
import functools
from collections.abc import Sequence

import plugrad as pg
from plugrad.engine import context
from plugrad.engine.autodiff import reverse
from plugrad.engine.autodiff.rules import Pullback
from plugrad.engine.autodiff.summing import add_compensated, adding_dtype, needs_compensation
from plugrad.engine.cell import read, wrap
from plugrad.engine.dtypes import DType
from plugrad.engine.graph import rewrite
from plugrad.engine.graph.builder import GraphBuilder
from plugrad.engine.graph.evaluate import evaluate
from plugrad.engine.graph.ir import Equation, Graph, Var
from plugrad.engine.graph.trace import trace_pure
from plugrad.engine.kinds import Elementwise, Linear, OverGraphs
from plugrad.engine.op import MaybeTensors, Tensors
from plugrad.engine.plan import Plan
from plugrad.engine.sizes.asking import typical
from plugrad.engine.value import Value
from plugrad.functions.tensor.tensor import Tensor
from plugrad.ops.checks import checked
from plugrad.ops.conversion import astype
from plugrad.ops.precision import cast
from plugrad.transforms.control.derive import Flags, chosen, present, specs_of, split, spread
from plugrad.transforms.control.loop import Loop, at_most
from plugrad.transforms.differentiate import or_zeros

# With no `max_steps`, a while loop is reversed in segments. This many steps make one, and as many
# segments make the limit, as far as their carries fit in so many bytes.
SEGMENT_RANGE = 32, 1024
SEGMENT_BYTES = 64 * 2**20

# Before that, it saves its first steps as it goes, where room that is not used costs nothing.
SAVED_STEPS, SAVED_BYTES = 2**16, 16 * 2**20
_is_rest = contextvars.ContextVar("is_rest", default=False)

# Their rules look for the result among the operand's elements. A compiler may round a recomputed
# operand differently, so a stored result might not be found.
_NEVER_STORED = ("max", "min", "max_pool")
_PLACING = ("scatter_add", "unslice", "reshape", "transpose", "add")


@functools.lru_cache(maxsize=64)
def recording(it: Loop, wanted: tuple[bool, ...]) -> Loop:
    """`it`, with further rows for what the backward loop should not have to compute again.

    Arithmetic is quicker to repeat than to store, and an inner loop would store too much.
    """
    body, (moving, _) = it.body, it.settle(wanted, it.body.active_outputs)
    carries, rows, _ = it.split(body.inputs)
    varying, active = {*carries, *rows}, set(chosen(body.inputs, moving))
    needed: set[Var] = set()
    for plan, inputs, outputs, taped in body.equations:
        varying.update(() if varying.isdisjoint(inputs) else outputs)
        flags = tuple(var in active for var in inputs)
        if taped and plan.differentiable and any(flags):
            active.update(chosen(outputs, plan.op.active_outputs(plan, flags)))
            if plan.subgraphs:
                needed.update(inputs)
                continue
            rule = plan.pullbacks.get(key := (False, False, *flags)) or Pullback(plan, *key)
            needed.update(inputs[index] for index in rule.saved_inputs)
            needed.update(outputs[index] for index in rule.saved_outputs)

    needed &= varying
    at_hand = {*rows, *body.outputs[it.carries :]}
    saved = []
    for equation in reversed(body.equations):
        results = [var for var in equation.outputs if var in needed and var not in at_hand]
        if results and _is_recomputed(equation, varying):
            needed.update(varying.intersection(equation.inputs))
        else:
            saved += results
    saved += [var for var in carries if var in needed and var not in at_hand]
    return it._replace(body=Graph(body.inputs, body.equations, [*body.outputs, *saved]))


def _is_recomputed(equation: Equation, varying: set[Var]) -> bool:
    op = equation.op
    if isinstance(op, OverGraphs) or op.name in _NEVER_STORED:
        return True
    largest = max(var.spec.size for var in equation.inputs if var in varying)
    if 4 * max(var.spec.size for var in equation.outputs) < largest:
        return False  # a window of an array, or a sum: smaller to store than its operand
    if isinstance(op, Elementwise):
        return op.name == "divide" or not (op.floating or op.name in ("pow", "random_bits"))
    return op.forwards is not None or (isinstance(op, Linear) and "fft" not in op.name)


def _backward_step(it: Loop, moving: Flags, seeded: Flags) -> Graph:
    """From the body's inputs, its rows and its seeded cotangents to the gradients of `moving`."""
    body = rewrite.prune(it.body, keep_effects=False)
    count = len(body.inputs)

    def step(*operands: Tensor) -> Tensors:
        inputs = operands[:count]
        outputs, pull = reverse.linearize(lambda *xs: evaluate(body, xs), inputs, moving)
        # It cannot know whether the zeros that reach it come from a selection.
        gradients = pull(spread(operands[count:], seeded), masked=True)
        return [
            *outputs[it.carries :],
            *or_zeros(chosen(gradients, moving), chosen(inputs, moving)),
        ]

    cotangent_specs = [spec.like() for spec in chosen(body.output_specs, seeded)]
    graph = trace_pure(step, [*(var.spec for var in body.inputs), *cotangent_specs])
    rows, gradients = split(graph.outputs, len(body.outputs) - it.carries)
    stored = [Var(row.spec) for row in rows]
    inputs = [*graph.inputs[:count], *stored, *graph.inputs[count:]]
    builder = GraphBuilder(Graph(inputs, graph.equations, gradients))
    at_hand = set(graph.inputs[it.carries :])
    at_hand.update(e.outputs[0] for e in graph.equations if e.op.name in _NEVER_STORED)
    for row, substitute in zip(rows, stored, strict=True):
        if row.constant is None and row not in at_hand:
            builder.rename([row], [substitute])
    for equation in graph.equations:
        builder.keep(equation)
    return rewrite.prune(builder.finish(), keep_effects=False)


def _with_last_as(graph: Graph, dtypes: Sequence[DType]) -> Graph:
    """`graph` with its last results widened. One that is mostly zeros stays cheap to add."""
    builder, kept = GraphBuilder(graph), len(graph.outputs) - len(dtypes)
    builder.equations += graph.equations
    outputs = list(graph.outputs[:kept])
    for result, dtype in zip(graph.outputs[kept:], dtypes, strict=True):
        placing, sources = [], {result} if result.spec.dtype != dtype else set()
        for equation in reversed(graph.equations):
            if equation.op.name in _PLACING and equation.outputs[0] in sources:
                placing.append(equation)
                sources.remove(equation.outputs[0])
                sources.update(var for var in equation.inputs if var.spec.inexact)
        wide: dict[Var, Var] = {}
        for plan, operands, (made,), taped in reversed(placing):
            inputs = [_widened(builder, var, dtype, wide) for var in operands]
            wide[made] = builder.apply(plan.op, *inputs, taped=taped, **plan.params)
        outputs.append(_widened(builder, result, dtype, wide))
    return rewrite.prune(Graph(graph.inputs, builder.equations, outputs), keep_effects=False)


def _widened(builder: GraphBuilder, var: Var, dtype: DType, known: dict[Var, Var]) -> Var:
    if var not in known and var.spec.inexact and var.spec.dtype != dtype:
        known[var] = builder.apply(astype, var, dtype=dtype, weak=False)
    return known.get(var, var)


def _added(totals: Tensors, excesses: MaybeTensors, terms: Tensors) -> list[Tensor]:
    """The next totals, and then the next excesses of those that have one."""
    pairs = [
        (total + term, None) if excess is None else add_compensated(total, excess, term)
        for total, excess, term in zip(totals, excesses, terms, strict=True)
    ]
    return [total for total, _ in pairs] + [excess for _, excess in pairs if excess is not None]


def pull(
    it: Loop, cotangents: MaybeTensors, outputs: Tensors, inputs: Tensors, wanted: Flags
) -> MaybeTensors:
    """The gradients of a loop that has a length."""
    carry, xs, constants = it.split(inputs)
    moving, _ = it.settle(wanted, it.body.active_outputs)
    in_carry, in_xs, in_constants = it.split(moving)
    of_carry, of_ys = split(cotangents, it.carries)
    backward = _backward_step(it, moving, in_carry + present(of_ys))
    is_read = [False] * len(backward.inputs)
    for index in rewrite.used_inputs(backward):
        is_read[index] = True

    # Carries that no row holds, if reverse mode did not get to `recording` first.
    unsaved = chosen(it.body.inputs[: it.carries], is_read[: it.carries])
    body = Graph(it.body.inputs, it.body.equations, [*it.body.outputs[: it.carries], *unsaved])
    history = it._replace(body=body).apply(inputs)[it.carries :] if unsaved else []
    ys = outputs[it.carries :]
    row_is_read = [*it.split(is_read)[1], *is_read[len(inputs) :][: len(ys)]]
    sequences = [*history, *chosen([*xs, *ys], row_is_read), *chosen(of_ys, present(of_ys))]
    seeds = or_zeros(chosen(of_carry, in_carry), chosen(carry, in_carry))
    shared = chosen(constants, in_constants)
    totals = [pg.zeros_like(x, adding_dtype(x._spec, it.length or 0)) for x in shared]
    drifts = [needs_compensation(x._spec, it.length or 0) for x in shared]
    counter, first = [], []
    if it.is_bounded:
        counter, first = [outputs[1] != carry[1], outputs[1] - it.stride], [carry[1]]
    reader = Graph(chosen(backward.inputs, is_read), backward.equations, backward.outputs)
    reader = _with_last_as(reader, [total.dtype for total in totals])

    def step(state: list[Tensor], rows: list[Tensor], constants: list[Tensor]) -> Tensors:
        counter, later, sums, excesses = split(state, 2 * it.is_bounded, len(seeds), len(totals))
        past, read_rows, of_rows = split(rows, len(history), sum(row_is_read))
        x_rows, y_rows = split(spread(read_rows, row_is_read), len(xs))
        first, constants = split(constants, it.is_bounded)
        primals = [*spread(past, is_read[: it.carries]), *x_rows, *constants, *y_rows]
        gradients = evaluate(reader, chosen([*primals, *later, *of_rows], is_read))
        earlier, of_row, terms = split(gradients, len(seeds), sum(in_xs))
        if it.is_bounded:
            counter = [counter[1] != first[0], counter[1] - it.stride]
        return [*counter, *earlier, *_added(sums, spread(excesses, drifts), terms), *of_row]

    results = it._replace(reverse=not it.reverse).run(
        step, counter + seeds + totals + chosen(totals, drifts), sequences, first + constants
    )
    counts = len(counter), len(seeds), len(totals), sum(drifts)
    _, to_carry, to_constants, _, to_xs = split(results, *counts)
    rounded = [cast(total, x.dtype) for total, x in zip(to_constants, shared, strict=True)]
    return spread(to_carry + to_xs + rounded, moving)


def saving_first_steps(
    plan: Plan, it: Loop, values: Sequence[Value], wanted: Flags
) -> list[Value] | None:
    """A while loop as a bounded one, which records, and the rest, which seldom takes a step.

    Only a backend that compiles loops whole leaves the rows that they do not visit untouched.
    """
    if _is_rest.get() or context.current().trace is None or not plan.device.backend.compiles(plan):
        return None
    rows = recording(it, tuple(wanted)).body.output_specs[it.carries :]
    steps = min(SAVED_STEPS, SAVED_BYTES // max(typical(sum(row.nbytes for row in rows)), 1))
    if steps < SEGMENT_RANGE[0]:
        return None
    carry, constants = split(list(map(wrap, values)), it.carries)
    later = at_most(steps, lambda *inputs: evaluate(it.body, inputs), carry, constants)
    token = _is_rest.set(True)
    try:
        return list(map(read, it.apply([*later, *constants])))
    finally:
        _is_rest.reset(token)


def pull_unbounded(
    it: Loop, cotangents: MaybeTensors, inputs: Tensors, wanted: Flags
) -> MaybeTensors:
    """The gradients of a while loop, from running it again as bounded segments."""
    body = rewrite.prune(it.body, keep_effects=False)
    fewest, most = SEGMENT_RANGE
    carry_bytes = sum(spec.nbytes for spec in specs_of(inputs[: it.carries]))
    steps = max(fewest, min(SEGMENT_BYTES // carry_bytes, most))

    def segment(*operands: Tensor) -> Tensors:
        return at_most(steps, lambda *xs: evaluate(body, xs), *split(operands, it.carries))

    (unfinished, *_), pull_segments = reverse.linearize(
        lambda *operands: at_most(steps, segment, *split(operands, it.carries)), inputs, wanted
    )
    message = (
        f"while_loop: reverse mode can go back through {steps**2:,} steps of this loop, and it "
        "took more. Pass max_steps"
    )
    return [
        None
        if g is None
        else checked(g, unfinished.to(g.device), error=RuntimeError, message=message)
        for g in pull_segments(cotangents, masked=True)
    ]
