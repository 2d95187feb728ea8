"""Half precision products, `autocast`'s ops and quantized weights."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import plugrad as pg
from plugrad.backends.conformance.samples import arrays, neural, reduction
from plugrad.backends.conformance.table import LARGE, SPECIAL, Case, Draw, Row
from plugrad.extend import get_op

draw = Draw()
Array = np.ndarray
HALVES = pg.bfloat16, pg.float16
TIES = np.array([1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-11, 1 + 3 * 2**-11, 7e4, 3.4e38], np.float32)


def round_to(x: Array, precision: Any) -> Array:
    return x.astype(precision).astype(x.dtype)


def dequantize(integers: Array, scales: Array, dtype: Any) -> Array:
    if integers.dtype == np.uint8:
        nibbles = np.stack([integers % 16, integers // 16], -1).astype(int)
        integers = np.where(nibbles < 8, nibbles, nibbles - 16).reshape(len(integers), -1)
    return np.asarray(integers * np.repeat(scales, 32, -1), dtype)


def quantized_matmul(x: Array, integers: Array, scales: Array, transposed: bool) -> Any:
    weight = dequantize(integers, scales, x.dtype)
    return x @ (weight.T if transposed else weight)


def rounded_attend_grad(*operands: Array, precision: Any, **params: Any) -> Any:
    g, q, k, v = (round_to(x, precision) for x in operands)
    weights, of_weights = neural.attention(q, k, v, **params)[1], g @ v.mT
    centred = of_weights - (weights * of_weights).sum(-1, keepdims=True)
    of_scores = round_to(weights * centred, precision) * params["scale"]
    return of_scores @ k, of_scores.mT @ q, weights.mT @ g


def packed(rows: int, groups: int, bits: int) -> tuple[Array, Array]:
    integers = draw.integers(0, 256, rows, 4 * bits * groups).astype(np.uint8)
    scales = 2.0 ** -draw.integers(bits + 2, bits + 5, rows, groups)
    return integers.view(np.int8) if bits == 8 else integers, scales


QUANTIZED = Row(
    "quantized_matmul",
    quantized_matmul,
    cases=[
        Case(draw.normal(1, 32), *packed(2, 1, 8), transposed=True),
        Case(draw.normal(1, 2), *packed(2, 1, 4), transposed=False),
    ],
    edges=[Case(np.zeros((0, 32)), *packed(2, 1, 4), transposed=True)],
    large=[
        Case(draw.normal(rows, depth), *packed(131, 17, bits), transposed=depth != 131)
        for rows, depth, bits in [(37, 544, 4), (37, 131, 8)]
    ],
)


def in_float32(case: Case, **params: Any) -> Case:
    operands = (x.astype(np.float32) if x.dtype.kind == "f" else x for x in case.operands)
    return Case(*operands, **case.params, **params)


def twin(exact: Row, factors: int = 2, reference: Any = None) -> Row:
    """The row of the op that rounds the first `factors` operands of `exact`.

    One that also rounds something on its way needs its own `reference`.
    """

    def of_rounded(*operands: Array, precision: Any, **params: Any) -> Any:
        rounded = (round_to(x, precision).astype(float) for x in operands[:factors])
        results = exact.expect(*rounded, *operands[factors:], **params)
        return [y.astype(np.float32) for y in results]

    def narrowed(cases: Any, precisions: Any) -> Iterator[Case]:
        for case in cases:
            if case.operands[0].dtype.kind == "f":
                yield from (in_float32(case, precision=each) for each in precisions)

    return Row(
        f"rounded_{exact.op}",
        reference or of_rounded,
        cases=[*narrowed(exact.cases, HALVES)],
        edges=[*narrowed(exact.edges, HALVES[:1])],
        large=[*narrowed(exact.large, HALVES[:1])],
        narrow=(),
        order=0,  # finite differences see steps. The rule `autocast` checks the derivatives
    )


EXACT = {row.op: row for row in [*arrays.ROWS, *neural.ROWS, *reduction.ROWS]}
PRODUCTS = "matmul linear convolution convolution_input_grad convolution_weight_grad".split()  # noqa: SIM905
PAIR = [Case(draw.normal(3, 2), draw.normal(3, 4), subscripts="ki,kj->ij")]

# Attention rounds its probabilities too. With keys that are all alike, those are 1/2 or 1/4.
QKV = draw.normal(1, 2, 3), np.repeat(draw.normal(1, 1, 3), 4, 1), draw.normal(1, 4, 3)
EVEN = [Case(*QKV, [[True] * 4, [True, False] * 2], scale=0.5, causal=False)]
EVEN_GRAD = [Case(draw.normal(1, 2, 3), *QKV, scale=0.5, causal=False)]

ROWS = [
    Row(
        "round_to",
        round_to,
        cases=[in_float32(Case(draw.normal(2, 3)), precision=each) for each in HALVES],
        edges=[in_float32(Case(x), precision=each) for x in (TIES, SPECIAL) for each in HALVES],
        narrow=(),
        order=0,
    ),
    Row(
        "half_matmul",
        lambda x, y: (x.astype(float) @ y.astype(float)).astype(x.dtype),
        edges=[Case(*(draw.normal(2, 3, 3).astype(dtype))) for dtype in HALVES],
        large=[Case(x := (draw.normal(*LARGE) / 8).astype(pg.bfloat16), x.T)],
    ),
    Row(
        "dequantize",
        lambda integers, scales: dequantize(integers, scales, scales.dtype),
        cases=[Case(*packed(2, 1, bits)) for bits in (8, 4)],
        call=lambda integers, scales: get_op("dequantize")(integers, scales, dtype=scales.dtype),
    ),
    QUANTIZED,
    twin(QUANTIZED, factors=1),
    *(twin(EXACT[name]) for name in PRODUCTS),
    twin(Row("einsum", EXACT["einsum"].reference, PAIR, large=EXACT["einsum"].large)),
    *(twin(Row(name, EXACT[name].reference, EVEN), 3) for name in ("attention", "attend")),
    twin(Row("attend_grad", neural.attend_grad, EVEN_GRAD), reference=rounded_attend_grad),
]
