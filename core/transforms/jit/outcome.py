"""What a call leaves behind in Python's objects: its result, and what it stores."""

from __future__ import annotations

import copy
import dataclasses
import gc
import types
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any

import numpy as np
import optree

from plugrad.engine.cell import Cell
from plugrad.engine.spec import Device
from plugrad.functions.tensor.tensor import Tensor
from plugrad.transforms import trees
from plugrad.transforms.jit.arguments import MUTABLE, Copies, refill
from plugrad.transforms.jit.guards import Effects
from plugrad.transforms.jit.guards.slots import MISSING, PLAIN
from plugrad.transforms.jit.replay import is_inlined


def _is_copied(leaf: Any) -> bool:
    """Whether the caller of each call might change it."""
    is_record = dataclasses.is_dataclass(leaf) and not isinstance(leaf, type)
    return is_record or isinstance(leaf, np.ndarray | set | bytearray | types.SimpleNamespace)


class Template:
    """A pytree that a trace made, to be made again around the tensors of each call.

    Attributes:
        leaves: With None for each tensor, and for each container among the arguments.
        fresh: The ids of the containers that the trace made, once for each time that one occurs.
    """

    def __init__(
        self,
        tree: Any,
        place_of: Callable[[Tensor], int],
        given: Sequence[Any],
        existing: Container[int],
    ) -> None:
        positions = {id(container): position for position, container in enumerate(given)}
        self.fresh: list[int] = []

        def is_kept(node: Any) -> bool:
            if id(node) in positions or (isinstance(node, MUTABLE) and id(node) in existing):
                return True
            self.fresh += [id(node)] if isinstance(node, MUTABLE) else []
            return False

        leaves, self.structure = optree.tree_flatten(tree, is_kept, namespace=trees.NAMESPACE)
        self.tensors = {i: place_of(x) for i, x in enumerate(leaves) if isinstance(x, Tensor)}
        self.containers = {i: positions[id(x)] for i, x in enumerate(leaves) if id(x) in positions}
        self.leaves = [
            None if i in self.tensors or i in self.containers else x for i, x in enumerate(leaves)
        ]
        new = [i for i, x in enumerate(self.leaves) if id(x) not in existing]
        self._copied = [i for i in new if _is_copied(self.leaves[i])]
        self.objects = [x for i in new if not isinstance(x := self.leaves[i], PLAIN)]
        self.is_a_tensor = self.structure.is_leaf() and bool(self.tensors)

    def build(self, tensors: Sequence[Any], containers: Sequence[Any] = ()) -> Any:
        leaves = self.leaves.copy()
        for position, place in self.tensors.items():
            leaves[position] = tensors[place]
        for position, place in self.containers.items():
            leaves[position] = containers[place]
        for position in self._copied:
            leaves[position] = copy.copy(leaves[position])
        return self.structure.unflatten(leaves)


class Outcome:
    """The result of a trace and, unless `problem` says why they cannot be, its stores.

    `tensors` has each tensor in them once, until the capture is done with it.
    """

    def __init__(
        self, result: Any, copies: Copies, effects: Effects, existing: Container[int]
    ) -> None:
        self.tensors: list[Tensor] = []
        self._places: dict[int, int] = {}
        given = copies.containers
        self.result = Template(result, lambda x: self._place(trees.strong(x)), given, existing)
        if any(callable(x) and not isinstance(x, type) for x in self.result.leaves):
            raise TypeError("jit: a jitted function cannot return a function; call it inside")
        self._returned = len(self.tensors)

        self.tallies = [(slot.location, step) for slot, step in effects.tallies.items()]
        self._added = [tally for tally in self.tallies if not is_inlined(tally[0])]
        self.tallies = [tally for tally in self.tallies if is_inlined(tally[0])]
        self._stores = [slot.location for slot in effects.stores]
        self._logs = [slot.location.holder for slot in effects.appended]
        changed = copies.changed()
        self._refilled = list(changed)
        contents = (
            [location.read() for location in self._stores],
            [log[slot.value :] for log, slot in zip(self._logs, effects.appended, strict=True)],
            list(changed.values()),
        )
        self._stored = Template(contents, self._place, given, existing)
        self.stores = bool(self._added or self._stores or self._logs or changed)
        self.changes_containers = bool(changed)
        self.uses_containers = bool(changed or self.result.containers or self._stored.containers)
        self.problem = effects.unrepeatable or self._problem(effects, existing)

    def _place(self, tensor: Tensor) -> int:
        if id(tensor) not in self._places:
            self._places[id(tensor)] = len(self.tensors)
            self.tensors.append(tensor)
        return self._places[id(tensor)]

    def _problem(self, effects: Effects, existing: Container[int]) -> str | None:
        """Only tensors, numbers and objects that exist already can be stored again, in pytrees."""
        if _holds_a_tensor(self.result.objects):
            return "it returns tensors inside an object that is no tuple, list or dict"
        stored = self._stored
        is_shared = len({*stored.fresh} - {*self.result.fresh}) < len(stored.fresh)
        has_objects = any(x is not MISSING for x in stored.objects) or any(
            type(x := self.tensors[place]) is not Tensor and id(x) not in existing
            for place in stored.tensors.values()
        )
        if not (is_shared or has_objects):
            return None
        slots = [*effects.stores, *effects.appended]
        return effects.describe(slots[0]) if slots else "it puts a new object into an argument"

    @property
    def stores_tensors(self) -> bool:
        return bool(self._stored.tensors)

    def forget_stores(self) -> None:
        """Leave them as the trace made them."""
        self.tallies, self.stores, self.changes_containers = [], False, False
        del self.tensors[self._returned :]

    def store(self, tensors: Sequence[Any], containers: Sequence[Any]) -> None:
        values, entries, contents = self._stored.build(tensors, containers)
        for location, value in zip(self._stores, values, strict=True):
            if location.read() is not value:
                location.write(value)
        for location, step in self._added:
            location.write(location.read() + step)
        for log, new in zip(self._logs, entries, strict=True):
            log += new
        for position, new in zip(self._refilled, contents, strict=True):
            refill(containers[position], new)


def _holds_a_tensor(roots: Iterable[Any]) -> bool:
    stack, seen = list(roots), set()
    while stack:
        obj = stack.pop()
        if isinstance(obj, Cell):
            return True
        if id(obj) not in seen and not isinstance(obj, type | types.ModuleType | Device):
            seen.add(id(obj))
            is_function = isinstance(obj, types.FunctionType)
            stack += (obj.__closure__ or ()) if is_function else gc.get_referents(obj)
    return False
