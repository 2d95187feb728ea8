"""The scalar form: small tasks, and whole regions of them, as one C function on registers.

The tasks are run here, symbolically. Each element of a small buffer is a C variable or a known
number, so views cost nothing, masks fold away, and a loop's state never touches memory.
"""

from __future__ import annotations

import contextlib
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from plugrad._sizes import is_free
from plugrad.backends.fusion.expressions import (
    C_TYPES,
    TRANSCENDENTAL,
    expression,
    identity_value,
    literal,
    spell,
)
from plugrad.backends.fusion.strided import Buffer, View
from plugrad.backends.fusion.tasks import (
    Apply,
    Branch,
    Call,
    Check,
    Loop,
    MoveRows,
    Product,
    Repeat,
    Routine,
    Task,
    walk,
)
from plugrad.backends.numpy.compiler.kernels.kernel import (
    Argument,
    Kernel,
    Parameters,
    declare_pointers,
)
from plugrad.backends.numpy.compiler.kernels.loops import register_type
from plugrad.backends.numpy.compiler.kernels.routines import CONTROL, routine_call

Scalar: TypeAlias = str | np.generic
"""The name of a C variable, or a number."""
Element: TypeAlias = tuple[Buffer, int]

MAX_ELEMENTS = 64  # of a buffer in registers
_FOLDS = {
    name: getattr(np, name)
    for name in "add bitwise_and bitwise_or equal less less_equal not_equal subtract".split()  # noqa: SIM905
}


def statements(task: Task, max_elements: int = MAX_ELEMENTS) -> float:
    """About how many the task takes in the scalar form: infinity if it is too large for that."""
    if isinstance(task, Repeat):
        if any(is_free(old.size) or old.size > max_elements for old, _ in task.carries):
            return math.inf
    elif not task.blocks and _has_free_sizes(task):
        return math.inf
    if task.blocks:
        return 1 + sum(statements(inner, max_elements) for block in task.blocks for inner in block)
    if isinstance(task, MoveRows):
        is_whole = task.op in ("gather", "scatter_add")
        elements, each = max(task.out.size * is_whole, _rows_of(task).size), 2
    elif isinstance(task, Loop):
        reduced = [view.buffer.size for view, _, combine in task.stores if combine]
        elements = max([math.prod(task.shape), *reduced])
        each = len(task.body) + len(reduced)
    elif isinstance(task, Product):
        elements = max(view.size for view in (task.out, task.left, task.right))
        each = 2 * math.prod(task.left.shape[len(task.out.shape) - 1 :])
    elif isinstance(task, Call):
        return math.inf
    elif isinstance(task, Routine):
        elements = max(view.size for view in (*task.inputs, *task.outputs))
        each = 4
    else:
        return 1
    return elements * each if elements <= max_elements else math.inf


def _has_free_sizes(task: Task) -> bool:
    """In what the scalar form would write out. A table's length is no part of that."""
    views = [*task.reads(), *task.writes()]
    if isinstance(task, MoveRows) and task.op != "scatter_add":
        table = _table_of(task)
        views = [_rows_of(task), task.indices, table._replace(shape=())]
    numbers = (n for view in views for n in (*view.shape, *view.strides, view.offset))
    sums = [view.buffer.size for view in task.writes()] if isinstance(task, Loop | Product) else []
    return any(map(is_free, (*numbers, *sums)))


def scalar_kernel(tasks: Sequence[Task], is_private: Callable[[Buffer], bool]) -> Kernel:
    """`is_private` says that no other task touches a buffer, so that it needs no memory."""
    writer = _Writer(tasks, is_private)
    body, arguments = writer.source(), list(writer.arguments.values())
    lines = [*dict.fromkeys(line for task in walk(tasks) for line in task.lines)]
    label = "scalar loop" if any(isinstance(task, Repeat) for task in walk(tasks)) else "scalars"
    cost = 1 + sum(map(statements, tasks))
    definitions, params = writer.definitions, writer.params.values
    return Kernel(1, arguments, cost, body, definitions, params=params, lines=lines, label=label)


def _rows_of(task: MoveRows) -> View:
    return task.out if task.op == "gather" else task.source


def _table_of(task: MoveRows) -> View:
    return task.source if task.op == "gather" else task.out


