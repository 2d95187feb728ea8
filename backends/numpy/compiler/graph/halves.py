"""Arithmetic on half precision: each op works in float32, and rounds its results once."""

from __future__ import annotations

import numpy as np

from plugrad.backends.fusion.expressions import HALVES
from plugrad.backends.fusion.lower import VIEW_OPS
from plugrad.extend import Graph, GraphBuilder, Plan, Spec, Var, get_op

_FLOAT32 = np.dtype("float32")
_MOVES = (VIEW_OPS - {"iota", "size"}) | {
    "barrier",
    "concat",
    "gather",
    "scatter",
    "update_slice",
    "where",
}


def has_halves(plan: Plan) -> bool:
    return any(spec.dtype in HALVES for spec in (*plan.inputs, *plan.outputs))


def _wide(spec: Spec) -> Spec:
    return spec.like(spec.shape, _FLOAT32) if spec.dtype in HALVES else spec


def in_float32(plan: Plan) -> Plan | None:
    """The same op on float32 in place of half precision, or None if that would not do."""
    params = dict(plan.params)
    if plan.op.name == "astype":
        if plan.inputs[0].dtype == np.float64 and params["dtype"] == np.float16:
            return None  # it would round twice
        params["dtype"] = _wide(plan.outputs[0]).dtype
    wide = plan.op.plan(list(map(_wide, plan.inputs)), tuple(params.items()))
    return None if has_halves(wide) else wide


def widen(graph: Graph) -> Graph:
    """`graph` with half precision left only where it is moved or converted."""
    builder, astype = GraphBuilder(graph), get_op("astype")

    def converted(var: Var, dtype: np.dtype[np.generic], like: Var) -> Var:
        if var.spec.dtype != dtype:
            var = builder.apply(astype, var, dtype=dtype, weak=False)
            var.line = like.line
        return var

    for equation in graph.equations:
        plan, outputs = equation.plan, equation.outputs
        if plan.op.name in _MOVES or plan.subgraphs or not has_halves(plan):
            builder.keep(equation)
            continue
        wide = in_float32(plan)
        assert wide is not None
        operands = builder.resolve(equation.inputs)
        results = operands = tuple(converted(x, _wide(x.spec).dtype, outputs[0]) for x in operands)
        if plan.op is not astype or wide.inputs[0].dtype != wide.outputs[0].dtype:
            results = builder.emit(wide, operands)
            for result, old in zip(results, outputs, strict=True):
                result.line = old.line
        pairs = zip(results, outputs, strict=True)
        builder.rename(outputs, [converted(result, old.spec.dtype, old) for result, old in pairs])
    return builder.finish()
