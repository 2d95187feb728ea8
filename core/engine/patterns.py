"""Eager mode's way to meet a new size with no new trace and no new compilation.

Plans have one pattern if they differ only in long axes, and the same axes are equally long. What
is made for a pattern follows from the plan in hand alone, and not from those that came before.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any, TypeVar

from plugrad.engine.catalog import PLAN_CACHES
from plugrad.engine.graph.resizing import Cases, Instance
from plugrad.engine.graph.substitution import Substitution
from plugrad.engine.sizes.asking import is_free
from plugrad.engine.sizes.formulas import Values
from plugrad.engine.spec import Spec

if TYPE_CHECKING:
    from plugrad.engine.plan import Plan

Made = TypeVar("Made")

SHORTEST_FREE = 8  # a shorter axis is likelier to be a window's or a colour's than to change
_MAX_KNOWN = 4096
_known: dict[Hashable, Cases[Any]] = {}
PLAN_CACHES.append(_known)


def pattern_of(plan: Plan) -> tuple[Hashable, Values] | None:
    """A key and the sizes that it leaves out, or None if it leaves out none."""
    if isinstance(graph := plan.params.get("graph"), Instance):
        return (plan.op, id(graph.general)), graph.values
    slots: dict[int, str] = {}

    def slot(length: int) -> Any:
        return length if length < SHORTEST_FREE else slots.setdefault(length, str(len(slots)))

    if plan.symbols is not None or (outline := plan.op.with_sizes(plan, slot)) is None or not slots:
        return None
    kinds = [(spec.dtype, id(spec.device), spec.weak) for spec in plan.inputs]
    return (plan.op, *outline, *kinds), tuple(slots)


def _with_free_sizes(plan: Plan, sizes: list[Any]) -> Plan:
    if isinstance(graph := plan.params.get("graph"), Instance):
        assert graph.general.symbols is not None
        graph = Substitution(graph.general.symbols, sizes)(graph.general)
        return plan.op.plan([var.spec for var in graph.inputs], (("graph", graph),))
    assert plan.pattern is not None
    free = dict(zip(plan.pattern[1], sizes, strict=True))
    outline = plan.op.with_sizes(plan, lambda length: free.get(length, length))
    assert outline is not None
    pairs = zip(outline[0], plan.inputs, strict=True)
    return plan.op.plan([Spec(s, x.dtype, x.device, x.weak) for s, x in pairs], outline[1])


def by_pattern(plan: Plan, purpose: Hashable, make: Callable[[Plan], Made]) -> tuple[Made, Values]:
    """`make` of a plan like this one but with free sizes, and the values that give this one.

    `make` must depend on nothing but its argument and the `purpose`.
    """
    if plan.pattern is None:
        return make(plan), ()
    key, values = plan.pattern
    if (cases := _known.get((key, purpose))) is None:
        if len(_known) >= _MAX_KNOWN:
            _known.clear()
        graph = plan.params.get("graph")
        known = graph.general.symbols if isinstance(graph, Instance) else None
        cases = _known[key, purpose] = Cases(functools.partial(_make_free, make, plan), known)
    try:
        made = cases[values]
    except (ValueError, TypeError, IndexError):  # the message is to have the true sizes
        made = None
    return (make(plan), ()) if made is None else (made, values)


def _make_free(make: Callable[[Plan], Made], first: Plan, sizes: list[Any]) -> Made | None:
    return make(_with_free_sizes(first, sizes)) if any(map(is_free, sizes)) else None
