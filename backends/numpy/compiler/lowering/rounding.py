"""Which products use the processor's dot products of bfloat16, by way of `c/pairs.h`."""

from __future__ import annotations

import functools

from plugrad._sizes import typical
from plugrad.backends.numpy.compiler import toolchain
from plugrad.backends.numpy.compiler.lowering import convolution
from plugrad.extend import Plan, get_op

PREFIX = "rounded_"
_SHALLOW = 16  # with fewer steps of depth, packing them in pairs costs more than it saves

# Where AMX exists, and on Apple's processors, the instruction is slower than two multiplications.
_HAS_QUICK_DOTS = """defined(PLAIN_DOTS) || (defined(__AVX512BF16__) && !defined(__AMX_BF16__)) \
    || (defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC) && !defined(__APPLE__))"""


@functools.cache
def has_paired_dots() -> bool:
    try:
        return toolchain.holds(_HAS_QUICK_DOTS)
    except toolchain.CompilerError:  # C can be exported without a compiler
        return False


def exact_plan(plan: Plan) -> Plan:
    """For one of `autocast`'s ops, the op that it rounds the operands of."""
    if not plan.op.name.startswith(PREFIX):
        return plan
    params = tuple(pair for pair in plan.frozen_params if pair[0] != "precision")
    return get_op(plan.op.name.removeprefix(PREFIX)).plan(plan.inputs, params)


def factor_count(plan: Plan) -> int:
    """How many of an exact op's operands, from the first, are multiplied."""
    return {"attend": 3, "attend_grad": 4, "quantized_matmul": 1}.get(plan.op.name, 2)


def suits_pairs(asked: Plan) -> bool:
    if asked.op.name == "rounded_quantized_matmul":  # pairs would round its weight too
        return False
    plan = exact_plan(asked)
    if plan.op.name == "matmul":
        return typical(plan.inputs[0].shape[-1]) >= _SHALLOW and has_paired_dots()
    is_depthwise = plan.op.name in convolution.OPS and convolution.is_depthwise(plan)
    return not is_depthwise and has_paired_dots()
