"""`solve_ivp`: from SciPy's arguments to a problem, and from samples to SciPy's result."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

import plugrad as pg
from plugrad import Tensor
from plugrad.engine import context, dtypes
from plugrad.engine.dispatch import device_among
from plugrad.engine.errors import TraceError
from plugrad.functions.arguments import ArrayLike
from plugrad.functions.inspection import widest_float
from plugrad.integrate import report
from plugrad.integrate.dormand_prince import DormandPrince
from plugrad.integrate.ends import Ends
from plugrad.integrate.events import Event
from plugrad.integrate.method import Field, Tolerance, rounding_of
from plugrad.integrate.newton import completed
from plugrad.integrate.problem import Problem, Traced
from plugrad.integrate.radau import Radau
from plugrad.integrate.report import Report, Samples
from plugrad.ops.checks import raise_if
from plugrad.sparse.jacobians import pattern_if_sparse
from plugrad.sparse.matrix import csr_array
from plugrad.transforms.jit.guards import guard, while_tracing

_MESSAGES = {
    1: "A terminal event occurred.",
    0: "The solver reached the end.",
    -1: "No step was short enough: the solution blows up, or fun is not finite.",
    -2: "The solver took max_steps steps. Raise that, or for a stiff problem use Radau.",
}
_ROOM, _GROWTH = 64, 8  # for steps and events. Each size is a program to compile


class OdeResult(NamedTuple):
    """What `solve_ivp` returns. It is a pytree."""

    t: Tensor
    y: Tensor  # the axes of y0, then time
    success: Tensor
    status: Tensor  # 0, 1 at a terminal event, -1 if the step size vanished, -2 after `max_steps`
    nfev: Tensor
    sol: Callable[[ArrayLike], Tensor] | None
    t_events: list[Tensor] | None = None  # for each event, when it occurred
    y_events: list[Tensor] | None = None  # the occurrences, then the axes of y0

    @property
    def message(self) -> str:
        """Why the solver stopped."""
        return _MESSAGES[int(self.status)]


def _on_rows(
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


def _radau(field: Traced, t: Tensor, y: Tensor, sparsity: Any) -> Radau:
    if sparsity is None:
        # Detection must not take the time for a constant.
        pattern = pattern_if_sparse(
            lambda x: field(t + 0 * x[0].detach(), x[None])[0], y[0], "solve_ivp"
        )
    elif (pattern := csr_array(sparsity)._pattern).shape != (y.size, y.size):
        raise ValueError(
            f"solve_ivp: jac_sparsity must be {y.size} x {y.size}, not {pattern.shape}"
        )
    is_sparse = pattern is not None and pattern.size < y.size**2
    return Radau(while_tracing(completed, pattern) if is_sparse else None)


def _as_event(
    given: Any, args: Sequence[Any], shape: tuple[int, ...], problem: Problem, room: int
) -> Event:
    def g(t: Tensor, y: Tensor) -> Tensor:
        value = pg.asarray(given(t, y.reshape(shape).clone(), *args), device=y.device)
        if value.size != 1 or value._spec.kind in "bc":
            raise ValueError(
                "solve_ivp: an event must return one real number that changes its sign, "
                f"such as y[0] - level; got {value._spec}"
            )
        return value.reshape(()).astype(t.dtype)

    if not callable(given):
        raise TypeError(f"solve_ivp: an event must be a function, got {given!r}")
    guard(getattr(given, "__dict__", None))
    terminal = getattr(given, "terminal", None) or 0
    if terminal < 0 or terminal != int(terminal):
        raise ValueError(f"solve_ivp: terminal must be a bool or a count, got {terminal!r}")
    function = Traced.of(g, problem.start, problem.y0, given, "an event")
    direction = float(getattr(given, "direction", 0))
    return Event(function, direction, int(terminal), int(terminal) or room)


def _require(holds: Tensor, demand: str) -> None:
    raise_if(~holds, ValueError, f"solve_ivp: {demand}")


def _require_in_order(times: Tensor, start: Tensor, end: Tensor, name: str) -> None:
    if times.ndim != 1:
        raise ValueError(f"solve_ivp: {name} must be a vector, got shape {times.shape}")
    gaps = pg.diff(pg.concat([start[None], times, end[None]]))
    _require(gaps >= 0, f"{name} must lie within t_span, sorted in its direction")


def _trimmed(problem: Problem, end: Tensor, events: list[Event], times: Tensor | None) -> Report:
    """With just the rows that are meant. It raises TraceError if their number is not known."""

    def trim(samples: Samples) -> Samples:
        kept = slice(int(samples.length))
        return samples._replace(t=samples.t[kept].clone(), y=samples.y[kept].clone())

    def enough(room: int, samples: Samples) -> int:
        return room if int(samples.length) <= room else enough(room * _GROWTH, samples)

    rows = _ROOM
    while True:
        found = report.solve(problem, end, events, rows if times is None else times)
        pairs = zip(events, found.events, strict=True)
        needed = enough(rows, found.path), [e._replace(room=enough(e.room, s)) for e, s in pairs]
        rooms = [event.room for event in needed[1]]
        if (times is not None or needed[0] == rows) and rooms == [e.room for e in events]:
            return found._replace(path=trim(found.path), events=list(map(trim, found.events)))
        rows, events = needed


def _solved(
    problem: Problem, end: Tensor, events: list[Event], times: Tensor | None
) -> tuple[Report, bool]:
    """The report, and whether its path is whole."""
    if context.current().trace is None and (events or times is None):
        with contextlib.suppress(TraceError):  # under vmap
            return _trimmed(problem, end, events, times), True
    found = report.solve(problem, end, events, 2 if times is None else times)
    for event, samples in zip(events, found.events, strict=True):
        demand = f"an event occurred more than {event.room} times; raise max_events"
        _require(samples.length <= event.room, demand)
    return found, times is not None


def solve_ivp(
    fun: Callable[..., Any],
    t_span: Any,
    y0: ArrayLike,
    method: str = "RK45",
    t_eval: ArrayLike | None = None,
    dense_output: bool = False,
    events: Callable[..., Any] | Sequence[Callable[..., Any]] | None = None,
    vectorized: bool = False,
    args: Sequence[Any] | None = None,
    *,
    rtol: ArrayLike = 1e-3,
    atol: ArrayLike = 1e-6,
    first_step: ArrayLike | None = None,
    max_step: ArrayLike = pg.inf,
    max_steps: int = 100_000,
    max_events: int = _ROOM,
    jac: Any = None,
    jac_sparsity: Any = None,
) -> OdeResult:
    """Solve dy/dt = fun(t, y, *args) from y(t_span[0]) = y0, with SciPy's arguments.

    Derivatives reach `y0`, the times, `args` and what `fun` and the events close over. Each is
    solved for with steps of its own, within the same tolerances. If the solver fails, `success` is
    false, and `y` and its derivatives are NaN at the times that it did not reach.

    Args:
        fun: It is traced, so it branches with `where` or `cond`.
        y0: An array of any shape. Its dtype is that of the solution.
        method: "RK45", or "Radau" for stiff problems.
        t_eval: The times to report. By default they are the ends of the steps; but under `jit`,
            `vmap` and control flow, where shapes cannot depend on data, only the first and the
            last of those can be read.
        dense_output: Whether to return `sol`, the solution as a function of time. Each call of
            that solves again, with the same steps.
        events: Functions like `fun` that return one number. The times and states at which it
            changes sign are `t_events` and `y_events`. As in SciPy, a function's attribute
            `terminal` ends the solve there, and `direction` picks the crossings that count.
        rtol: With `atol`, bounds each step's error by atol + rtol |y|. At least 100 eps is used.
        max_steps: The solver fails rather than take more steps than this.
        max_events: Where shapes cannot depend on data, `t_events` and `y_events` have so many
            rows for an event that is not terminal. Spare ones are NaN; too few raise an error.
        jac: Ignored, as the Jacobian is derived from `fun`.
        jac_sparsity: The pattern of that Jacobian, where `sparse.jacobian` would not find it.

    >>> def remaining(rate):
    ...     found = pg.integrate.solve_ivp(lambda t, y: -rate * y, (0, 2), [1.0], rtol=1e-8)
    ...     return found.y[0, -1]
    >>> round(pg.grad(remaining)(0.5).item(), 4)  # -2 / e
    -0.7358
    """
    if method not in ("RK45", "Radau"):
        raise ValueError(f"solve_ivp: method must be 'RK45' or 'Radau', got {method!r}")
    if not isinstance(args, tuple | list | None):
        raise TypeError("solve_ivp: args must be a tuple, as in args=(rate,)")
    if len(t_span) != 2 or min(map(operator.index, (max_steps, max_events))) < 1:
        raise ValueError(
            "solve_ivp: t_span must be a pair (t0, tf), and max_steps and max_events positive"
        )
    device = device_among(pg.tree_leaves([y0, args, t_span, t_eval]))
    state = pg.asarray(y0, device=device)
    dtype = dtypes.accumulator_of(dtypes.inexact_of(state.dtype))
    shape, y = state.shape, state.reshape((1, state.size)).astype(dtype)
    wide = widest_float(y.device)
    if not y.size or (method == "Radau" and y._spec.kind == "c"):
        raise ValueError("solve_ivp: y0 must not be empty, nor complex for Radau")

    def real(x: Any, dtype: dtypes.DType = wide) -> Tensor:
        return pg.asarray(x, dtype, device=y.device).astype(dtype)

    def tolerance(x: Any, name: str) -> Tensor:
        bound = real(x, dtypes.real_of(y.dtype)).detach()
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
    if wide != dtypes.float64 and not any(isinstance(t, Tensor) for t in t_span):
        given, rounded = float(t_span[1] - t_span[0]), float(np.diff(np.float32(t_span))[0])
        if abs(rounded - given) > rounding_of(t0) * abs(given):
            raise ValueError("solve_ivp: this device's float32 cannot hold t_span; count from 0")
    sign = pg.where(tf < t0, -1, 1).astype(wide)
    start, end = sign * t0, sign * tf
    field = Traced.of(_on_rows(fun, args or (), shape, vectorized), t0, y, fun, "fun")
    problem = Problem(
        DormandPrince() if method == "RK45" else _radau(field, t0, y, jac_sparsity),
        operator.index(max_steps),
        field,
        y,
        start,
        end.detach(),
        sign,
        Tolerance(pg.maximum(tolerance(rtol, "rtol"), rounding_of(y)), tolerance(atol, "atol")),
        pg.zeros_like(sign) if first_step is None else step_size(first_step, "first_step"),
        step_size(max_step, "max_step"),
    )
    listed = events if isinstance(events, Sequence) else [events] * (events is not None)
    watched = [_as_event(g, args or (), shape, problem, max_events) for g in listed]
    times = None if t_eval is None else sign * real(t_eval)
    if times is not None:
        _require_in_order(times, start, end, "t_eval")
    found, is_whole = _solved(problem, end, watched, times)

    def columns(rows: Tensor, *times: int) -> Tensor:
        return rows[:, 0].T.reshape((*shape, *times))

    def sol(t: ArrayLike) -> Tensor:
        times = sign * real(t)
        order = pg.argsort(times.ravel())
        ascending = times.ravel()[order]
        _require_in_order(ascending, start, found.end, "the times given to sol")
        rows = report.solve(problem, end, [], ascending).path.y
        return columns(rows[pg.argsort(order)], *times.shape)

    path: list[Any] = [sign * found.path.t, columns(found.path.y, *found.path.t.shape)]
    t, y = path if is_whole else cast(Any, map(Ends, path))
    result = OdeResult(
        t, y, found.status >= 0, found.status, found.evaluations, sol if dense_output else None
    )
    if events is None:
        return result
    return result._replace(
        t_events=[sign * x.t for x in found.events],
        y_events=[x.y.reshape((*x.t.shape, *shape)) for x in found.events],
    )
