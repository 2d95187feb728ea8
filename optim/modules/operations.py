"""Arithmetic on updates.

An operand is a number, a scalar tensor, a module, or a list of modules. A module is evaluated on
the incoming update u, with state of its own. The empty list stands for u itself.
"""

from __future__ import annotations

import functools
import numbers
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import plugrad as pg
from plugrad import Tensor
from plugrad.optim.modules.base import Link, Module, Result, State, as_module
from plugrad.optim.modules.shaping import norms, rescale
from plugrad.optim.step import Step
from plugrad.optim.vector import Scalar, Vector

Operand: TypeAlias = "Scalar | Link"


def _as_operand(operand: Any) -> Scalar | Module:
    if isinstance(operand, Tensor):
        if operand.ndim:
            raise ValueError(f"a tensor operand must be a scalar, not of shape {operand.shape}")
        return operand
    return float(operand) if isinstance(operand, numbers.Real) else as_module(operand)


class Formula(Module):
    """A function of u and some operands. A subclass defines `formula`, for one tensor."""

    formula: Callable[..., Any]

    def __init__(self, *operands: Operand) -> None:
        self.operands = tuple(map(_as_operand, operands))

    def children(self) -> Sequence[Module]:
        return [operand for operand in self.operands if isinstance(operand, Module)]

    def start(self, step: Step) -> State:
        return {str(i): child.start(step) for i, child in enumerate(self.children())}

    def apply(self, u: Vector, state: State, step: Step) -> Result:
        values: list[Vector] = []
        new: State = {}
        for operand in self.operands:
            if isinstance(operand, Module):
                key = str(len(new))
                value, new[key] = operand.apply(u, state[key], step)
            else:
                value = u.map(
                    lambda x, number: pg.asarray(number, x.dtype, device=x.device), operand
                )
            values.append(value)
        return self.combine(u, *values), new

    def combine(self, u: Vector, *values: Vector) -> Vector:
        """The result, given the value of each operand."""
        return u.map(self.formula, *values).map(_full_size, u)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self.operands))})"


def _full_size(result: Tensor, u: Tensor) -> Tensor:
    return result if result.shape == u.shape else pg.broadcast_to(result, u.shape)


class _OneOperand(Formula):
    def __init__(self, value: Operand) -> None:
        super().__init__(value)


class Add(_OneOperand):
    """u + value."""

    formula = staticmethod(lambda u, v: u + v)


class Sub(_OneOperand):
    """u - value."""

    formula = staticmethod(lambda u, v: u - v)


class RSub(_OneOperand):
    """value - u."""

    formula = staticmethod(lambda u, v: v - u)


class Mul(_OneOperand):
    """u * value."""

    formula = staticmethod(lambda u, v: u * v)


class Div(_OneOperand):
    """u / value."""

    formula = staticmethod(lambda u, v: u / v)


class RDiv(_OneOperand):
    """value / u."""

    formula = staticmethod(lambda u, v: v / u)


class Pow(_OneOperand):
    """u ** value."""

    formula = staticmethod(lambda u, v: u**v)


class RPow(_OneOperand):
    """value ** u."""

    formula = staticmethod(lambda u, v: v**u)


class MagnitudePower(_OneOperand):
    """sign(u) * |u| ** value. Zeros stay zeros."""

    formula = staticmethod(lambda u, p: pg.sign(u) * pg.where(u == 0, 1, pg.abs(u)) ** p)


class AddMagnitude(Formula):
    """u + value * sign(u). Zeros count as positive or, without `add_to_zero`, stay zeros."""

    def __init__(self, value: Operand, add_to_zero: bool = True) -> None:
        super().__init__(value)
        self.add_to_zero = add_to_zero

    def formula(self, u: Tensor, v: Tensor) -> Tensor:
        """The result for one tensor."""
        return u + pg.where(u == 0, v if self.add_to_zero else 0, v * pg.sign(u))


class _TwoOperands(Formula):
    def __init__(self, a: Operand, b: Operand) -> None:
        super().__init__(a, b)


