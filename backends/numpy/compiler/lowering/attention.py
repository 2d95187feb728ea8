"""`attend` and its gradient as calls to C that never holds all the scores."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from plugrad._sizes import bounds, divides, typical
from plugrad.backends.fusion.block import Block
from plugrad.backends.fusion.expressions import HALVES
from plugrad.backends.fusion.strided import Shape, View
from plugrad.backends.fusion.tasks import Call
from plugrad.backends.numpy.compiler.kernels.products import PER_CYCLE, scratch_size
from plugrad.backends.numpy.compiler.shared import DOT_ROWS, MOST_LANES, QUERY_BLOCK, SCORE_PITCH
from plugrad.extend import Plan

OPS = ("attend", "attend_grad")
_PER_SCORE = 1.5  # cycles of softmax
_STREAMING = 0.15  # cycles for an element of a key or a value, in c/decoding.c


def can_lower(plan: Plan) -> bool:
    if plan.op.name not in OPS or plan.outputs[0].kind != "f":
        return False
    widths = (spec.shape[-1] for spec in plan.inputs[1:3])
    has_whole_vectors = plan.op.name == "attend" and all(divides(MOST_LANES, n) for n in widths)
    return has_whole_vectors or not _is_decoding(plan)


def _is_decoding(plan: Plan) -> bool:
    """Whether the queries are too few to lie across the lanes of a vector."""
    return plan.outputs[0].shape[-2] <= DOT_ROWS


def lower(block: Block, plan: Plan, operands: Sequence[View], precision: Any) -> list[View]:
    is_gradient, stack = plan.op.name == "attend_grad", plan.outputs[0].shape[:-2]
    dtype, is_causal = plan.outputs[0].dtype, plan.params["causal"]
    cotangent, operands = (operands[:1], operands[1:]) if is_gradient else ([], operands)
    factors, is_decoding = [*operands[:3], *cotangent], _is_decoding(plan)
    keeps_halves = is_decoding and factors[1].buffer.dtype == factors[2].buffer.dtype
    factors = [x if keeps_halves and n else block.widened(x) for n, x in enumerate(factors)]
    factors = [block.copy(x) if is_decoding and x.strides[-1] != 1 else x for x in factors]
    q, k, v, *cotangent = (block.in_memory(x).broadcast((*stack, *x.shape[-2:])) for x in factors)
    (queries, features), (keys, values) = q.shape[-2:], v.shape[-2:]
    bias = _bias(block, operands[3:], (*stack, queries, keys), dtype)
    results = [
        _laid_out_like(x, spec.shape) for x, spec in zip((q, k, v), plan.outputs, strict=False)
    ]

    products = typical(3 * features + 2 * values if is_gradient else features + values)
    scores = typical(math.prod(stack) * queries * keys) / (2 if is_causal else 1)
    macros = ["GRADIENT=1"] * is_gradient + ["PAIRED=1"] * (precision is not None)
    if is_decoding:
        name, pieces, scratch = "decoding", 1, keys + MOST_LANES
        cycles = scores * (products * _STREAMING + _PER_SCORE)
        macros += [f"{k.buffer.dtype.name.upper()}=1"] * (k.buffer.dtype in HALVES)
    else:
        name, cycles = "attention", scores * (products / PER_CYCLE + _PER_SCORE)
        pieces = 1 if is_gradient else math.ceil(typical(queries) / (2 * QUERY_BLOCK))
        widest = max(QUERY_BLOCK, bounds(features)[1], bounds(values)[1])
        scratch = (1 + is_gradient) * keys * SCORE_PITCH
        scratch += scratch_size(widest, max(widest, bounds(keys)[1]))
    numbers = int(np.float64(plan.params["scale"]).view(np.int64)), is_causal, len(operands) > 3
    inputs = [q, k, v, bias, *cotangent]
    block.tasks.append(
        Call(name, results, inputs, len(stack), cycles, pieces, tuple(macros), numbers, scratch)
    )
    return results


def _laid_out_like(model: View, shape: Shape) -> View:
    """Heads that were split off by a view can then be joined by one."""
    last = len(shape) - 1
    order = range(last) if model.is_broadcast else [a for a in model.memory_order if a != last]
    return View.empty_in_order(shape, model.buffer.dtype, [*order, last])


def _bias(block: Block, masks: Sequence[View], scores: Shape, dtype: np.dtype[np.generic]) -> View:
    """What to add to the scores, with a row for each key."""
    zero, hidden = (View.constant(np.array(number, dtype)) for number in (0, -math.inf))
    mask = (block.widened(masks[0]) if masks else zero).broadcast(scores)
    own = mask._replace(
        shape=tuple(n if s else 1 for n, s in zip(scores, mask.strides, strict=True))
    )
    if own.buffer.dtype.kind == "b":
        own = block.elementwise("where", [own, zero, hidden], own.shape, dtype)
    is_ready = own.shape[-2] == 1 or own.strides[-2] == 1
    by_key = block.in_memory(own.mT) if is_ready else block.copy(own.mT)
    return by_key.broadcast(mask.mT.shape)
