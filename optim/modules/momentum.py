"""Running sums and averages of the update."""

from __future__ import annotations

import math

import plugrad as pg
from plugrad import Tensor
from plugrad.optim import checks
from plugrad.optim.modules.base import Chain, Module, Result, State
from plugrad.optim.modules.shaping import WeightDecay
from plugrad.optim.step import Step
from plugrad.optim.vector import Scalar, Vector


class HeavyBall(Module):
    """Momentum (Polyak, 1964): b = momentum * b + (1 - dampening) * u, beginning with b = u.

    Args:
        momentum: The decay of b, which is the result.
        dampening: The share of u to leave out.

    >>> from plugrad.optim import modules as m
    >>> module = m.HeavyBall(0.5)
    >>> _, state = module.update(4.0, module.init(0.0), 0.0)
    >>> round(module.update(1.0, state, 0.0)[0].item(), 4)
    3.0
    """

    def __init__(self, momentum: Scalar = 0.9, dampening: Scalar = 0.0) -> None:
        self.momentum = checks.non_negative("momentum", momentum)
        self.dampening = checks.fraction("dampening", dampening)

    def start(self, step: Step) -> State:
        state: State = {"momentum_buffer": step.params.zeros()}
        if isinstance(self.dampening, Tensor) or self.dampening:
            state["step"] = step.new_counts()
        return state

    def apply(self, u: Vector, state: State, step: Step) -> Result:
        new: State = {}
        if "step" in state:
            new["step"] = step.advance(state["step"])
            u = u * step.each(1 - self.dampening * pg.sign(state["step"]))
        new["momentum_buffer"] = buffer = state["momentum_buffer"] * self.momentum + u
        return buffer, new


class Nesterov(HeavyBall):
    """Momentum that looks one step ahead (Nesterov, 1983; Sutskever et al., 2013, ICML).

    The result is u + momentum * b, with b as in `HeavyBall`.

    Args:
        momentum: The decay of b.
        dampening: The share of u to leave out of b.

    >>> from plugrad.optim import modules as m
    >>> module = m.Nesterov(0.5)
    >>> round(module.update(4.0, module.init(0.0), 0.0)[0].item(), 4)
    6.0
    """

    def apply(self, u: Vector, state: State, step: Step) -> Result:
        buffer, state = super().apply(u, state, step)
        return u + buffer * self.momentum, state


class EMA(Module):
    """The exponential moving average: a = beta * a + (1 - beta) * u, beginning at 0.

    Args:
        beta: The decay.
        debias: Whether to divide by 1 - beta^t at step t, which makes up for beginning at 0.

    >>> from plugrad.optim import modules as m
    >>> module = m.EMA(0.75)
    >>> round(module.update(8.0, module.init(0.0), 0.0)[0].item(), 4)
    2.0
    """

    def __init__(self, beta: Scalar = 0.9, debias: bool = False) -> None:
        self.beta, self.debias = checks.decay("beta", beta), debias

    def start(self, step: Step) -> State:
        counts = {"step": step.new_counts()} if self.debias else {}
        return {"momentum_buffer": step.params.zeros(), **counts}

    def apply(self, u: Vector, state: State, step: Step) -> Result:
        average = state["momentum_buffer"].lerp(u, 1 - self.beta)
        if not self.debias:
            return average, {"momentum_buffer": average}
        counts = step.advance(state["step"])
        unbiased = average / step.each(bias(self.beta, counts))
        return unbiased, {"momentum_buffer": average, "step": counts}


def bias(beta: Scalar, counts: Tensor) -> Tensor:
    """The share that an average begun at zero has gathered. It is never 0, to be divided by."""
    if counts.dtype != pg.float64 and not isinstance(beta, Tensor) and beta > 0:
        return -pg.expm1(math.log(beta) * pg.maximum(counts, 1))  # 1 - 0.999 would lose 3 digits
    return 1 - beta ** pg.maximum(counts, 1)


