"""Taking the preparation of weights out of a program, where they stay the same from call to call.

That is their packing, and any rounding, transposing or transforming that comes before it.
"""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Sequence

from plugrad._sizes import is_free, typical
from plugrad.backends.fusion.expressions import BFLOAT16
from plugrad.backends.fusion.lower import VIEW_OPS
from plugrad.backends.fusion.strided import Buffer
from plugrad.backends.fusion.tasks import Call, Loop, Product, Program, Task
from plugrad.backends.numpy.compiler.lowering import rounding
from plugrad.extend import Equation, Graph, Var

MAX_BYTES = 128 * 2**20  # of one program's weights. A larger model is not held twice
_FEWEST = 512  # elements
_MOST_USES = 200  # of the average weight in a call. With more, packing takes little of the time
_MAX_TASKS = 8  # in a preparation. The search from an activation stops there
_WITH_WEIGHTS = ("matmul", "convolution", "convolution_input_grad")


def steady_inputs(graph: Graph) -> list[int]:
    """The positions of the weights whose prepared form is worth keeping."""
    origins = {var: var for var in graph.inputs if var.holder and not var.spec.symbols}
    rounded: dict[Var, bool] = {}
    multiplications = 0.0
    for equation in graph.equations if origins else ():
        name, inputs = equation.op.name, equation.inputs
        if inputs and inputs[0] in origins and name in (*VIEW_OPS, "astype"):
            origins[equation.outputs[0]] = origins[inputs[0]]
        elif name.removeprefix(rounding.PREFIX) in _WITH_WEIGHTS and inputs[1] in origins:
            is_rounded = name.startswith(rounding.PREFIX) and rounding.has_paired_dots()
            if (weight := origins[inputs[1]]).spec.size >= _FEWEST:
                rounded[weight] = is_rounded and equation.params["precision"] == BFLOAT16
                multiplications += weight.spec.size * _rows_of(equation)
    pays = sum(var.spec.nbytes for var in rounded) <= MAX_BYTES
    pays &= multiplications <= _MOST_USES * sum(var.spec.size for var in rounded)
    # Without a narrow copy, `autocast` would read as many bytes as float32 does.
    return [n for n, var in enumerate(graph.inputs) if var in rounded and (pays or rounded[var])]


def _rows_of(product: Equation) -> float:
    """How many rows or pixels meet the weight."""
    result = product.outputs[0].spec
    width = result.shape[-1 if product.op.name.endswith("matmul") else 1]
    return typical(result.size) / max(1, typical(width))


@dataclasses.dataclass
class Preparation:
    """`tasks` make the `buffers` from nothing but one steady input, which is among those."""

    tasks: list[Task]
    buffers: set[Buffer]


def separate(program: Program) -> tuple[Program, dict[Buffer, Preparation]]:
    """The rest of `program`, and the preparation of each steady input."""
    found = {buffer: Preparation([], {buffer}) for buffer in program.inputs if buffer.is_steady}
    if not found:
        return program, {}
    writers: dict[Buffer, list[Task]] = collections.defaultdict(list)
    for task in program.tasks:
        for view in task.writes():
            writers[view.buffer].append(task)
    owners: dict[Task, Buffer] = {}
    for task in program.tasks:
        for weight in _weights_of(task):
            tasks, buffers = _leading_to(weight, writers)
            sources = [buffer for buffer in buffers if buffer.role != "temporary"]
            if len(sources) == 1:
                owners.update(dict.fromkeys(tasks, sources[0]))
                found[sources[0]].buffers |= buffers
    for task in program.tasks:
        if task in owners:
            found[owners[task]].tasks.append(task)
    return program._replace(tasks=[task for task in program.tasks if task not in owners]), found


def _weights_of(task: Task) -> Sequence[Buffer]:
    if isinstance(task, Product):
        return [task.right.buffer]
    return [view.buffer for view in task.inputs] if isinstance(task, Call) else []


def _leading_to(result: Buffer, writers: dict[Buffer, list[Task]]) -> tuple[set[Task], set[Buffer]]:
    """The tasks that make `result` and all their buffers, or none unless they only rearrange."""
    tasks: set[Task] = set()
    buffers: set[Buffer] = set()
    waiting = [result]
    while waiting:
        if (buffer := waiting.pop()) in buffers or buffer.role in ("constant", "counter"):
            continue
        if (
            is_free(buffer.size)
            or len(tasks) > _MAX_TASKS
            or not (buffer.is_steady or buffer.role == "temporary")
        ):
            return set(), set()
        buffers.add(buffer)
        for task in writers[buffer]:
            views = [*task.reads(), *task.writes()]
            is_sized = any(
                is_free(n) for view in views for n in (*view.shape, *view.strides, view.offset)
            )
            if (
                type(task) not in (Loop, Call)
                or is_sized
                or any(v.buffer.role == "counter" for v in views)
            ):
                return set(), set()
            tasks.add(task)
            waiting += [view.buffer for view in views]
    return tasks, buffers
