"""`solve_ivp`: from SciPy's arguments to a problem, and from samples to SciPy's result."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import plugrad as pg
from plugrad import Tensor
from plugrad.engine import context, dtypes
from plugrad.engine.dispatch import device_among
from plugrad.engine.errors import TraceError
from plugrad.functions.arguments import ArrayLike
from plugrad.integrate.dormand_prince import DormandPrince
from plugrad.integrate.method import Field, Tolerance
from plugrad.integrate.problem import Problem, Samples, trace_field
from plugrad.integrate.radau import Radau
from plugrad.ops.checks import raise_if

_METHODS = {"RK45": DormandPrince(), "Radau": Radau()}
_MESSAGES = {
    0: "The solver reached the end.",
    -1: "No step was short enough: the solution blows up, or fun is not finite.",
    -2: "The solver took max_steps steps. Raise that, or for a stiff problem use Radau.",
}


class OdeResult(NamedTuple):
    """What `solve_ivp` returns. It is a pytree."""

    t: Tensor
    y: Tensor  # the axes of y0, then time
    success: Tensor
    status: Tensor  # 0, -1 if the step size vanished, or -2 after `max_steps`
    nfev: Tensor
    sol: Callable[[ArrayLike], Tensor] | None

    @property
    def message(self) -> str:
        """Why the solver stopped."""
        return _MESSAGES[int(self.status)]


def _on_vectors(
    fun: Callable[..., Any], args: Sequence[Any], shape: tuple[int, ...], vectorized: bool
) -> Field:
    def f(t: Tensor, y: Tensor) -> Tensor:
        state = y.reshape((*shape, 1) if vectorized else shape).clone()
        slope = pg.asarray(fun(t, state, *args), device=y.device)
        if slope.shape not in (state.shape, shape, ()) and not slope.size == y.size == 1:
            raise ValueError(f"solve_ivp: fun returns shape {slope.shape}, but y0 has {shape}")
        if slope._spec.kind == "c" != y._spec.kind:
            raise TypeError("solve_ivp: fun returns complex numbers, so y0 must be complex too")
        return pg.broadcast_to(slope.astype(y.dtype).ravel(), y.shape)

    return f


def _require(holds: Tensor, demand: str) -> None:
    raise_if(~holds, ValueError, f"solve_ivp: {demand}")


def _at_times(problem: Problem, times: Tensor, name: str) -> Samples:
    if times.ndim != 1:
        raise ValueError(f"solve_ivp: {name} must be a vector, got shape {times.shape}")
    gaps = pg.diff(pg.concat([problem.t0[None], times, problem.tf[None]]))
    in_order = (gaps >= 0).all() | (gaps <= 0).all()
    _require(in_order, f"{name} must lie within t_span, sorted in its direction")
    return problem.sample(times)


def _at_every_step(problem: Problem) -> Samples:
    """Or at both ends, where a shape cannot depend on data."""
    rows = 64
    while context.current().trace is None:
        samples = problem.sample(rows)
        try:
            count = int(samples.steps) + 1 + (not samples.success)
        except TraceError:  # under vmap
            break
        if count < rows:
            kept = slice(max(count, 2))
            return samples._replace(t=samples.t[kept].clone(), y=samples.y[kept].clone())
        rows *= 8
    return problem.sample(pg.stack([problem.t0, problem.tf]))


def solve_ivp(
    fun: Callable[..., Any],
    t_span: Any,
    y0: ArrayLike,
    method: str = "RK45",
    t_eval: ArrayLike | None = None,
    dense_output: bool = False,
    events: None = None,
    vectorized: bool = False,
    args: Sequence[Any] | None = None,
    *,
    rtol: ArrayLike = 1e-3,
    atol: ArrayLike = 1e-6,
    first_step: ArrayLike | None = None,
    max_step: ArrayLike = pg.inf,
    max_steps: int = 100_000,
    jac: Any = None,
) -> OdeResult:
    """Solve dy/dt = fun(t, y, *args) from y(t_span[0]) = y0, with SciPy's arguments.

    Derivatives reach `y0`, the times, `args` and what `fun` closes over. They are those of the
    accepted steps, with the sizes held fixed. If the solver fails, `success` is false, and `y`
    and its derivatives are NaN at the times that it did not reach.

    Args:
        fun: It is traced, so it branches with `where` or `cond`.
        y0: An array of any shape. Its dtype is that of the solution, and sets that of the times.
        method: "RK45", or "Radau" for stiff problems, which forms dense Jacobians.
        t_eval: The times to report. By default they are the ends of the steps; but under `jit`,
            `vmap` and control flow, where shapes cannot depend on data, the ends of `t_span`.
        dense_output: Whether to return `sol`, the solution as a function of time. Each call of
            that solves again, with the same steps.
        events: Not supported.
        rtol: With `atol`, bounds each step's error by atol + rtol |y|. At least 100 eps is used.
        max_steps: The solver fails rather than take more steps than this.
        jac: Ignored, as the Jacobian is derived from `fun`.

    >>> def remaining(rate):
    ...     found = pg.integrate.solve_ivp(lambda t, y: -rate * y, (0, 2), [1.0], rtol=1e-8)
    ...     return found.y[0, -1]
    >>> round(pg.grad(remaining)(0.5).item(), 4)  # -2 / e
    -0.7358
    """
    if method not in _METHODS:
        raise ValueError(f"solve_ivp: method must be 'RK45' or 'Radau', got {method!r}")
    if events is not None:
        raise NotImplementedError("solve_ivp: events are not supported")
    if not isinstance(args, tuple | list | None):
        raise TypeError("solve_ivp: args must be a tuple, as in args=(rate,)")
    if len(t_span) != 2 or operator.index(max_steps) < 1:
        raise ValueError("solve_ivp: t_span must be a pair (t0, tf), and max_steps positive")
    device = device_among(pg.tree_leaves([y0, args, t_span, t_eval]))
    state = pg.asarray(y0, device=device)
    shape, y = (
        state.shape,
        state.ravel().astype(dtypes.accumulator_of(dtypes.inexact_of(state.dtype))),
    )
    if not y.size or (method == "Radau" and y._spec.kind == "c"):
        raise ValueError("solve_ivp: y0 must not be empty, nor complex for Radau")

    def real(x: Any) -> Tensor:
        return pg.asarray(x, dtypes.real_of(y.dtype), device=y.device).astype(
            dtypes.real_of(y.dtype)
        )

    def tolerance(x: Any, name: str) -> Tensor:
        bound = real(x).detach()
        if bound.shape not in ((), shape):
            raise ValueError(f"solve_ivp: {name} must be a number or have the shape of y0, {shape}")
        _require(bound >= 0, f"{name} must not be negative")
        return bound.ravel() if bound.ndim else bound

    def step_size(x: Any, name: str) -> Tensor:
        size = real(x).detach().reshape(())
        _require(size > 0, f"{name} must be positive")
        return size

    t0, tf = (real(t).reshape(()) for t in t_span)
    _require(pg.isfinite(tf - t0), "t_span must be finite")
    field, parameters = trace_field(_on_vectors(fun, args or (), shape, vectorized), t0, y)
    least_rtol = 100 * float(pg.finfo(y.dtype).eps)
    problem = Problem(
        _METHODS[method],
        field,
        operator.index(max_steps),
        parameters,
        y,
        t0,
        tf,
        Tolerance(pg.maximum(tolerance(rtol, "rtol"), least_rtol), tolerance(atol, "atol")),
        None if first_step is None else step_size(first_step, "first_step"),
        step_size(max_step, "max_step"),
    )

    def sol(t: ArrayLike) -> Tensor:
        times = real(t)
        order = pg.argsort(times.ravel() * (tf - t0))
        rows = _at_times(problem, times.ravel()[order], "the times given to sol").y
        return rows[pg.argsort(order)].T.reshape(shape + times.shape)

    found = (
        _at_every_step(problem) if t_eval is None else _at_times(problem, real(t_eval), "t_eval")
    )
    status = pg.where(found.success, 0, pg.where(found.steps < max_steps, -1, -2))
    columns = found.y.T.reshape(shape + found.t.shape)
    return OdeResult(
        found.t, columns, found.success, status, found.evaluations, sol if dense_output else None
    )
