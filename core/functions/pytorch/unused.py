"""PyTorch's keywords that have nothing to do here, and the values at which that is true.

A function takes them as `**unused: Unpack[Out]`, and calls `check_unused` if it was given any.
The annotations below are the only list: type checkers and the check both read them.
"""

import enum
import types
from collections.abc import Mapping
from typing import Any, Literal, TypedDict, get_args, get_origin


class Layout(enum.Enum):
    """How a tensor is stored. Every Tensor is dense."""

    strided = enum.auto()


class MemoryFormat(enum.Enum):
    """An order of the elements in memory. No result depends on it."""

    contiguous_format = enum.auto()
    preserve_format = enum.auto()
    channels_last = enum.auto()


strided = Layout.strided
contiguous_format, preserve_format, channels_last = MemoryFormat


class Out(TypedDict, total=False):
    out: None


class Format(TypedDict, total=False):
    memory_format: MemoryFormat | None


class Storage(Out, Format, total=False):
    layout: Layout | None
    pin_memory: bool | None


class Loading(TypedDict, total=False):
    map_location: None
    mmap: bool | None
    pickle_module: None
    weights_only: bool | None


class Saving(TypedDict, total=False):
    pickle_module: types.ModuleType
    pickle_protocol: int
    _use_new_zipfile_serialization: bool


class Chunking(TypedDict, total=False):
    chunk_size: None


_INSTEAD = {
    "chunk_size": "To save memory, call the mapped function on slices, or use pg.scan",
    "layout": "A Tensor is always pg.strided; pg.sparse has sparse matrices",
    "map_location": "Pass device= instead",
    "memory_format": "Give pg.contiguous_format, pg.preserve_format or pg.channels_last",
    "out": "Assign the result, or write it with out.copy_(result)",
}


def check_unused(caller: str, given: Mapping[str, object], known: type) -> None:
    """Raise unless each keyword is among the `known`, at a value that asks for nothing."""
    for name, value in given.items():
        if name not in known.__annotations__:
            raise TypeError(f"{caller}() got an unexpected keyword argument {name!r}")
        if not _fits(value, known.__annotations__[name]):
            advice = _INSTEAD.get(name, "Leave it out")
            raise TypeError(f"{caller}: this value of `{name}` is not supported. {advice}")


def _fits(value: object, annotation: Any) -> bool:
    if get_origin(annotation) is Literal:
        return isinstance(value, int | str) and value in get_args(annotation)
    return isinstance(value, annotation)
