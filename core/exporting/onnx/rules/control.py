"""Loops, branches and checks."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from plugrad.engine import dtypes
from plugrad.engine.graph.ir import Graph
from plugrad.engine.spec import SCALAR_SPECS, Spec
from plugrad.exporting.onnx.builder import Term
from plugrad.exporting.onnx.nodes import Body, Wire, constant, stored
from plugrad.exporting.onnx.rules.arrays import flipped
from plugrad.exporting.onnx.translate import Translator, complex_rule, rule
from plugrad.transforms.control.derive import split
from plugrad.transforms.control.loop import Loop


@rule("check")
def _check(g: Translator, failed: Term, error: type[Exception], message: str) -> list[Wire]:
    g.fail_where(failed, message).is_kept = True
    return []


def _body(g: Translator, specs: Sequence[Spec], build: Callable[..., Sequence[Term]]) -> Body:
    """The graph of `build(inner translator, *inputs)`."""
    inner = Translator(g.sizes)
    inner.source = g.source
    inputs = list(map(Term.unknown, specs))
    outputs = build(inner, *inputs)
    return Body([x.wire for x in inputs], inner.nodes, [x.wire for x in outputs])


def _opaque(operands: Sequence[Term]) -> list[Term]:
    """Without their history, so that no rule fuses work from outside into a body."""
    return [Term(x.wire, x.spec) for x in operands]


@rule("branch")
@complex_rule("branch")
def _branch(g: Translator, flag: Term, *operands: Term, branches: Sequence[Graph]) -> list[Wire]:
    specs = branches[0].output_specs

    def arm(graph: Graph) -> Body:
        # An If must have a result, even if it is only there for its checks.
        return _body(g, [], lambda g: g.translate(graph, _opaque(operands)) or [flag])

    arms = {"else_branch": arm(branches[0]), "then_branch": arm(branches[1])}
    results = [stored(spec).dtype for spec in specs or [flag.spec]]
    return g.add("If", [flag], results, **arms).outputs[: len(specs)]


@rule("loop")
@complex_rule("loop")
def _loop(g: Translator, *operands: Term, **params: Any) -> Sequence[Term | Wire]:
    it = Loop(**params)
    carry, xs, constants = it.split(_opaque(operands))
    if it.length is None:
        return _while(g, it, carry, xs, constants)
    if it.length == 0:
        return [*carry, *_blank_rows(g, it)]
    sequences = [x.wire for x in xs] or [g.Range(0, it.length, 1)]  # a Scan needs one
    rows = [x.spec.like(x.shape[1:]) for x in xs] or [SCALAR_SPECS[int]]

    def build(g: Translator, *inputs: Term) -> list[Term]:
        return g.translate(it.body, [*inputs[: it.carries + len(xs)], *constants]) or [inputs[-1]]

    body = _body(g, [*(x.spec for x in carry), *rows], build)
    results = [wire.dtype for wire in body.outputs]
    backwards = [int(it.reverse)] * len(sequences)
    node = g.add("Scan", [*carry, *sequences], results, body=body, num_scan_inputs=len(sequences))
    node.carries, node.attributes["scan_input_directions"] = it.carries, backwards
    carry, ys = split(node.outputs[: len(it.body.outputs)], it.carries)
    return [*carry, *(flipped(g, y, 0) if it.reverse else y for y in ys)]


@rule("bounded_loop")
@complex_rule("bounded_loop")
def _bounded_loop(g: Translator, *operands: Term, **params: Any) -> Sequence[Term | Wire]:
    it = Loop(**params, is_bounded=True)
    carry, xs, constants = it.split(_opaque(operands))
    if it.length == 0:
        return [*carry, *_blank_rows(g, it)]
    *outputs, visited = _while(g, it, carry, xs, constants)
    results, rows = split(outputs, it.carries)
    places = g.Reshape(visited, [-1, 1])
    for steps, spec in zip(rows, it.result_specs[it.carries :], strict=True):
        # After no step at all, a runtime may not know the shape of a row.
        shaped = g.Reshape(steps, [-1, *stored(spec).shape[1:]])
        results.append(g.ScatterND(g.zeros(spec), places, shaped) if spec.size else g.zeros(spec))
    return results


def _blank_rows(g: Translator, it: Loop) -> list[Wire]:
    return [g.zeros(spec) for spec in it.result_specs[it.carries :]]


def _while(
    g: Translator, it: Loop, carry: list[Term], xs: list[Term], constants: list[Term]
) -> list[Wire]:
    """The carries, and for a bounded loop the rows of the steps it took, and their positions."""
    flag = carry[0].spec

    def goes_on(g: Translator, carry: Sequence[Term]) -> Wire:
        if not it.is_bounded:
            return carry[0].wire
        return g.And(carry[0], g.And(g.LessOrEqual(0, carry[1]), g.Less(carry[1], it.length)))

    def build(g: Translator, count: Term, going: Term, *carry: Term) -> list[Term]:
        row = [Term(g.Gather(x, carry[1]), x.spec.like(x.shape[1:])) for x in xs]
        results = g.translate(it.body, [*carry, *row, *constants])
        return [Term(goes_on(g, results), flag), *results, *carry[1 : 1 + it.is_bounded]]

    body = _body(g, [flag.like(dtype=dtypes.int64), flag, *(x.spec for x in carry)], build)
    inputs = [constant(2**63 - 1), goes_on(g, carry), *(x.wire for x in carry)]
    node = g.add("Loop", inputs, [wire.dtype for wire in body.outputs[1:]], body=body)
    node.carries = it.carries
    return list(node.outputs)
