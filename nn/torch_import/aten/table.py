"""What a row of the table is.

A row's function takes every positional argument of the op's schema, defaults filled in, and the
keyword-only ones by name, less those about memory and devices. A `dtype` argument is always the
result's. Results are cast to the dtypes that PyTorch inferred, so rows need not know its rules.
The row of a view returns a view. One that returns `NotImplemented` leaves the call to PyTorch's
kernel.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


class Lowering(NamedTuple):
    function: Callable[..., Any]
    promotes: bool = False  # its operands are first cast to the result's dtype, or a common one
    scales: bool = False  # in half precision, a scalar that is its second operand is not rounded
    fills: bool = False  # its scalars become elements, so the result's dtype must hold them
    infers: bool = True  # if not, its results keep their dtypes, and PyTorch is not asked
    asks: str = "meta"  # the device whose kernel infers: "cpu" where the two differ in dtypes
    aliases: bool = False  # whether it may return an operand, though its schema does not say so
    reads_values: bool = False  # so it cannot run under `jit`
    results: int | None = None  # how many it gives, if the rest are notes for a backward op


TABLE: dict[str, Lowering] = {}
"""By overload, as in "add.Tensor". A default overload goes by the op's name alone."""


def lowers(names: str, **traits: Any) -> Callable[[Function], Function]:
    """Make a function the row of each of these overloads, which spaces separate."""

    def add(function: Function) -> Function:
        TABLE.update(dict.fromkeys(names.split(), Lowering(function, **traits)))
        return function

    return add


def by_kernel(names: str, **traits: Any) -> None:
    """Keep these ops from their decompositions."""
    lowers(names, infers=False, **traits)(lambda *args, **kwargs: NotImplemented)


def rows(functions: dict[str, Callable[..., Any]], **traits: Any) -> None:
    for names, function in functions.items():
        lowers(names, **traits)(function)
