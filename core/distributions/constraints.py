"""The sets that parameters and samples must lie in."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import plugrad as pg
from plugrad import linalg
from plugrad.functions.arguments import ArrayLike
from plugrad.functions.tensor.tensor import Tensor
from plugrad.special.operands import as_floats
from plugrad.stats.multivariate import is_on_simplex

__all__ = [
    "Constraint",
    "boolean",
    "greater_than",
    "independent",
    "integer_interval",
    "interval",
    "lower_cholesky",
    "multinomial",
    "nonnegative",
    "nonnegative_integer",
    "one_hot",
    "positive",
    "positive_definite",
    "real",
    "real_vector",
    "simplex",
    "unit_interval",
]


@dataclass(frozen=True, eq=False)
class Constraint:
    """A set of numbers, vectors or matrices.

    Args:
        description: Completes "it must be", in error messages.
        contains: From a floating tensor to whether each of its events is in the set.
        event_dim: How many of the last axes make up one event.

    >>> from plugrad.distributions.constraints import Constraint
    >>> Constraint("even", lambda x: x % 2 == 0, is_discrete=True).check([1, 2]).tolist()
    [False, True]
    """

    description: str
    contains: Callable[[Tensor], Tensor]
    event_dim: int = 0
    is_discrete: bool = False

    def check(self, value: ArrayLike) -> Tensor:
        """Whether each event of `value` is in the set."""
        return self.contains(*as_floats("check", value))

    def __repr__(self) -> str:
        return f"<constraint: {self.description}>"


def _name(bound: Tensor | float, otherwise: str) -> str:
    return otherwise if isinstance(bound, Tensor) else f"{bound:g}"


def greater_than(lower_bound: Tensor | float) -> Constraint:
    """The numbers above a bound."""
    description = f"above {_name(lower_bound, 'its lower bound')}"
    return Constraint(description, partial(operator.lt, lower_bound))


def _is_between(low: Tensor | float, high: Tensor | float, x: Tensor) -> Tensor:
    return (x >= low) & (x <= high)


def interval(lower_bound: Tensor | float, upper_bound: Tensor | float) -> Constraint:
    """The numbers between two bounds, which are included."""
    ends = f"{_name(lower_bound, 'its lower bound')} and {_name(upper_bound, 'its upper bound')}"
    return Constraint(f"between {ends}", partial(_is_between, lower_bound, upper_bound))


def integer_interval(lower_bound: Tensor | float, upper_bound: Tensor | float) -> Constraint:
    """The whole numbers between two bounds, which are included."""
    span = interval(lower_bound, upper_bound)
    return Constraint(
        f"a whole number {span.description}",
        lambda x: span.contains(x) & (x % 1 == 0),
        is_discrete=True,
    )


def _holds_throughout(constraint: Constraint, axes: tuple[int, ...], x: Tensor) -> Tensor:
    return pg.all(constraint.contains(x), axes)


def independent(base_constraint: Constraint, reinterpreted_batch_ndims: int) -> Constraint:
    """Arrays with that many more axes, all of whose events meet a constraint."""
    axes = tuple(range(-reinterpreted_batch_ndims, 0))
    return Constraint(
        base_constraint.description,
        partial(_holds_throughout, base_constraint, axes),
        base_constraint.event_dim + reinterpreted_batch_ndims,
        base_constraint.is_discrete,
    )


def multinomial(upper_bound: int) -> Constraint:
    """Vectors of counts whose total is at most `upper_bound`."""
    return Constraint(
        f"counts that total at most {upper_bound}",
        lambda x: pg.all(x >= 0, -1) & (pg.sum(x, -1) <= upper_bound),
        event_dim=1,
        is_discrete=True,
    )


def _is_lower_cholesky(x: Tensor) -> Tensor:
    return pg.all(x == pg.tril(x), (-2, -1)) & pg.all(linalg.diagonal(x) > 0, -1)


def is_symmetric(x: Tensor) -> Tensor:
    slack = math.sqrt(pg.finfo(x.dtype).eps) * pg.max(pg.abs(x), (-2, -1), keepdims=True)
    return pg.all(pg.abs(x - x.mT) <= slack, (-2, -1))


def _is_positive_definite(x: Tensor) -> Tensor:
    return is_symmetric(x) & (linalg.eigvalsh(pg.nan_to_num(pg.stop_gradient(x)))[..., 0] > 0)


# A transform holds such constraints. Without lambdas they can be pickled with it.
real = Constraint("a real number", partial(operator.le, -math.inf))
positive = Constraint("positive", partial(operator.lt, 0))
nonnegative = Constraint("0 or more", partial(operator.le, 0))
unit_interval = interval(0, 1)
boolean = Constraint("0 or 1", lambda x: (x == 0) | (x == 1), is_discrete=True)
nonnegative_integer = Constraint(
    "a whole number, 0 or more", lambda x: (x >= 0) & (x % 1 == 0), is_discrete=True
)
real_vector = independent(real, 1)
simplex = Constraint("probabilities that sum to 1", is_on_simplex, event_dim=1)
one_hot = Constraint(
    "a single 1 among zeros",
    lambda x: pg.all(boolean.contains(x), -1) & (pg.sum(x, -1) == 1),
    event_dim=1,
    is_discrete=True,
)
lower_cholesky = Constraint("lower triangular, with a positive diagonal", _is_lower_cholesky, 2)
positive_definite = Constraint("symmetric and positive definite", _is_positive_definite, 2)
