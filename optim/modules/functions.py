"""Modules that apply one function to each tensor of the update."""

from __future__ import annotations

import functools
from collections.abc import Callable

import plugrad as pg
from plugrad import Tensor
from plugrad.optim.modules.base import Module, Result, State
from plugrad.optim.step import Step
from plugrad.optim.vector import Vector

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
    """Apply a function to each tensor of the update.

    Args:
        function: A callable, or a name such as "tanh". An unknown name lists those that are known.

    >>> from plugrad.optim import modules as m
    >>> m.Operation("floor").update(2.5, {}, 0.0)[0].item()
    2.0
    """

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
    """1 / u.

    >>> from plugrad.optim import modules as m
    >>> m.Reciprocal().update(4.0, {}, 0.0)[0].item()
    0.25
    """

    function = "reciprocal"


class Negate(_Named):
    """-u.

    >>> from plugrad.optim import modules as m
    >>> m.Negate().update(4.0, {}, 0.0)[0].item()
    -4.0
    """

    function = "neg"


class Sign(_Named):
    """The sign of u.

    >>> from plugrad.optim import modules as m
    >>> m.Sign().update(-4.0, {}, 0.0)[0].item()
    -1.0
    """

    function = "sign"


class Abs(_Named):
    """|u|.

    >>> from plugrad.optim import modules as m
    >>> m.Abs().update(-4.0, {}, 0.0)[0].item()
    4.0
    """

    function = "abs"


class Sin(_Named):
    """sin(u).

    >>> from plugrad.optim import modules as m
    >>> m.Sin().update(0.0, {}, 0.0)[0].item()
    0.0
    """

    function = "sin"


class Cos(_Named):
    """cos(u).

    >>> from plugrad.optim import modules as m
    >>> m.Cos().update(0.0, {}, 0.0)[0].item()
    1.0
    """

    function = "cos"


class NanToNum(Module):
    """Replace NaN and the infinities.

    Args:
        nan: What NaN becomes.
        posinf: What infinity becomes: by default, the largest finite number.
        neginf: Likewise, for its negative.

    >>> from plugrad.optim import modules as m
    >>> m.NanToNum(posinf=9.0).update(float("inf"), {}, 0.0)[0].item()
    9.0
    """

    def __init__(
        self, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
    ) -> None:
        self.nan, self.posinf, self.neginf = nan, posinf, neginf

    def apply(self, u: Vector, state: State, step: Step) -> Result:
        replace = functools.partial(
            pg.nan_to_num, nan=self.nan, posinf=self.posinf, neginf=self.neginf
        )
        return u.map(replace), state
