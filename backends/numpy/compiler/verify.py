"""Checks on a schedule and its memory. `backends.fusion.verify` has those on the tasks."""

from __future__ import annotations

import collections
from collections.abc import Iterable, Sequence

import numpy as np

from plugrad.backends.fusion.strided import Buffer
from plugrad.backends.fusion.tasks import Repeat
from plugrad.backends.fusion.verify import require
from plugrad.backends.numpy.compiler.kernels.kernel import Argument
from plugrad.backends.numpy.compiler.memory import IN_ARENA, Layout, steering
from plugrad.backends.numpy.compiler.schedule import Node, Phase, Stage, nodes_in
from plugrad.backends.numpy.compiler.shared import CACHE_LINE


def verify_schedule(nodes: Sequence[Node]) -> None:
    """Kernels agree with their buffers on types, and no two threads can race for an element."""
    for phase in (node for node in nodes_in(nodes) if isinstance(node, Phase)):
        users: dict[Buffer, list[Stage]] = collections.defaultdict(list)
        for stage in phase.stages:
            require(
                stage.threads <= phase.threads, "a stage has more threads than its phase", stage
            )
            for buffer in _verify_stage(stage):
                users[buffer].append(stage)
        for argument in (a for s in phase.stages for k in s.kernels for a in k.writes()):
            require(
                len(users[argument.buffer]) == 1, "stages of one phase share a result", argument
            )


def _verify_stage(stage: Stage) -> Iterable[Buffer]:
    uses: dict[Buffer, list[Argument]] = collections.defaultdict(list)
    for kernel in (*stage.setup, *stage.kernels):
        for argument in kernel.arguments:
            storage = argument.buffer.storage
            require(argument.element == storage, f"a kernel misreads {storage}", argument)
    for kernel in stage.kernels:
        require(kernel.extent % stage.units == 0, "a kernel does not divide into units", kernel)
        for argument in kernel.arguments:
            uses[argument.buffer].append(argument)
            is_private = stage.threads == 1 or argument.thread_stride
            require(argument.combine is None or is_private, "threads share a sum", argument)
    for arguments in uses.values():
        is_passed = len(arguments) > 1 and any(argument.written for argument in arguments)
        is_safe = stage.units == 1 or all(argument.aligned for argument in arguments)
        require(is_safe or not is_passed, "a chunk needs another chunk's data", arguments)
    return uses


def verify_memory(nodes: Sequence[Node], layout: Layout) -> None:
    """Run the schedule on the names of buffers, each loop twice: none may be overwritten in use."""
    owners = np.full(layout.size // CACHE_LINE + 1, -1, np.int32)
    numbers = {buffer: number for number, buffer in enumerate(layout.places)}

    def room(buffer: Buffer) -> np.ndarray:
        start = layout.places[buffer].offset
        require(start + buffer.nbytes <= layout.size, "a buffer leaves the arena", buffer)
        return owners[start // CACHE_LINE : -(-(start + buffer.nbytes) // CACHE_LINE)]

    def use(read: Iterable[Buffer], written: Iterable[Buffer]) -> None:
        shared = [b for b in written if b.role in IN_ARENA and not layout.places[b].per_thread]
        for buffer in shared:
            room(buffer)[:] = numbers[buffer]
        for buffer in (*read, *shared):
            if buffer.role in IN_ARENA and not layout.places[buffer].per_thread:
                require(
                    (room(buffer) == numbers[buffer]).all(), "a live buffer is overwritten", buffer
                )

    def run(nodes: Iterable[Node]) -> None:
        for node in nodes:
            if isinstance(node, Phase):
                kernels = [kernel for stage in node.stages for kernel in stage.kernels]
                read = {a.buffer for kernel in kernels for a in kernel.reads()}
                use(read, {a.buffer for kernel in kernels for a in kernel.writes()})
            elif isinstance(task := node.task, Repeat):
                filled = [
                    *(r.stack.buffer for r in task.written_rows),
                    *(n for _, n in task.carries),
                ]
                use(steering(task), filled)
                for _ in range(2):
                    run(node.blocks[0])
                    use(steering(task), ())
            else:
                use(steering(task), ())
                before = owners.copy()
                run(node.blocks[0])
                first, owners[:] = owners.copy(), before
                run(node.blocks[1])
                owners[owners != first] = -1

    run(nodes)
