"""Line searches: each scales the update by a length t, for the point `params - t * u`.

Where no length lowers the loss, as along an update that goes uphill, the step is zero.
"""

from __future__ import annotations

import math

import plugrad as pg
from plugrad import Tensor
from plugrad.optim import checks
from plugrad.optim.modules.base import Module, Result, State, choose
from plugrad.optim.modules.flow import repeat
from plugrad.optim.objective import Evaluation
from plugrad.optim.step import Step
from plugrad.optim.vector import Vector, like


class _Line:
    """The loss along the update. Its scalars are the widest floats, whatever the parameters are."""

    def __init__(self, module: Module, u: Vector, step: Step, c1: float) -> None:
        self.objective = step.require_objective(module)
        self.u, self.params, self.c1 = u, step.params, c1
        self.zero = step.scalar()
        self.origin = self.describe(self.zero, self.objective.start.loss, step.grads)
        self._resolution = pg.finfo(self.objective.start.loss.dtype).eps * abs(self.origin["loss"])

    def describe(self, t: Tensor, loss: Tensor, grads: Vector) -> State:
        return {"t": t, "loss": like(loss, t), "slope": -like(grads.dot(self.u), t)}

    def update(self, t: Tensor) -> Vector:
        return (self.u * t).where(t > 0, 0)

    def point(self, t: Tensor) -> Vector:
        return self.params - self.update(t)

    def descends(self, t: Tensor, loss: Tensor) -> Tensor:
        """Armijo's condition. A loss that is not finite fails it."""
        bound = self.origin["loss"] + self.c1 * t * self.origin["slope"]
        return pg.isfinite(loss) & (like(loss, t) <= bound)

    def can_tell(self, distance: Tensor) -> Tensor:
        """Whether the loss should fall over this distance by more than its rounding error."""
        return -self.origin["slope"] * distance > self._resolution


class Backtracking(Module):
    """Try t = 1, shrink, shrink², ... until the loss falls enough (Armijo, 1966).

    Enough is f(x - t u) <= f(x) - c1 t gradient·u. The result is t u.

    Args:
        shrink: The factor between trials.
        c1: The share of the promised fall that is required.
        max_evals: The most trials. If all fail, the step is zero.

    >>> import plugrad as pg
    >>> from plugrad.optim import modules as m
    >>> x = pg.tensor([3.0], requires_grad=True)
    >>> opt = pg.optim.Modular([x], m.Backtracking())
    >>> _ = opt.minimize(lambda: (x**2).sum())
    >>> round(x.item(), 4)
    0.0
    """

    def __init__(self, shrink: float = 0.5, c1: float = 1e-4, max_evals: int = 30) -> None:
        self.shrink = checks.decay("shrink", checks.positive("shrink", shrink))
        self.c1, self.max_evals = checks.decay("c1", c1), checks.count("max_evals", max_evals)

    def apply(self, u: Vector, state: State, step: Step) -> Result:
        line = _Line(self, u, step, self.c1)

        def attempt(old: State) -> State:
            t, count = old["next"], old["count"] + 1
            is_good = line.descends(t, line.objective.loss(line.point(t)))
            going = ~is_good & (count < self.max_evals) & line.can_tell(t * self.shrink)
            return {"t": t * is_good, "next": t * self.shrink, "count": count, "going": going}

        one = line.zero + 1
        start = {"t": line.zero, "next": one, "count": line.zero, "going": line.origin["slope"] < 0}
        return line.update(repeat(attempt, start)["t"]), state


class StrongWolfe(Module):
    """Find a t at which the loss has fallen and its slope has flattened. The result is t u.

    With g(t) = f(x - t u), it requires g(t) <= g(0) + c1 t g'(0) and |g'(t)| <= c2 |g'(0)|.
    Beginning at t = 1, it brackets such a point and narrows in by cubic interpolation (Nocedal and
    Wright, 2006, algorithms 3.5 and 3.6).

    Args:
        c1: The share of the promised fall that is required.
        c2: The share of the slope that may remain.
        max_evals: The most trials. After them it takes the best so far.

    >>> import plugrad as pg
    >>> from plugrad.optim import modules as m
    >>> x = pg.tensor([3.0], requires_grad=True)
    >>> opt = pg.optim.Modular([x], m.StrongWolfe())
    >>> _ = opt.minimize(lambda: ((x - 1) ** 2).sum())
    >>> round(x.item(), 4)
    1.0
    """

    def __init__(self, c1: float = 1e-4, c2: float = 0.9, max_evals: int = 25) -> None:
        if not 0 < c1 < c2 < 1:
            raise ValueError(f"StrongWolfe needs 0 < c1 < c2 < 1, not c1={c1} and c2={c2}")
        self.c1, self.c2, self.max_evals = c1, c2, checks.count("max_evals", max_evals)

    def apply(self, u: Vector, state: State, step: Step) -> Result:
        line = _Line(self, u, step, self.c1)

        def attempt(old: State) -> State:
            best, far, t, count = old["best"], old["far"], old["next"], old["count"] + 1
            _, loss, grads = line.objective.evaluate(line.point(t))
            grads = grads.filled(u.zeros())
            trial = line.describe(t, loss, grads)
            improves = line.descends(t, loss) & (trial["loss"] <= best["loss"])
            improves &= pg.isfinite(trial["slope"])
            is_flat = abs(trial["slope"]) <= -self.c2 * line.origin["slope"]
            has_passed = trial["slope"] * pg.sign(far["t"] - t) >= 0
            far = choose(improves, choose(has_passed, best, far), trial)
            new_best = choose(improves, trial, best)

            width = far["t"] - new_best["t"]
            inside = _cubic(new_best, far, new_best["t"] + 0.1 * width, new_best["t"] + 0.9 * width)
            beyond = _cubic(best, trial, 2 * t, 10 * t)
            return {
                "best": new_best,
                "far": far,
                "grads": grads.where(improves, old["grads"]),
                "next": pg.where(pg.isfinite(width), inside, beyond),
                "count": count,
                "going": ~(improves & is_flat)
                & (count < self.max_evals)
                & line.can_tell(abs(width)),
            }

        start = {
            "best": line.origin,  # the lowest point so far
            "far": line.origin | {"t": line.zero + math.inf},  # a minimum lies between the two
            "grads": step.grads,
            "next": line.zero + 1,
            "count": line.zero,
            "going": line.origin["slope"] < 0,
        }
        end = repeat(attempt, start)
        t, loss = end["best"]["t"], like(end["best"]["loss"], line.objective.start.loss)
        line.objective.accepted = Evaluation(line.point(t), loss, end["grads"])
        return line.update(t), state


def _cubic(a: State, b: State, bound: Tensor, other_bound: Tensor) -> Tensor:
    """The minimum of the cubic through two points, within bounds; their middle if it has none."""
    width = b["t"] - a["t"]
    d1 = a["slope"] + b["slope"] - 3 * (b["loss"] - a["loss"]) / width
    d2 = pg.sign(width) * pg.sqrt(d1 * d1 - a["slope"] * b["slope"])
    t = b["t"] - width * (b["slope"] + d2 - d1) / (b["slope"] - a["slope"] + 2 * d2)
    clipped = pg.clip(t, pg.minimum(bound, other_bound), pg.maximum(bound, other_bound))
    return pg.where(pg.isfinite(t), clipped, (bound + other_bound) / 2)
