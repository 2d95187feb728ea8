"""Complex numbers as pairs of real ones.

Where a graph begins or ends, a complex array is a real one with a last axis of 2, which is how it
lies in memory anyway. In between, its two parts are separate arrays, so that arithmetic fuses.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

import plugrad as pg
from plugrad.backends.numpy.compiler.graph import regions
from plugrad.extend import Equation, Graph, Plan, Spec, Var, get_op, trace_pure


class Pair(NamedTuple):
    re: pg.Tensor
    im: pg.Tensor


def _multiply(a: Pair, b: Pair, product: Callable[..., pg.Tensor] = pg.multiply) -> Pair:
    return Pair(
        product(a.re, b.re) - product(a.im, b.im), product(a.re, b.im) + product(a.im, b.re)
    )


def _divide(a: Pair, b: Pair) -> Pair:
    """Smith's method, which neither overflows nor underflows on the way."""
    is_flat = abs(b.re) >= abs(b.im)
    large, small = pg.where(is_flat, b.re, b.im), pg.where(is_flat, b.im, b.re)
    first, second = pg.where(is_flat, a.re, a.im), pg.where(is_flat, a.im, a.re)
    ratio = pg.where(large == 0, 0, small / large)
    scale = pg.where(large == 0, 0, large + small * ratio)
    im = (second - first * ratio) / scale
    return Pair((first + second * ratio) / scale, pg.where(is_flat, im, -im))


def _masked_multiply(a: Pair, b: Pair, both: bool) -> Pair:
    vanishes = (a.re == 0) & (a.im == 0)
    if both:
        vanishes = vanishes | ((b.re == 0) & (b.im == 0))
    return Pair(*(pg.where(vanishes, 0, part) for part in _multiply(a, b)))


def _scaled(size: pg.Tensor, factor: pg.Tensor) -> pg.Tensor:
    """An infinite size leaves a zero part zero."""
    return pg.where(factor == 0, factor, size * factor)


def _exp(z: Pair) -> Pair:
    return Pair(pg.exp(z.re) * pg.cos(z.im), _scaled(pg.exp(z.re), pg.sin(z.im)))


def _log(z: Pair) -> Pair:
    large, small = pg.maximum(abs(z.re), abs(z.im)), pg.minimum(abs(z.re), abs(z.im))
    near_one = pg.log1p((large - 1) * (large + 1) + small * small) / 2
    is_near = (large > 0.5) & (large < 2)
    return Pair(pg.where(is_near, near_one, pg.log(pg.hypot(*z))), pg.atan2(z.im, z.re))


def _sqrt(z: Pair) -> Pair:
    large = pg.sqrt(abs(z.re) / 2 + pg.hypot(*z) / 2)
    small = pg.where(large == 0, 0, abs(z.im) / (2 * large))
    im = pg.where(z.re < 0, large, small)
    return Pair(pg.where(z.re < 0, small, large), pg.where((z.im < 0) | (1 / z.im < 0), -im, im))


def _astype(x: Pair | pg.Tensor, dtype: np.dtype[Any], weak: bool) -> Pair:
    parts = x if isinstance(x, Pair) else (x, pg.zeros_like(x))
    return Pair(*(part.astype(np.finfo(dtype).dtype) for part in parts))


_RULES: dict[str, Callable[..., Any]] = {
    "multiply": _multiply,
    "matmul": lambda a, b: _multiply(a, b, get_op("matmul")),
    "divide": _divide,
    "masked_multiply": _masked_multiply,
    "astype": _astype,
    "real": lambda z: z.re,
    "imag": lambda z: z.im,
    "complex": lambda re, im: Pair(*pg.broadcast_arrays(re, im)),
    "conj": lambda z: Pair(z.re, -z.im),
    "abs": lambda z: pg.hypot(*z),
    "equal": lambda a, b: (a.re == b.re) & (a.im == b.im),
    "not_equal": lambda a, b: (a.re != b.re) | (a.im != b.im),
    "exp": _exp,
    "log": _log,
    "sqrt": _sqrt,
    "sin": lambda z: Pair(_scaled(pg.cosh(z.im), pg.sin(z.re)), pg.cos(z.re) * pg.sinh(z.im)),
    "cos": lambda z: Pair(pg.cos(z.re) * pg.cosh(z.im), _scaled(pg.sinh(z.im), -pg.sin(z.re))),
}
_PART_BY_PART = frozenset(
    "add broadcast_to concat cumulative_sum fold gather materialize negative reshape scatter "  # noqa: SIM905
    "scatter_add slice subtract sum transpose unfold unslice update_slice where".split()
)


def can_split(plan: Plan) -> bool:
    return plan.op.name in _RULES or plan.op.name in _PART_BY_PART


def _as_real(spec: Spec) -> Spec:
    return spec.like((*spec.shape, 2), np.finfo(spec.dtype).dtype) if spec.kind == "c" else spec


def _packed(x: Pair | pg.Tensor) -> pg.Tensor:
    return pg.stack(x, axis=-1) if isinstance(x, Pair) else x


def _unpacked(x: pg.Tensor, var: Var) -> Pair | pg.Tensor:
    return Pair(x[..., 0], x[..., 1]) if var.spec.kind == "c" else x


def split(graph: Graph, simplified: regions.Pass) -> Graph:
    """`graph` on real arrays alone."""

    def run(*inputs: pg.Tensor) -> list[pg.Tensor]:
        scope = {var: _unpacked(x, var) for var, x in zip(graph.inputs, inputs, strict=True)}

        def value(var: Var) -> Pair | pg.Tensor:
            if var.constant is None:
                return scope[var]
            array, device = var.to_numpy(), var.spec.device
            if var.spec.kind != "c":
                return pg.asarray(array, device=device)
            return Pair(
                pg.asarray(array.real, device=device), pg.asarray(array.imag, device=device)
            )

        for equation in graph.equations:
            results = _apply(equation, list(map(value, equation.inputs)), simplified)
            scope.update(zip(equation.outputs, results, strict=True))
        return [_packed(value(var)) for var in graph.outputs]

    return trace_pure(run, [_as_real(var.spec) for var in graph.inputs])


def _apply(equation: Equation, operands: Sequence[Any], simplified: regions.Pass) -> Sequence[Any]:
    op, params = equation.op, dict(equation.params)
    is_complex = any(var.spec.kind == "c" for var in (*equation.inputs, *equation.outputs))
    if is_complex and op.name in _RULES:
        return [_RULES[op.name](*operands, **params)]
    if is_complex and op.name in _PART_BY_PART:
        parts = ([x[part] if isinstance(x, Pair) else x for x in operands] for part in (0, 1))
        return [Pair(*(op.apply(*each, **params)[0] for each in parts))]
    if op.name in regions.LOOPS:
        params["body"] = split(simplified(params["body"]), simplified)
    elif op.name == "branch":
        params["branches"] = tuple(split(simplified(arm), simplified) for arm in params["branches"])
    return list(map(_unpacked, op.apply(*map(_packed, operands), **params), equation.outputs))
