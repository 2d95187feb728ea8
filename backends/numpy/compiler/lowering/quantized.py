"""Products with a quantized weight, as calls to C that reads its integers where they lie."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from plugrad._sizes import bounds, is_free, typical
from plugrad.backends.fusion.block import Block
from plugrad.backends.fusion.expressions import BFLOAT16
from plugrad.backends.fusion.strided import View
from plugrad.backends.fusion.tasks import Call
from plugrad.backends.numpy.compiler.kernels.products import PER_CYCLE, scratch_size
from plugrad.backends.numpy.compiler.shared import (
    MOST_LANES,
    QUANTIZED_PIECE,
    UNPACKED_BLOCK,
    UNPACKED_PITCH,
)
from plugrad.extend import Plan

OPS = ("quantized_matmul",)
_LONGEST_STEP = MOST_LANES * 32 // 4  # weights of 4 bits in a vector
_FEW_ROWS = 16  # with more, tiles repay the unpacking
_STREAMING, _UNPACKING = 0.1, 0.7  # cycles for a weight


def can_lower(plan: Plan) -> bool:
    return plan.op.name in OPS and plan.outputs[0].dtype == np.float32


def lower(block: Block, plan: Plan, operands: Sequence[View], precision: Any) -> View:
    x, integers, scales = (
        block.in_memory(view) if view.strides[1] == 1 else block.copy(view) for view in operands
    )
    out, is_transposed = (
        View.empty(plan.outputs[0].shape, np.dtype("float32")),
        plan.params["transposed"],
    )
    (rows, depth), columns = x.shape, out.shape[1]
    macros = [f"BITS={8 if integers.buffer.dtype == np.int8 else 4}"]
    weights, most_rows = typical(depth * columns), bounds(rows)[1]
    is_streamed = is_transposed and most_rows <= _FEW_ROWS and scales.buffer.dtype == BFLOAT16
    if is_streamed and not is_free(depth) and depth >= _LONGEST_STEP:
        name, cycles = "quantized_dots", weights * typical(rows) * _STREAMING
        scratch = most_rows * (depth + _LONGEST_STEP)
    else:
        name, cycles = "quantized_tiles", weights * (typical(rows) / PER_CYCLE + _UNPACKING)
        scratch, scales = (
            UNPACKED_BLOCK * UNPACKED_PITCH + scratch_size(UNPACKED_BLOCK, UNPACKED_BLOCK),
            block.widened(scales),
        )
        macros += ["PAIRED=1"] * (precision is not None)
    inputs, pieces = (
        [block.widened(x), integers, scales],
        (columns + QUANTIZED_PIECE - 1) // QUANTIZED_PIECE,
    )
    block.tasks.append(
        Call(name, [out], inputs, 0, cycles, pieces, tuple(macros), (is_transposed,), scratch)
    )
    return out
