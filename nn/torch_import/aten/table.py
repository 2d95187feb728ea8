"""What a row of the table is.

A row's function takes every positional argument of the op's schema, defaults filled in, and the
keyword-only ones by name, less those about memory and devices. A `dtype` argument is always the
result's. Results are cast to the dtypes that PyTorch inferred, so rows need not know its rules.
The row of a view returns a view.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])


class Lowering(NamedTuple):
    function: Callable[..., Any]
    promotes: bool = False  # its operands are first cast to the result's dtype, or a common one
    infers: bool = True  # if not, its results keep their dtypes, and PyTorch is not asked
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


def rows(functions: dict[str, Callable[..., Any]], **traits: Any) -> None:
    for names, function in functions.items():
        lowers(names, **traits)(function)
