"""Keeping NaN out of branches that were not selected.

`where(x > 0, sqrt(x), x)` sends a zero cotangent into `sqrt`, whose derivative is NaN for
negative `x`. A derivative that has passed through a selection is *masked*: its zeros mean "not
selected", so they must annihilate whatever they are multiplied by. Rules are written with plain
`*` and `/`; this pass swaps in `masked_multiply` only where it is needed.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from plugrad.engine.catalog import OPS
from plugrad.engine.graph.builder import GraphBuilder
from plugrad.engine.graph.ir import Equation, Graph, Var
from plugrad.engine.host import literal


def mask_products(graph: Graph, masked_inputs: Sequence[bool]) -> tuple[Graph, list[bool]]:
    """Rewrite a rule whose first inputs are derivatives, and say which outputs are masked."""
    linear = set(graph.inputs[: len(masked_inputs)])
    masked = {var for var, flag in zip(graph.inputs, masked_inputs, strict=False) if flag}
    builder = GraphBuilder(graph)
    for equation in graph.equations:
        if linear.isdisjoint(equation.inputs):
            builder.keep(equation)
            continue
        results = _derivatives_among_results(equation, linear)
        linear.update(results)
        if equation.op.selects or not masked.isdisjoint(equation.inputs):
            masked.update(results)
        if not _rewrite_product(builder, equation, masked, linear):
            builder.keep(equation)
    return builder.finish(), [var in masked for var in graph.outputs]


def _derivatives_among_results(equation: Equation, linear: set[Var]) -> Sequence[Var]:
    """A loop or a branch may compute primals beside the derivatives."""
    if not equation.op.multiple:
        return equation.outputs
    flags = equation.op.active_outputs(equation.plan, [var in linear for var in equation.inputs])
    return list(itertools.compress(equation.outputs, flags))


def _rewrite_product(
    builder: GraphBuilder, equation: Equation, masked: set[Var], linear: set[Var]
) -> bool:
    if equation.op.name not in ("multiply", "divide"):
        return False
    derivative, factor = equation.inputs
    if equation.op.name == "multiply" and factor in linear:
        derivative, factor = factor, derivative
    if derivative not in masked or factor in linear or _is_harmless(factor):
        return False
    derivative, factor = builder.resolve([derivative, factor])
    taped = equation.taped
    if equation.op.name == "divide":
        spec = factor.spec.like(())
        factor = builder.apply(equation.op, Var(spec, literal(1, spec)), factor, taped=taped)
    product = builder.apply(OPS["masked_multiply"], derivative, factor, taped=taped, both=False)
    builder.rename(equation.outputs, [product])
    return True


def _is_harmless(factor: Var) -> bool:
    if factor.constant is None or factor.spec.ndim:
        return False
    number = factor.to_numpy()
    return bool(np.isfinite(number) and number != 0)
