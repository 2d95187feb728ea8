"""What a call leaves behind in Python's objects: its result, and what it stores."""

from __future__ import annotations

import collections
import copy
import dataclasses
import functools
import types
from collections.abc import Callable, Container, Sequence
from typing import Any

import numpy as np
import optree

from plugrad.engine.cell import Cell
from plugrad.engine.errors import CrossesTrace
from plugrad.engine.graph.substitution import Substitution
from plugrad.engine.sizes.size import Free
from plugrad.functions.tensor.tensor import UNKNOWN_ELEMENTS, Tensor
from plugrad.transforms import trees
from plugrad.transforms.jit.arguments import MUTABLE, Copies, refill
from plugrad.transforms.jit.guards import Effects
from plugrad.transforms.jit.guards.slots import MISSING, PLAIN
from plugrad.transforms.jit.replay import is_inlined
from plugrad.transforms.jit.stray_sizes import reaches


def _is_copied(leaf: Any) -> bool:
    """Whether the caller of each call might change it."""
    is_record = dataclasses.is_dataclass(leaf) and not isinstance(leaf, type)
    return is_record or isinstance(leaf, np.ndarray | set | bytearray | types.SimpleNamespace)


def _is_kept(given: Container[int], existing: Container[int], node: Any) -> bool:
    return id(node) in given or (isinstance(node, MUTABLE) and id(node) in existing)


def _recurring(tree: Any, is_kept: Callable[[Any], bool]) -> list[Any]:
    """The lists and dicts that occur in `tree` more than once, each after those inside it."""
    met: dict[int, list[Any]] = collections.defaultdict(list)

    def visit(node: Any) -> bool:
        if isinstance(node, MUTABLE) and not is_kept(node):
            met[id(node)].append(node)
        return is_kept(node)

    optree.tree_leaves(tree, visit, namespace=trees.NAMESPACE)
    found = [nodes[0] for nodes in met.values() if len(nodes) > 1]
    return sorted(found, key=lambda node: trees.flatten(node)[1].num_nodes)


class _Everything:
    def __contains__(self, item: object) -> bool:
        return True


