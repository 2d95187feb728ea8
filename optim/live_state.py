"""`opt.state`: mappings that behave like PyTorch's dicts, over the tensors that steps use."""

from __future__ import annotations

import weakref
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from typing import Any

from plugrad import Tensor
from plugrad.optim.group import ParamGroup
from plugrad.optim.state import Key, entries, fitted, is_counts, name_slots

_MISSING: Any = object()


class Window(MutableMapping[Any, Any]):
    """A mapping onto live state. Like a dict, it keeps its items when another takes its place."""

    def __init__(self, items: MutableMapping[Any, Any]) -> None:
        self._items = items

    def __getitem__(self, key: Any) -> Any:
        return self._items[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._items[key] = value

    def __delitem__(self, key: Any) -> None:
        del self._items[key]

    def __contains__(self, key: object) -> bool:
        return key in self._items

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __repr__(self) -> str:
        return repr(dict(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def copy(self) -> dict[Any, Any]:
        return dict(self)

    def clear(self) -> None:
        for key in list(self):
            del self[key]

    # A parameter without state can be indexed, as in a defaultdict, and yet is not a key.

    def get(self, key: Any, default: Any = None) -> Any:
        if key not in self:
            return default
        return self[key]

    def setdefault(self, key: Any, default: Any = None) -> Any:
        if key not in self:
            self[key] = default
        return self[key]

    def pop(self, key: Any, default: Any = _MISSING) -> Any:
        if key not in self and default is not _MISSING:
            return default
        value = self[key]
        del self[key]
        return value


_open: weakref.WeakValueDictionary[Any, Window] = weakref.WeakValueDictionary()


def _window(items: _Slots | _Parameters) -> Window:
    return _open.setdefault(items.place, Window(items))


def _close(items: _Slots | _Parameters) -> None:
    """Leave whoever holds a window on `items` with its present contents."""
    if (window := _open.pop(items.place, None)) is not None:
        window._items = dict(items)


class _Slots(MutableMapping[str, Tensor]):
    """One parameter's state. The first of a group also has what belongs to no one parameter."""

    def __init__(self, group: ParamGroup, index: int) -> None:
        group.guard()
        self.group, self.store, self.index = group, group.store, index
        self.place = id(group), index

    def _key(self, name: str) -> Key:
        is_shared = self.index == 0 and not is_counts(name) and (name, None) in self.store
        return name, None if is_shared else self.index

    def _has(self, name: str) -> bool:
        if self._key(name) in self.store:
            return True
        with self.group.lasting():
            is_counted = is_counts(name) and (name, None) in self.store
            return is_counted and bool(self.store.peek((name, self.index)) != 0)

    def __contains__(self, name: object) -> bool:
        return name in self.store.names() and self._has(str(name))

    def __iter__(self) -> Iterator[str]:
        self.group.guard()
        return iter([name for name in self.store.names() if self._has(name)])

    def __len__(self) -> int:
        return len(list(iter(self)))

    def __getitem__(self, name: str) -> Tensor:
        self.group.guard()
        is_uncounted = name in self.store.names() and (name, None) in self.store and is_counts(name)
        if name not in self and not (is_uncounted and len(self)):
            raise KeyError(name)
        if (key := self._key(name)) not in self.store:
            self._move_to_new_tensor(key)
        return self.store.lend(key)

    def _move_to_new_tensor(self, key: Key) -> None:
        present = self.store.peek(key)  # under jit, this is ahead of the lasting value
        with self.group.lasting():
            self.store.put(key, self.store.peek(key))
        self.store.overwrite(key, present)
        self.group.revise()

    def checked(self, values: Mapping[str, Any]) -> dict[str, Tensor]:
        """Copies of `values`, in the dtypes and on the devices that the optimizer needs."""
        if not isinstance(values, Mapping):
            raise TypeError(f"a parameter's state must be a dict, not a {type(values).__name__}")
        fresh = self.group.initial_state(self.group.chain, [self.index])
        wanted = {
            name: tensor[self.index] if is_counts(name) and owner is None else tensor
            for (name, owner), tensor in entries(name_slots(fresh), fresh)
            if owner is not None or is_counts(name) or self.index == 0
        }
        if unknown := [name for name in values if name not in wanted]:
            raise KeyError(
                f"this optimizer keeps no {unknown[0]!r} for this parameter, only {list(wanted)}"
            )
        given = {name: value for name, value in values.items() if value is not None}
        return {name: fitted(value, wanted[name], repr(name)) for name, value in given.items()}

    def write(self, name: str, value: Tensor) -> None:
        """Store what `checked` gave. The parameter's other slots begin as usual, if they must."""
        if self._key(name) not in self.store and name not in self:
            self.group.prepare([self.index])
        key = self._key(name)
        if self.store.is_lent(key):  # as in a dict, the tensor that was there keeps its elements
            self._move_to_new_tensor(key)
        self.store.overwrite(key, value)

    def __setitem__(self, name: str, value: Any) -> None:
        self.group.guard()
        key = self._key(name)
        if self.store.is_lent(key) and value is self.store.lend(key):
            return  # the second half of `state[name] *= 2`
        if checked := self.checked({name: value}):
            self.write(name, checked[name])
        elif name in self:  # None is PyTorch's word for a buffer that is yet to be made
            del self[name]

    def __delitem__(self, name: str) -> None:
        if name not in self:
            raise KeyError(name)
        self.group.revise()
        self.store.drop(self._key(name))

    def forget(self) -> None:
        """Drop everything, also what an option that is now turned off has left behind."""
        _close(self)
        self.group.revise()
        for name in self.store.names(in_use=False):
            if (key := self._key(name)) in self.store or is_counts(name):
                self.store.drop(key)


class _Parameters(MutableMapping[Tensor, Any]):
    """The state of all parameters."""

    def __init__(self, groups: Sequence[ParamGroup]) -> None:
        self.groups, self.place = groups, id(groups)

    def all_slots(self) -> dict[Tensor, _Slots]:
        return {p: _Slots(group, i) for group in self.groups for i, p in enumerate(group.params)}

    def slots(self, param: object) -> _Slots:
        for group in self.groups:
            if (index := group.position(param)) is not None:
                return _Slots(group, index)
        raise KeyError("the keys of opt.state are the optimizer's parameters, and this is none")

    def __contains__(self, param: object) -> bool:
        is_ours = any(group.position(param) is not None for group in self.groups)
        return is_ours and len(self.slots(param)) > 0

    def __iter__(self) -> Iterator[Tensor]:
        return iter([param for param, slots in self.all_slots().items() if slots])

    def __len__(self) -> int:
        return len(list(iter(self)))

    def __getitem__(self, param: Tensor) -> Window:
        return _window(self.slots(param))

    def __setitem__(self, param: Tensor, values: Mapping[str, Any]) -> None:
        slots = self.slots(param)
        if values is not _open.get(slots.place):
            _replace(slots, slots.checked(values))

    def __delitem__(self, param: Tensor) -> None:
        if not (slots := self.slots(param)):
            raise KeyError("this parameter has no state")
        slots.forget()


def _replace(slots: _Slots, values: Mapping[str, Tensor]) -> None:
    slots.forget()
    for name, value in values.items():
        slots.write(name, value)


def state_of(groups: Sequence[ParamGroup]) -> Window:
    """What `opt.state` gives."""
    return _window(_Parameters(groups))


def replace_state(groups: Sequence[ParamGroup], state: Mapping[Tensor, Mapping[str, Any]]) -> None:
    """`opt.state = state`. If any of it does not fit, nothing changes."""
    parameters = _Parameters(groups)
    if not isinstance(state, Mapping):
        raise TypeError(f"opt.state must be a dict of dicts, not a {type(state).__name__}")
    if state is _open.get(parameters.place):
        return
    checked = {param: parameters.slots(param).checked(values) for param, values in state.items()}
    _close(parameters)
    for param, slots in parameters.all_slots().items():
        _replace(slots, checked.get(param, {}))
