"""Methods that give each element its own step size."""

from __future__ import annotations

import plugrad as pg
from plugrad import Tensor
from plugrad.optim import checks
from plugrad.optim.modules.base import Module, Result, State
from plugrad.optim.modules.momentum import bias
from plugrad.optim.step import Step
from plugrad.optim.vector import Scalar, Vector


class Adam(Module):
    """The average of u over the root of the average of u² (Kingma and Ba, 2015)."""

    def __init__(
        self, betas: tuple[Scalar, Scalar] = (0.9, 0.999), eps: Scalar = 1e-8, amsgrad: bool = False
    ) -> None:
        self.betas = checks.pair("betas", betas, checks.decay)
        self.eps, self.amsgrad = checks.non_negative("eps", eps), amsgrad

    def start(self, step: Step) -> State:
        names = ["exp_avg", "exp_avg_sq"] + ["max_exp_avg_sq"] * bool(self.amsgrad)
        return {"step": step.new_counts(), **{name: step.params.zeros() for name in names}}

    def apply(self, u: Vector, state: State, step: Step) -> Result:
        beta1, beta2 = self.betas
        counts = step.advance(state["step"])
        mean = state["exp_avg"].lerp(u, 1 - beta1)
        square = state["exp_avg_sq"] * beta2 + u * u * (1 - beta2)
        new = {"step": counts, "exp_avg": mean, "exp_avg_sq": square}
        if self.amsgrad:
            new["max_exp_avg_sq"] = square = square.map(pg.maximum, state["max_exp_avg_sq"])
        size = square.sqrt() * step.each(1 / pg.sqrt(bias(beta2, counts))) + self.eps
        return mean * step.each(1 / bias(beta1, counts)) / size, new


class Adagrad(Module):
    """u over the root of the sum of all u² so far (Duchi et al., 2011)."""

    def __init__(
        self, lr_decay: Scalar = 0.0, initial_accumulator_value: Scalar = 0.0, eps: Scalar = 1e-10
    ) -> None:
        self.lr_decay = checks.non_negative("lr_decay", lr_decay)
        self.initial_accumulator_value = checks.non_negative(
            "initial_accumulator_value", initial_accumulator_value
        )
        self.eps = checks.non_negative("eps", eps)

    def start(self, step: Step) -> State:
        total = step.params.zeros() + self.initial_accumulator_value
        return {"step": step.new_counts(), "sum": total}

    def apply(self, u: Vector, state: State, step: Step) -> Result:
        total = state["sum"] + u * u
        slowing = step.each(1 / (1 + state["step"] * self.lr_decay))
        new = {"step": step.advance(state["step"]), "sum": total}
        return u * slowing / (total.sqrt() + self.eps), new


class RMSprop(Module):
    """u over the root of the average of u², or of u's variance if `centered` (Hinton, 2012)."""

    def __init__(self, alpha: Scalar = 0.99, eps: Scalar = 1e-8, centered: bool = False) -> None:
        self.alpha = checks.fraction("alpha", alpha)
        self.eps, self.centered = checks.non_negative("eps", eps), centered

    def start(self, step: Step) -> State:
        names = ["square_avg"] + ["grad_avg"] * bool(self.centered)
        return {"step": step.new_counts(), **{name: step.params.zeros() for name in names}}

    def apply(self, u: Vector, state: State, step: Step) -> Result:
        square = state["square_avg"] * self.alpha + u * u * (1 - self.alpha)
        new = {"step": step.advance(state["step"]), "square_avg": square}
        if self.centered:
            new["grad_avg"] = mean = state["grad_avg"].lerp(u, 1 - self.alpha)
            square = (square - mean * mean).map(pg.maximum, 0)  # rounding can take it below 0
        return u / (square.sqrt() + self.eps), new


class Rprop(Module):
    """Steps that begin at `lr`, and grow while u keeps its sign (Riedmiller and Braun, 1993)."""

    def __init__(
        self,
        lr: Scalar = 0.01,
        etas: tuple[Scalar, Scalar] = (0.5, 1.2),
        step_sizes: tuple[Scalar, Scalar] = (1e-6, 50.0),
    ) -> None:
        self.lr = checks.non_negative("lr", lr)
        self.etas = shrink, grow = checks.pair("etas", etas, checks.positive)
        self.step_sizes = checks.pair("step_sizes", step_sizes, checks.non_negative)
        if not any(isinstance(eta, Tensor) for eta in self.etas) and not shrink < 1 < grow:
            raise ValueError(f"etas must be one number below 1 and one above, not {etas}")

    def start(self, step: Step) -> State:
        zeros = step.params.zeros
        return {"step": step.new_counts(), "prev": zeros(), "step_size": zeros()}

    def apply(self, u: Vector, state: State, step: Step) -> Result:
        def resize(size: Tensor, agreement: Tensor, shrink: Scalar, grow: Scalar) -> Tensor:
            shrunk = pg.where(agreement < 0, size * shrink, size)
            return pg.where(agreement > 0, size * grow, shrunk)

        size = state["step_size"].map(
            lambda size, count, lr: pg.where(count == 0, lr, size),
            step.each(state["step"]),
            self.lr,
        )
        agreement = u * state["prev"]
        size = size.map(resize, agreement, *self.etas).map(pg.clip, *self.step_sizes)
        u = u.map(lambda u, agreement: pg.where(agreement < 0, 0, u), agreement)
        new = {"step": step.advance(state["step"]), "prev": u, "step_size": size}
        return u.map(pg.sign) * size, new
