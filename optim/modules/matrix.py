"""Methods that treat a parameter as a matrix: its first axis by all the others."""

from __future__ import annotations

import math
from collections.abc import Sequence

import plugrad as pg
from plugrad import Tensor
from plugrad._internal import without_autocast
from plugrad.optim import checks
from plugrad.optim.modules.adaptive import Adam
from plugrad.optim.modules.base import Module, Result, State
from plugrad.optim.modules.flow import when
from plugrad.optim.step import Step
from plugrad.optim.vector import Scalar, Vector, root


def _as_matrix(x: Tensor) -> Tensor:
    return x.reshape(x.shape[0], math.prod(x.shape[1:]))


class Orthogonalize(Module):
    """Push each matrix's singular values towards 1, as Muon does (Jordan et al., 2024).

    Beginning with X = u / |u|, it repeats X = a X + (b A + c A²) X, where A = X Xᵀ. Vectors and
    scalars pass through.

    Args:
        steps: The number of these Newton-Schulz iterations.
        coefficients: a, b and c. The defaults are quick, and end between about 0.7 and 1.2.
        eps: The least |u|.
        scale: "original" multiplies the result by sqrt(max(1, rows / columns)), and
            "match_rms_adamw" by 0.2 sqrt(max(rows, columns)).

    >>> import plugrad as pg
    >>> module = pg.optim.modules.Orthogonalize(steps=20, coefficients=(1.5, -0.5, 0))
    >>> x = pg.tensor([[5.0, 0.0], [0.0, 0.1]])
    >>> module.update(x, {}, x)[0].numpy().round(4).tolist()
    [[1.0, 0.0], [0.0, 1.0]]
    """

    def __init__(
        self,
        steps: int = 5,
        coefficients: Sequence[Scalar] = (3.4445, -4.775, 2.0315),
        eps: Scalar = 1e-7,
        scale: str | None = None,
    ) -> None:
        if len(coefficients) != 3:
            raise ValueError(f"expected three coefficients, not {coefficients}")
        if scale not in (None, "original", "match_rms_adamw"):
            raise ValueError(f"the scale must be 'original' or 'match_rms_adamw', not {scale!r}")
        self.steps, self.coefficients = checks.count("steps", steps), tuple(coefficients)
        self.eps, self.scale = checks.positive("eps", eps), scale

    def apply(self, u: Vector, state: State, step: Step) -> Result:
        return u.map(self._orthogonalize, *self.coefficients, self.eps), state

    @without_autocast
    def _orthogonalize(self, u: Tensor, a: Scalar, b: Scalar, c: Scalar, eps: Scalar) -> Tensor:
        if u.ndim < 2 or u.size == 0:
            return u
        x = _as_matrix(u)
        rows, columns = x.shape
        x = x.T if rows > columns else x  # for the smaller Gram matrix
        x = x / pg.maximum(root(pg.sum(x * x)), eps)
        for _ in range(self.steps):
            gram = x @ x.T
            x = a * x + (b * gram + c * (gram @ gram)) @ x
        x = (x.T if rows > columns else x).reshape(u.shape)
        if self.scale == "original":
            return x * math.sqrt(max(1, rows / columns))
        return x * (0.2 * math.sqrt(max(rows, columns))) if self.scale else x


@without_autocast
def _sandwich(left: Tensor | None, x: Tensor, right: Tensor | None) -> Tensor:
    """left @ x @ right.T, where None is the identity."""
    if left is None and right is None:
        return x
    matrix = _as_matrix(x) if left is None else left @ _as_matrix(x)
    return (matrix if right is None else matrix @ right.T).reshape(x.shape)


def _rotate(left: Vector, u: Vector, right: Vector) -> Vector:
    rows = zip(left.parts, u.parts, right.parts, strict=True)
    return Vector(None if x is None else _sandwich(a, x, b) for a, x, b in rows)


class SOAP(Module):
    """Adam in the eigenbasis of Shampoo's preconditioner (Vyas et al., 2024, arXiv:2409.11321).

    With P and Q the eigenvectors of moving averages of u uᵀ and uᵀ u, the result is P Adam(Pᵀ u Q)
    Qᵀ. Vectors get plain Adam.

    Args:
        betas: Adam's.
        shampoo_beta: The decay of those two averages.
        eps: Adam's.
        frequency: The bases are found after the first step, and then once in this many.
        max_dim: An axis longer than this is not rotated.

    >>> import plugrad as pg
    >>> module, x = pg.optim.modules.SOAP(), pg.tensor([[5.0, -0.1]])
    >>> module.update(x, module.init(x), x)[0].numpy().round(4).tolist()
    [[1.0, -1.0]]
    """

    SIDES = ("left", "right")

    def __init__(
        self,
        betas: tuple[Scalar, Scalar] = (0.95, 0.95),
        shampoo_beta: Scalar = 0.95,
        eps: Scalar = 1e-8,
        frequency: int = 10,
        max_dim: int = 10_000,
    ) -> None:
        self.adam, self.shampoo_beta = Adam(betas, eps), checks.decay("shampoo_beta", shampoo_beta)
        self.frequency = checks.count("frequency", frequency)
        self.max_dim = checks.count("max_dim", max_dim)

    def start(self, step: Step) -> State:
        state = self.adam.start(step)
        for axis, side in enumerate(self.SIDES):
            basis = step.params.map(self._identity, axis)
            state |= {f"{side}_basis": basis, f"{side}_gram": basis.zeros()}
        return state

    def _identity(self, param: Tensor, axis: int) -> Tensor | None:
        if param.ndim < 2 or (size := _as_matrix(param).shape[axis]) > self.max_dim:
            return None
        return pg.eye(size, dtype=param.dtype, device=param.device)

    @without_autocast
    def apply(self, u: Vector, state: State, step: Step) -> Result:
        left, right = state["left_basis"], state["right_basis"]  # a row for each eigenvector
        rotated, new = self.adam.apply(_rotate(left, u, right), state, step)
        result = _rotate(left.map(pg.transpose), rotated, right.map(pg.transpose))

        counts, turns = step.each(new["step"]), []
        for side in self.SIDES:
            old = state[f"{side}_basis"]
            matrix = u.only(old).map(_as_matrix)
            matrix = matrix if side == "left" else matrix.map(pg.transpose)
            gram = state[f"{side}_gram"].lerp(matrix.map(lambda x: x @ x.T), 1 - self.shampoo_beta)
            new[f"{side}_gram"] = gram
            new[f"{side}_basis"] = gram.map(self._refresh, old, counts)
            turns.append((new[f"{side}_basis"], old))

        def carry_over() -> State:
            """The moments in the new bases. Variances mix by the squares of the rotation."""
            a, b = (basis.map(lambda x, old: x @ old.T, old) for basis, old in turns)
            return {
                "exp_avg": _rotate(a, new["exp_avg"], b),
                "exp_avg_sq": _rotate(a * a, new["exp_avg_sq"], b * b),
            }

        any_due = counts.map(self._is_due).fold(pg.logical_or)
        moments = {name: new[name] for name in ("exp_avg", "exp_avg_sq")}
        return result, new | when(any_due, carry_over, moments)

    def _is_due(self, count: Tensor) -> Tensor:
        return (count == 1) | (count % self.frequency == 0)

    def _refresh(self, gram: Tensor, basis: Tensor, count: Tensor) -> Tensor:
        fresh: Tensor = pg.cond(
            self._is_due(count), lambda: pg.linalg.eigh(gram)[1].T, lambda: basis
        )
        return fresh
