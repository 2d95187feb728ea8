"""Second-order methods: each multiplies the update by an inverse of the curvature."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable

import plugrad as pg
from plugrad import Tensor
from plugrad._internal import without_autocast
from plugrad.extend import widest_float
from plugrad.optim import checks
from plugrad.optim.modules.base import Module, Result, State
from plugrad.optim.modules.flow import repeat, when
from plugrad.optim.objective import Product
from plugrad.optim.step import Step
from plugrad.optim.vector import Scalar, Vector, is_known, like


class LBFGS(Module):
    """Limited-memory BFGS, in the compact form of Byrd, Nocedal and Schnabel (1994).

    S and Y hold the recent changes of the parameters and of u, one in each row. With R the upper
    triangle of S Yᵀ, D its diagonal and c = s·y / y·y for the newest pair, a = R⁻¹ S u and r = c (u
    - Yᵀ a), the result is r + Sᵀ R⁻ᵀ (D a - Y r). Keeping R⁻¹ makes this a few matrix products of
    fixed size, in which an unused row is just zeros.

    Args:
        history_size: How many pairs to keep.

    >>> import plugrad as pg
    >>> from plugrad.optim import modules as m
    >>> x = pg.tensor([3.0], requires_grad=True)
    >>> opt = pg.optim.Modular([x], m.LBFGS(), m.StrongWolfe())
    >>> _ = opt.minimize(lambda: (pg.exp(x) - 2 * x).sum(), steps=10)
    >>> round(x.item(), 4)
    0.6931
    """

    def __init__(self, history_size: int = 10) -> None:
        self.history_size = checks.count("history_size", history_size)

    def start(self, step: Step) -> State:
        size, params, wide = self.history_size, step.params, widest_float(step.device)
        rows = params.map(lambda p: pg.zeros((size, p.size), p.dtype, device=p.device))
        return {
            "step": step.new_counts(),
            "prev_param": params.zeros(),
            "prev_update": params.zeros(),
            "s_history": rows,
            "y_history": rows,
            "inverse": pg.zeros((size, size), wide, device=step.device),
            "curvatures": pg.zeros(size, wide, device=step.device),
            "scale": step.scalar(),  # 0 until there is a pair to estimate it from
        }

    @without_autocast
    def apply(self, u: Vector, state: State, step: Step) -> Result:
        has_past = step.each(pg.sign(state["step"]))
        s = (step.params - state["prev_param"]) * has_past
        y = (u - state["prev_update"]) * has_past
        new = {
            name: state[name]
            for name in ("s_history", "y_history", "inverse", "curvatures", "scale")
        }
        sy, yy = (like(x.dot(y), state["scale"]) for x in (s, y))
        # A pair without positive curvature would cost the estimate its definiteness.
        is_useful = sy > 1e-10 * like(s.norm() * y.norm(), sy)
        memory = when(is_useful, lambda: self._remember(new, s, y, sy, yy), new)

        inverse, S, Y = memory["inverse"], memory["s_history"], memory["y_history"]
        first_scale = 1 / pg.maximum(like(u.norm(1), sy), 1)
        alpha = inverse @ _project(S, u, inverse)
        r = (u - _combine(alpha, Y, u)) * pg.where(
            memory["scale"] > 0, memory["scale"], first_scale
        )
        weights = (memory["curvatures"] * alpha - _project(Y, r, inverse)) @ inverse
        past = {"step": step.advance(state["step"]), "prev_param": step.params, "prev_update": u}
        return r + _combine(weights, S, u), past | memory

    @without_autocast
    def _remember(self, old: State, s: Vector, y: Vector, sy: Tensor, yy: Tensor) -> State:
        """Drop the oldest pair and add (s, y)."""
        kept = old["inverse"][1:, 1:]
        column = -(kept @ _project(old["s_history"], y, sy)[1:]) / sy
        last_row = _push(pg.zeros_like(old["curvatures"]), 1 / sy)
        return {
            "s_history": old["s_history"].map(_push, s),
            "y_history": old["y_history"].map(_push, y),
            "inverse": pg.concat([pg.concat([kept, column[:, None]], axis=1), last_row[None]]),
            "curvatures": _push(old["curvatures"], sy),
            "scale": sy / yy,
        }


def _push(rows: Tensor, row: Tensor) -> Tensor:
    return pg.concat([rows[1:], row.reshape(1, *rows.shape[1:])])


@without_autocast
def _project(rows: Vector, v: Vector, example: Tensor) -> Tensor:
    """The inner product of each row with `v`, in the dtype of `example`."""
    return rows.map(lambda matrix, x: like(matrix @ x.flatten(), example), v).fold()


@without_autocast
def _combine(weights: Tensor, rows: Vector, example: Vector) -> Vector:
    """The weighted sum of the rows, in the shapes of `example`."""
    return rows.map(lambda matrix, w, x: (w @ matrix).reshape(x.shape), weights, example)


def _products(linearize: Callable[[Vector], Product], step: Step) -> Product:
    """Linearize once if the loop will run in Python. A compiled loop cannot share a tape."""
    if is_known(step.grads.norm()):
        return linearize(step.params)
    return lambda v: linearize(step.params)(v)


def _solve(product: Product, damping: Scalar, b: Vector, rtol: Scalar, max_iter: int) -> Vector:
    """Conjugate gradients on (A + damping) x = b, until the curvature turns negative."""
    size = b.dot(b)

    def iterate(old: State) -> State:
        p = old["p"]
        Ap = product(p) + p * damping
        curvature = p.dot(Ap)
        is_convex = curvature > 0
        alpha = pg.where(is_convex, old["size"] / curvature, 0)
        r = old["r"] - Ap * alpha
        left, count = r.dot(r), old["count"] + 1
        return {
            "x": (old["x"] + p * alpha).where(is_convex | (count > 1), b),
            "r": r,
            "p": r + p * (left / old["size"]),
            "size": left,
            "count": count,
            "going": is_convex & (left > rtol * rtol * size) & (count < max_iter),
        }

    count = pg.zeros_like(size, pg.int64)
    start = {"x": b.zeros(), "r": b, "p": b, "size": size, "count": count, "going": size != 0}
    solution: Vector = repeat(iterate, start)["x"]
    return solution


class NewtonCG(Module):
    """Newton's step, (H + damping)⁻¹ u, by conjugate gradients on exact Hessian-vector products.

    They stop where the curvature turns negative (Nocedal and Wright, 2006, algorithm 7.1).

    Args:
        max_iter: The most iterations of conjugate gradients in one solve.
        rtol: Their relative residual at which to stop. By default it is min(0.5, sqrt(|u|)): rough
            far from the optimum and exact close to it.
        damping: Added to the Hessian's diagonal.

    >>> import plugrad as pg
    >>> from plugrad.optim import modules as m
    >>> x = pg.tensor([3.0], requires_grad=True)
    >>> opt = pg.optim.Modular([x], m.NewtonCG())
    >>> _ = opt.minimize(lambda: ((x - 1) ** 2).sum())
    >>> round(x.item(), 4)
    1.0
    """

    def __init__(
        self, max_iter: int = 100, rtol: float | None = None, damping: Scalar = 0.0
    ) -> None:
        self.max_iter = checks.count("max_iter", max_iter)
        self.rtol = None if rtol is None else checks.non_negative("rtol", rtol)
        self.damping = checks.non_negative("damping", damping)

    def apply(self, u: Vector, state: State, step: Step) -> Result:
        product = _products(step.require_objective(self).hessian, step)
        rtol = pg.minimum(pg.sqrt(u.norm()), 0.5) if self.rtol is None else self.rtol
        return _solve(product, self.damping, u, rtol, self.max_iter), state


class GaussNewton(Module):
    """Newton's step with 2 JᵀJ as the Hessian: (2 JᵀJ + damping)⁻¹ u.

    The loss function returns a tensor of residuals, whose Jacobian is J. The loss is the sum of
    their squares.

    Args:
        max_iter: The most iterations of conjugate gradients in one solve.
        rtol: Their relative residual at which to stop.
        damping: Added to the diagonal.

    >>> import plugrad as pg
    >>> from plugrad.optim import modules as m
    >>> x = pg.tensor([3.0], requires_grad=True)
    >>> opt = pg.optim.Modular([x], m.GaussNewton())
    >>> _ = opt.minimize(lambda: x**2 - 4, steps=5)
    >>> round(x.item(), 4)
    2.0
    """

    needs_residuals = True

    def __init__(self, max_iter: int = 100, rtol: float = 1e-8, damping: Scalar = 0.0) -> None:
        self.max_iter = checks.count("max_iter", max_iter)
        self.rtol = checks.non_negative("rtol", rtol)
        self.damping = checks.non_negative("damping", damping)

    def apply(self, u: Vector, state: State, step: Step) -> Result:
        product = _products(step.require_objective(self).gauss_newton, step)
        return _solve(product, self.damping, u, self.rtol, self.max_iter), state


class LevenbergMarquardt(GaussNewton):
    """Gauss-Newton with a damping that adapts (Levenberg, 1944; Marquardt, 1963).

    It tries (2 JᵀJ + damping)⁻¹ u until that lowers the loss, and then divides the damping by 3.
    After a trial that was too long it multiplies by 4, and after one too short to tell it divides
    by 16.

    If no damping lowers the loss although the undamped step promises to, it has stalled. Then the
    state "stalled" is true, and outside `jit` there is a RuntimeWarning.

    Args:
        max_iter: The most iterations of conjugate gradients in one solve.
        rtol: Their relative residual at which to stop.
        damping: Its first value.

    >>> import plugrad as pg
    >>> from plugrad.optim import modules as m
    >>> x = pg.tensor([3.0], requires_grad=True)
    >>> opt = pg.optim.Modular([x], m.LevenbergMarquardt())
    >>> _ = opt.minimize(lambda: x**2 - 4, steps=10)
    >>> round(x.item(), 4)
    2.0
    >>> bool(opt.state[x]["stalled"])
    False
    """

    MAX_TRIALS = 10
    LIMITS = (1e-15, 1e15)

    def __init__(self, max_iter: int = 100, rtol: float = 1e-8, damping: Scalar = 1e-2) -> None:
        super().__init__(max_iter, rtol, checks.positive("damping", damping))

    def start(self, step: Step) -> State:
        return {"damping": step.scalar() + self.damping, "stalled": step.scalar() != 0}

    def apply(self, u: Vector, state: State, step: Step) -> Result:
        objective = step.require_objective(self)
        product, loss = _products(objective.gauss_newton, step), objective.start.loss
        rounding = 100 * pg.finfo(loss.dtype).eps * loss

        def attempt(old: State) -> State:
            trial = _solve(product, old["damping"], u, self.rtol, self.max_iter)
            trial_loss = objective.loss(step.params - trial)
            is_better = trial_loss < loss
            # A step too short to show in the loss needs less damping, not more.
            is_short = (trial_loss == loss) | (u.dot(trial) < rounding)
            wanted = pg.where(is_short, old["damping"] / 16, old["damping"] * 4)
            damping = pg.clip(pg.where(is_better, old["damping"] / 3, wanted), *self.LIMITS)
            has_turned = (old["count"] > 0) & (is_short != old["was_short"])
            is_hopeless = has_turned | (damping == old["damping"]) | ~pg.isfinite(u.dot(trial))
            return {
                "u": trial.where(is_better, 0),
                "damping": damping,
                "was_short": is_short,
                "stuck": ~is_better & is_hopeless,
                "count": old["count"] + 1,
                "going": ~is_better & ~is_hopeless & (old["count"] + 1 < self.MAX_TRIALS),
            }

        no = step.scalar() != 0
        start = {"u": u.zeros(), "damping": state["damping"], "was_short": no, "stuck": no}
        end = repeat(attempt, start | {"count": step.scalar(), "going": u.norm() != 0})

        def judge() -> State:
            undamped = _solve(product, 0.0, u, self.rtol, self.max_iter)
            return {"stalled": ~_is_negligible(undamped, u, loss, step.params)}

        new = {"damping": end["damping"]} | when(end["stuck"], judge, {"stalled": no})
        if is_known(new["stalled"]) and new["stalled"]:
            warnings.warn(
                "LevenbergMarquardt has stalled: the derivatives promise a lower loss, but no "
                "damping finds one. The residuals may be noisy, not smooth or not finite here, "
                "their derivatives wrong, or the Jacobian singular",
                RuntimeWarning,
                stacklevel=1,
            )
        return end["u"], new


def _is_negligible(newton: Vector, grads: Vector, loss: Tensor, params: Vector) -> Tensor:
    """Whether the undamped step could improve only the second half of the digits."""
    tolerance = math.sqrt(pg.finfo(loss.dtype).eps)
    bounds = (params.map(pg.abs) + math.sqrt(tolerance)) * tolerance
    is_tiny = newton.map(lambda x, bound: pg.all(pg.abs(x) <= bound), bounds).fold(pg.logical_and)
    return pg.isfinite(loss) & (is_tiny | (grads.dot(newton) <= tolerance * loss))
