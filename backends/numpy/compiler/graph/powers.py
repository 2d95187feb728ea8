"""Powers whose exponents are an array of small whole numbers, by squaring and multiplying."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

import numpy as np

import plugrad as pg
from plugrad._internal import MAX_UNROLLED_POWER
from plugrad._sizes import typical
from plugrad.backends.fusion.lower import VIEW_OPS
from plugrad.backends.numpy.compiler.graph import retracing
from plugrad.extend import Equation, Graph, Var, get_op

_LIMIT = 64  # of an exponent: each squaring doubles the rounding error
_SCALAR_LIMIT = MAX_UNROLLED_POWER + 1  # where one exponent for all is the common case
_MOST_TERMS = 32
_SHARED = 256  # elements for each exponent, at which it pays to look at the exponents first


def expand(graph: Graph) -> tuple[Graph, int]:
    """The new graph, and the most terms of a polynomial that is worth writing out in it."""
    powers = [e for e in graph.equations if e.op.name == "pow" and e.outputs[0].spec.kind == "f"]
    if not powers:
        return graph, 0
    known, whole = retracing.known_values(graph), set[Var]()

    def is_whole(var: Var) -> bool:
        return bool((known[var] == np.rint(known[var])).all()) if var in known else var in whole

    for plan, inputs, outputs, _ in graph.equations:
        keeps_whole = plan.op.name in {*VIEW_OPS, "add", "subtract", "multiply", "negative"}
        if (keeps_whole and all(map(is_whole, inputs))) or (
            plan.op.name == "astype" and inputs[0].spec.kind in "iu"
        ):
            whole.update(outputs)

    def pays(exponent: Var, result: Var) -> bool:
        if exponent in known:
            return bool(
                abs(known[exponent]).max() < (_LIMIT if exponent.spec.ndim else _SCALAR_LIMIT)
            )
        return typical(result.spec.size) >= _SHARED * typical(exponent.spec.size)

    chosen = {
        result
        for _, (_, exponent), (result,), _ in powers
        if is_whole(exponent) and pays(exponent, result)
    }

    def rule(equation: Equation, operands: Sequence[pg.Tensor]) -> Sequence[pg.Tensor]:
        if chosen.isdisjoint(equation.outputs):
            return retracing.unchanged(equation, operands)
        x, exponent = operands
        if (values := known.get(equation.inputs[1])) is not None:
            power = _by_squaring(x, exponent, int(abs(values).max()), bool(values.min() < 0))
            return [pg.broadcast_to(power, equation.outputs[0].spec.shape)]
        small = functools.partial(_by_squaring, largest=_LIMIT - 1, inverts=True)
        return [pg.cond(pg.max(abs(exponent)) < _LIMIT, small, get_op("pow"), x, exponent)]

    if not chosen:
        return graph, 0
    exponents = (e.inputs[1] for e in powers if e.outputs[0] in chosen)
    terms = [
        known[var].size for var in exponents if var in known and known[var].size <= _MOST_TERMS
    ]
    expanded = retracing.retraced(graph, lambda inputs: retracing.interpret(graph, inputs, rule))
    return expanded, max(terms, default=0)


def _by_squaring(x: pg.Tensor, exponent: pg.Tensor, largest: int, inverts: bool) -> pg.Tensor:
    size, factors = abs(exponent), []
    for bit in range(max(largest.bit_length(), 1)):
        half = pg.floor(size * 0.5)
        x = x * x if bit else x
        factors.append(pg.where(size > 2 * half, x, 1))
        size = half
    power: pg.Tensor = functools.reduce(operator.mul, factors)
    return pg.where(exponent < 0, 1 / power, power) if inverts else power
