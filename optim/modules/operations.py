"""Arithmetic between the update and one operand."""

from __future__ import annotations

import plugrad as pg
from plugrad import Tensor
from plugrad.optim.modules.formulas import Formula, Operand


class _OneOperand(Formula):
    def __init__(self, value: Operand) -> None:
        super().__init__(value)


class Add(_OneOperand):
    """u + value.

    Args:
        value: An operand, as for `Formula`.

    >>> from plugrad.optim import modules as m
    >>> m.Add(2).update(3.0, {}, 0.0)[0].item()
    5.0
    """

    formula = staticmethod(lambda u, v: u + v)


class Sub(_OneOperand):
    """u - value.

    Args:
        value: An operand, as for `Formula`.

    >>> from plugrad.optim import modules as m
    >>> m.Sub(2).update(3.0, {}, 0.0)[0].item()
    1.0
    """

    formula = staticmethod(lambda u, v: u - v)


class RSub(_OneOperand):
    """value - u.

    Args:
        value: An operand, as for `Formula`.

    >>> from plugrad.optim import modules as m
    >>> m.RSub(2).update(3.0, {}, 0.0)[0].item()
    -1.0
    """

    formula = staticmethod(lambda u, v: v - u)


class Mul(_OneOperand):
    """u * value.

    Args:
        value: An operand, as for `Formula`.

    >>> from plugrad.optim import modules as m
    >>> m.Mul(2).update(3.0, {}, 0.0)[0].item()
    6.0
    """

    formula = staticmethod(lambda u, v: u * v)


class Div(_OneOperand):
    """u / value.

    Args:
        value: An operand, as for `Formula`.

    >>> from plugrad.optim import modules as m
    >>> m.Div(2).update(3.0, {}, 0.0)[0].item()
    1.5
    """

    formula = staticmethod(lambda u, v: u / v)


class RDiv(_OneOperand):
    """value / u.

    Args:
        value: An operand, as for `Formula`.

    >>> from plugrad.optim import modules as m
    >>> m.RDiv(2).update(4.0, {}, 0.0)[0].item()
    0.5
    """

    formula = staticmethod(lambda u, v: v / u)


class Pow(_OneOperand):
    """u ** value.

    Args:
        value: An operand, as for `Formula`.

    >>> from plugrad.optim import modules as m
    >>> m.Pow(2).update(3.0, {}, 0.0)[0].item()
    9.0
    """

    formula = staticmethod(lambda u, v: u**v)


class RPow(_OneOperand):
    """value ** u.

    Args:
        value: An operand, as for `Formula`.

    >>> from plugrad.optim import modules as m
    >>> m.RPow(2).update(3.0, {}, 0.0)[0].item()
    8.0
    """

    formula = staticmethod(lambda u, v: v**u)


class MagnitudePower(_OneOperand):
    """sign(u) * |u| ** value. Zeros stay zeros.

    Args:
        value: An operand, as for `Formula`.

    >>> from plugrad.optim import modules as m
    >>> m.MagnitudePower(2).update(-3.0, {}, 0.0)[0].item()
    -9.0
    """

    formula = staticmethod(lambda u, p: pg.sign(u) * pg.where(u == 0, 1, pg.abs(u)) ** p)


class AddMagnitude(Formula):
    """u + value * sign(u).

    Args:
        value: An operand, as for `Formula`.
        add_to_zero: Whether zeros count as positive, or stay zeros.

    >>> from plugrad.optim import modules as m
    >>> m.AddMagnitude(2).update(-3.0, {}, 0.0)[0].item()
    -5.0
    """

    def __init__(self, value: Operand, add_to_zero: bool = True) -> None:
        super().__init__(value)
        self.add_to_zero = add_to_zero

    def formula(self, u: Tensor, v: Tensor) -> Tensor:
        """The result for one tensor."""
        return u + pg.where(u == 0, v if self.add_to_zero else 0, v * pg.sign(u))
