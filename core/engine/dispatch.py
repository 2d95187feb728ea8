"""The one function that every op goes through."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

import plugrad as pg
from plugrad.engine import dtypes
from plugrad.engine.autodiff.recording import record_on_tape
from plugrad.engine.catalog import OPS
from plugrad.engine.cell import Cell, read, wrap
from plugrad.engine.context import ROOT, current
from plugrad.engine.host import literal
from plugrad.engine.profiling import hook, unwatched
from plugrad.engine.sizes.size import Free
from plugrad.engine.spec import NOWHERE, SCALAR_SPECS, Device, Spec
from plugrad.engine.value import Implicit, Value

if TYPE_CHECKING:
    from plugrad import Tensor
    from plugrad.engine.op import Op
    from plugrad.engine.plan import Params, Plan

_new = object.__new__


def bind(op: Op, values: Sequence[Value], params: Params = ()) -> list[Value]:
    """Apply `op` to `values`.

    The innermost transform among the operands handles the op, by unwrapping its own boxes and
    coming back here. With no boxes left the op runs, or under `jit` is added to the graph, and
    the tape records it.
    """
    context = current()
    trace = context.trace
    if trace is not None and hook.is_running:
        return unwatched(bind, op, values, params)
    for value in values:
        if type(value) is not Value and isinstance(value, Implicit):
            explicit = (x.explicit() if x is value else x for x in values)
            return value.apply(op, values, params) or bind(op, list(explicit), params)
    if trace is not None:
        values = list(map(trace.lift, values))
    elif context.watcher is not None:
        return context.watcher.bind(op, values, params)

    key: list[Any] = [params]
    arrays = []
    level = None
    tracked = False
    for value in values:
        key.append(value.spec)
        arrays.append(value.data)
        if value.level is None:
            if value.node is not None:
                tracked = True
        elif level is None or value.level.order > level.order:
            level = value.level
    plan = op.plans.get(tuple(key)) or op.plan(key[1:], params)

    if plan.targets is not None:
        if plan.is_half_with_number and not all(map(_survives, values, plan.targets)):
            return _in_float32(plan, values)
        if trace is not None or plan.with_literal is None:
            return bind(op, list(map(convert, values, plan.targets)), params)
        # As in `x * 0.5`: the scalar becomes a constant, which changes nothing found above.
        index, plan = plan.with_literal
        values = list(values)
        values[index] = constant = literal(arrays[index], plan.inputs[index])
        arrays[index] = constant.data
    if level is not None:
        if level.closed:
            raise level.leak_error()
        return level.process(plan, values)

    tracked = tracked and context.grad_enabled and plan.differentiable
    if tracked and op.multiple:
        wanted = [value.node is not None for value in values]
        if (results := op.before_reverse(plan, values, wanted)) is not None:
            return results
    if trace is not None:
        results = trace.emit(plan, arrays, context.stopped)
    elif op.multiple:
        results = list(map(Value, plan.kernel(*arrays), plan.outputs))
    else:
        results = [Value(plan.kernel(*arrays), plan.outputs[0])]
    if tracked:
        record_on_tape(plan, values, results)
    return results


def _survives(value: Value, target: Spec) -> bool:
    """Whether converting `value` is known to round no Python number."""
    if value.spec.device is not NOWHERE:
        return not value.spec.weak
    if isinstance(value.data, Free):
        return False
    with np.errstate(over="ignore"):
        return bool(float(target.dtype.type(float(value.data))) == value.data)


def _in_float32(plan: Plan, values: Sequence[Value]) -> list[Value]:
    """An op on half precision and a number, with only its result rounded."""
    assert plan.targets is not None
    wide = [
        convert(x, t.like(t.shape, dtypes.float32))
        for x, t in zip(values, plan.targets, strict=True)
    ]
    (result,) = bind(plan.op, wide, plan.frozen_params)
    return [convert(result, result.spec.like(result.spec.shape, plan.targets[0].dtype))]


def apply(op: Op, operands: Sequence[Any], params: Params = ()) -> Tensor:
    """The first result of `op` on tensors, arrays or numbers.

    This is `bind` between `values_of` and `wrap`. For the commonest call, which has a known plan
    and no transform to see to, the three are written out as one: that saves a third of its cost.
    """
    now = current()
    if not now.is_plain:
        if now.trace is not None and hook.is_running:
            return unwatched(apply, op, operands, params)
        return wrap(bind(op, values_of(operands), params)[0])
    key: list[Any] = [params]
    values: list[Value] = []
    arrays, tracked = [], False
    for operand in operands:
        if isinstance(operand, Cell) and operand._scope is ROOT:
            value = operand._value
        elif values and (spec := SCALAR_SPECS.get(type(operand))) is not None:
            value = Value(operand, spec)
        elif not isinstance(operand, Cell) or not _is_at_hand(value := read(operand)):
            return wrap(bind(op, values_of(operands), params)[0])
        if value.node is not None:
            tracked = True
        key.append(value.spec)
        values.append(value)
        arrays.append(value.data)
    plan = op.plans.get(tuple(key))
    is_converted = plan is not None and plan.targets is not None and not plan.is_half_with_number
    if plan is not None and is_converted and plan.with_literal is not None:
        index, plan = plan.with_literal
        values[index] = value = literal(arrays[index], plan.inputs[index])
        arrays[index] = value.data
    if plan is None or plan.single is None:
        return wrap(bind(op, values, params)[0])
    return _result(plan, plan.kernel(*arrays), values if tracked and now.grad_enabled else None)


def _is_at_hand(value: Value) -> bool:
    return value.level is None and not isinstance(value, Implicit)


def apply_unary(op: Op, x: Any, params: Params = ()) -> Tensor:
    """`apply` to one operand. With no lists to fill, a small op takes a fifth less time."""
    now = current()
    if now.is_plain and isinstance(x, Cell) and x._scope is ROOT:
        value = x._value
        plan = op.plans.get((params, value.spec))
        if plan is not None and plan.single is not None:
            tracked = value.node is not None and now.grad_enabled
            return _result(plan, plan.kernel(value.data), (value,) if tracked else None)
    return apply(op, (x,), params)


def apply_binary(op: Op, x1: Any, x2: Any, params: Params = ()) -> Tensor:
    """The same for two."""
    now = current()
    if now.is_plain and isinstance(x1, Cell) and x1._scope is ROOT:
        a, b, plan = x1._value, None, None
        if isinstance(x2, Cell):
            if x2._scope is ROOT:
                b = x2._value
                plan = op.plans.get((params, a.spec, b.spec))
        else:
            plan = op.plans.get((params, a.spec, SCALAR_SPECS.get(type(x2))))
            if plan and plan.targets and not plan.is_half_with_number and plan.with_literal:
                plan = plan.with_literal[1]
                b = literal(x2, plan.inputs[1])
        if b is not None and plan is not None and plan.single is not None:
            tracked = (a.node is not None or b.node is not None) and now.grad_enabled
            return _result(plan, plan.kernel(a.data, b.data), (a, b) if tracked else None)
    return apply(op, (x1, x2), params)


def _result(plan: Plan, array: Any, tracked: Sequence[Value] | None) -> Tensor:
    """A tensor for the result of `plan`, which the tape records if it is given the operands."""
    result, tensor = _new(Value), _new(pg.Tensor)
    result.data = array
    result.spec = plan.outputs[0]
    result.node = result.level = tensor._grad = tensor._place = None
    if tracked is not None and plan.differentiable:
        record_on_tape(plan, tracked, (result,))
    tensor._scope = ROOT
    tensor._value = result
    return tensor


def convert(value: Value, target: Spec) -> Value:
    """`value` with the dtype, device and weakness of `target`."""
    if value.spec is target:
        return value
    if value.spec.device is NOWHERE:
        return literal(value.data, target)
    if value.spec.device is not target.device:
        (value,) = bind(OPS["transfer"], [value], (("device", target.device),))
    params = (("dtype", target.dtype), ("weak", target.weak))
    return bind(OPS["astype"], [value], params)[0]


def device_among(operands: Iterable[Any]) -> Device | None:
    """The device of the first tensor among `operands` that is not a mere Python float."""
    specs = [read(x).spec for x in operands if isinstance(x, Cell)]
    return min(specs, key=lambda spec: spec.weak).device if specs else None


def values_of(operands: Sequence[Any]) -> list[Value]:
    """What tensors point at, with plain arrays and scalars adopted as constants beside them."""
    scope = current().scope
    values = []
    placed = False
    for operand in operands:
        if isinstance(operand, Cell):
            values.append(operand._value if operand._scope is scope else read(operand))
            placed = True
        elif (spec := SCALAR_SPECS.get(type(operand))) is not None:
            values.append(Value(operand, spec))
        else:
            device = device_among(operands)
            values.append(read(pg.asarray(operand, device=device)))
            placed = True
    if values and not placed:
        # Scalars alone: the one of the highest kind becomes an array, and the rest follow it.
        widest = max(range(len(values)), key=lambda i: "bifc".index(values[i].spec.kind))
        values[widest] = read(pg.asarray(operands[widest]))
    return values
