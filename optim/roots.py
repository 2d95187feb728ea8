"""Roots and fixed points, with derivatives from the implicit function theorem."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import plugrad as pg
from plugrad import Tensor
from plugrad._internal import without_autocast
from plugrad.linalg import gmres, vector_norm as norm
from plugrad.optim import checks

Map: TypeAlias = Callable[[Tensor], Tensor]
LinearSolve: TypeAlias = Callable[[Map, Tensor], Tensor]


class RootResult(NamedTuple):
    """What `root` and `fixed_point` return. It is a pytree."""

    x: Any  # NaN unless `success`, as are its derivatives
    success: Tensor
    fun: Any  # the residual where the search ended
    nit: Tensor


class _Problem:
    """A function of pytrees as a function of one vector."""

    def __init__(self, caller: str, f: Callable[..., Any], x0: Any, args: Any) -> None:
        device = next((x.device for x in pg.tree_leaves((x0, args)) if isinstance(x, Tensor)), None)
        if isinstance(x0, list) and x0 and all(isinstance(x, int | float) for x in x0):
            x0 = pg.asarray(x0, device=device)
        leaves, self._structure = pg.tree_flatten(x0)
        self._like = [pg.asarray(x, device=device) for x in leaves]
        self._caller, self._f, self._args = caller, f, args if isinstance(args, tuple) else (args,)
        if not any(x.size for x in self._like):
            raise ValueError(f"{caller}: x0 is empty")
        start = pg.concat([x.ravel() for x in self._like]) * 1.0
        self.start = start.astype(pg.result_type(self(start.detach()), start, pg.float32))
        if pg.isdtype(self.start.dtype, "complex floating"):
            raise TypeError(f"{caller}: takes real unknowns; pass the two parts as a pair")
        self.eps = float(pg.finfo(self.start.dtype).eps)

    def tree(self, vector: Tensor) -> Any:
        ends = itertools.accumulate(x.size for x in self._like)
        pairs = zip(self._like, ends, strict=True)
        leaves = [vector[end - x.size : end].reshape(x.shape).clone() for x, end in pairs]
        return pg.tree_unflatten(self._structure, leaves)

    def __call__(self, vector: Tensor) -> Tensor:
        leaves = pg.tree_leaves(self._f(self.tree(vector), *self._args))
        parts = [pg.asarray(x, device=vector.device).ravel() for x in leaves]
        if (size := sum(x.size for x in parts)) != vector.size:
            raise ValueError(
                f"{self._caller}: f must return as many numbers as x0 has, {vector.size}, "
                f"not {size}"
            )
        return pg.concat(parts)

    def solve(
        self, residual: Map, search: Callable[[Map, Tensor], Any], linear_solve: LinearSolve
    ) -> RootResult:
        """`search(residual, start)` returns `x, (success, its residual, iterations)`."""
        x, (success, r, count) = pg.custom_root(residual, self.start, search, linear_solve, True)
        # A product, since `where` would give the NaN a derivative of zero.
        x = x * pg.where(success, 1, pg.nan).astype(x.dtype)
        return RootResult(self.tree(x), success, self.tree(r), count)


def _solve_densely(linear: Map, b: Tensor) -> Tensor:
    matrix = pg.vmap(linear, out_axes=1)(pg.eye(b.size, dtype=b.dtype, device=b.device))
    # The op gives NaN for a singular matrix, where `linalg.solve` would raise.
    return pg.extend.get_op("solve")(matrix, b[:, None])[:, 0]


def _solve_by_products(linear: Map, b: Tensor) -> Tensor:
    def solve(linear: Map, b: Tensor) -> Tensor:
        rtol = float(pg.finfo(b.dtype).eps) ** 0.6
        x, info = gmres(linear, b, rtol=rtol, restart=50, maxiter=100)
        return pg.where(info == 0, x, pg.nan)

    x: Tensor = pg.custom_linear_solve(linear, b, solve, solve)
    return x


@without_autocast
def _dogleg(newton: Tensor, cauchy: Tensor, radius: Tensor) -> Tensor:
    """Where the path from 0 through `cauchy` to `newton` ends, or leaves the trust region."""
    leg = newton - cauchy
    along, room = cauchy @ leg, radius**2 - cauchy @ cauchy
    crossing = cauchy + room / (along + pg.sqrt(along**2 + (leg @ leg) * room)) * leg
    descent = cauchy * pg.minimum(1, radius / norm(cauchy))
    inexact = pg.where((room > 0) & pg.isfinite(crossing).all(), crossing, descent)
    return pg.where(norm(newton) <= radius, newton, inexact)


def _trust_region_newton(
    f: Map, x: Tensor, linear_solve: LinearSolve, tol: Any, maxiter: int
) -> tuple[Tensor, Any]:
    def unfinished(state: Any) -> Tensor:
        _, r, radius, converged, count = state
        return ~converged & (radius > 0) & pg.isfinite(r).all() & (count < maxiter)

    def iterate(state: Any) -> Any:
        x, r, radius, _, count = state

        def jacobian(v: Tensor) -> Any:
            return pg.jvp(f, (x,), (v,))[1]

        newton, (slope,) = linear_solve(jacobian, -r), pg.vjp(f, x)[1](r)
        step = _dogleg(newton, -((norm(slope) / norm(jacobian(slope))) ** 2) * slope, radius)
        trial = f(x + step)
        gain = (norm(r) - norm(trial)) / (norm(r) - norm(r + jacobian(step)))
        improved = norm(trial) < norm(r)
        # Near a root at 0, rounding in `f` may stop the progress before a relative test is met.
        is_short = (abs(newton) <= tol * (abs(x) + pg.where(improved, tol, 1))).all()
        is_newtons = norm(r + jacobian(newton)) < norm(r) / 2  # not so at an infinite slope
        x, r = pg.where(improved, x + step, x), pg.where(improved, trial, r)
        growth = pg.where(improved & (gain > 0.25), pg.where(gain > 0.75, 4, 1), 0.25)
        radius = growth.astype(x.dtype) * norm(step)
        return x, r, radius, (is_short & is_newtons) | (r == 0).all(), count + 1

    r = f(x)
    start = x, r, 100 * pg.maximum(norm(x), 1), (r == 0).all(), 0
    x, r, _, converged, count = pg.while_loop(unfinished, iterate, start)
    return x, (converged, r, count)


def root(
    f: Callable[..., Any],
    x0: Any,
    args: Any = (),
    *,
    tol: float | None = None,
    maxiter: int = 200,
    matrix_free: bool | None = None,
) -> RootResult:
    """Solve f(x, *args) = 0 by Newton's method in a trust region (Powell's dogleg, 1970).

    The result has `x`, `success`, the last residual `fun` and the count `nit`. If the search
    fails, `x` and its derivatives are NaN. Derivatives reach `args` and what `f` closes over.

    Args:
        x0: The first guess: a real array or a pytree of them. `f` returns as many numbers.
        tol: It ends with a Newton step of at most this, relative to `x`; by default √eps.
        matrix_free: Whether to use GMRES rather than form the Jacobian; by default, for more
            than 1,000 unknowns.

    >>> cube_root = lambda a: pg.optim.root(lambda x: x**3 - a, 1.0).x
    >>> round(1 / pg.grad(cube_root)(8.0).item(), 9)
    12.0
    """
    problem, limit = _Problem("root", f, x0, args), checks.count("maxiter", maxiter)
    tolerance = problem.eps**0.5 if tol is None else checks.positive("tol", tol)
    if matrix_free is None:
        matrix_free = problem.start.size > 1000
    linear_solve = _solve_by_products if matrix_free else _solve_densely
    return problem.solve(
        lambda x: problem(x).astype(x.dtype),
        lambda f, x: _trust_region_newton(f, x, linear_solve, tolerance, limit),
        linear_solve,
    )


def fixed_point(
    f: Callable[..., Any],
    x0: Any,
    args: Any = (),
    *,
    tol: float | None = None,
    maxiter: int = 10_000,
    matrix_free: bool | None = None,
) -> RootResult:
    """Solve f(x, *args) = x by applying `f` again and again. Otherwise like `root`.

    That finds an attracting fixed point; for another, ask `root` for f(x) - x = 0.

    Args:
        tol: It ends when no element moves by more than tol (1 + |x|); by default eps^¾.
        matrix_free: Whether derivatives use GMRES; by default, for more than 100 unknowns.

    >>> round(pg.optim.fixed_point(pg.cos, 1.0).x.item(), 6)
    0.739085
    """

    def matched(x: Tensor, image: Any) -> Tensor:
        if (result := pg.asarray(image, device=x.device)).shape != x.shape:
            raise ValueError(f"fixed_point: f turns shape {x.shape} into {result.shape}")
        return result

    def f_in_order(x: Any, *args: Any) -> Any:
        return pg.tree_map(matched, x, f(x, *args))  # a dict's keys may come in any order

    problem = _Problem("fixed_point", f_in_order, x0, args)
    limit = checks.count("maxiter", maxiter)
    tolerance = problem.eps**0.75 if tol is None else checks.positive("tol", tol)
    if matrix_free is None:
        matrix_free = problem.start.size > 100

    def excess(x: Tensor, image: Tensor) -> Tensor:
        return pg.max(abs(image - x) / (1 + abs(x))) - tolerance  # NaN once x has overflowed

    def advance(x: Tensor, count: Any) -> Any:
        return x, problem(x).astype(x.dtype), count + 1

    def search(_: Map, start: Tensor) -> Any:
        x, image, count = pg.while_loop(
            lambda state: (excess(*state[:2]) > 0) & (state[2] < limit),
            lambda state: advance(*state[1:]),
            advance(start, 0),
        )
        return image, (excess(x, image) <= 0, image - x, count)

    linear_solve = _solve_by_products if matrix_free else _solve_densely
    return problem.solve(lambda x: problem(x).astype(x.dtype) - x, search, linear_solve)
