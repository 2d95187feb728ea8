"""Running sums and averages of the update."""

from __future__ import annotations

import plugrad as pg
from plugrad import Tensor
from plugrad.optim import checks
from plugrad.optim.modules.base import Chain, Module, Result, State
from plugrad.optim.modules.shaping import WeightDecay
from plugrad.optim.step import Step
from plugrad.optim.vector import Scalar, Vector


class HeavyBall(Module):
    """Polyak's momentum: b = momentum * b + (1 - dampening) * u, beginning with b = u."""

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
    """Momentum that looks one step ahead: u + momentum * b, with b as in `HeavyBall`."""

    def apply(self, u: Vector, state: State, step: Step) -> Result:
        buffer, state = super().apply(u, state, step)
        return u + buffer * self.momentum, state


class EMA(Module):
    """The exponential moving average. It begins at zero, which `debias` corrects for."""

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
    return 1 - beta ** pg.maximum(counts, 1)


class Lion(Module):
    """The sign of an interpolated momentum (Chen et al., 2023)."""

    def __init__(self, betas: tuple[Scalar, Scalar] = (0.9, 0.99)) -> None:
        self.betas = checks.pair("betas", betas, checks.decay)

    def start(self, step: Step) -> State:
        return {"exp_avg": step.params.zeros()}

    def apply(self, u: Vector, state: State, step: Step) -> Result:
        direction, average = (state["exp_avg"].lerp(u, 1 - beta) for beta in self.betas)
        return direction.map(pg.sign), {"exp_avg": average}


class SGD(Chain):
    """Weight decay, then momentum, each only if it is asked for."""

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


def is_on(hyperparameter: Scalar) -> bool:
    """Whether a hyperparameter can be other than 0."""
    return isinstance(hyperparameter, Tensor) or hyperparameter != 0


def decay_if_on(weight_decay: Scalar) -> list[Module]:
    """The links that apply `weight_decay`: none if it is 0."""
    return [WeightDecay(weight_decay)] if is_on(weight_decay) else []
