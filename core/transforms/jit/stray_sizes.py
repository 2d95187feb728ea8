"""Free sizes that a trace has left where no call could put its own in their place."""

from __future__ import annotations

import gc
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from plugrad.engine.aliasing.copies import Link
from plugrad.engine.aliasing.views import View
from plugrad.engine.cell import Cell
from plugrad.engine.graph.ir import Graph
from plugrad.engine.graph.substitution import Substitution
from plugrad.engine.op import Op
from plugrad.engine.sizes.asking import Message
from plugrad.engine.sizes.size import Free
from plugrad.engine.sizes.symbols import Symbols
from plugrad.engine.spec import Device, Spec
from plugrad.transforms.jit.guards import Effects


class NeedsFixedSizes(Exception):
    """A trace with free sizes would not serve. It says why."""


def reaches(roots: Iterable[Any], is_sought: Callable[[Any], bool]) -> bool:
    """Whether one of `roots` holds such an object, by attributes, items or closures."""
    stack, seen = list(roots), set()
    while stack:
        obj = stack.pop()
        if is_sought(obj):
            return True
        if id(obj) not in seen and not isinstance(obj, type | types.ModuleType | Device | Op):
            seen.add(id(obj))
            if isinstance(obj, types.FunctionType):
                stack += [obj.__closure__, obj.__defaults__, obj.__kwdefaults__]
            else:
                stack += gc.get_referents(obj)
    return False


def holds_sizes(roots: Iterable[Any]) -> bool:
    return reaches(roots, lambda obj: isinstance(obj, Free) and obj.symbols.is_open)


def _opaque(param: Any) -> Iterator[Any]:
    """The parts of a parameter that a `Substitution` does not look into."""
    if type(param) is tuple:
        for item in param:
            yield from _opaque(item)
    elif not isinstance(param, int | float | str | Message | Spec | Graph):
        yield param


def has_rules_with_sizes(graph: Graph) -> bool:
    """Whether a custom derivative closes over a free size. Any other parameter must not."""
    found = False
    for plan in {equation.plan for equation in graph.walk()}:
        for part in _opaque(tuple(plan.params.values())):
            if holds_sizes([part]):
                if not (plan.subgraphs and callable(part)):
                    raise NeedsFixedSizes(f"what it gives to {plan.op.name} holds a size")
                found = True
    return found


def leave_no_free_sizes(symbols: Symbols, escapees: Iterable[Cell], effects: Effects) -> None:
    """Put plain numbers in what is left behind by a trace that is not to be repeated."""
    plain = Substitution(symbols, symbols.examples)
    for cell in escapees:
        if type(view := cell._scope) is View:
            view.cut = view.cut.substituted(plain)
            cell._value = cell._value if view.has_history else view.cut.blank
        if (place := cell._place) is not None:
            place.outer = place.outer and place.outer.substituted(plain)
            if type(place.origin) is Link:
                place.origin = place.origin.substituted(plain)
    for location in (slot.location for slot in effects.changed):
        if type(holder := location.holder) is list:
            holder[:] = [plain(item) if _is_sizes(item) else item for item in holder]
        elif location.is_writable and _is_sizes(found := location.read()):
            location.write(plain(found))


def _is_sizes(item: Any) -> bool:
    return any(map(_is_sizes, item)) if type(item) is tuple else isinstance(item, Free)
