"""Adafactor, whose state for a matrix is one row and one column."""

from __future__ import annotations

import math

import plugrad as pg
from plugrad import Tensor
from plugrad.optim import checks
from plugrad.optim.modules.base import Module, Result, State
from plugrad.optim.modules.momentum import is_on
from plugrad.optim.step import Step
from plugrad.optim.vector import Scalar, Vector, root


def _none_or_non_negative(name: str, value: Scalar | None) -> Scalar | None:
    return None if value is None else checks.non_negative(name, value)


def _rms(x: Tensor) -> Tensor:
    return root(pg.sum(x * x)) / math.sqrt(max(x.size, 1))


def _by_slot(squares: Vector) -> dict[str, Vector]:
    """What each slot averages. A matrix is a hole in the last, and a vector in the others."""
    matrices = squares.map(lambda x: x if x.ndim > 1 else None)
    return {
        "row_var": matrices.map(lambda x: pg.mean(x, axis=-1, keepdims=True)),
        "col_var": matrices.map(lambda x: pg.mean(x, axis=-2, keepdims=True)),
        "variance": squares.map(lambda x: None if x.ndim > 1 else x),
    }


class Adafactor(Module):
    """A second moment kept by rows and columns (Shazeer and Stern, 2018, arXiv:1804.04235).

    At step t, R and C average the means of u² along its last two axes, giving the newest the weight
    t^beta2_decay. With V = R C / mean(R), or for a vector the average of u², and U = u / sqrt(V),
    the result is U / max(1, rms(U) / d) * max(eps[1], rms(parameter)) * min(lr, 1 / sqrt(t)). It
    includes the rate, so it needs no `LR`.

    Args:
        lr: The greatest step, relative to the size of the parameter.
        beta2_decay: At most 0. The lower, the longer the memory.
        eps: The least sqrt(V), by default the dtype's resolution, and the least rms(parameter).
        d: Where rms(U) is clipped.
        weight_decay: Adds lr * weight_decay * parameter.

    >>> from plugrad.optim import modules as m
    >>> module = m.Adafactor(lr=0.01)
    >>> round(module.update(40.0, module.init(3.0), 3.0)[0].item(), 4)
    0.03
    """

    def __init__(
        self,
        lr: Scalar = 1e-2,
        beta2_decay: Scalar = -0.8,
        eps: tuple[Scalar | None, Scalar] = (None, 1e-3),
        d: Scalar = 1.0,
        weight_decay: Scalar = 0.0,
    ) -> None:
        self.lr = checks.non_negative("lr", lr)
        self.beta2_decay = checks.non_positive("beta2_decay", beta2_decay)
        self.eps = checks.pair("eps", eps, _none_or_non_negative)
        self.d = checks.at_least_one("d", d)
        self.weight_decay = checks.non_negative("weight_decay", weight_decay)

    def start(self, step: Step) -> State:
        return {"step": step.new_counts(), **_by_slot(step.params.zeros())}

    def apply(self, u: Vector, state: State, step: Step) -> Result:
        counts = step.advance(state["step"])
        age = pg.maximum(counts, 1)
        weight = step.each(age**self.beta2_decay)
        new = {name: state[name].lerp(x, weight) for name, x in _by_slot(u * u).items()}

        floor = u.scalars(0) + (u.map(_resolution) if self.eps[0] is None else self.eps[0])
        product = new["row_var"].map(_outer, new["col_var"], floor)
        u = u / product.filled(new["variance"]).map(pg.maximum, floor * floor).sqrt()

        rate = step.each(pg.minimum(1 / pg.sqrt(age), self.lr))
        size = step.params.map(_rms).map(pg.maximum, self.eps[1]) * rate
        u = u * (size / (u.map(_rms) / self.d).map(pg.maximum, 1))
        if is_on(self.weight_decay):
            u = u + step.params * (self.lr * self.weight_decay)
        return u, {"step": counts, **new}


def _resolution(x: Tensor) -> Tensor:
    return pg.asarray(pg.finfo(x.dtype).eps, x.dtype, device=x.device)


def _outer(rows: Tensor, columns: Tensor, floor: Scalar) -> Tensor:
    return rows * columns / pg.maximum(pg.mean(rows, axis=-2, keepdims=True), floor)