class Subtract(_TwoOperands):
    """a - b."""

    formula = staticmethod(lambda u, a, b: a - b)


class Divide(_TwoOperands):
    """a / b."""

    formula = staticmethod(lambda u, a, b: a / b)


class Power(_TwoOperands):
    """a ** b."""

    formula = staticmethod(lambda u, a, b: a**b)


class Lerp(Formula):
    """u + weight * (end - u)."""

    def __init__(self, end: Operand, weight: Operand) -> None:
        super().__init__(end, weight)

    formula = staticmethod(lambda u, end, weight: u + weight * (end - u))


class Interpolate(Formula):
    """a + weight * (b - a)."""

    def __init__(self, a: Operand, b: Operand, weight: Operand) -> None:
        super().__init__(a, b, weight)

    formula = staticmethod(lambda u, a, b, weight: a + weight * (b - a))


class _AnyOperands(Formula):
    def __init__(self, *operands: Operand) -> None:
        if not operands:
            raise ValueError(f"{type(self).__name__} needs at least one operand")
        super().__init__(*operands)


class Sum(_AnyOperands):
    """The sum of the operands."""

    formula = staticmethod(lambda u, *terms: functools.reduce(operator.add, terms))


class Mean(_AnyOperands):
    """The mean of the operands, numbers included."""

    formula = staticmethod(lambda u, *terms: functools.reduce(operator.add, terms) / len(terms))


class Product(_AnyOperands):
    """The product of the operands."""

    formula = staticmethod(lambda u, *factors: functools.reduce(operator.mul, factors))


class Graft(Formula):
    """The direction of one operand with the norm of another (Agarwal et al., 2020)."""

    def __init__(self, direction: Operand, magnitude: Operand, per_tensor: bool = True) -> None:
        super().__init__(direction, magnitude)
        self.per_tensor = per_tensor

    def combine(self, u: Vector, *values: Vector) -> Vector:
        direction, magnitude = (value.map(_full_size, u) for value in values)
        return rescale(direction, *(norms(x, 2, self.per_tensor) for x in (direction, magnitude)))


_SAME_NAME = (
    "abs sign sin cos tan asin acos atan sinh cosh tanh log log1p log2 log10 exp reciprocal "
    "sqrt floor ceil round"
)
FUNCTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    **{name: getattr(pg, name) for name in _SAME_NAME.split()},
    "erf": lambda x: pg.special.erf(x),
    "erfc": lambda x: pg.special.erfc(x),
    "neg": pg.negative,
    "copy": Tensor.clone,
    "zero": pg.zeros_like,
}


class Operation(Module):
    """Apply a function, given by name or as a callable, to each tensor of the update."""

    def __init__(self, function: str | Callable[[Tensor], Tensor]) -> None:
        if not callable(function) and function not in FUNCTIONS:
            raise ValueError(
                f"unknown operation {function!r}; pass a function or one of "
                f"{', '.join(sorted(FUNCTIONS))}"
            )
        self.function = function

    def apply(self, u: Vector, state: State, step: Step) -> Result:
        return u.map(self.function if callable(self.function) else FUNCTIONS[self.function]), state


class _Named(Operation):
    function: str

    def __init__(self) -> None:
        pass  # the class names the function, so there is no argument


class Reciprocal(_Named):
    """1 / u."""

    function = "reciprocal"


class Negate(_Named):
    """-u."""

    function = "neg"


class Sign(_Named):
    """The sign of u."""

    function = "sign"


class Abs(_Named):
    """|u|."""

    function = "abs"


class Sin(_Named):
    """sin(u)."""

    function = "sin"


class Cos(_Named):
    """cos(u)."""

    function = "cos"


class NanToNum(Module):
    """Replace NaN and the infinities. By default these become the largest finite numbers."""

    def __init__(
        self, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
    ) -> None:
        self.nan, self.posinf, self.neginf = nan, posinf, neginf

    def apply(self, u: Vector, state: State, step: Step) -> Result:
        replace = functools.partial(
            pg.nan_to_num, nan=self.nan, posinf=self.posinf, neginf=self.neginf
        )
        return u.map(replace), state
