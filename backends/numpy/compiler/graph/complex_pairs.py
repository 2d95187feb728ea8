"""Complex numbers as pairs of real ones.

Where a graph begins or ends, a complex array is a real one with a last axis of 2, which is how it
lies in memory anyway. In between, and through loops and branches, its two parts are separate
arrays, so that arithmetic fuses.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

import plugrad as pg
from plugrad._internal import LOOPS
from plugrad.backends.numpy.compiler.graph import fourier, pairs, regions, retracing
from plugrad.backends.numpy.compiler.graph.pairs import Pair
from plugrad.extend import Equation, Graph, Plan, Spec, Var, get_op, trace_pure

_RULES: dict[str, Callable[..., Any]] = {
    "multiply": pairs.multiply,
    "matmul": lambda a, b: pairs.multiply(a, b, get_op("matmul")),
    "divide": pairs.divide,
    "masked_multiply": pairs.masked_multiply,
    "astype": pairs.astype,
    "real": lambda z: z.re,
    "imag": lambda z: z.im,
    "complex": lambda re, im: Pair(*pg.broadcast_arrays(re, im)),
    "conj": lambda z: Pair(z.re, -z.im),
    "abs": lambda z: pg.hypot(*z),
    "equal": lambda a, b: (a.re == b.re) & (a.im == b.im),
    "not_equal": lambda a, b: (a.re != b.re) | (a.im != b.im),
    "exp": pairs.exp,
    "log": pairs.log,
    "sqrt": pairs.sqrt,
    "sin": pairs.sin,
    "cos": pairs.cos,
    "solve": pairs.solve,
    "solve_triangular": pairs.solve_triangular,
    "cholesky": pairs.cholesky,
    "fft": fourier.fft,
    "rfft": fourier.rfft,
    "irfft": fourier.irfft,
}
_PART_BY_PART = frozenset(
    "add broadcast_to concat cumulative_sum fold gather materialize negative reshape scatter "  # noqa: SIM905
    "scatter_add slice subtract sum transpose unfold unslice update_slice where".split()
)


def can_split(plan: Plan) -> bool:
    return plan.op.name in _RULES or plan.op.name in _PART_BY_PART


def _part_spec(spec: Spec, *more: int) -> Spec:
    return spec.like((*spec.shape, *more), np.finfo(spec.dtype).dtype)


def split(graph: Graph, simplified: regions.Pass) -> Graph:
    """`graph` on real arrays alone."""

    def run(*inputs: pg.Tensor) -> list[pg.Tensor]:
        given = zip(graph.inputs, inputs, strict=True)
        values = [Pair(x[..., 0], x[..., 1]) if _is_complex(var) else x for var, x in given]
        results = _interpret(graph, values, simplified)
        return [pg.stack(x, axis=-1) if isinstance(x, Pair) else x for x in results]

    return trace_pure(
        run, [_part_spec(v.spec, 2) if _is_complex(v) else v.spec for v in graph.inputs]
    )


def _is_complex(var: Var) -> bool:
    return var.spec.kind == "c"


def _flat(values: Iterable[Any]) -> list[pg.Tensor]:
    return [part for x in values for part in (x if isinstance(x, Pair) else [x])]


def _paired(tensors: Iterable[pg.Tensor], variables: Sequence[Var]) -> list[Any]:
    """The inverse of `_flat`."""
    rest = iter(tensors)
    return [Pair(next(rest), next(rest)) if _is_complex(var) else next(rest) for var in variables]


def _split_body(body: Graph, simplified: regions.Pass) -> Graph:
    body = simplified(body)
    specs = [[_part_spec(v.spec)] * 2 if _is_complex(v) else [v.spec] for v in body.inputs]
    return trace_pure(
        lambda *inputs: _flat(_interpret(body, _paired(inputs, body.inputs), simplified)),
        [spec for own in specs for spec in own],
    )


def _with_constants(values: Sequence[Any], variables: Sequence[Var]) -> list[Any]:
    def parts(var: Var) -> Pair:
        array = var.to_numpy()
        return Pair(*(pg.asarray(x, device=var.spec.device) for x in (array.real, array.imag)))

    given = zip(values, variables, strict=True)
    return [parts(var) if var.constant and _is_complex(var) else x for x, var in given]


def _interpret(graph: Graph, inputs: Sequence[Any], simplified: regions.Pass) -> list[Any]:
    rule = functools.partial(_apply, simplified=simplified)
    return _with_constants(retracing.interpret(graph, inputs, rule), graph.outputs)


def _apply(equation: Equation, operands: Sequence[Any], simplified: regions.Pass) -> Sequence[Any]:
    op, params = equation.op, dict(equation.params)
    operands = _with_constants(operands, equation.inputs)
    is_complex = any(map(_is_complex, (*equation.inputs, *equation.outputs)))
    if is_complex and op.name in _RULES:
        return [_RULES[op.name](*operands, **params)]
    if is_complex and op.name in _PART_BY_PART:
        parts = ([x[part] if isinstance(x, Pair) else x for x in operands] for part in (0, 1))
        return [Pair(*(op.apply(*each, **params)[0] for each in parts))]
    if op.name in LOOPS:
        carries, sequences = operands[: params["carries"]], operands[params["carries"] :]
        params["carries"] = len(_flat(carries))
        params["sequences"] = len(_flat(sequences[: params["sequences"]]))
        params["body"] = _split_body(params["body"], simplified)
    elif op.name == "branch":
        params["branches"] = tuple(_split_body(arm, simplified) for arm in params["branches"])
    return _paired(op.apply(*_flat(operands), **params), equation.outputs)