class Lion(Module):
    """The sign of an interpolated momentum (Chen et al., 2023, arXiv:2302.06675).

    The result is sign(β1 m + (1 - β1) u), and then m = β2 m + (1 - β2) u.

    Args:
        betas: β1 and β2.

    >>> from plugrad.optim import modules as m
    >>> module = m.Lion()
    >>> round(module.update(-40.0, module.init(0.0), 0.0)[0].item(), 4)
    -1.0
    """

    def __init__(self, betas: tuple[Scalar, Scalar] = (0.9, 0.99)) -> None:
        self.betas = checks.pair("betas", betas, checks.decay)

    def start(self, step: Step) -> State:
        return {"exp_avg": step.params.zeros()}

    def apply(self, u: Vector, state: State, step: Step) -> Result:
        direction, average = (state["exp_avg"].lerp(u, 1 - beta) for beta in self.betas)
        return direction.map(pg.sign), {"exp_avg": average}


class SGD(Chain):
    """Weight decay, then momentum, each only if it is asked for.

    Args:
        momentum: As in `HeavyBall`.
        dampening: As in `HeavyBall`.
        weight_decay: As in `WeightDecay`.
        nesterov: Whether the momentum is that of `Nesterov`.

    >>> from plugrad.optim import modules as m
    >>> module = m.SGD(momentum=0.9, weight_decay=0.5)
    >>> round(module.update(1.0, module.init(4.0), 4.0)[0].item(), 4)
    3.0
    """

    def __init__(
        self,
        momentum: Scalar = 0.0,
        dampening: Scalar = 0.0,
        weight_decay: Scalar = 0.0,
        nesterov: bool = False,
    ) -> None:
        if nesterov and (not is_on(momentum) or is_on(dampening)):
            raise ValueError("nesterov needs a momentum above 0 and no dampening")
        ball = (Nesterov if nesterov else HeavyBall)(momentum, dampening)
        super().__init__(*decay_if_on(weight_decay), *[ball] * is_on(momentum))


class ASGD(Module):
    """Gradient descent that also averages the parameters (Polyak and Juditsky, 1992, SICON 30).

    After t steps the result is (u + lambd * parameters) * lr / (1 + lambd lr t)^alpha. The state
    "ax" moves towards the new parameters by 1 / max(1, t - t0). It includes the rate, and belongs
    at the end of a chain.

    Args:
        lr: The first rate.
        lambd: The decay of the parameters, and of the rate.
        alpha: The power of the decay of the rate.
        t0: The step at which averaging begins.

    >>> from plugrad.optim import modules as m
    >>> module = m.ASGD(lr=0.5)
    >>> round(module.update(3.0, module.init(0.0), 0.0)[0].item(), 4)
    1.5
    """

    def __init__(
        self, lr: Scalar = 1e-2, lambd: Scalar = 1e-4, alpha: Scalar = 0.75, t0: Scalar = 1e6
    ) -> None:
        self.lr, self.lambd = checks.non_negative("lr", lr), checks.non_negative("lambd", lambd)
        self.alpha, self.t0 = checks.non_negative("alpha", alpha), checks.non_negative("t0", t0)

    def start(self, step: Step) -> State:
        params = step.params
        eta, mu = params.scalars(0), params.scalars(1)
        return {"step": step.new_counts(), "eta": eta, "mu": mu, "ax": params.zeros()}

    def apply(self, u: Vector, state: State, step: Step) -> Result:
        eta = or_at_first(state["eta"], self.lr, step.each(state["step"]))
        u = (u + step.params * self.lambd) * eta
        counts = step.advance(state["step"])
        return u, {
            "step": counts,
            "eta": step.each(self.lr / (1 + self.lambd * self.lr * counts) ** self.alpha),
            "mu": step.each(1 / pg.maximum(counts - self.t0, 1)),
            "ax": state["ax"].lerp(step.params - u, state["mu"]),
        }


def or_at_first(sizes: Vector, lr: Scalar, counts: Vector) -> Vector:
    """`sizes`, or `lr` for those not yet set. The rate may have changed since `start`."""
    return sizes.map(lambda size, n, lr: pg.where((n == 0) & (size == 0), lr, size), counts, lr)


def is_on(hyperparameter: Scalar) -> bool:
    """Whether a hyperparameter can be other than 0."""
    return isinstance(hyperparameter, Tensor) or hyperparameter != 0


def decay_if_on(weight_decay: Scalar) -> list[Module]:
    """The links that apply `weight_decay`: none if it is 0."""
    return [WeightDecay(weight_decay)] if is_on(weight_decay) else []
