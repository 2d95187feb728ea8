"""The calls that a graph would get wrong, although the guards of its trace hold."""

from __future__ import annotations

import enum
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from plugrad.engine import context
from plugrad.engine.aliasing.copies import origin_of
from plugrad.engine.aliasing.views import View, has_views, path_of, root_of
from plugrad.engine.host import is_torch_tensor
from plugrad.functions.tensor.tensor import Tensor
from plugrad.transforms.jit.arguments import Arguments
from plugrad.transforms.jit.capture import Capture
from plugrad.transforms.trees import is_mutable_array


class Obstacle(enum.Enum):
    """Each makes the call a plain one. The value is the reason, where the user can act on it."""

    INHERENT = ""
    TENSORS = "it writes to elements that it also reaches by another tensor"
    OBJECTS = "it changes an array, a list or a dict that it reaches in two ways"


def may_have_obstacle(capture: Capture) -> bool:
    """Whether a call without views, under no transform, can have one."""
    changes = capture.rebound or capture.written_arguments or capture.outcome.changes_containers
    return bool(changes or capture.has_hooks or capture.links_new_leaves or capture.may_alias_grads)


def obstacle(capture: Capture, call: Arguments, arguments: Sequence[Tensor]) -> Obstacle | None:
    now = context.current()
    if (
        (capture.has_hooks and (capture.is_taped or now.scope is not context.ROOT))
        or (capture.draws and now.vmaps)
        or capture.links_new_leaves  # they are no inputs, so no gradient would reach them
        or (capture.may_alias_grads and _reaches_a_grad_twice(capture, arguments))
        or (capture.rebound and _parts_views(capture, call))
    ):
        return Obstacle.INHERENT
    written = [call.dynamic[number] for number in capture.written_arguments]
    if any(isinstance(x, Tensor) and _needs_more_than_elements(x) for x in written):
        return Obstacle.INHERENT
    if call.has_views and capture.minds_aliasing:
        if _makes_a_view_a_leaf(capture, call):
            return Obstacle.INHERENT
        if _are_tangled(capture, call, written):
            return Obstacle.TENSORS
    if any(is_mutable_array(x) and _is_shared(x, capture, call) for x in written):
        return Obstacle.OBJECTS
    if capture.outcome.changes_containers:
        ids = list(map(id, call.containers()))
        if len(set(ids) - capture.guards.holder_ids) < len(ids):
            return Obstacle.OBJECTS
    return None


def _reaches_a_grad_twice(capture: Capture, arguments: Sequence[Tensor]) -> bool:
    """Whether a `.grad` that it reads is also an argument, closed over or another `.grad`."""
    known = [*arguments, *capture.cells]
    grads = [id(known[number]._grad) for number, spec in capture.grads_seen if spec is not None]
    return len({*grads}.difference(map(id, known))) < len(grads)


def _parts_views(capture: Capture, call: Arguments) -> bool:
    """Whether it gives other data to a view, or to a tensor whose views must keep the old."""
    known = [*call.dynamic, *capture.cells]
    tensors = (known[number] for number in capture.rebound)
    return any(not isinstance(x, Tensor) or type(x._scope) is View or has_views(x) for x in tensors)


def _needs_more_than_elements(tensor: Tensor) -> bool:
    """Whether a write to it goes on to a model or to what it was copied from, or is refused."""
    root, path = path_of(tensor)
    return path.is_read_only or ((origin := origin_of(root)) is not None and origin.is_live())


def _makes_a_view_a_leaf(capture: Capture, call: Arguments) -> bool:
    leaves = (sink.target for sink in capture.wiring.sinks if sink.history == "leaf")
    numbers = [x.cell for x in leaves if x is not None and x.cell < capture.wiring.arity]
    return any(type(getattr(call.dynamic[number], "_scope", None)) is View for number in numbers)


def _are_tangled(capture: Capture, call: Arguments, written: Sequence[Any]) -> bool:
    """Whether a write through one tensor would be missed by another that the graph reads."""
    tensors = {id(x): x for x in call.dynamic if isinstance(x, Tensor)}
    changed = set(map(id, written))
    grads = (
        {id(x._grad) for x in (*tensors.values(), *capture.cells)}
        if capture.may_alias_grads
        else ()
    )
    for key, tensor in tensors.items():
        if type(tensor._scope) is View:
            root = id(root_of(tensor))
            is_written = key in changed or root in capture.written_ids
            if (
                key in capture.cell_ids
                or root in grads
                or (is_written and root in capture.cell_ids)
            ):
                return True
    for key, other in itertools.product(changed & tensors.keys(), tensors):
        (base, path), (other_base, other_path) = path_of(tensors[key]), path_of(tensors[other])
        if key != other and base is other_base and path.overlaps(other_path):
            return True
    return False


def _is_shared(array: Any, capture: Capture, call: Arguments) -> bool:
    """Whether it cannot be written to, or overlaps another array that the call reads."""
    if isinstance(array, np.ndarray) and not array.flags.writeable:
        return True
    others = [*filter(is_mutable_array, call.dynamic), *capture.guards.arrays()]
    others += [value.data for value in capture.borrowed]
    return sum(_overlap(array, other) for other in others) > 1


def _overlap(first: Any, second: Any) -> bool:
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return bool(np.shares_memory(first, second))
    if is_torch_tensor(first) and is_torch_tensor(second):
        return bool(first.untyped_storage().data_ptr() == second.untyped_storage().data_ptr())
    return first is second
