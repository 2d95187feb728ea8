"""Promotion, and the functions that describe dtypes."""

import itertools

import numpy as np
import pytest

import plugrad as pg

STANDARD = list(pg.__array_namespace_info__().dtypes().values())


def test_promotion_is_numpys_except_that_integers_never_widen_floats():
    for first, second in itertools.product([*STANDARD, pg.float16], repeat=2):
        inexact = [dtype for dtype in (first, second) if dtype.kind in "fc"]
        expected = inexact[0] if len(inexact) == 1 else np.promote_types(first, second)
        product = (pg.ones(1, first) * pg.ones((), second)).numpy()
        assert pg.result_type(first, second) == product.dtype == expected


@pytest.mark.parametrize(
    ("dtype", "other", "expected"),
    [
        (pg.bool, 1, pg.int64),
        (pg.uint8, 1, pg.uint8),
        (pg.int8, 1.0, pg.float64),
        (pg.float16, 1.0, pg.float16),
        (pg.bfloat16, 1, pg.bfloat16),
        (pg.float32, 1j, pg.complex64),
        (pg.bfloat16, 1j, pg.complex64),
        (pg.int32, 1j, pg.complex128),
        (pg.float32, np.float64(1), pg.float64),
        (pg.bfloat16, np.float16(1), pg.float32),
        (pg.bfloat16, np.int64(1), pg.bfloat16),
    ],
)
def test_python_scalars_are_weak(backend, dtype, other, expected):
    x = pg.ones((), dtype)
    for result in (x * other, other * x, pg.where(x == 1, other, x), pg.stack([x, other])):
        assert result.numpy().dtype == result.dtype == expected


def test_scalar_arguments_do_not_widen_float32(backend):
    x = pg.ones(2, pg.float32)
    results = [pg.linspace(x, 2.0, 3), pg.diff(x, prepend=0.5), pg.dot(x, 2.0), x // 2.0]
    assert {result.dtype for result in [*results, pg.random.normal(x, 2.0)]} == {pg.float32}


def test_the_default_float_can_change(backend):
    pg.set_default_dtype(pg.float32)
    try:
        made = [pg.tensor([1.0]), pg.zeros(1), pg.arange(2) / 2, pg.linspace(0, 1), pg.randn(1)]
        assert {x.dtype for x in made} == {pg.float32}
        assert pg.tensor(np.ones(1)).dtype == pg.float64
        assert pg.__array_namespace_info__().default_dtypes()["complex floating"] == pg.complex64
    finally:
        pg.set_default_dtype(pg.float64)


def test_limits_and_kinds():
    assert pg.finfo(pg.bfloat16).eps == 2**-7
    assert pg.finfo(pg.ones(1, pg.complex64)).dtype == pg.float32
    assert pg.finfo(pg.float64).tiny == np.finfo(float).tiny
    assert pg.iinfo(pg.uint64).max == 2**64 - 1
    assert pg.isdtype(pg.bfloat16, ("bool", "real floating"))
    assert not pg.isdtype(pg.bool, "numeric")
    assert pg.can_cast(pg.uint8, pg.int16)
    assert not pg.can_cast(pg.int8, pg.uint64)
    with pytest.raises(ValueError, match="see iinfo"):
        pg.finfo(pg.int8)
    with pytest.raises(ValueError, match="'float' is not one of"):
        pg.isdtype(pg.float32, "float")
    with pytest.raises(TypeError, match="not supported"):
        pg.zeros(1, "datetime64[s]")
