"""Roots and fixed points, with derivatives from the implicit function theorem."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import plugrad as pg
from plugrad import Tensor
from plugrad._internal import hides_values, nan_unless, sparse_solver, without_autocast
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

    def linear_solver(self, residual: Map, matrix_free: bool | None, most: int) -> LinearSolve:
        """By default, a dense Jacobian is formed for `most` unknowns at most."""
        if matrix_free:
            return _solve_by_products
        iterates = matrix_free is None and self.start.size > most
        other = _solve_by_products if iterates else _solve_densely
        return sparse_solver(residual, self.start, self._caller, if_cheap=iterates) or other

    def result(
        self,
        found: RootResult,
        residual: Map,
        linear_solve: LinearSolve,
        is_multiple: Callable[[], Tensor],
    ) -> RootResult:
        """Give derivatives to what a search has found. A multiple root has none."""

        def tangent_solve(linear: Map, b: Tensor) -> Tensor:
            if linear_solve is not _solve_densely or b.size <= 1:  # these notice by themselves
                return nan_unless(~is_multiple(), linear_solve(linear, b))
            matrix = _matrix_of(linear, b)
            is_singular = is_multiple() | _is_singular_up_to_rounding(matrix)
            return nan_unless(~is_singular, _divide(matrix, b))

        x = pg.custom_root(residual, found.x, lambda _, x: x, tangent_solve)
        return found._replace(x=self.tree(nan_unless(found.success, x)), fun=self.tree(found.fun))


def _slope(f: Map, x: Tensor, direction: Tensor) -> Tensor:
    slope: Tensor = pg.jvp(f, (x,), (direction,))[1]
    return slope


def _irregular_like(x: Tensor) -> Tensor:
    """Numbers between -1 and 1 that no structure of a problem is likely to cancel."""
    return pg.sin((pg.arange(1, x.size + 1, device=x.device) ** 2 % 1009).astype(x.dtype))


def _matrix_of(linear: Map, like: Tensor) -> Tensor:
    basis = pg.eye(like.size, dtype=like.dtype, device=like.device)
    matrix: Tensor = pg.vmap(linear, out_axes=1)(basis)
    return matrix


def _divide(matrix: Tensor, b: Tensor) -> Tensor:
    # The op gives NaN for a singular matrix, where `linalg.solve` would raise.
    return pg.extend.get_op("solve")(matrix, b[:, None])[:, 0]


@without_autocast
def _is_singular_up_to_rounding(matrix: Tensor) -> Tensor:
    """Whether a few ulps of its entries would give it a null vector (Oettli and Prager, 1964)."""
    eps = float(pg.finfo(matrix.dtype).eps)
    v = _divide(matrix, abs(matrix).sum(axis=1) * (2 + _irregular_like(matrix[0])))
    v = pg.where(abs(v) < eps**0.5 * abs(v).max(), 0, v)  # what belongs to blocks that are regular
    return ~(abs(matrix @ v) > 8 * eps * (abs(matrix) @ abs(v))).any()  # true of NaN too


def _solve_densely(linear: Map, b: Tensor) -> Tensor:
    return _divide(_matrix_of(linear, b), b)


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
) -> tuple[RootResult, Tensor]:
    """The result, and the last step that it took."""
    ulps = 4 * float(pg.finfo(x.dtype).eps) * _irregular_like(x)

    def unfinished(state: Any) -> Tensor:
        (_, converged, r, count), _, radius = state
        going: Tensor = ~converged & (radius > 0) & pg.isfinite(r).all() & (count < maxiter)
        return going

    def iterate(state: Any) -> Any:
        (x, _, r, count), last, radius = state
        jacobian = functools.partial(_slope, f, x)
        newton, (slope,) = linear_solve(jacobian, -r), pg.vjp(f, x)[1](r)
        step = _dogleg(newton, -((norm(slope) / norm(jacobian(slope))) ** 2) * slope, radius)
        trial = f(x + step)
        gain = (norm(r) - norm(trial)) / (norm(r) - norm(r + jacobian(step)))
        improved = norm(trial) < norm(r)
        # Near a root at 0, rounding in `f` may stop the progress before a relative test is met.
        is_short = (abs(newton) <= tol * (abs(x) + pg.where(improved, tol, 1))).all()
        is_newtons = norm(r + jacobian(newton)) < norm(r) / 2  # not so at an infinite slope
        # On a fine grid, the rounding of x drowns the residual well before the error is gone.
        is_drowned = is_newtons & (norm(trial) < norm(jacobian(ulps * x)))
        is_taken = improved | is_drowned
        x, r = pg.where(is_taken, x + step, x), pg.where(is_taken, trial, r)
        last = pg.where(is_taken, step, last)
        is_trusted = is_drowned | (improved & (gain > 0.25))
        growth = pg.where(is_trusted, pg.where(gain > 0.75, 4, 1), 0.25)
        converged = (is_short & is_newtons) | (r == 0).all()
        return RootResult(x, converged, r, count + 1), last, growth.astype(x.dtype) * norm(step)

    r, count = f(x), pg.zeros((), pg.int64, device=x.device)
    state = RootResult(x, (r == 0).all(), r, count), pg.zeros_like(x), 100 * pg.maximum(norm(x), 1)
    # A sparse solve leaves the compiled code at every step, so there is little to compile for.
    if hides_values() or linear_solve in (_solve_densely, _solve_by_products):
        state = pg.while_loop(unfinished, iterate, state)
    else:
        while unfinished(state):
            state = iterate(state)
    return state[:2]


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
    fails, `x` and its derivatives are NaN. Derivatives reach `args` and what `f` closes over, and
    are NaN at a multiple root. From 200 unknowns on, a Jacobian that is sparse is factored so.

    Args:
        x0: The first guess: a real array or a pytree of them. `f` returns as many numbers.
        tol: It ends with a Newton step of at most this, relative to `x`; by default √eps.
        matrix_free: Whether to use GMRES rather than form the Jacobian; by default, for more
            than 1,000 unknowns, unless the Jacobian and its factors are sparse.

    >>> cube_root = lambda a: pg.optim.root(lambda x: x**3 - a, 1.0).x
    >>> round(1 / pg.grad(cube_root)(8.0).item(), 9)
    12.0
    """
    problem, limit = _Problem("root", f, x0, args), checks.count("maxiter", maxiter)
    tolerance = problem.eps**0.5 if tol is None else checks.positive("tol", tol)

    def residual(x: Tensor) -> Tensor:
        return problem(x).astype(x.dtype)

    linear_solve = problem.linear_solver(residual, matrix_free, 1000)
    with pg.no_grad():
        found, step = _trust_region_newton(residual, problem.start, linear_solve, tolerance, limit)

    def is_multiple() -> Tensor:
        """Only then does the slope change by its own size within a step that is short."""
        slope = functools.partial(_slope, residual, found.x)
        change = linear_solve(slope, _slope(residual, found.x - step, step) - slope(step))
        is_short = norm(step) <= max(tolerance, problem.eps**0.25) * (1 + norm(found.x))
        return is_short & (norm(change) > norm(step) / 4)

    return problem.result(found, residual, linear_solve, is_multiple)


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
        matrix_free: Whether derivatives use GMRES; by default, for more than 100 unknowns,
            unless the Jacobian and its factors are sparse.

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

    def residual(x: Tensor) -> Tensor:
        return problem(x).astype(x.dtype) - x

    def excess(x: Tensor, image: Tensor) -> Tensor:
        return pg.max(abs(image - x) / (1 + abs(x))) - tolerance  # NaN once x has overflowed

    def advance(x: Tensor, count: Any) -> Any:
        return x, problem(x).astype(x.dtype), count + 1

    with pg.no_grad():
        x, image, count = pg.while_loop(
            lambda state: (excess(*state[:2]) > 0) & (state[2] < limit),
            lambda state: advance(*state[1:]),
            advance(problem.start, 0),
        )
        found = RootResult(image, excess(x, image) <= 0, image - x, count)

    def is_multiple() -> Tensor:
        """Whether the slope changes by its own size over the distance that may remain."""
        slope = _slope(residual, image, found.fun)
        remaining = found.fun * (norm(found.fun) / norm(slope))
        change = _slope(residual, image + remaining, found.fun) - slope
        return (norm(slope) < norm(found.fun) / 10) & (norm(change) > norm(slope) / 4)

    linear_solve = problem.linear_solver(residual, matrix_free, 100)
    return problem.result(found, residual, linear_solve, is_multiple)
