"""Krylov methods, which need only the products of a matrix with vectors."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import plugrad as pg
from plugrad.engine import dtypes
from plugrad.engine.autocast import without_autocast
from plugrad.engine.dispatch import device_among
from plugrad.engine.op import Tensors
from plugrad.functions.tensor.tensor import Tensor
from plugrad.ops.linalg import solvers
from plugrad.transforms.implicit import Unknowns, adjoint_of
from plugrad.transforms.implicit_op import solve_implicitly

Linear = Callable[[Tensor], Tensor]
Method = Callable[[Linear, Linear, Tensor, Tensor, Tensor, int], tuple[Tensor, Tensor, Tensor]]
"""`(A, M, b, x0, tolerance, maxiter) -> (x, norm of the residual, iterations)`."""

_times = without_autocast(pg.matmul)


def _norm(x: Tensor) -> Tensor:
    return pg.sqrt(pg.real(pg.vecdot(x, x)))


def _power_of_two(x: Tensor) -> Tensor:
    """The one at or below `x`. It scales exactly, and so leaves a residual as it was measured."""
    return 2.0 ** pg.floor(pg.log2(x))


def _divide_or_zero(x: Tensor, y: Tensor) -> Tensor:
    return pg.where(y == 0, 0, x / y)


def _cg_cycle(
    A: Linear, M: Linear, r: Tensor, tolerance: Tensor, count: Tensor, maxiter: int
) -> tuple[Tensor, Tensor]:
    """The x with A x = r, as far as the recurrence for the residual can tell, and the new count."""

    def unfinished(state: Any) -> Tensor:
        _, r, _, _, count = state
        return (_norm(r) > tolerance) & (count < maxiter)

    def step(state: Any) -> Any:
        x, r, direction, previous, count = state
        z = M(r)
        rho = pg.real(pg.vecdot(r, z))
        direction = z + rho / previous * direction
        image = A(direction)
        length = rho / pg.real(pg.vecdot(direction, image))
        return x + length * direction, r - length * image, direction, rho, count + 1

    start = pg.zeros_like(r), r, pg.zeros_like(r), pg.ones_like(tolerance), count
    x, _, _, _, count = pg.while_loop(unfinished, step, start)
    return x, count


def _conjugate_gradients(
    A: Linear, M: Linear, b: Tensor, x: Tensor, tolerance: Tensor, maxiter: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The recurrence drifts from the true residual, so start again from that while it halves."""

    def unfinished(state: Any) -> Tensor:
        _, r, before, count = state
        return (_norm(r) > tolerance) & (_norm(r) < before / 2) & (count < maxiter)

    def cycle(state: Any) -> Any:
        x, r, _, count = state
        # A later cycle starts near the tolerance, and aims low enough to be seen to help.
        aim = pg.where(count == 0, tolerance, pg.minimum(tolerance, _norm(r) / 4))
        change, count = _cg_cycle(A, M, r, aim, count, maxiter)
        return x + change, b - A(x + change), _norm(r), count

    start = x, b - A(x), pg.full_like(tolerance, math.inf), 0
    x, r, _, count = pg.while_loop(unfinished, cycle, start)
    return x, _norm(r), count