def _text(scalar: Scalar) -> str:
    return scalar if isinstance(scalar, str) else literal(scalar.item(), scalar.dtype)


def _elements(buffers: Iterable[Buffer]) -> list[Element]:
    return [(buffer, index) for buffer in dict.fromkeys(buffers) for index in range(buffer.size)]


class _Writer:
    def __init__(self, tasks: Sequence[Task], is_private: Callable[[Buffer], bool]) -> None:
        self._tasks, self._is_private = tasks, is_private
        self.arguments: dict[Buffer, Argument] = {}
        self.params = Parameters()
        self.definitions: list[str] = []
        self._lines: list[str] = []
        self._names = (f"v{number}" for number in itertools.count())
        self._pointers: dict[Buffer, str] = {}
        self._known: dict[Element, Scalar] = {}
        self._computed: dict[str, str] = {}  # by type and expression
        self._indexed: set[Buffer] = set()  # at positions that are not known here
        for task in walk(tasks):
            if isinstance(task, MoveRows):
                self._indexed.add(_table_of(task).buffer)
            elif isinstance(task, Repeat):
                for window, stack in (*task.read_rows, *task.written_rows):
                    self._indexed.update([window, stack.buffer])

    def source(self) -> str:
        written = [view.buffer for task in self._tasks for view in task.writes()]
        read = [view.buffer for task in self._tasks for view in task.reads()]
        shared = [b for b in (*read, *written) if self._in_registers(b) and not self._is_private(b)]
        for buffer, index in _elements(shared):
            self._known[buffer, index] = self._define(buffer.dtype, self._address(buffer, index))
        control = self._pointer(CONTROL)
        self._lines.append(
            f"Control *control = (Control *){control}; int64_t fuel = control->fuel;"
        )
        self._run(self._tasks)
        for buffer, index in _elements(b for b in shared if b in written):
            self._lines.append(
                f"{self._address(buffer, index)} = {_text(self._known[buffer, index])};"
            )
        if any(isinstance(task, Repeat) for task in walk(self._tasks)):
            self._lines.append("control->fuel = fuel;")
        for buffer in self.arguments.keys() & written:
            self.arguments[buffer].written = True
        pointers = declare_pointers(list(self.arguments.values()))
        return "\n".join([*pointers, *self.params.declarations, *self._lines])

    # Elements

    def _in_registers(self, buffer: Buffer) -> bool:
        is_number = buffer.role in ("constant", "counter")
        is_small = not is_free(buffer.size) and buffer.size <= MAX_ELEMENTS
        return is_small and buffer not in self._indexed and not is_number

    def _pointer(self, buffer: Buffer) -> str:
        if buffer not in self._pointers:
            self._pointers[buffer] = f"a{len(self.arguments)}"
            self.arguments[buffer] = Argument(buffer, aligned=buffer is not CONTROL)
        return self._pointers[buffer]

    def _address(self, buffer: Buffer, index: int | str) -> str:
        return f"{self._pointer(buffer)}[{index}]"

    def _define(self, dtype: np.dtype[Any], text: str) -> str:
        name = next(self._names)
        self._lines.append(f"const {register_type(dtype)} {name} = {text};")
        return name

    def _load(self, view: View) -> list[Scalar]:
        buffer, positions = view.buffer, view.positions()
        if buffer.contents is not None:
            return [buffer.contents[index] for index in positions]
        if buffer.role == "counter":
            return list(map(np.int64, positions))
        if self._in_registers(buffer):
            return [self._known.get((buffer, index), buffer.dtype.type(0)) for index in positions]
        loaded = {
            i: self._define(buffer.dtype, self._address(buffer, i))
            for i in dict.fromkeys(positions)
        }
        return [loaded[index] for index in positions]

    def _store(self, buffer: Buffer, values: Iterable[tuple[int, Scalar]]) -> None:
        for index, value in values:
            if self._in_registers(buffer):
                self._known[buffer, index] = value
            else:
                self._lines.append(f"{self._address(buffer, index)} = {_text(value)};")

    def _compute(self, apply: Apply, operands: Sequence[Scalar]) -> Scalar:
        first, is_known = operands[0], not any(isinstance(x, str) for x in operands)
        if not isinstance(first, str):
            if apply.op == "where":
                return operands[1] if first else operands[2]
            if apply.op == "masked_multiply" and first == 0:
                return apply.dtype.type(0)
        if is_known and apply.op in _FOLDS:
            with np.errstate(all="ignore"):
                folded: np.generic = _FOLDS[apply.op](*operands)
            return folded
        text = expression(apply, list(map(_text, operands)))
        # One at a time, the C library's functions are the quicker. It has no sigmoid.
        if apply.op == "sigmoid":
            grown = spell("exp", apply.dtype, [f"-({_text(operands[0])})"])
            text = f"1 / (1 + __builtin_{grown})"
        elif apply.op in TRANSCENDENTAL and apply.dtype.kind == "f":
            text = f"__builtin_{text}"
        key = f"{apply.dtype} {text}"
        if key not in self._computed:
            self._computed[key] = self._define(apply.dtype, text)
        return self._computed[key]

    def _combine(self, op: str, like: View, x: Scalar, y: Scalar) -> Scalar:
        return self._compute(Apply(op, (like, like), like.buffer.dtype, {}), [x, y])

    def _reduce(self, op: str, view: View, terms: Iterable[Scalar]) -> None:
        totals: dict[int, Scalar] = {}
        for index, term in zip(view.positions(), terms, strict=True):
            totals[index] = (
                self._combine(op, view, totals[index], term) if index in totals else term
            )
        identity = view.buffer.dtype.type(identity_value(op, view.buffer.dtype))
        self._store(view.buffer, [(i, totals.get(i, identity)) for i in range(view.buffer.size)])

    # Tasks

    def _run(self, tasks: Iterable[Task]) -> None:
        for task in tasks:
            match task:
                case Loop():
                    self._loop(task)
                case Product():
                    self._product(task)
                case MoveRows():
                    self._move_rows(task)
                case Routine():
                    self._routine(task)
                case Check():
                    failed = _text(self._load(task.failed)[0])
                    self._lines.append(
                        f"if ({failed}) {{ pg_fail(control, {task.code}); return; }}"
                    )
                case Repeat():
                    self._repeat(task)
                case Branch():
                    self._branch(task)

    def _loop(self, loop: Loop) -> None:
        values: dict[Apply | View, list[Scalar]] = {
            v: self._load(v) for v in dict.fromkeys(loop.reads())
        }
        for apply in loop.body:
            columns = zip(*(values[operand] for operand in apply.operands), strict=True)
            values[apply] = [self._compute(apply, operands) for operands in columns]
        for view, value, combine in loop.stores:
            if combine is None:
                self._store(view.buffer, zip(view.positions(), values[value], strict=True))
            else:
                self._reduce(combine, view, values[value])

    def _product(self, task: Product) -> None:
        out, left, right = task.spread()
        pairs = zip(self._load(left), self._load(right), strict=True)
        self._reduce("add", out, [self._combine("multiply", out, x, y) for x, y in pairs])

    def _move_rows(self, task: MoveRows) -> None:
        rows, table, axis = _rows_of(task), _table_of(task), task.axis
        if task.op == "scatter_add":
            zero = table.buffer.dtype.type(0)
            self._store(table.buffer, [(index, zero) for index in range(table.buffer.size)])
        only_axis = tuple(int(n == axis) for n in range(len(rows.shape)))
        indices = self._load(task.indices._replace(shape=rows.shape, strides=only_axis))
        other_axes = tuple(0 if n == axis else stride for n, stride in enumerate(table.strides))
        starts = table._replace(shape=rows.shape, strides=other_axes).positions()
        stride, dtype = self.params.integer(table.strides[axis]), table.buffer.dtype
        places = [
            self._address(table.buffer, f"{start} + {_text(index)} * {stride}")
            for start, index in zip(starts, indices, strict=True)
        ]
        if task.op == "gather":
            gathered = [self._define(dtype, place) for place in places]
            self._store(rows.buffer, zip(rows.positions(), gathered, strict=True))
            return
        for place, value in zip(places, self._load(rows), strict=True):
            if task.op != "scatter":
                value = self._combine("add", table, self._define(dtype, place), value)
            self._lines.append(f"{place} = {_text(value)};")

    def _routine(self, task: Routine) -> None:
        views, arrays = [*task.inputs, *task.outputs], []
        for view in views:
            contents = ", ".join(map(_text, self._load(view))) if view in task.inputs else "0"
            arrays.append(next(self._names))
            self._lines.append(
                f"{C_TYPES[view.buffer.dtype]} {arrays[-1]}[{view.size}] = {{{contents}}};"
            )
        for row in range(views[0].shape[0]):
            rows = [f"{array} + {row * v.shape[1]}" for array, v in zip(arrays, views, strict=True)]
            call, definitions = routine_call(task, rows, self.params)
            self._lines.append(call)
            self.definitions.append(definitions)
        for array, view in zip(arrays[len(task.inputs) :], task.outputs, strict=True):
            self._store(view.buffer, [(index, f"{array}[{index}]") for index in range(view.size)])

    # Regions

    def _variables(self, elements: Iterable[Element]) -> dict[Element, str]:
        """A variable for each element that a region may change."""
        variables = {element: next(self._names) for element in elements}
        for (buffer, index), name in variables.items():
            first = _text(self._known.get((buffer, index), buffer.dtype.type(0)))
            self._lines.append(f"{register_type(buffer.dtype)} {name} = {first};")
        return variables

    def _read_back(self, variables: dict[Element, str]) -> None:
        for element, name in variables.items():
            self._known[element] = self._define(element[0].dtype, name)

    @contextlib.contextmanager
    def _scope(self, variables: dict[Element, str]) -> Iterator[None]:
        """What a block of C defines is gone when it ends, but for what goes into `variables`."""
        known, computed = dict(self._known), dict(self._computed)
        yield
        for element, name in variables.items():
            self._lines.append(f"{name} = {_text(self._known[element])};")
        self._known, self._computed = known, computed

    def _repeat(self, task: Repeat) -> None:
        changed = _elements(v.buffer for v in task.writes() if self._in_registers(v.buffer))
        variables = self._variables(element for element in changed if element in self._known)
        step, row = next(self._names), next(self._names)
        length = self.params.add("int64_t", "", task.length or 0)
        within = "" if task.length is None else f"{step} < {length}"
        self._lines.append(f"for (int64_t {step} = 0; {within}; {step}++) {{")
        with self._scope(variables):
            self._read_back(variables)
            position = f"{length} - 1 - {step}" if task.reverse else step
            if task.flag is not None:
                self._lines.append(f"if (!{_text(self._load(View.of(task.flag, ()))[0])}) break;")
            if task.position is not None:
                position = _text(self._load(View.of(task.position, ()))[0])
                self._lines.append(f"if ((uint64_t){position} >= (uint64_t){length}) break;")
            self._lines.append(f"const int64_t {row} = {position};")
            for window, stack in (*task.read_rows, *task.written_rows):
                first, pitch = map(self.params.literal, (stack.offset, stack.strides[0]))
                kind, start = C_TYPES[window.dtype], f"{first} + {row} * {pitch}"
                address = f"({kind} *)&{self._address(stack.buffer, start)}"
                self._pointers[window] = next(self._names)
                self._lines.append(f"{kind} *{self._pointers[window]} = {address};")
            self._run(task.body)
            following = [self._load(View.of(new, (new.size,))) for _, new in task.carries]
            for (old, _), values in zip(task.carries, following, strict=True):
                self._store(old, enumerate(values))
        cycles = 1 + round(sum(map(statements, task.body)))
        self._lines.append(
            f"if ((fuel -= {cycles}) < 0 && (fuel = FUEL, pg_must_stop(control))) return;"
        )
        self._lines.append("}")
        self._read_back(variables)

    def _branch(self, task: Branch) -> None:
        by_arm = [{view.buffer for inner in arm for view in inner.writes()} for arm in task.arms]
        changed = _elements(v.buffer for v in task.writes() if self._in_registers(v.buffer))
        variables = self._variables(
            element
            for element in changed
            if element in self._known or all(element[0] in arm for arm in by_arm)
        )
        self._read_back(variables)
        flag = _text(self._load(task.flag)[0])
        for header, arm in zip([f"if (!{flag}) {{", "else {"], task.arms, strict=True):
            self._lines.append(header)
            with self._scope(variables):
                self._run(arm)
            self._lines.append("}")
        self._read_back(variables)
