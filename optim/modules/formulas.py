"""Formulas: modules that combine the results of other modules."""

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
    """A function of u and some operands. A subclass defines `formula`, for one tensor.

    Args:
        operands: Numbers, scalar tensors, modules, or lists of modules. A module is evaluated on u,
            with state of its own. The empty list stands for u itself.

    >>> from plugrad.optim import modules as m
    >>> class Shift(m.Formula):
    ...     formula = staticmethod(lambda u, a, b: u + a * b)
    >>> module = Shift(m.Sign(), 0.5)
    >>> module.update(-2.0, module.init(0.0), 0.0)[0].item()
    -2.5
    """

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


class _TwoOperands(Formula):
    def __init__(self, a: Operand, b: Operand) -> None:
        super().__init__(a, b)


class Subtract(_TwoOperands):
    """a - b.

    Args:
        a: An operand, as for `Formula`.
        b: Another.

    >>> from plugrad.optim import modules as m
    >>> module = m.Subtract([], m.Sign())
    >>> module.update(3.0, module.init(0.0), 0.0)[0].item()
    2.0
    """

    formula = staticmethod(lambda u, a, b: a - b)


class Divide(_TwoOperands):
    """a / b.

    Args:
        a: An operand, as for `Formula`.
        b: Another.

    >>> from plugrad.optim import modules as m
    >>> module = m.Divide(m.Sign(), m.Abs())
    >>> module.update(-4.0, module.init(0.0), 0.0)[0].item()
    -0.25
    """

    formula = staticmethod(lambda u, a, b: a / b)


class Power(_TwoOperands):
    """a ** b.

    Args:
        a: An operand, as for `Formula`.
        b: Another.

    >>> from plugrad.optim import modules as m
    >>> module = m.Power(m.Abs(), 2)
    >>> module.update(-3.0, module.init(0.0), 0.0)[0].item()
    9.0
    """

    formula = staticmethod(lambda u, a, b: a**b)


class Lerp(Formula):
    """u + weight * (end - u).

    Args:
        end: An operand, as for `Formula`.
        weight: Another.

    >>> from plugrad.optim import modules as m
    >>> m.Lerp(10, 0.25).update(2.0, {}, 0.0)[0].item()
    4.0
    """

    def __init__(self, end: Operand, weight: Operand) -> None:
        super().__init__(end, weight)

    formula = staticmethod(lambda u, end, weight: u + weight * (end - u))


class Interpolate(Formula):
    """a + weight * (b - a).

    Args:
        a: An operand, as for `Formula`.
        b: Another.
        weight: Another.

    >>> from plugrad.optim import modules as m
    >>> module = m.Interpolate(m.Sign(), [], 0.5)
    >>> module.update(5.0, module.init(0.0), 0.0)[0].item()
    3.0
    """

    def __init__(self, a: Operand, b: Operand, weight: Operand) -> None:
        super().__init__(a, b, weight)

    formula = staticmethod(lambda u, a, b, weight: a + weight * (b - a))


class _AnyOperands(Formula):
    def __init__(self, *operands: Operand) -> None:
        if not operands:
            raise ValueError(f"{type(self).__name__} needs at least one operand")
        super().__init__(*operands)


class Sum(_AnyOperands):
    """The sum of the operands.

    Args:
        operands: One or more, as for `Formula`.

    >>> from plugrad.optim import modules as m
    >>> module = m.Sum([], m.Sign(), 10)
    >>> module.update(3.0, module.init(0.0), 0.0)[0].item()
    14.0
    """

    formula = staticmethod(lambda u, *terms: functools.reduce(operator.add, terms))


class Mean(_AnyOperands):
    """The mean of the operands, numbers included.

    Args:
        operands: One or more, as for `Formula`.

    >>> from plugrad.optim import modules as m
    >>> module = m.Mean([], m.Sign())
    >>> module.update(3.0, module.init(0.0), 0.0)[0].item()
    2.0
    """

    formula = staticmethod(lambda u, *terms: functools.reduce(operator.add, terms) / len(terms))


class Product(_AnyOperands):
    """The product of the operands.

    Args:
        operands: One or more, as for `Formula`.

    >>> from plugrad.optim import modules as m
    >>> module = m.Product([], m.Abs())
    >>> module.update(-3.0, module.init(0.0), 0.0)[0].item()
    -9.0
    """

    formula = staticmethod(lambda u, *factors: functools.reduce(operator.mul, factors))


class Graft(Formula):
    """The direction of one operand with the norm of another (Agarwal et al., 2020).

    The result is direction * |magnitude| / |direction|. See arXiv:2002.11803.

    Args:
        direction: An operand, as for `Formula`.
        magnitude: Another.
        per_tensor: Whether to treat each tensor by itself, rather than all as one vector.

    >>> from plugrad.optim import modules as m
    >>> module = m.Graft(m.Lion(), m.LR(0.5))
    >>> round(module.update(-3.0, module.init(0.0), 0.0)[0].item(), 4)
    -1.5
    """

    def __init__(self, direction: Operand, magnitude: Operand, per_tensor: bool = True) -> None:
        super().__init__(direction, magnitude)
        self.per_tensor = per_tensor

    def combine(self, u: Vector, *values: Vector) -> Vector:
        direction, magnitude = (value.map(_full_size, u) for value in values)
        return rescale(direction, *(norms(x, 2, self.per_tensor) for x in (direction, magnitude)))
