"""Tuples of every class, and the mappings that PyTorch can rebuild, such as a `ModelOutput`."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from torch.utils._pytree import SUPPORTED_NODES

from plugrad import _internal
from plugrad.nn.torch_import.arrays import register_pytree


class Context(NamedTuple):
    """All of a mapping but its values. PyTorch's are often lists, and ours must be hashable."""

    value: Any

    def __hash__(self) -> int:
        return 0


def split(x: Any) -> tuple[Sequence[Any], Any] | None:
    """The items and the context, or None if `x` is no such container."""
    cls = type(x)
    if issubclass(cls, tuple):
        return x, ()
    return _split(x) if cls in SUPPORTED_NODES and _internal.unwatched(_is_adopted, cls) else None


def _split(x: Any) -> tuple[Sequence[Any], Context]:
    # Their code depends on nothing else, and reaches far into PyTorch.
    items, context = _internal.unwatched(SUPPORTED_NODES[type(x)].flatten_fn, x)
    return items, Context(context)


def joined(cls: Any, context: Any, items: Sequence[Any]) -> Any:
    if issubclass(cls, tuple):
        return getattr(cls, "_make", cls)(items)
    return _internal.unwatched(SUPPORTED_NODES[cls].unflatten_fn, items, context.value)


@functools.cache
def _is_adopted(cls: type) -> bool:
    """If it is a record or a mapping of a library's own, our transforms now see into it too."""
    is_record = issubclass(cls, dict) or dataclasses.is_dataclass(cls)
    if not is_record or cls.__module__ in ("builtins", "collections"):
        return False
    with contextlib.suppress(ValueError):  # the user has registered it already
        register_pytree(cls, _split, functools.partial(joined, cls))
    return True