class Template:
    """A pytree that a trace made, to be made again around the tensors of each call.

    Attributes:
        leaves: With None for each tensor, and for each container among `given`.
    """

    def __init__(
        self,
        tree: Any,
        place_of: Callable[[Tensor], int],
        given: Sequence[Any],
        existing: Container[int],
    ) -> None:
        positions = {id(container): position for position, container in enumerate(given)}
        is_kept = functools.partial(_is_kept, positions, existing)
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
        self.has_sizes = any(isinstance(leaf, Free) for leaf in self.leaves)

    def at(self, substitute: Substitution) -> Template:
        """The same with numbers for its free sizes."""
        sized = copy.copy(self)
        sized.leaves = [substitute(x) if isinstance(x, Free) else x for x in self.leaves]
        return sized

    @property
    def texts(self) -> list[str]:
        return [str(self.structure), *(leaf for leaf in self.leaves if isinstance(leaf, str))]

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

    `tensors` has each tensor in them once, until the capture is done with it. Unless it `shares`,
    a list or a dict that occurs twice becomes two.
    """

    def __init__(
        self, result: Any, copies: Copies, effects: Effects, existing: Container[int], shares: bool
    ) -> None:
        self.tensors: list[Tensor] = []
        self._places: dict[int, int] = {}
        self.tallies = [(slot.location, step) for slot, step in effects.tallies.items()]
        self._added = [tally for tally in self.tallies if not is_inlined(*tally)]
        self.tallies = [tally for tally in self.tallies if is_inlined(*tally)]
        self._stores = [slot.location for slot in effects.stores]
        self._logs = [slot.location.holder for slot in effects.appended]
        changed = copies.changed()
        self._refilled = list(changed)
        contents = (
            [location.read() for location in self._stores],
            [log[slot.value :] for log, slot in zip(self._logs, effects.appended, strict=True)],
            list(changed.values()),
        )
        given = list(copies.containers)
        self._shared: list[Template] = []  # made first, and then used as the arguments' are
        is_kept = functools.partial(_is_kept, set(map(id, given)), existing)
        for container in _recurring((result, contents), is_kept) if shares else ():
            self._shared.append(Template(container, self._place, given, existing))
            given.append(container)
        self.result = Template(result, self._place_strong, given, existing)
        self._stored = Template(contents, self._place, given, existing)
        self._require_sound(effects)
        self.stores = bool(self._added or self._stores or self._logs or changed)
        self.changes_containers = bool(changed)
        self.uses_containers = bool(changed or self.result.containers or self._stored.containers)
        self.problem = effects.unrepeatable or self._problem(effects, existing)

    def at(self, substitute: Substitution) -> Outcome:
        """The same with numbers for its free sizes."""
        if not self._added and not any(template.has_sizes for template in self._templates):
            return self
        sized = copy.copy(self)
        sized.result, sized._stored, *sized._shared = (x.at(substitute) for x in self._templates)
        sized._added = [(location, substitute(step)) for location, step in self._added]
        return sized

    @property
    def _templates(self) -> list[Template]:
        return [self.result, self._stored, *self._shared]

    @property
    def objects(self) -> list[Any]:
        """What it hands out or stores whole, so that no call can change what is inside."""
        return [obj for template in self._templates for obj in template.objects]

    def _place(self, tensor: Tensor) -> int:
        if id(tensor) not in self._places:
            self._places[id(tensor)] = len(self.tensors)
            self.tensors.append(tensor)
        return self._places[id(tensor)]

    def _place_strong(self, tensor: Tensor) -> int:
        return self._place(trees.strong(tensor))

    def _require_sound(self, effects: Effects) -> None:
        if any(callable(x) and not isinstance(x, (type, *PLAIN)) for x in self.result.leaves):
            raise TypeError("jit: a jitted function cannot return a function; call it inside")
        texts = [text for x in self._templates for text in x.texts]
        if any(UNKNOWN_ELEMENTS in text for text in (*texts, *(x.name for x in effects.stores))):
            raise CrossesTrace("it keeps or returns a text that shows a traced tensor")

    def _problem(self, effects: Effects, existing: Container[int]) -> str | None:
        """Only tensors, numbers and objects that exist already can be stored again, in pytrees."""
        if reaches(self.result.objects, lambda obj: isinstance(obj, Cell)):
            return "it returns tensors inside an object that is no tuple, list or dict"
        has_objects = any(
            any(x is not MISSING for x in stored.objects)
            or any(self._is_new_object(place, existing) for place in stored.tensors.values())
            for stored in (self._stored, *self._shared)
        )
        if not has_objects:
            return None
        slots = [*effects.stores, *effects.appended]
        return effects.describe(slots[0]) if slots else "it puts a new object into an argument"

    def _is_new_object(self, place: int, existing: Container[int]) -> bool:
        """Whether it is a `Parameter` or the like that the function has made."""
        tensor = self.tensors[place]
        is_new = id(tensor) not in existing and tensor._scope.trace is not None
        return type(tensor) is not Tensor and is_new

    @property
    def stores_tensors(self) -> bool:
        return bool(self._stored.tensors)

    def leave_as_traced(self, result: Any, given: Sequence[Any]) -> None:
        """Store nothing again, and return the trace's own objects, which others may hold."""
        self.tallies, self.stores, self.changes_containers = [], False, False
        self.tensors, self._places, self._shared = [], {}, []
        self.result = Template(result, self._place_strong, given, _Everything())

    def containers(self, tensors: Sequence[Any], given: list[Any]) -> list[Any]:
        """Those among the arguments, and then the new ones that are used in several places."""
        for template in self._shared:
            given.append(template.build(tensors, given))
        return given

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
