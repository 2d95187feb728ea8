"""Estimating the gradient from values of the loss alone."""

from __future__ import annotations

import plugrad as pg
from plugrad import Tensor
from plugrad.optim import checks
from plugrad.optim.modules.base import Module, Result, State
from plugrad.optim.step import Step
from plugrad.optim.vector import Scalar, Vector


class SPSA(Module):
    """Replace u with central differences along random signs (Spall, 1992, IEEE TAC 37).

    For signs s, the estimate is s * (f(x + h s) - f(x - h s)) / 2h. At the head of a chain it
    spares `minimize` the backward pass. Its random stream is part of its state, so it resumes
    exactly and disturbs no other.

    Args:
        h: The distance to either side.
        samples: How many estimates to average.
        seed: Of the signs.

    >>> import plugrad as pg
    >>> from plugrad.optim import modules as m
    >>> x = pg.tensor([3.0], requires_grad=True)
    >>> opt = pg.optim.Modular([x], m.SPSA(), m.LR(0.25))
    >>> _ = opt.minimize(lambda: (x**2).sum())
    >>> round(x.item(), 4)
    1.5
    """

    needs_gradient = False

    def __init__(self, h: Scalar = 1e-3, samples: int = 1, seed: int = 0) -> None:
        self.h, self.samples = checks.positive("h", h), checks.count("samples", samples)
        self.seed = checks.count("seed", seed, least=0)

    def start(self, step: Step) -> State:
        position = pg.random.Generator(self.seed).state_dict()
        return {name: tensor.to(device=step.device) for name, tensor in position.items()}

    def apply(self, u: Vector, state: State, step: Step) -> Result:
        objective, generator = step.require_objective(self), pg.random.Generator(0)
        generator.load_state_dict(state)

        def draw(param: Tensor) -> Tensor:
            uniform = generator.random(param.shape, param.dtype, device=param.device)
            return 2 * pg.floor(2 * uniform) - 1

        estimate = step.params.zeros()
        for _ in range(self.samples):
            signs = step.params.map(draw)
            above, below = (objective.loss(step.params + signs * h) for h in (self.h, -self.h))
            estimate = estimate + signs * ((above - below) / (2 * self.h * self.samples))
        return estimate, generator.state_dict()
