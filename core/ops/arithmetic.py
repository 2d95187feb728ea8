"""Arithmetic, powers, rounding and the parts of complex numbers."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, cast

import plugrad as pg
from plugrad.engine import dtypes
from plugrad.engine.cell import wrap
from plugrad.engine.dispatch import bind, values_of
from plugrad.engine.kinds import Binary, Elementwise, Unary
from plugrad.engine.op import Op
from plugrad.engine.operands import ArrayLike
from plugrad.ops.kinks import gradient_at_kink, tangent_at_kink

if TYPE_CHECKING:
    from plugrad import Tensor


class _Sum(Binary):
    """A sum or difference, whose second operand PyTorch's `alpha` scales."""

    def __call__(
        self, x1: ArrayLike, x2: ArrayLike, /, *, alpha: ArrayLike = 1, out: None = None
    ) -> Tensor:
        if out is not None:
            raise self._no_out()
        if type(alpha) is not int or alpha != 1:
            # Python's numbers stay as they are, so that they do not widen the dtype.
            x2 = x2 * cast(complex, alpha) if isinstance(x2, int | float) else multiply(alpha, x2)
        return wrap(bind(self, values_of((x1, x2)))[0])


add: _Sum = _Sum(
    "add", lambda t, out, x, y: t, lambda t, out, x, y: t, arithmetic=True, doc="x + y."
)
subtract: _Sum = _Sum(
    "subtract",
    lambda t, out, x, y: t,
    lambda t, out, x, y: -t,
    takes="iufc",
    arithmetic=True,
    doc="x - y.",
)
multiply: Binary = Binary(
    "multiply",
    lambda t, out, x, y: t * y,
    lambda t, out, x, y: t * x,
    arithmetic=True,
    doc="x * y.",
)
divide: Binary = Binary(
    "divide",
    lambda t, out, x, y: t / y,
    lambda t, out, x, y: (t / y) * -out,  # XLA would make out / y into x / y², which overflows
    floating=True,
    arithmetic=True,
    doc="x / y. Integers give the default float.",
)
negative: Unary = Unary("negative", lambda t, out, x: -t, takes="iufc", arithmetic=True, doc="-x.")


def _masked_product(x: Tensor, y: Tensor, both: bool) -> Tensor:
    return pg.where((x == 0) | (y == 0) if both else x == 0, 0, x * y)


masked_multiply: Op = Elementwise(
    "masked_multiply",
    lambda t, out, x, y, both: masked_multiply(t, y, both=both),
    lambda t, out, x, y, both: masked_multiply(x, t, both=True),
    decomposition=_masked_product,
    selects=True,
    doc="x * y, but 0 where x (or, with `both`, either) is 0, even if the other is NaN or inf.",
)

power: Op = Elementwise(
    "pow",
    lambda t, out, x, y: t * masked_multiply(y, x ** (y - 1), both=False),
    lambda t, out, x, y: t * (out * pg.log(pg.where(x == 0, 1, x))),
    takes="iufc",
    arithmetic=True,
)


