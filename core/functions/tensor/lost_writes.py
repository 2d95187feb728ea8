"""With views off: warning of a write that in NumPy or PyTorch would have reached another tensor."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

import numpy as np

import plugrad as pg
from plugrad.engine.caller import Line, users_line
from plugrad.engine.cell import Cell, Detour, read
from plugrad.functions.tensor.places import CUTS, Place, place_of
from plugrad.functions.tensor.views import base_of
from plugrad.ops.slicing import Window

if TYPE_CHECKING:
    from plugrad import Tensor
    from plugrad.engine.context import Scope
    from plugrad.engine.value import Value

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

WAYS_OUT = (
    "Take the part with .copy() if a copy is what you mean, or switch views on before you take "
    "it, with pg.set_views(True) or `with pg.use_views():`"
)
_MISSES_BASE = (
    "this write is lost to the tensor that its target was taken from, since slices, transposes, "
    f"reshapes, detach() and state_dict() give copies. {WAYS_OUT}"
)
_MISSES_PART = (
    "this write did not reach a part taken from the same tensor earlier and used again at {}, "
    f"since slices, transposes, reshapes and detach() give copies. {WAYS_OUT}"
)
_MISSES_COPY = (
    "this write did not reach the Parameter or Buffer that was made from the same tensor earlier "
    "and is used at {}, since those hold a copy. Write to it instead, or make it from x.copy()"
)


class _Warned:
    """The lines that have warned. As with Python's own record, new filters start a new one."""

    filters: Any = None
    lines: set[Line]


def _warn(message: str, line: Line) -> None:
    if _Warned.filters is not warnings.filters:
        _Warned.filters, _Warned.lines = warnings.filters, set()
    if line not in _Warned.lines:
        warnings.warn_explicit(message, UserWarning, *line)
        _Warned.lines.add(line)


class _Missed(Detour):
    """The scope of a part that a write has missed. That matters only if the part is used again."""

    __slots__ = ("line",)

    def __init__(self, made_in: Scope, line: Line) -> None:
        super().__init__(made_in)
        self.line = line

    def read(self, cell: Cell) -> Value:
        cell._scope = self.made_in
        is_cut = cell._place is None or cell._place.parent is not None or type(cell) is pg.Tensor
        _warn((_MISSES_PART if is_cut else _MISSES_COPY).format(users_line()), self.line)
        return read(cell)


def warn_if_base_is_missed(tensor: Cell, as_torch: bool) -> None:
    """Call it before a write to `tensor`. `as_torch` says that the write is PyTorch's kind."""
    place: Place | None = tensor._place
    if place is None or place.parent is None or not place.spec.size:
        return
    reached = base_of(tensor)
    for child in place.lineage():
        child.skip_the_dead()
        if child.parent is None or not (as_torch if child.only_in_torch else child.is_in_parent):
            return
        holder = child.parent.holder()
        if holder is not None and holder._place is child.parent and base_of(holder) is not reached:
            _warn(_MISSES_BASE, users_line())
            return


def note_missed_parts(tensor: Cell, window: Window | None = None) -> None:
    """Call it after a write to `tensor`, or to a window of it."""
    place: Place | None = tensor._place
    if place is None:
        return
    ancestors = None
    for reference in place.relatives:
        other = reference()
        if other is None or other is tensor or isinstance(other._scope, Detour):
            continue
        if ancestors is None:
            ancestors = set(place.lineage())
            written = CUTS["slice"].locate(place.layout, window or ())
        is_part = other._place is not None and other._place not in ancestors
        if is_part and np.shares_memory(written, other._place.layout):
            other._scope = _Missed(other._scope, users_line())


def note_copy(copy: Tensor, source: Tensor) -> None:
    """Have a later write to `source` warn if `copy` is used after it.

    Args:
        copy: A new tensor that in PyTorch would share its elements, as a `Parameter` does.
        source: What it was made from.

    >>> data = pg.ones(2)
    >>> pg.extend.note_copy(own := data.clone(), data)
    >>> own.tolist()
    [1.0, 1.0]
    """
    place_of(copy).shadow(place_of(source))


def in_place(
    function: Callable[Concatenate[Tensor, Arguments], Result],
) -> Callable[Concatenate[Tensor, Arguments], Result]:
    """Mark a function that overwrites its first argument, `tensor`, in whatever way.

    Args:
        function: With views off, it then warns if it is given a slice of a live tensor.

    >>> @pg.extend.in_place
    ... def halve_(tensor):
    ...     tensor.data = tensor / 2
    >>> x = pg.ones(2)
    >>> halve_(x)
    >>> x.tolist()
    [0.5, 0.5]
    """

    @functools.wraps(function)
    def checked(tensor: Tensor, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        if isinstance(tensor, Cell):
            warn_if_base_is_missed(tensor, as_torch=True)
        return function(tensor, *args, **kwargs)

    return checked
