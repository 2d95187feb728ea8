"""`custom_root` and `custom_linear_solve`: exact derivatives for a solver of your own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import plugrad as pg
from plugrad.engine.op import Tensors
from plugrad.functions.tensor.tensor import Tensor
from plugrad.ops.linalg import solvers
from plugrad.transforms import trees
from plugrad.transforms.differentiate import jvp, vjp
from plugrad.transforms.implicit_op import LinearSolver, solve_implicitly

Solve = Callable[[Callable[[Any], Any], Any], Any]
"""`(function, pytree) -> pytree` of the same structure and shapes."""


class Unknowns:
    """The structure and shapes that a solution, a residual and a right-hand side all share."""

    def __init__(self, example: Any, caller: str, name: str) -> None:
        leaves, self.structure = trees.flatten(example)
        self.caller, self.name = caller, name
        if not leaves:
            raise ValueError(f"{caller}: {name} holds no tensors")
        tensors = map(trees.strong, trees.to_tensors(leaves, f"{caller}: {name}"))
        self.tensors = [x if x._spec.inexact else x.astype(pg.get_default_dtype()) for x in tensors]

    def tree(self, leaves: Tensors) -> Any:
        """Of copies, so that a user's function may write to its arguments."""
        return self.structure.unflatten(x.clone() for x in leaves)

    def leaves(self, tree: Any, source: str) -> list[Tensor]:
        """The leaves of what the function `source` returned."""
        what = f"{self.caller}: the result of {source}"
        leaves = trees.flatten_like(self.structure, tree, what)
        tensors = list(map(trees.strong, trees.to_tensors(leaves, what, self.tensors)))
        for x, like in zip(tensors, self.tensors, strict=True):
            if x.shape != like.shape:
                raise ValueError(f"{what} has shape {x.shape}, but {self.name} has {like.shape}")
        return [
            x.astype(pg.result_type(x, like)) for x, like in zip(tensors, self.tensors, strict=True)
        ]

    def join(self, leaves: Tensors) -> Tensor:
        """All the elements as one vector."""
        return pg.concat([x.ravel() for x in leaves])

    def divide(self, vector: Tensor) -> list[Tensor]:
        """The inverse of `join`."""
        parts, start = [], 0
        for like in self.tensors:
            parts.append(vector[start : start + like.size].reshape(like.shape))
            start += like.size
        return parts

    def solve(
        self,
        solver: Callable[[], Any],
        has_aux: bool,
        residual: Callable[..., Tensors],
        inverse: LinearSolver,
        adjoint: LinearSolver | None,
    ) -> Any:
        """`solve_implicitly`, for a solver that returns a pytree and perhaps more."""
        others = trees.FlatFunction(
            lambda: self._flat_solution(solver(), has_aux), trees.flatten(())[1], self.caller, True
        )
        count = len(self.tensors)
        results = solve_implicitly(self.caller, others, count, residual, inverse, adjoint)
        solution = self.structure.unflatten(results[:count])
        return (solution, others.aux(results)) if has_aux else solution

    def _flat_solution(self, result: Any, has_aux: bool) -> tuple[list[Tensor], Any]:
        if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
            raise TypeError(f"{self.caller}: with has_aux, solve must return (solution, aux)")
        solution, aux = result if has_aux else (result, None)
        return self.leaves(solution, "solve"), aux


def _solve_densely(space: Unknowns, linear: Callable[..., Tensors], w: Tensors) -> Tensors:
    """Form the matrix of `linear`. A singular one gives NaN, which only a derivative will see."""
    if any(x._spec.kind == "c" for x in w):
        raise TypeError(f"{space.caller}: complex unknowns need a tangent_solve")
    side = space.join(w)
    basis = pg.eye(side.size, dtype=side.dtype, device=side.device)
    matrix = pg.vmap(lambda v: space.join(linear(space.divide(v))), out_axes=1)(basis)
    return space.divide(solvers.solve(matrix, side[:, None])[:, 0])


