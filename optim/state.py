"""The tensors in which an optimizer keeps the state of a chain."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import plugrad as pg
from plugrad import Tensor, _internal
from plugrad.optim.modules.base import State, map_state
from plugrad.optim.vector import Vector, like, snapshot

Writes: TypeAlias = list[tuple[Tensor, Tensor]]
Key: TypeAlias = tuple[str, int | None]  # a slot's name, and its parameter if it has one


def name_slots(state: State) -> State:
    """`state` with a name in place of each slot: "exp_avg", and "exp_avg.1" for a second one."""
    seen: collections.Counter[str] = collections.Counter()

    def visit(name: str, slot: Any) -> Any:
        if isinstance(slot, dict):
            return {inner: visit(inner, value) for inner, value in slot.items()}
        seen[name] += 1
        return name if seen[name] == 1 else f"{name}.{seen[name] - 1}"

    return {name: visit(name, slot) for name, slot in state.items()}


def entries(names: State, state: State) -> Iterator[tuple[Key, Tensor]]:
    """Every tensor of `state`."""
    for field, name in names.items():
        slot = state[field]
        if isinstance(name, dict):
            yield from entries(name, slot)
        elif isinstance(slot, Vector):
            yield from (((name, i), x) for i, x in enumerate(slot.parts) if x is not None)
        else:
            yield (name, None), slot


def is_counts(name: str) -> bool:
    """Whether a slot holds a step count for each parameter."""
    return name.partition(".")[0] == "step"


def fitted(value: Any, wanted: Tensor, name: str) -> Tensor:
    """A copy of `value` that can stand in for `wanted`."""
    tensor = snapshot(pg.tensor(value, wanted.dtype, device=wanted.device))
    if tensor.shape != wanted.shape:
        raise ValueError(
            f"{name} has shape {tensor.shape}, but this optimizer needs {wanted.shape}"
        )
    return tensor


class Store:
    """State by slot name and parameter.

    A step adds tensors and overwrites them but replaces none, so a compiled step need not guard
    each. Whoever takes one away tells the group.

    The step counts of all parameters share one tensor. A count that `opt.state` has handed out
    has a tensor of its own as well, which overrides its element of the shared one.
    """

    def __init__(self) -> None:
        self._cells: dict[Key, Tensor] = {}
        self._names: State = {}
        self._lent: set[Key] = set()

    def __contains__(self, key: Key) -> bool:
        return key in self._cells

    def adopt(self, fresh: State) -> None:
        """Add what is missing from `fresh`, and move what is there to its dtype and device."""
        self._names = name_slots(fresh)
        for key, tensor in entries(self._names, fresh):
            if key not in self._cells:
                self._cells[key] = snapshot(tensor)
            elif self._cells[key].shape != tensor.shape:
                raise ValueError(
                    f"the state {key[0]!r} has shape {self._cells[key].shape}, but the parameters "
                    f"and options now need {tensor.shape}. Call opt.state.clear() to start afresh"
                )
            else:
                _internal.assign(self._writes(key, like(self._read(key), tensor)))

    def owners(self) -> set[int]:
        """The positions of the parameters that have tensors of their own."""
        return {index for _, index in self._cells if index is not None}

    def owned_by(self, index: int) -> list[tuple[Tensor, Tensor | bool]]:
        """The tensors that hold one parameter's state, each with a mask of its elements."""
        return [
            (cell, owner is not None or pg.arange(cell.size, device=cell.device) == index)
            for (name, owner), cell in self._cells.items()
            if owner == index or (owner is None and is_counts(name))
        ]

    def _overrides(self, key: Key) -> dict[int, Tensor]:
        name, owner = key
        if owner is not None or not is_counts(name) or key not in self._cells:
            return {}
        positions = range(self._cells[key].size)
        return {i: self._cells[name, i] for i in positions if (name, i) in self._cells}

    def _read(self, key: Key) -> Tensor:
        cell = self._cells[key]
        if not (own := self._overrides(key)):
            return cell
        return pg.stack([like(own[i], cell) if i in own else cell[i] for i in range(cell.size)])

    def _writes(self, key: Key, tensor: Tensor) -> Writes:
        own = [(cell, tensor[i]) for i, cell in self._overrides(key).items()]
        return [(self._cells[key], tensor), *own]

    def read(self, members: Vector) -> State:
        """The state of the parameters that are not holes in `members`."""

        def slot(name: str) -> Any:
            if (name, None) in self._cells:
                return self._read((name, None))
            parts = enumerate(members.parts)
            return Vector(None if x is None else self._cells.get((name, i)) for i, x in parts)

        return map_state(slot, self._names)

    def writes(self, new: State) -> Writes:
        """The assignments that would store `new`."""
        return [
            write
            for key, tensor in entries(self._names, new)
            if tensor is not self._cells[key]
            for write in self._writes(key, like(tensor, self._cells[key]))
        ]

    # One tensor at a time, for `opt.state`

    def names(self, in_use: bool = True) -> list[str]:
        """The slots in use, or also those of options that have been turned off."""
        return list(_leaves(self._names) if in_use else {name for name, _ in self._cells})

    def peek(self, key: Key) -> Tensor:
        """A copy of one tensor, or of one parameter's count."""
        name, index = key
        return snapshot(self._cells[key] if key in self else self._cells[name, None][index])

    def lend(self, key: Key) -> Tensor:
        """The tensor itself, which the caller may keep and write to."""
        self._lent.add(key)
        return _internal.as_array(self._cells[key])

    def is_lent(self, key: Key) -> bool:
        """Whether someone else may hold the tensor."""
        return key in self._lent

    def put(self, key: Key, cell: Tensor) -> None:
        """Keep `cell` from now on. A tensor that it replaces stays with whoever holds it."""
        self._lent.discard(key)
        self._cells[key] = cell

    def overwrite(self, key: Key, value: Tensor) -> None:
        """Write to one tensor, or to one parameter's count."""
        name, index = key
        if key not in self:
            counts = self._cells[key := (name, None)]
            value = pg.where(pg.arange(counts.size, device=counts.device) == index, value, counts)
        _internal.assign([(self._cells[key], value)])

    def drop(self, key: Key) -> None:
        """Forget one tensor, or one parameter's count."""
        name, _ = key
        if (cell := self._cells.pop(key, None)) is not None and key not in self._lent:
            # Steps that were compiled earlier still hold the tensor, but need not hold its memory.
            _internal.assign([(cell, pg.zeros(0, cell.dtype, device=cell.device))])
        self._lent.discard(key)
        if is_counts(name) and (name, None) in self:
            self.overwrite(key, pg.zeros_like(self.peek(key)))

    # All at once, for state dicts

    def export(self, size: int) -> tuple[list[dict[str, Tensor]], dict[str, Tensor]]:
        """A copy of the state of each parameter, as PyTorch lays it out, and of the rest."""
        names = set(self.names())
        own: list[dict[str, Tensor]] = [{} for _ in range(size)]
        shared = {}
        for (name, index), cell in self._cells.items():
            if name not in names:
                continue
            if index is not None:
                own[index][name] = snapshot(cell)
            elif is_counts(name):
                for i, count in enumerate(cell.tolist()):
                    if count and (name, i) not in self:
                        own[i][name] = snapshot(cell[i])
            else:
                shared[name] = snapshot(cell)
        return own, shared

    def parse(
        self, fresh: State, own: Sequence[Mapping[str, Any]], shared: Mapping[str, Any]
    ) -> dict[Key, Tensor]:
        """What `export` gave, checked against `fresh`, the initial state of all parameters."""
        expected = dict(entries(name_slots(fresh), fresh))
        given: dict[Key, Any] = {(name, None): value for name, value in shared.items()}
        for index, slots in enumerate(own):
            for name, value in slots.items():
                if is_counts(name):
                    given.setdefault((name, None), [0.0] * len(own))[index] = float(value)
                else:
                    given[name, index] = value
        values = {key: tensor for key, tensor in expected.items() if key in self._cells}
        for key, value in given.items():
            if key not in expected:
                raise ValueError(f"load_state_dict: this optimizer keeps no {key[0]!r}")
            values[key] = fitted(value, expected[key], f"load_state_dict: {key[0]!r}")
        for name, owner in expected:
            if owner is not None and own[owner] and (name, owner) not in given:
                raise ValueError(f"load_state_dict: the state of a parameter lacks {name!r}")
        return values

    def load(self, fresh: State, values: Mapping[Key, Tensor]) -> Writes:
        """The assignments that would store what `parse` gave."""
        self._names = name_slots(fresh)
        for key, tensor in values.items():
            self._cells.setdefault(key, snapshot(tensor))
        return [write for key, tensor in values.items() for write in self._writes(key, tensor)]


def _leaves(names: State) -> Iterator[str]:
    for name in names.values():
        yield from _leaves(name) if isinstance(name, dict) else [name]
