"""Letting a result take the place of the input that it replaces, as an optimizer's update does."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Mapping
from typing import Any

from plugrad.backends.fusion.strided import Buffer, View
from plugrad.backends.fusion.tasks import Apply, Fence, Loop, Program, Store, Task


def overwrite_inputs(program: Program, replaces: Mapping[int, int]) -> Program:
    """Write each of these outputs over its input, if the loop that makes it reads that last.

    The program is fused, has no regions, and can fail only before its last fence.
    """
    writers, readers = collections.defaultdict(list), collections.defaultdict(list)
    for index, task in enumerate(program.tasks):
        for view in task.writes():
            writers[view.buffer].append((index, view))
        for view in task.reads():
            readers[view.buffer].append((index, view))

    fence = max(index for index, task in enumerate(program.tasks) if isinstance(task, Fence))
    renamed: dict[Buffer, Buffer] = {}
    for output, position in replaces.items():
        new, old = program.outputs[output], program.inputs[position]
        if old.role != "input" or (old.size, old.dtype) != (new.size, new.dtype):
            continue
        (index, written), *others = writers[new]
        loop = program.tasks[index]
        if others or index < fence or not isinstance(loop, Loop):
            continue
        is_plain = all(combine is None for view, _, combine in loop.stores if view == written)
        late = {(when, view) for when, view in readers[old] if when >= index}
        if is_plain and late <= {(index, written._replace(buffer=old))}:
            renamed[new], old.role = old, "output"

    tasks = list(program.tasks)
    for index in {index for new in renamed for index, _ in (*writers[new], *readers[new])}:
        tasks[index] = _renaming(renamed)(tasks[index])
    return program._replace(tasks=tasks, outputs=[renamed.get(b, b) for b in program.outputs])


def _renaming(renamed: Mapping[Buffer, Buffer]) -> Any:
    """A function that copies a task, or a part of one, onto other buffers."""
    copies: dict[Any, Any] = {}

    def copy(item: Any) -> Any:
        if isinstance(item, View):
            return item._replace(buffer=renamed.get(item.buffer, item.buffer))
        if isinstance(item, Store):
            return Store(*map(copy, item))
        if isinstance(item, Apply):
            if item not in copies:
                copies[item] = Apply(
                    item.op, tuple(map(copy, item.operands)), item.dtype, item.params
                )
            return copies[item]
        if isinstance(item, Task):
            return dataclasses.replace(item, **{name: copy(x) for name, x in vars(item).items()})
        return list(map(copy, item)) if isinstance(item, list) else item

    return copy
