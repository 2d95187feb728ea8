"""The ops that take a part of an array, how to put that part back, and where it would lie."""

from __future__ import annotations

import math
import types
from collections.abc import Callable, Hashable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from plugrad.engine.catalog import OPS, PLAN_CACHES
from plugrad.engine.context import current
from plugrad.engine.dispatch import bind
from plugrad.engine.forking import cached_property
from plugrad.engine.recency import expire_with
from plugrad.engine.sizes.asking import divides, same
from plugrad.engine.value import Implicit, Value

if TYPE_CHECKING:
    from plugrad.engine.graph.substitution import Substitution
    from plugrad.engine.plan import Params
    from plugrad.engine.spec import Shape, Spec

_MAX_KNOWN = 4096

known: dict[Hashable, Cut] = {}
"""By the spec of the whole and the arguments that ask for the cut, so those are parsed once."""
PLAN_CACHES.append(known)


class Step(NamedTuple):
    """An op by its name. Only `gather` has a second operand."""

    op: str
    params: Params = ()
    operands: tuple[Value, ...] = ()
    spacing: tuple[int, ...] = ()  # of the rows that it gathers, along each of their axes, if even

    def __call__(self, *values: Value) -> Value:
        return bind(OPS[self.op], (*values, *self.operands), self.params)[0]

    @property
    def argument(self) -> Any:
        return self.params[0][1]


def sliced(window: tuple[tuple[int, int, int], ...]) -> Step:
    return Step("slice", (("window", window),))


def reshaped(shape: tuple[int, ...]) -> Step:
    return Step("reshape", (("shape", shape),))


def transposed(axes: Iterable[int]) -> Step:
    return Step("transpose", (("axes", tuple(axes)),))


MATERIALIZE = Step("materialize")


class Layout(NamedTuple):
    """Where NumPy would keep a part of a row-major array. `offset` is None if it is traced."""

    offset: int | None
    strides: tuple[int, ...]


class Cut:
    """Steps that lead from arrays of the spec `whole` to a part of them, of `spec`."""

    def __init__(self, whole: Spec, steps: Iterable[Step] = ()) -> None:
        self.whole = self.spec = whole
        self.steps: list[Step] = []
        self._plans = []
        for step in steps:
            operands = [self.spec.like(), *(value.spec for value in step.operands)]
            plan = OPS[step.op].plan(operands, step.params)
            if not _changes_nothing(step, self.spec, plan.outputs[0]):
                self.steps.append(step)
                self._plans.append(plan)
                self.spec = plan.outputs[0]
        names = {step.op for step in self.steps}
        self.is_part = not names.isdisjoint(("slice", "real", "imag"))
        self.is_read_only = "broadcast_to" in names
        self.is_fixed = "gather" not in names
        self.blank = Value(None, self.spec)

    @cached_property
    def on_arrays(self) -> Callable[[Any], Any]:
        """A fixed cut as a function of the backend's arrays."""
        kernels = [plan.kernel for plan in self._plans]

        def take(array: Any) -> Any:
            for kernel in kernels:
                array = kernel(array)
            return array

        if len(kernels) == 2:  # as for an int among the indices
            first, second = kernels
            return lambda array: second(first(array))
        return kernels[0] if len(kernels) == 1 else take

    def take(self, whole: Value) -> Value:
        is_untracked = whole.node is None and whole.level is None
        if (
            is_untracked
            and self.is_fixed
            and current().is_plain
            and not isinstance(whole, Implicit)
        ):
            part = object.__new__(Value)  # quicker than its `__init__`
            part.data, part.spec = self.on_arrays(whole.data), self.spec
            part.node = part.level = None
            return part
        # Even the whole gets a node of its own, to which hooks can be added.
        for step in self.steps or [Step("identity")]:
            whole = step(whole)
        return whole

    def put(self, whole: Value, part: Value) -> Value:
        """`whole`, with `part` in place of what `take` gives."""
        wholes = [whole]
        for step in self.steps[:-1]:
            wholes.append(step(wholes[-1]))
        for step, outer in zip(reversed(self.steps), reversed(wholes), strict=False):
            part = _put(step, outer, part)
        return part

    def then(self, other: Cut) -> Cut:
        """This cut, and `other` of its result."""
        if not self.steps or not other.steps:
            return self if self.steps else other
        if (joined := known.get((self, other))) is None:
            steps = [*self.steps[:-1], *_merged(self.steps[-1], other.steps[0]), *other.steps[1:]]
            joined = Cut(self.whole, steps)
            if joined.is_fixed:
                _remember((self, other), joined)
        return joined

    @cached_property
    def copying(self) -> Cut:
        """The same, to an array that does not keep the whole alive."""
        return Cut(self.whole, [*self.steps, MATERIALIZE]) if self.is_part else self

    @cached_property
    def layout(self) -> Layout | None:
        """None if no strides could describe the part, so that NumPy would copy it."""
        layout: Layout | None = Layout(0, _row_major(self.whole))
        for step, plan in zip(self.steps, self._plans, strict=True):
            layout = layout and located(step, plan.inputs[0], plan.outputs[0], layout)
        return layout

    @property
    def is_contiguous(self) -> bool:
        if self.layout is None:
            return False
        axes = zip(self.spec.shape, self.layout.strides, _row_major(self.spec), strict=True)
        return not self.spec.size or all(n == 1 or given == dense for n, given, dense in axes)

    def substituted(self, substitute: Substitution) -> Cut:
        steps = [step._replace(params=substitute(step.params)) for step in self.steps]
        return Cut(substitute(self.whole), steps)

    def overlaps(self, other: Cut) -> bool:
        """Whether two cuts of one array may have an element in common."""
        first, second = self.layout, other.layout
        if first is None or second is None or first.offset is None or second.offset is None:
            return True
        if self.whole.symbols or other.spec.symbols or self.spec.symbols:
            return True
        return bool(np.shares_memory(_outline(self.spec, first), _outline(other.spec, second)))


