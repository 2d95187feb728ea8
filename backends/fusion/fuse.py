"""Merging loops that walk the same elements in the same order."""

from __future__ import annotations

import collections
import math
from collections.abc import Iterator, Sequence

from plugrad.backends.fusion.cluster import cluster
from plugrad.backends.fusion.expressions import TRANSCENDENTAL
from plugrad.backends.fusion.strided import Buffer, View, shape_from_cuts
from plugrad.backends.fusion.tasks import Apply, Loop, Program, Store, Task, runs_of
from plugrad.backends.fusion.verify import MiscompileError

# Compilers take more than linear time over a long loop body. Cutting a long chain into pieces
# also makes its repeats identical, so that they compile once.
MAX_PATH = 96
MAX_WEIGHT = 400
TRANSCENDENTAL_WEIGHT = 16
REDUCTION_WEIGHT = 32  # each takes 4 KiB of a stack that may be small


def fuse_loops(program: Program) -> Program:
    """Fuse the loops of a freshly lowered program, and give each its simplest shape."""
    return program._replace(tasks=_fuse_block(program.tasks))


def _fuse_block(tasks: Sequence[Task]) -> list[Task]:
    writers = collections.Counter(view.buffer for task in tasks for view in task.writes())

    def joins(producer: Task, consumer: Task, buffer: Buffer) -> bool:
        if not isinstance(producer, Loop) or not isinstance(consumer, Loop) or writers[buffer] > 1:
            return False
        store = producer.stores[0]
        loads = [view for view in consumer.reads() if view.buffer is buffer]
        return store.combine is None and all(view.is_whole for view in (store.view, *loads))

    groups: list[list[Task]] = []
    for run in runs_of(tasks):
        if isinstance(run, list):
            clusters = cluster(run, joins, _is_scalar, _weight, MAX_PATH)
            groups += [part for group in clusters for part in _split(group)]
        else:
            for block in run.blocks:
                block[:] = _fuse_block(block)
            groups.append([run])
    readers: dict[Buffer, set[int]] = collections.defaultdict(set)
    for number, group in enumerate(groups):
        for task in group:
            for view in task.reads():
                readers[view.buffer].add(number)
    fused: list[Task] = []
    for number, group in enumerate(groups):
        loops = [task for task in group if isinstance(task, Loop)]
        written = [view.buffer for loop in loops for view in loop.writes()]
        registers = {
            buffer
            for buffer in written
            if buffer.role == "temporary" and readers[buffer] == {number} and writers[buffer] == 1
        }
        fused += [_merge(loops, registers)] if loops else group
    return fused


def _is_scalar(task: Task) -> bool:
    return isinstance(task, Loop) and math.prod(task.shape) == 1


def _weight(task: Task) -> int:
    if not isinstance(task, Loop):
        return 0
    return sum(TRANSCENDENTAL_WEIGHT if apply.op in TRANSCENDENTAL else 1 for apply in task.body)


def _cuts(task: Task) -> set[int]:
    assert isinstance(task, Loop)
    views = (*task.reads(), *task.writes())
    for view in views:  # comparing them also has free lengths spelled alike
        if view.shape != task.shape:
            raise MiscompileError(f"a view has another shape than its loop: {view!r:.400}")
    return set().union(*map(View.cuts, views))


def _split(group: Sequence[Task]) -> Iterator[list[Task]]:
    """Cut a group where it grows too long, or where its views stop sharing a loop shape."""
    if len(group) == 1:
        yield list(group)
        return
    part, cuts, weight = [group[0]], _cuts(group[0]), _weight(group[0])
    for task in group[1:]:
        assert isinstance(task, Loop)
        own = _cuts(task)
        if weight > MAX_WEIGHT or shape_from_cuts(math.prod(task.shape), cuts | own) is None:
            yield part
            part, cuts, weight = [], set(), 0
        part.append(task)
        cuts, weight = cuts | own, weight + _weight(task)
        weight += REDUCTION_WEIGHT * (task.stores[0].combine is not None)
    yield part


def _merge(loops: Sequence[Loop], registers: set[Buffer]) -> Loop:
    shape = shape_from_cuts(math.prod(loops[0].shape), set().union(*map(_cuts, loops)))
    assert shape is not None
    merged = Loop(
        shape, [], [], lines=[*dict.fromkeys(line for loop in loops for line in loop.lines)]
    )
    computed: dict[Buffer, Apply | View] = {}

    def reshaped(view: View) -> View:
        result = view.reshape(shape)
        assert result is not None
        return result

    def resolve(value: Apply | View) -> Apply | View:
        if isinstance(value, View):
            return computed.get(value.buffer) or reshaped(value)
        apply = Apply(value.op, tuple(map(resolve, value.operands)), value.dtype, value.params)
        merged.body.append(apply)
        return apply

    for loop in loops:
        for view, value, combine in loop.stores:
            computed[view.buffer] = result = resolve(value)
            if view.buffer not in registers:
                merged.stores.append(Store(reshaped(view), result, combine))
    return merged
