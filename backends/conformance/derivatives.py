"""Every way to take a first or second derivative, against finite differences of the reference.

The op is wrapped in `loss = sum(|op(x) - target| ** 2) / 2`, which gives even a linear op a second
derivative, so that the transposes of its transposes are used too.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import plugrad as pg
from plugrad.backends.conformance.probes import (
    Arrays,
    Probe,
    is_inexact,
    magnitude,
    narrowed,
    narrowed_params,
    rounded,
)
from plugrad.backends.conformance.table import Draw

TOLERANCE = {"float64": 2e-6, "float32": 1e-3}  # finite differences, or else rounding, set these
Tensors = Sequence[pg.Tensor]


def derivatives(plain: Probe, dtype: str) -> Probe:
    row, case = plain.row, plain.case
    operands = rounded(case, dtype)
    active = [index for index, x in enumerate(operands) if is_inexact(x)]
    point = [operands[index] for index in active]
    draw = Draw(1)

    def like(x: np.ndarray) -> np.ndarray:
        return (draw.complex if x.dtype.kind == "c" else draw.normal)(*x.shape)

    def results(apply: Callable[..., Any], fixed: Sequence[Any], xs: Sequence[Any]) -> list[Any]:
        moved = dict(zip(active, xs, strict=True))
        outputs = apply(*(moved.get(index, x) for index, x in enumerate(fixed)))
        return [y for y in outputs if is_inexact(y)]

    def reference(xs: Arrays) -> list[np.ndarray]:
        return results(functools.partial(row.expect, **case.params), operands, xs)

    direction, targets = [like(x) for x in point], [like(y) for y in reference(point)]

    def reference_loss(xs: Arrays) -> list[Any]:
        return [
            sum(np.sum(abs(y - t) ** 2) for y, t in zip(reference(xs), targets, strict=True)) / 2
        ]

    gradient = _gradient(reference_loss, point, 1e-6)
    expected = {
        "jvp": _slope(reference, point, direction, 1e-6),
        "grad": gradient,
        "backward()": gradient,
    }
    if row.order > 1:
        curvature = _slope(lambda xs: _gradient(reference_loss, xs, 1e-4), point, direction, 3e-5)
        expected |= dict.fromkeys(["jvp of grad", "grad of grad", "grad of jvp"], curvature)
        expected["jvp of jvp"] = [np.asarray(sum(map(np.vdot, curvature, direction)).real)]

    def function(*tensors: pg.Tensor) -> list[pg.Tensor]:
        fixed, rest = tensors[: len(operands)], tensors[len(operands) :]
        xs, vs, aims = [fixed[i] for i in active], list(rest[: len(active)]), rest[len(active) :]

        def outputs(xs: Tensors) -> list[pg.Tensor]:
            return results(functools.partial(row.apply, **narrowed_params(case, dtype)), fixed, xs)

        def loss(xs: Tensors) -> pg.Tensor:
            errors = [y - aim for y, aim in zip(outputs(xs), aims, strict=True)]
            return _dot(errors, errors) / 2

        def along(f: Callable[..., Any]) -> Callable[..., Any]:
            return lambda xs: pg.jvp(f, (xs,), (vs,))[1]

        grad = pg.grad(loss)
        found = [*along(outputs)(xs), *grad(xs), *_on_tape(loss, xs)]
        if row.order > 1:
            found += [*along(grad)(xs), *pg.grad(lambda xs: _dot(grad(xs), vs))(xs)]
            found += [*pg.grad(along(loss))(xs), along(along(loss))(xs)]
        return found

    flat = [narrowed(y, dtype) for group in expected.values() for y in group]
    return plain._replace(
        kind="derivatives",
        function=function,
        operands=[narrowed(x, dtype) for x in (*operands, *direction, *targets)],
        expected=flat,
        tolerance=TOLERANCE[dtype],
        floor=max(1.0, magnitude(flat), float(reference_loss(point)[0])),
        labels=[label for label, group in expected.items() for _ in group],
    )


def _dot(xs: Tensors, ys: Tensors) -> pg.Tensor:
    first, *rest = [pg.sum(pg.real(pg.conj(x) * y)) for x, y in zip(xs, ys, strict=True)]
    return sum(rest, first)


def _on_tape(loss: Callable[[Tensors], pg.Tensor], xs: Tensors) -> list[pg.Tensor]:
    leaves = [x.detach().requires_grad_() for x in xs]
    if (total := loss(leaves)).requires_grad:
        total.backward()
    return [pg.zeros_like(x) if x.grad is None else x.grad for x in leaves]


def _slope(f: Callable[[Arrays], Arrays], xs: Arrays, vs: Arrays, step: float) -> list[np.ndarray]:
    """The central difference of `f` along `vs`."""
    ahead, behind = (
        f([np.asarray(x + h * v) for x, v in zip(xs, vs, strict=True)]) for h in (step, -step)
    )
    return [np.asarray((a - b) / (2 * step)) for a, b in zip(ahead, behind, strict=True)]


def _gradient(loss: Callable[[Arrays], Arrays], xs: Arrays, step: float) -> list[np.ndarray]:
    """For a complex element, the slope along 1 plus i times the slope along i."""
    gradients = [np.zeros_like(x) for x in xs]
    basis = [np.zeros_like(x) for x in xs]
    for gradient, v in zip(gradients, basis, strict=True):
        for index in np.ndindex(v.shape):
            for unit in (1, 1j) if v.dtype.kind == "c" else (1,):
                v[index] = unit
                gradient[index] += unit * _slope(loss, xs, basis, step)[0]
            v[index] = 0
    return gradients
