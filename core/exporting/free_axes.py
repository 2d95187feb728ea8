"""The axes that a file leaves free: what the user asked for, and a trace in which they are."""

from __future__ import annotations

import builtins
import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from plugrad.engine.sizes import polynomials
from plugrad.engine.sizes.formulas import Values, checker, conditions
from plugrad.engine.sizes.symbols import Symbols
from plugrad.exporting.formats import ExportError
from plugrad.functions.arguments import normalize_axis
from plugrad.functions.tensor.tensor import Tensor
from plugrad.transforms import trees
from plugrad.transforms.jit.arguments import Arguments

Axes: TypeAlias = tuple[int | None, ...]
"""For each input, the axis that has some free size, or None."""

_plain_len = len


def named_axes(call: Arguments, batch_axes: Any, free_axes: Mapping[str, Any]) -> dict[str, Axes]:
    """By the name of each free size."""
    if not all(isinstance(name, str) and name.isidentifier() for name in free_axes):
        raise TypeError(f"export: the keys of free_axes must be names, got {list(free_axes)}")
    if batch_axes is not None and "batch" in free_axes:
        raise ValueError("export: batch_axes and free_axes both give the batch's axes")
    found = {name: _axes(call, given, f"free_axes[{name!r}]") for name, given in free_axes.items()}
    if batch_axes is not None:
        found = {"batch": _axes(call, batch_axes, "batch_axes")} | found
    for claims in zip(*found.values(), strict=True):
        if len(taken := [axis for axis in claims if axis is not None]) > len(set(taken)):
            raise ValueError(f"export: one axis is given two of the names {list(found)}")
    return found


def _axes(call: Arguments, wanted: Any, option: str) -> Axes:
    shapes = [getattr(leaf, "shape", ()) for leaf in call.dynamic]
    if isinstance(wanted, int):
        given = [wanted if shape else None for shape in shapes]
    else:
        positional = tuple(wanted) if isinstance(wanted, list) else wanted
        try:
            by_leaf = trees.spread_prefix((positional, None), call.structure)
        except ValueError as error:
            raise ValueError(f"export: {option} does not fit the arguments: {error}") from None
        given = [by_leaf[position] for position in call.positions]
    pairs = list(zip(given, shapes, strict=True))
    axes = [None if x is None else normalize_axis(x, len(shape), "export") for x, shape in pairs]
    sizes = {shape[axis] for axis, shape in zip(axes, shapes, strict=True) if axis is not None}
    if len(sizes) != 1 or 0 in sizes:
        raise ValueError(
            f"export: the axes in {option} must have one size, above 0, but have {sorted(sizes)}. "
            "Give it an axis or None for each argument"
        )
    return tuple(axes)


def size_of(axes: Axes, inputs: Sequence[Any]) -> int:
    return next(x.shape[axis] for x, axis in zip(inputs, axes, strict=True) if axis is not None)


def classes_of(named: Mapping[str, Axes], inputs: Sequence[Any]) -> list[str | None]:
    """Those of `FreeAxes`: for every axis of every input, its name if it has one."""
    names = {(n, axis): name for name, axes in named.items() for n, axis in enumerate(axes)}
    ranks = [len(getattr(x, "shape", ())) for x in inputs]
    return [names.get((n, axis)) for n, rank in enumerate(ranks) for axis in range(rank)]


@contextlib.contextmanager
def free_len() -> Iterator[None]:
    """A block in which `len(x)` is `x.shape[0]`. Python's own `len` would fix that size.

    Where `jit` would merely trace again, an export would have to be refused.
    """

    def length(obj: Any, /) -> int:
        return obj.shape[0] if isinstance(obj, Tensor) and obj.ndim else _plain_len(obj)

    builtins.len = length
    try:
        yield
    finally:
        builtins.len = _plain_len


def refusal(reason: str) -> ExportError:
    return ExportError(f"export: an axis cannot be left free, because {reason}")


def require_free(symbols: Symbols, examples: Values) -> None:
    """Raise unless the conditions allow the user's `examples`, and more than one value of each."""
    fixed = [polynomials.atom(n) for n in range(len(examples)) if symbols.is_fixed(n)]
    if fixed or not checker(symbols)(examples):
        lines = [
            f"  {text}\n      {line}  {line.text}".rstrip()
            for base, text in conditions(symbols)
            if (line := symbols.lines.get(base)) and (base in fixed or not fixed)
        ]
        raise refusal("\n".join(["the function holds only where", *lines]))