def custom_root(
    f: Callable[[Any], Any],
    initial_guess: Any,
    solve: Solve,
    tangent_solve: Solve | None = None,
    has_aux: bool = False,
) -> Any:
    """The root of `f` that `solve` finds, with derivatives from the implicit function theorem.

    They reach the tensors that `f` closes over, and never pass through `solve`. All three
    functions are traced, so iterate with `while_loop`, or leave through `pure_callback`.

    Args:
        f: From a pytree like `initial_guess` to one of the same structure and shapes.
        solve: `(f, initial_guess) -> x` with f(x) = 0, or with `has_aux`, `(x, aux)`.
        tangent_solve: `(g, y) -> x` with g(x) = y, where `g` is the linearized `f`. Reverse mode
            transposes it. The default forms the dense Jacobian; for many unknowns, pass
            `lambda g, y: pg.linalg.gmres(g, y)[0]`.

    >>> def bisect(f, x):
    ...     halve = lambda x, width: (pg.where(f(x + width) < 0, x + width, x), None)
    ...     return pg.scan(halve, x, 8 * 0.5 ** pg.arange(55))[0]
    >>> sqrt = lambda a: pg.custom_root(lambda x: x * x - a, 0.0, bisect)
    >>> round(pg.grad(sqrt)(4.0).item(), 9)
    0.25
    """
    space = Unknowns(initial_guess, "custom_root", "initial_guess")

    def residual(*x: Tensor) -> Tensors:
        return space.leaves(f(space.tree(x)), "f")

    def inverse(w: Tensors, x: Tensors) -> Tensors:
        def linear(v: Tensors) -> Any:
            return jvp(residual, tuple(x), tuple(v))[1]

        def g(v: Any) -> Any:
            return space.tree(linear(space.leaves(v, "tangent_solve")))

        if tangent_solve is None:
            return _solve_densely(space, linear, w)
        return space.leaves(tangent_solve(g, space.tree(w)), "tangent_solve")

    return space.solve(
        lambda: solve(f, space.tree(space.tensors)), has_aux, residual, inverse, None
    )


def adjoint_of(linear: Callable[[Any], Any], like: Any) -> Callable[[Any], Any]:
    """The conjugate transpose of a linear function of pytrees like `like`."""
    return lambda g: vjp(linear, trees.tree_map(pg.zeros_like, like))[1](g)[0]


def _conjugate(tree: Any) -> Any:
    return trees.tree_map(pg.conj, tree)


def custom_linear_solve(
    matvec: Callable[[Any], Any],
    b: Any,
    solve: Solve,
    transpose_solve: Solve | None = None,
    symmetric: bool = False,
    has_aux: bool = False,
) -> Any:
    """The x with matvec(x) = b that `solve` finds. Each derivative is one more solve.

    Derivatives reach `b` and the tensors that `matvec` closes over, and never pass through the
    solvers. All three functions are traced, as in `custom_root`.

    Args:
        matvec: A linear function from a pytree like `b` to one of the same structure and shapes.
        solve: `(matvec, b) -> x`, for any `b`. With `has_aux` both solvers return `(x, aux)`.
        transpose_solve: The same for the transposed (not conjugated) function, for reverse mode.
            Without it `solve` is transposed, which is refused if that is an iteration.
        symmetric: Whether `matvec` is its own transpose, so that `solve` serves for both.

    >>> def solution(d):
    ...     return pg.custom_linear_solve(lambda x: d * x, pg.ones(2), lambda _, b: b / d)
    >>> pg.grad(lambda d: solution(d).sum())(pg.tensor([1.0, 2.0])).tolist()
    [-1.0, -0.25]
    """
    space = Unknowns(b, "custom_linear_solve", "b")
    if symmetric and transpose_solve is None:
        transpose_solve = solve

    def solved(solver: Any, function: Callable[[Any], Any], w: Any) -> Tensors:
        result = solver(function, space.tree(w))
        return space.leaves(result[0] if has_aux else result, "a solver")

    def residual(*x: Tensor) -> Tensors:
        return list(map(pg.subtract, space.leaves(matvec(space.tree(x)), "matvec"), space.tensors))

    def adjoint(g: Tensors, x: Tensors) -> Any:
        def vecmat(v: Any) -> Any:
            return _conjugate(adjoint_of(matvec, space.tree(x))(_conjugate(v)))

        return _conjugate(solved(transpose_solve, matvec if symmetric else vecmat, _conjugate(g)))

    return space.solve(
        lambda: solve(matvec, space.tree(space.tensors)),
        has_aux,
        residual,
        lambda w, x: solved(solve, matvec, w),
        adjoint if transpose_solve else None,
    )