def _repeated_squaring(x: Tensor, exponent: int) -> Tensor:
    if exponent < 0:
        return 1 / _repeated_squaring(x, -exponent)
    if exponent < 2:
        return x if exponent else pg.ones_like(x)
    half = _repeated_squaring(x, exponent // 2)
    return half * half * x if exponent % 2 else half * half


integer_power: Op = Elementwise(
    "integer_pow",
    lambda t, out, x, exponent: t * (exponent * x ** (exponent - 1)) if exponent else t * 0,
    takes="iufc",
    arithmetic=True,
    decomposition=_repeated_squaring,
)
sqrt: Unary = Unary("sqrt", lambda t, out, x: t / (2 * out), floating=True, doc="The square root.")

floor_divide: Op = Elementwise(
    "floor_divide", arity=2, takes="iuf", arithmetic=True, doc="x // y. Integer x // 0 is 0."
)
remainder: Binary = Binary(
    "remainder",
    lambda t, out, x, y: t,
    lambda t, out, x, y: t * -floor_divide(x, y),
    takes="iuf",
    arithmetic=True,
    doc="x % y, with the sign of y. Integer x % 0 is 0.",
)


def _share(t: Tensor, loses: Tensor, ties: Tensor) -> Tensor:
    return pg.where(loses, 0, pg.where(ties, t * 0.5, t))


maximum: Binary = Binary(
    "maximum",
    lambda t, out, x, y: _share(t, x < y, x == y),
    lambda t, out, x, y: _share(t, y < x, x == y),
    takes="biuf",
    doc="The larger of x and y, or NaN if either is. A tie shares the gradient equally.",
)
minimum: Binary = Binary(
    "minimum",
    lambda t, out, x, y: _share(t, x > y, x == y),
    lambda t, out, x, y: _share(t, y > x, x == y),
    takes="biuf",
    doc="The smaller of x and y, or NaN if either is. A tie shares the gradient equally.",
)
relu: Unary = Unary(
    "relu",
    lambda t, out, x: pg.where(out <= 0, 0, t),
    takes="iuf",
    decomposition=lambda x: maximum(x, 0),
    doc="max(x, 0), with gradient 0 at 0.",
)


def _abs_slope(t: Tensor, out: Tensor, x: Tensor) -> Tensor:
    return pg.real(masked_multiply(pg.conj(pg.sign(x)), t, both=False))


def _abs_vjp(g: Tensor, out: Tensor, x: Tensor) -> Tensor:
    return gradient_at_kink(masked_multiply(pg.sign(x), g, both=False), g, x, _selected_zeros(x, g))


def _selected_zeros(x: Tensor, g: Tensor) -> Tensor:
    """Piecewise formulas leave a real `abs` unselected at 0. There masking makes 0 * inf a 0."""
    return x == 0 if x._spec.kind == "c" else (x == 0) & pg.isnan(g.detach() * math.inf)


absolute: Unary = Unary(
    "abs",
    lambda t, out, x: tangent_at_kink(_abs_slope(t, out, x), t, x, x == 0),
    vjp=_abs_vjp,
    result=dtypes.real_of,
    arithmetic=True,
    doc="|x|, with gradient 0 at 0.",
)
# For a formula that does not smooth the kink: its second derivative there is 0 in every mode.
plain_abs: Unary = Unary(
    "plain_abs",
    _abs_slope,
    result=dtypes.real_of,
    arithmetic=True,
    holomorphic=False,
    decomposition=absolute,
)
sign: Op = Elementwise(
    "sign",
    takes="iuf",
    decomposition=lambda x: pg.where(x > 0, 1, pg.where(x < 0, 0 - pg.ones_like(x), x)),
)

floor: Op = Elementwise("floor", takes="f")
ceil: Op = Elementwise("ceil", takes="f", decomposition=lambda x: -floor(-x))
trunc: Op = Elementwise(
    "trunc", takes="f", decomposition=lambda x: pg.where(x < 0, ceil(x), floor(x))
)
round_half_even: Op = Elementwise("round", takes="f")

real: Op = Elementwise(
    "real",
    lambda t, out, x: real(t),
    takes="c",
    result=dtypes.real_of,
    vjp=lambda g, out, x: make_complex(g, 0),
)
imag: Op = Elementwise(
    "imag",
    lambda t, out, x: imag(t),
    takes="c",
    result=dtypes.real_of,
    vjp=lambda g, out, x: make_complex(0, g),
)
make_complex: Op = Elementwise(
    "complex",
    lambda t, out, x, y: make_complex(t, 0),
    lambda t, out, x, y: make_complex(0, t),
    takes="f",
    result=dtypes.complex_of,
    vjp=lambda g, out, x, y: (real(g), imag(g)),
)
conj: Op = Elementwise(
    "conj",
    lambda t, out, x: conj(t),
    takes="c",
    vjp=lambda g, out, x: conj(g),
    decomposition=lambda x: make_complex(real(x), -imag(x)),
)
