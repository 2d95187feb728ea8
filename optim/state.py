"""The tensors in which an optimizer keeps the state of a chain."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import plugrad as pg
from plugrad import Tensor, extend
from plugrad.optim.modules.base import State, map_state
from plugrad.optim.vector import Vector, like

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


def _is_counts(name: str) -> bool:
    return name.partition(".")[0] == "step"


class Store:
    """State by slot name and parameter.

    Tensors are added and overwritten but never replaced, so a compiled step stays valid without
    guarding any of this.
    """

    def __init__(self) -> None:
        self._cells: dict[Key, Tensor] = {}
        self._names: State = {}

    def adopt(self, fresh: State) -> None:
        """Add what is missing from `fresh`, and move what is there to its dtype and device."""
        self._names = name_slots(fresh)
        for key, tensor in entries(self._names, fresh):
            if key in self._cells:
                extend.assign([(self._cells[key], like(self._cells[key], tensor))])
            else:
                self._cells[key] = tensor.detach()

    def owners(self) -> set[int]:
        """The positions of the parameters that have state."""
        return {index for _, index in self._cells if index is not None}

    def owned_by(self, index: int) -> list[tuple[Tensor, Tensor | bool]]:
        """The tensors that hold one parameter's state, each with a mask of its elements."""
        return [
            (cell, owner is not None or pg.arange(cell.size, device=cell.device) == index)
            for (name, owner), cell in self._cells.items()
            if owner == index or (owner is None and _is_counts(name))
        ]

    def read(self, members: Vector) -> State:
        """The state of the parameters that are not holes in `members`."""

        def slot(name: str) -> Any:
            if (name, None) in self._cells:
                return self._cells[name, None]
            parts = enumerate(members.parts)
            return Vector(None if x is None else self._cells.get((name, i)) for i, x in parts)

        return map_state(slot, self._names)

    def writes(self, new: State) -> Writes:
        """The assignments that would store `new`."""
        pairs = [(self._cells[key], tensor) for key, tensor in entries(self._names, new)]
        return [(cell, like(tensor, cell)) for cell, tensor in pairs if tensor is not cell]

    def export(self, size: int) -> tuple[list[dict[str, Tensor]], dict[str, Tensor]]:
        """A copy of the state of each parameter, as PyTorch lays it out, and of the rest."""
        names = set(_leaves(self._names))
        own: list[dict[str, Tensor]] = [{} for _ in range(size)]
        shared = {}
        for (name, index), cell in self._cells.items():
            if name not in names:
                continue  # it belongs to an option that has been turned off
            if index is not None:
                own[index][name] = cell.detach()
            elif _is_counts(name):
                for i, count in enumerate(cell.tolist()):
                    if count:
                        own[i][name] = cell[i]
            else:
                shared[name] = cell.detach()
        return own, shared

    def parse(
        self, fresh: State, own: Sequence[Mapping[str, Any]], shared: Mapping[str, Any]
    ) -> dict[Key, Tensor]:
        """What `export` gave, checked against `fresh`, the initial state of all parameters."""
        expected = dict(entries(name_slots(fresh), fresh))
        given: dict[Key, Any] = {(name, None): value for name, value in shared.items()}
        for index, slots in enumerate(own):
            for name, value in slots.items():
                if _is_counts(name):
                    given.setdefault((name, None), [0.0] * len(own))[index] = float(value)
                else:
                    given[name, index] = value
        values = {key: tensor for key, tensor in expected.items() if key in self._cells}
        for key, value in given.items():
            if key not in expected:
                raise ValueError(f"load_state_dict: this optimizer keeps no {key[0]!r}")
            wanted = expected[key]
            values[key] = pg.tensor(value, wanted.dtype, device=wanted.device).detach()
            if values[key].shape != wanted.shape:
                raise ValueError(
                    f"load_state_dict: {key[0]!r} has shape {values[key].shape}, "
                    f"but this optimizer needs {wanted.shape}"
                )
        for name, owner in expected:
            if owner is not None and own[owner] and (name, owner) not in given:
                raise ValueError(f"load_state_dict: the state of a parameter lacks {name!r}")
        return values

    def load(self, fresh: State, values: Mapping[Key, Tensor]) -> Writes:
        """The assignments that would store what `parse` gave."""
        self._names = name_slots(fresh)
        return [(self._cells.setdefault(key, x.detach()), x) for key, x in values.items()]


def _leaves(names: State) -> Iterator[str]:
    for name in names.values():
        yield from _leaves(name) if isinstance(name, dict) else [name]
