"""Methods that give each element its own step size."""

from __future__ import annotations

import plugrad as pg
from plugrad import Tensor
from plugrad.optim import checks
from plugrad.optim.modules.base import Module, Result, State
from plugrad.optim.modules.momentum import bias, or_at_first
from plugrad.optim.step import Step
from plugrad.optim.vector import Scalar, Vector


class Adam(Module):
    """The average of u over the root of the average of u² (Kingma and Ba, 2015, arXiv:1412.6980).

    At step t, m = β1 m + (1 - β1) u and v = β2 v + (1 - β2) u². The result is m / (1 - β1^t) /
    (sqrt(v / (1 - β2^t)) + eps).

    Args:
        betas: β1 and β2, the decay of each average.
        eps: Keeps the divisor from 0.
        amsgrad: Whether to divide by the largest v so far (Reddi et al., 2018).

    >>> from plugrad.optim import modules as m
    >>> module = m.Adam()
    >>> round(module.update(40.0, module.init(0.0), 0.0)[0].item(), 4)
    1.0
    """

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
    """u over the root of the sum of all u² so far (Duchi, Hazan and Singer, 2011, JMLR 12).

    At step t, s += u², and the result is u / (sqrt(s) + eps) / (1 + (t - 1) lr_decay).

    Args:
        lr_decay: How fast the steps shrink besides.
        initial_accumulator_value: Where s begins.
        eps: Keeps the divisor from 0.

    >>> from plugrad.optim import modules as m
    >>> module = m.Adagrad()
    >>> _, state = module.update(4.0, module.init(0.0), 0.0)
    >>> round(module.update(3.0, state, 0.0)[0].item(), 4)
    0.6
    """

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


class Adadelta(Module):
    """Steps whose size follows that of earlier steps (Zeiler, 2012, arXiv:1212.5701).

    With v = rho v + (1 - rho) u², the result is r = u sqrt(d + eps) / sqrt(v + eps), and then d =
    rho d + (1 - rho) r².

    Args:
        rho: The decay of both averages.
        eps: Keeps the divisor from 0, and sets the size of the first steps.

    >>> from plugrad.optim import modules as m
    >>> module = m.Adadelta()
    >>> round(module.update(5.0, module.init(0.0), 0.0)[0].item(), 4)
    0.0032
    """

    def __init__(self, rho: Scalar = 0.9, eps: Scalar = 1e-6) -> None:
        self.rho, self.eps = checks.fraction("rho", rho), checks.non_negative("eps", eps)

    def start(self, step: Step) -> State:
        zeros = step.params.zeros
        return {"step": step.new_counts(), "square_avg": zeros(), "acc_delta": zeros()}

    def apply(self, u: Vector, state: State, step: Step) -> Result:
        square = state["square_avg"].lerp(u * u, 1 - self.rho)
        u = u * (state["acc_delta"] + self.eps).sqrt() / (square + self.eps).sqrt()
        moved = state["acc_delta"].lerp(u * u, 1 - self.rho)
        return u, {"step": step.advance(state["step"]), "square_avg": square, "acc_delta": moved}


class RMSprop(Module):
    """u over the root of the average of u² (Tieleman and Hinton, 2012, Coursera lecture 6.5).

    With v = alpha v + (1 - alpha) u², the result is u / (sqrt(v) + eps).

    Args:
        alpha: The decay of the average.
        eps: Keeps the divisor from 0.
        centered: Whether to subtract the squared average of u from v, leaving a variance.

    >>> from plugrad.optim import modules as m
    >>> module = m.RMSprop(alpha=0.75)
    >>> round(module.update(5.0, module.init(0.0), 0.0)[0].item(), 4)
    2.0
    """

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
    """Steps that grow while u keeps its sign (Riedmiller and Braun, 1993, IEEE ICNN).

    The result is sign(u) * size. Where the sign has changed the size shrinks, and no step is taken.

    Args:
        lr: The first size.
        etas: The factors by which a size shrinks and grows.
        step_sizes: The least and the greatest size.

    >>> from plugrad.optim import modules as m
    >>> module = m.Rprop(lr=1.0)
    >>> _, state = module.update(5.0, module.init(0.0), 0.0)
    >>> round(module.update(0.1, state, 0.0)[0].item(), 4)
    1.2
    """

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

        size = or_at_first(state["step_size"], self.lr, step.each(state["step"]))
        agreement = u * state["prev"]
        size = size.map(resize, agreement, *self.etas).map(pg.clip, *self.step_sizes)
        u = u.map(lambda u, agreement: pg.where(agreement < 0, 0, u), agreement)
        new = {"step": step.advance(state["step"]), "prev": u, "step_size": size}
        return u.map(pg.sign) * size, new
