"""Objects that an imported module returns with tensors in them, such as a key-value cache."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import plugrad as pg
from plugrad import _internal
from plugrad.nn.torch_import import crossing
from plugrad.nn.torch_import.arrays import register_pytree
from plugrad.nn.torch_import.interception import unwrapped, wrapped
from plugrad.nn.torch_import.layouts import Layout, taken_apart


class _Contents(_internal.Guarded):
    """PyTorch's object, or until that is needed its parts, which a transform may make anything."""

    def __init__(self, obj: Any = None, parts: tuple[Any, Sequence[Any]] | None = None) -> None:
        self.obj, self.parts = obj, parts

    def whole(self) -> Any:
        if self.parts is None:
            return self.obj
        (layout, counts), tensors = self.parts
        sources = iter(map(pg.asarray, tensors)), iter(counts)
        return layout.filled([wrapped(next(sources[flag])) for flag in layout.are_counts])[0]

    def split(self) -> tuple[Sequence[Any], Any]:
        if self.parts is not None:
            return self.parts[1], self.parts[0]
        layout, values, _ = taken_apart(self.obj)
        return _sorted(layout, list(map(unwrapped, values)))


def _sorted(layout: Layout, values: Sequence[Any]) -> tuple[Sequence[Any], Any]:
    """The tensors, and all the rest."""
    pairs = list(zip(values, layout.are_counts, strict=True))
    counts = tuple(int(x) for x, is_count in pairs if is_count)
    return [x for x, is_count in pairs if not is_count], (layout, counts)


class Record(_internal.Guarded):
    """Stands for the object: its attributes and methods give our tensors. Transforms see them."""

    _contents: _Contents
    _owner: Record | None = None  # the record whose object holds this one's

    def __init__(self, contents: _Contents, owner: Record | None = None) -> None:
        vars(self).update(
            {"_contents": contents} | ({"_owner": owner} if owner is not None else {})
        )

    @classmethod
    def of(cls, obj: Any, owner: Record | None = None) -> Record:
        return cls(_Contents(obj), owner)

    def _opened(self) -> Any:
        """The object, for code that may change it. By the new contents, `jit` knows that."""
        if self._owner is not None:
            self._owner._opened()
        obj = self._contents.whole()
        vars(self)["_contents"] = _Contents(obj)
        return obj

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        contents = self._contents
        cls: type = type(contents.obj) if contents.parts is None else contents.parts[0][0].root.type
        return cls

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "_contents":  # while it is copied or unpickled
            raise AttributeError(name)
        return crossing.attribute(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        crossing.call(setattr, (self, name, value))

    def __getitem__(self, key: Any) -> Any:
        return crossing.attribute(self, "__getitem__")(key)

    def __iter__(self) -> Iterator[Any]:
        return iter(crossing.call(list, (self,), owner=self))

    def __len__(self) -> int:
        length: int = crossing.call(len, (self,))
        return length

    def __bool__(self) -> bool:
        return bool(crossing.call(bool, (self,)))

    def __repr__(self) -> str:
        return f"Record({self._contents.whole()!r})"

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        """So even a shallow copy shares only the tensors."""
        tensors, rest = self._contents.split()
        return _joined, (rest, tensors)


def _joined(rest: Any, tensors: Sequence[Any]) -> Record:
    return Record(_Contents(parts=(rest, tuple(tensors))))


register_pytree(Record, lambda x: x._contents.split(), _joined)
register_pytree(_Contents, _Contents.split, lambda *parts: _Contents(parts=parts))