def remember(key: Hashable, whole: Spec, steps: Iterable[Step]) -> Cut:
    """A new cut, which `known` will have under `key`."""
    return _remember(key, Cut(whole, steps))


def _remember(key: Hashable, cut: Cut) -> Cut:
    if len(known) >= _MAX_KNOWN:
        known.clear()
    expire_with(cut.whole if cut.whole.ndim else cut.spec, known, key)
    known[key] = cut
    return cut


def all_of(whole: Spec) -> Cut:
    return known.get(whole) or remember(whole, whole, ())


def _changes_nothing(step: Step, before: Spec, after: Spec) -> bool:
    if step.op == "transpose":
        return bool(step.argument == tuple(range(before.ndim)))
    if step.op == "slice" and any(stride < 0 for _, _, stride in step.argument):
        return False
    return step.op in ("slice", "reshape", "broadcast_to") and same(before.shape, after.shape)


def _merged(first: Step, second: Step) -> list[Step]:
    """Two steps as one where that can be done, or `x = x[1:]` would make each read slower."""
    if first.op != second.op or first.op not in ("slice", "reshape", "transpose"):
        return [first, second]
    if first.op == "reshape":
        return [second]
    if first.op == "transpose":
        return [transposed(first.argument[axis] for axis in second.argument)]
    pairs = zip(first.argument, second.argument, strict=True)
    window = [
        (origin + start * outer if count else 0, count, outer * inner if count > 1 else 1)
        for (origin, _, outer), (start, count, inner) in pairs
    ]
    return [sliced(tuple(window))]


def _put(step: Step, whole: Value, part: Value) -> Value:
    match step.op:
        case "slice":
            return Step("update_slice", step.params)(whole, part)
        case "reshape":
            return reshaped(whole.spec.shape)(part)
        case "transpose":
            return transposed(map(step.argument.index, range(whole.spec.ndim)))(part)
        case "real":
            return Step("complex")(part, Step("imag")(whole))
        case "imag":
            return Step("complex")(Step("real")(whole), part)
        case "gather":
            (rows,) = step.operands
            count = rows.spec.size
            updates = reshaped((count, *whole.spec.shape[1:]))(part)
            return Step("scatter")(whole, reshaped((count,))(rows), updates)
        case "identity":
            raise ValueError(
                "cannot write to a view of another dtype, or to a conjugate one: the tensor that "
                "it shows would not change. Write to a copy: x = x.clone()"
            )
    raise ValueError(
        "cannot write to the result of broadcast_to or expand, whose elements are shared with "
        "each other and with the tensor that it repeats. Write to a copy: x = x.clone()"
    )


# Layouts count bytes, as if a real number took one and a complex number two.


def _width(spec: Spec) -> int:
    return 2 if spec.kind == "c" else 1


def _row_major(spec: Spec) -> tuple[int, ...]:
    return tuple(_width(spec) * math.prod(spec.shape[axis + 1 :]) for axis in range(spec.ndim))


_ANCHOR = np.zeros(2, np.uint8)


def _outline(spec: Spec, layout: Layout) -> np.ndarray[Any, Any]:
    """An array with this layout, for NumPy to reason about. It has no elements to be read."""
    interface = {
        "data": (_ANCHOR.ctypes.data + (layout.offset or 0), True),
        "shape": spec.shape,
        "strides": layout.strides,
        "typestr": f"<u{_width(spec)}",
        "version": 3,
    }
    return np.asarray(types.SimpleNamespace(__array_interface__=interface))


def _reshaped(shape: Shape, strides: Shape, wanted: Spec) -> Shape | None:
    """The strides that visit the same elements in another shape, if there are any."""
    axes = [(length, stride) for length, stride in zip(shape, strides, strict=True) if length != 1]
    found, left, stride = [], 1, _width(wanted)  # so many steps of that stride lie ahead
    for length in reversed(wanted.shape):
        while axes and not divides(length, left):
            step = axes[-1][1]
            if left != 1 and step != left * stride:
                break
            stride, left = step if left == 1 else stride, left * axes.pop()[0]
        if left % length:
            return None
        found.append(stride)
        left, stride = left // length, stride * length
    return tuple(reversed(found))


def located(step: Step, before: Spec, after: Spec, layout: Layout) -> Layout | None:
    offset, strides = layout
    match step.op:
        case "slice":
            pairs = list(zip(step.argument, strides, strict=True))
            moved = sum(start * stride for (start, _, _), stride in pairs)
            strides = tuple(every * stride for (_, _, every), stride in pairs)
            return Layout(None if offset is None else offset + moved, strides)
        case "reshape":
            found = _reshaped(before.shape, strides, after) if before.size else _row_major(after)
            return None if found is None else Layout(offset, found)
        case "transpose":
            return Layout(offset, tuple(strides[axis] for axis in step.argument))
        case "broadcast_to":
            kept = (
                0 if n == 1 else stride for n, stride in zip(before.shape, strides, strict=True)
            )
            return Layout(offset, (*[0] * (after.ndim - before.ndim), *kept))
        case "gather" if step.spacing:
            return Layout(offset, (*(strides[0] * n for n in step.spacing), *strides[1:]))
        case "gather":
            return Layout(None, strides[:1] * step.operands[0].spec.ndim + strides[1:])
        case "imag":
            return Layout(None if offset is None else offset + 1, strides)
    return layout
