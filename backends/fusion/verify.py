"""Checks on a lowered program: types, bounds and aliasing. They guard the passes, not the user."""

from __future__ import annotations

from collections.abc import Iterable

from plugrad.backends.fusion.expressions import HALVES, template
from plugrad.backends.fusion.strided import Buffer, View
from plugrad.backends.fusion.tasks import (
    Branch,
    Call,
    Loop,
    MoveRows,
    Product,
    Program,
    Repeat,
    Routine,
    Task,
    dtype_of,
)

_GIVEN = ("input", "constant", "counter")


class MiscompileError(AssertionError):
    """A pass has broken a rule of the lowered program."""


def require(condition: object, rule: str, culprit: object) -> None:
    if not condition:
        raise MiscompileError(f"{rule}: {culprit!r:.400}")


def verify_program(program: Program) -> None:
    written = _verify_block(program.tasks, set(program.inputs))
    require(len(set(program.outputs)) == len(program.outputs), "outputs share a buffer", program)
    for buffer in program.outputs:
        require(buffer in written, "an output is never written", buffer)


def _verify_block(tasks: Iterable[Task], written: set[Buffer]) -> set[Buffer]:
    """Returns the buffers that hold something afterwards."""
    for task in tasks:
        if isinstance(task, Repeat):
            written |= _verify_repeat(task, written)
        elif isinstance(task, Branch):
            _verify_reads([task.flag], written)
            written |= set.intersection(*(_verify_block(arm, set(written)) for arm in task.arms))
        else:
            _verify_reads(task.reads(), written)
            for view in task.writes():
                _verify_bounds(view)
                require(view.buffer.role not in _GIVEN, "a write to a read-only buffer", task)
                written.add(view.buffer)
            _verify_own_rules(task)
    return written


def _verify_reads(views: Iterable[View], written: set[Buffer]) -> None:
    for view in views:
        _verify_bounds(view)
        require(
            view.buffer in written or view.buffer.role in _GIVEN, "a read before any write", view
        )


def _span(view: View) -> tuple[int, int]:
    reaches = [(n - 1) * stride for n, stride in zip(view.shape, view.strides, strict=True)]
    return tuple(view.offset + sum(limit(0, reach) for reach in reaches) for limit in (min, max))  # type: ignore[return-value]


def _verify_bounds(view: View) -> None:
    is_size = view.buffer.role == "counter" and not any(view.strides)
    if view.buffer.role != "input" and not is_size:  # an input's strides may be the caller's own
        first, last = _span(view)
        require(first >= 0 and last < view.buffer.size, "a view leaves its buffer", view)


def _verify_repeat(task: Repeat, written: set[Buffer]) -> set[Buffer]:
    for window, stack in (*task.read_rows, *task.written_rows):
        _verify_bounds(stack)
        fits = stack.shape == (task.length, window.size) and window.dtype == stack.buffer.dtype
        require(fits and not stack.buffer.is_widened, "a window does not fit its stack", stack)
    _verify_reads([rows.stack for rows in task.read_rows], written)
    for buffer in (task.flag, task.position, *(old for old, _ in task.carries)):
        require(buffer is None or buffer in written, "a carry has no first value", buffer)
    inside = _verify_block(task.body, written | {rows.window for rows in task.read_rows})
    for old, new in task.carries:
        require((old.size, old.storage) == (new.size, new.storage), "a carry changes type", old)
        require(old.role == new.role == "swapped" and new in inside, "a carry cannot move", old)
    require(len({new for _, new in task.carries}) == len(task.carries), "carries share", task)
    for window, _ in task.written_rows:
        require(window in inside, "a row is never written", window)
    return {rows.stack.buffer for rows in task.written_rows}


def _verify_own_rules(task: Task) -> None:
    outputs = {view.buffer for view in task.writes()}
    if isinstance(task, Loop):
        _verify_loop(task)
    elif isinstance(task, MoveRows):
        require(task.indices.buffer.dtype == "int64", "indices are not int64", task)
        before, after = task.source.buffer.dtype, task.out.buffer.dtype
        is_wide_total = task.op == "scatter_add" and (before, after) == ("float32", "float64")
        require(is_wide_total or before == after, "rows change dtype", task)
        require(outputs.isdisjoint([task.source.buffer, task.indices.buffer]), "aliased rows", task)
    else:
        require(outputs.isdisjoint(view.buffer for view in task.reads()), "an aliased result", task)
    if isinstance(task, Product):
        out, left, right = task.out.shape, task.left.shape, task.right.shape
        depth = left[len(out) - 1 :]
        fits = out == (*left[: -len(depth)], right[-1]) and right[-1 - len(depth) : -1] == depth
        require(fits and (task.out.strides[-1] == 1 or out[-1] == 1), "shapes differ", task)
        dtypes = {v.buffer.storage for v in (task.out, task.left, task.right)}
        reads_halves = task.precision is not None or task.left.buffer.dtype not in HALVES
        require(len(dtypes - HALVES) == 1 and reads_halves, "dtypes", task)
    elif isinstance(task, Call):
        views = [*task.outputs, *task.inputs]
        require(len({view.shape[: task.rank] for view in views}) == 1, "stacks", task)
        require(not any(view.buffer.is_widened for view in views), "a widened operand", task)
    elif isinstance(task, Routine):
        for view in (*task.inputs, *task.outputs):
            require(view.is_whole and not view.buffer.is_widened, "a routine's operand", view)


def _verify_loop(loop: Loop) -> None:
    for apply in loop.body:
        dtypes = [dtype_of(operand) for operand in apply.operands][apply.op == "where" :]
        require(len(set(dtypes)) == 1 and template(apply.op, dtypes[0]), "operand dtypes", apply)
    for view in (*loop.reads(), *loop.writes()):
        require(view.shape == loop.shape, "a view has another shape than its loop", view)
    for view, value, combine in loop.stores:
        is_widening = combine == "add" and dtype_of(value).kind == view.buffer.dtype.kind
        require(dtype_of(value) == view.buffer.dtype or is_widening, "a store changes dtype", view)
        require(combine or not view.is_broadcast, "a plain store visits an element twice", view)
        for load in loop.reads():
            is_safe = load.buffer is not view.buffer or (load == view and combine is None)
            require(is_safe, "a loop reads what another of its steps writes", load)