def _gmres_cycle(A: Linear, r: Tensor, tolerance: Tensor, size: int) -> Tensor:
    """The z that minimizes |r - A z| in a Krylov space of at most `size` dimensions.

    Arnoldi's process gives A Vₖ = Vₖ₊₁ H. Givens rotations, gathered in Q, make R = Q H
    triangular, and the last element of Q's first column is the relative residual.
    """
    norm, places = _norm(r), pg.arange(size + 1, device=r.device)
    identity = pg.eye(size + 1, dtype=r.dtype, device=r.device)

    def unfinished(state: Any) -> Tensor:
        _, Q, _, k = state
        return (k < size) & (norm * abs(Q[k, 0]) > tolerance)

    def step(state: Any) -> Any:
        V, Q, columns, k = state
        w, h = A(V[k]), pg.zeros_like(identity[0])
        for _ in range(2):  # classical Gram-Schmidt keeps the basis orthogonal if it is done twice
            overlaps = pg.conj(_times(V, pg.conj(w)))
            w, h = w - _times(overlaps, V), h + overlaps
        below, column = _norm(w), _times(Q, h)
        V[k + 1] = _divide_or_zero(w, below)
        length = pg.hypot(abs(column[k]), below)
        cos, sin, upper, lower = column[k] / length, below / length, Q[k].clone(), identity[k + 1]
        Q[k], Q[k + 1] = pg.conj(cos) * upper + sin * lower, cos * lower - sin * upper
        columns[k] = pg.where(places == k, length, column)
        return V, Q, columns, k + 1

    basis = pg.where(places[:, None] == 0, r / norm, 0)
    V, Q, columns, k = pg.while_loop(unfinished, step, (basis, identity, identity, 0))
    side = pg.where(places < k, norm * Q[:, 0], 0)[:, None]
    weights = solvers.solve_triangular(columns.T, side, lower=False, unit_diagonal=False)[:, 0]
    return _times(weights, V)


def _restarted_gmres(
    A: Linear, M: Linear, b: Tensor, x: Tensor, tolerance: Tensor, maxiter: int, restart: int
) -> tuple[Tensor, Tensor, Tensor]:
    def unfinished(state: Any) -> Tensor:
        _, r, count = state
        return (_norm(r) > tolerance) & (count < maxiter)

    def cycle(state: Any) -> Any:
        x, r, count = state
        # With M on the right, the residual that a cycle minimizes is the true one.
        x = x + M(_gmres_cycle(lambda v: A(M(v)), r, tolerance, min(restart, b.size)))
        return x, b - A(x), count + 1

    x, r, count = pg.while_loop(unfinished, cycle, (x, b - A(x), 0))
    return x, _norm(r), count


def _on_vectors(matrix: Any, space: Unknowns, name: str) -> Linear:
    """A matrix, or a function of pytrees, as a function of flat vectors."""
    if matrix is None:
        return lambda v: v
    function = matrix
    if not callable(matrix):
        if pg.sparse.issparse(matrix):
            matrix = pg.sparse.csr_array(matrix, device=space.tensors[0].device)
        elif not isinstance(matrix, Tensor):
            matrix = pg.asarray(matrix, device=space.tensors[0].device)
        shapes = [x.shape for x in space.tensors]
        if not space.structure.is_leaf() or matrix.shape != shapes[0][:1] * 2 or not shapes[0]:
            raise ValueError(
                f"{space.caller}: {name} must be a function, or a square matrix with a row for "
                f"each of b's; got shapes {matrix.shape} and {', '.join(map(str, shapes))}"
            )
        function = functools.partial(without_autocast(operator.matmul), matrix)
    return lambda v: space.join(space.leaves(function(space.tree(space.divide(v))), name))


