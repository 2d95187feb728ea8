"""Fourier transforms, and the arithmetic on complex numbers that goes with them.

As in ONNX's DFT, a complex array is a real one with a last axis of 2.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import plugrad as pg
from plugrad.engine import dtypes
from plugrad.engine.catalog import get_op
from plugrad.engine.dtypes import DType
from plugrad.engine.sizes.asking import is_free
from plugrad.exporting.onnx.builder import Term
from plugrad.exporting.onnx.nodes import Wire, constant
from plugrad.exporting.onnx.translate import Translator, complex_rule, formula
from plugrad.functions.tensor.tensor import Tensor
from plugrad.ops.arithmetic import imag, make_complex, real
from plugrad.ops.reduction import Axes

_LINEAR = "add broadcast_to concat cumulative_sum gather long_sum negative reshape scatter"
_LINEAR += " scatter_add slice subtract sum transpose unfold unslice where"
_formula = functools.partial(formula, declare=complex_rule)


@complex_rule("fft")
def _fft(g: Translator, x: Term, axes: Axes, inverse: bool, norm: str) -> Term | Wire:
    """Exchanging the parts inverts it. ONNX Runtime's own inverse scales in float32."""

    def oriented(z: Term | Wire) -> Term | Wire:
        return g.Gather(z, [1, 0], axis=-1) if inverse else z

    size = x.shape[axes[0]]
    stack = g.Unsqueeze(oriented(x), [0])  # the first axis of a DFT is a batch
    # But for a power of 2, ONNX Runtime loses half of float32's digits.
    if is_free(size) or size.bit_count() > 1:
        stack = g.cast(stack, dtypes.float64)
    spectra = g.cast(g.DFT(stack, g.numbers(size), constant(axes[0] + 1)), x.dtype)
    spectrum = oriented(g.Gather(spectra, constant(0)))
    if norm == "ortho":
        return g.Div(
            spectrum, g.Sqrt(g.numbers(size, x.dtype)) if is_free(size) else math.sqrt(size)
        )
    return g.Div(spectrum, size) if inverse == (norm == "backward") else spectrum


@complex_rule("real")
def _real(g: Translator, z: Term) -> Wire:
    return g.Gather(z, constant(0), axis=-1)


@complex_rule("imag")
def _imag(g: Translator, z: Term) -> Wire:
    return g.Gather(z, constant(1), axis=-1)


@complex_rule("complex")
def _complex(g: Translator, x: Term, y: Term) -> list[Term]:
    return g.apply(lambda *parts: pg.stack(pg.broadcast_arrays(*parts), axis=-1), x, y)


def _part_by_part(op: str, *operands: Tensor, **params: Any) -> Tensor:
    parts = ([f(x) if x._spec.kind == "c" else x for x in operands] for f in (real, imag))
    return make_complex(*(get_op(op)(*each, **params) for each in parts))


def _product(times: Callable[..., Tensor], a: Tensor, b: Tensor) -> Tensor:
    p, q, r, s = real(a), imag(a), real(b), imag(b)
    return make_complex(times(p, r) - times(q, s), times(p, s) + times(q, r))


for _op in _LINEAR.split():
    _formula(_op)(functools.partial(_part_by_part, _op))
for _op in ("multiply", "matmul"):
    _formula(_op)(functools.partial(_product, get_op(_op)))


@_formula("divide")
def _divide(a: Tensor, b: Tensor) -> Tensor:
    size = abs(b)  # its square might overflow
    turned = a * make_complex(real(b) / size, -imag(b) / size)
    return make_complex(real(turned) / size, imag(turned) / size)


@_formula("abs")
def _abs(z: Tensor) -> Tensor:
    return pg.hypot(real(z), imag(z))


@_formula("exp")
def _exp(z: Tensor) -> Tensor:
    size = pg.exp(real(z))
    return make_complex(size * pg.cos(imag(z)), size * pg.sin(imag(z)))


@_formula("equal")
def _equal(a: Tensor, b: Tensor) -> Tensor:
    return (real(a) == real(b)) & (imag(a) == imag(b))


@_formula("astype")
def _astype(x: Tensor, dtype: DType, weak: bool) -> Tensor:
    if dtypes.KINDS[dtype] != "c":
        return x != 0 if dtype == dtypes.bool_ else real(x).astype(dtype)
    parts = (real(x), imag(x)) if x._spec.kind == "c" else (x, pg.zeros_like(x))
    return make_complex(*(part.astype(dtypes.real_of(dtype)) for part in parts))
