"""A lowered program as text."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from plugrad.backends.fusion.strided import Buffer, View
from plugrad.backends.fusion.tasks import Apply, Branch, Loop, Program, Repeat, Task


def listing(program: Program) -> str:
    names: dict[Any, str] = {}

    def show(item: Apply | View | Buffer) -> str:
        if isinstance(item, Apply):
            return names.setdefault(item, f"r{len(names)}")
        if isinstance(item, Buffer):
            return names.setdefault(item, f"{item.role}{len(names)}")
        if item.buffer.contents is not None and item.buffer.size == 1:
            return str(item.buffer.contents.item())
        return f"{show(item.buffer)}[{item.offset!r} + {item.strides}]"

    def indented(tasks: Iterable[Task]) -> Iterator[str]:
        return (f"  {line}" for task in tasks for line in lines(task))

    def lines(task: Task) -> Iterator[str]:
        if isinstance(task, Loop):
            yield f"loop {task.shape}:"
            for apply in task.body:
                yield f"  {show(apply)} = {apply.op}({', '.join(map(show, apply.operands))})"
            for view, value, combine in task.stores:
                yield f"  {show(view)} {combine or ''}= {show(value)}"
        elif isinstance(task, Repeat):
            yield f"repeat {task.length!r}" + (f" while {show(task.flag)}:" if task.flag else ":")
            for window, stack in (*task.read_rows, *task.written_rows):
                yield f"  {show(window)} is a row of {show(stack.buffer)}"
            yield from indented(task.body)
            yield from (f"  {show(old)} becomes {show(new)}" for old, new in task.carries)
        elif isinstance(task, Branch):
            for header, arm in zip([f"unless {show(task.flag)}:", "else:"], task.arms, strict=True):
                yield from (header, *indented(arm))
        else:
            name = getattr(task, "op", getattr(task, "name", type(task).__name__.lower()))
            operands = ", ".join(f"{show(view)} {view.shape}" for view in task.reads())
            yield f"{', '.join(map(show, task.writes())) or '_'} = {name}({operands})"

    return "\n".join(line for task in program.tasks for line in lines(task))