def _solve(
    method: Method,
    caller: str,
    A: Any,
    b: Any,
    x0: Any,
    rtol: float,
    atol: float,
    maxiter: int | None,
    M: Any,
) -> tuple[Any, Tensor]:
    if not callable(A):
        device = device_among(pg.tree_leaves([b, A]))
        b, x0 = (x if x is None else pg.asarray(x, device=device) for x in (b, x0))
    space = Unknowns(b, caller, "b")
    product, precondition = _on_vectors(A, space, "A"), _on_vectors(M, space, "M")
    side = space.join(space.tensors)
    dtype = dtypes.accumulator_of(product(side.detach()).dtype)
    side = side.astype(dtype)
    limit = 10 * max(side.size, 1) if maxiter is None else operator.index(maxiter)
    if limit < 1 or any(type(bound) in (int, float) and not bound >= 0 for bound in (rtol, atol)):
        raise ValueError(f"{caller}: maxiter must be positive, and rtol and atol not negative")
    start = pg.zeros_like(side)
    if x0 is not None:
        start = space.join(space.leaves(x0, "x0")).astype(dtype)

    def iterate(A: Linear, M: Linear, w: Tensor, x: Tensor, rtol: Any, atol: Any) -> Tensors:
        # Squares of a tiny or huge right-hand side would leave the range of floats.
        largest = pg.max(abs(pg.pad(w, (0, 1))))
        unit = _power_of_two(pg.where(largest > 0, largest, 1))
        w, x = w / unit, pg.where(largest > 0, x / unit, 0)
        tolerance = pg.maximum(rtol * _norm(w), atol / unit).astype(unit.dtype)
        x, error, count = method(A, lambda v: M(v).astype(dtype), w, x, tolerance, limit)
        return x * unit, pg.where(error <= tolerance, 0, pg.maximum(count, 1))

    # A derivative has a scale of its own, which `atol` knows nothing of.
    relative = pg.where(pg.asarray(rtol, device=side.device) > 0, rtol, pg.finfo(dtype).eps ** 0.5)

    def derivative(A: Linear, M: Linear, w: Tensors, _: Tensors) -> Tensors:
        x, info = iterate(A, M, w[0], pg.zeros_like(w[0]), relative, 0)
        return [pg.where(info == 0, x, pg.nan)]

    adjoints = product, precondition
    if method is not _conjugate_gradients:
        adjoints = adjoint_of(product, side), adjoint_of(precondition, side)
    x, info = solve_implicitly(
        caller,
        lambda: iterate(product, precondition, side, start, rtol, atol),
        1,
        lambda x: [product(x) - side],
        functools.partial(derivative, product, precondition),
        functools.partial(derivative, *adjoints),
    )
    return space.tree(space.divide(x)), info


def cg(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    maxiter: int | None = None,
    M: Any = None,
) -> tuple[Any, Tensor]:
    """Solve A x = b by conjugate gradients, for a Hermitian positive definite `A`.

    Returns `(x, info)` as SciPy does: `info` is 0 if |b - A x| <= max(rtol |b|, atol), and else
    the number of iterations. That is the true residual, which rounding keeps above about
    eps |A| |x|. Each derivative is one more solve, and is NaN if that falls short.
    The method is Hestenes and Stiefel's (1952).

    Args:
        A: A dense or sparse matrix, or a linear function of pytrees like `b`.
        x0: The first guess; zero by default.
        maxiter: By default ten times the number of unknowns.
        M: A preconditioner, which approximates the inverse of `A`, in any of the same forms.

    >>> x, info = pg.linalg.cg(lambda v: 2 * v, pg.tensor([2.0, 4.0]))
    >>> x.tolist(), info.item()
    ([1.0, 2.0], 0)
    """
    return _solve(_conjugate_gradients, "cg", A, b, x0, rtol, atol, maxiter, M)


def gmres(
    A: Any,
    b: Any,
    x0: Any = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    restart: int | None = None,
    maxiter: int | None = None,
    M: Any = None,
) -> tuple[Any, Tensor]:
    """Solve A x = b by restarted GMRES (Saad and Schultz, 1986), for any regular `A`.

    The arguments and results are those of `cg`, but `maxiter` and `info` count cycles, each of
    at most `restart` (by default 20) products.

    >>> x, info = pg.linalg.gmres(pg.tensor([[0.0, 1.0], [2.0, 0.0]]), pg.tensor([3.0, 4.0]))
    >>> pg.round(x).tolist(), info.item()
    ([2.0, 3.0], 0)
    """
    size = 20 if restart is None else operator.index(restart)
    if size < 1:
        raise ValueError(f"gmres: restart must be positive, got {restart}")
    method = functools.partial(_restarted_gmres, restart=size)
    return _solve(method, "gmres", A, b, x0, rtol, atol, maxiter, M)
