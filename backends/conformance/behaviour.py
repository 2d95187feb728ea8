"""The behaviour that is the same on every backend. Each rule is run eagerly and under `jit`."""

from __future__ import annotations

import concurrent.futures
import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import plugrad as pg
from plugrad._internal import MissingDtypeError
from plugrad.backends.conformance.comparison import expect
from plugrad.backends.conformance.rules import ROUNDING, Rules, Wrap
from plugrad.backends.conformance.table import rows_of, sample_families
from plugrad.extend import DTYPES, list_ops, widest_float

CHECKS = Rules()


@contextlib.contextmanager
def raises(kind: type[Exception], *words: str) -> Iterator[None]:
    try:
        yield
    except kind as error:
        if not all(word in str(error) for word in words):
            raise AssertionError(f"the error {str(error)!r} should mention {words}") from error
    else:
        raise AssertionError(f"nothing was raised instead of {kind.__name__}")


def gradient(wrap: Wrap, function: Callable[[pg.Tensor], pg.Tensor], x: Any) -> pg.Tensor:
    return wrap(pg.grad(lambda x: function(x).sum()))(pg.tensor(x))


@CHECKS.both_ways
def dtypes_round_trip(wrap: Wrap) -> None:
    """Every dtype keeps its extreme values, or is declared missing and refused."""
    device, arrays = pg.tensor(0).device, []
    for dtype in DTYPES:
        if dtype in device.backend.missing_dtypes_on(device.name):
            with raises(MissingDtypeError, device.backend.name, dtype.name):
                pg.zeros(1, dtype=dtype)
        elif dtype.kind in "iu":
            arrays.append(np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype))
        else:
            arrays.append(np.array([0, 1 / 3]).astype(dtype))
    results = wrap(lambda xs: [x[::-1] for x in xs])([pg.tensor(x) for x in arrays])
    for result, array in zip(results, arrays, strict=True):
        expect(result, array[::-1], array.dtype)


@CHECKS.both_ways
def promotion(wrap: Wrap) -> None:
    """Python scalars are weak, and an integer array never widens a float one."""
    x, n = pg.tensor([1.0, 2.0], "float32"), pg.tensor([3, 4])
    results = wrap(lambda x, n: (x * 2.5, x + n, n / 2, n + 1, x > 1))(x, n)
    expect(results[0], [2.5, 5], "float32")
    expect(results[1], [4, 6], "float32")
    for result, expected in zip(results[2:], ([1.5, 2], [4, 5], [False, True]), strict=True):
        expect(result, expected)
    expect(wrap(pg.grad(lambda x: (x * pg.ones(2)).max()))(x), [0, 1], "float32")


@CHECKS.both_ways
def full_precision(wrap: Wrap) -> None:
    """int64 and float64 are never narrowed, and a float32 product is never rounded to TF32."""
    expect(wrap(lambda x: x + 1)(pg.tensor(2**62 + 5)), 2**62 + 6)
    x = np.full((64, 64), 1 + 2**-14, np.float32)  # large enough for a GPU's tensor cores
    expect(wrap(pg.matmul)(pg.tensor(x), pg.eye(64, dtype="float32")), x, "float32")
    if widest_float(pg.tensor(0).device) == pg.float64:
        expect(wrap(lambda x: x + 2)(pg.tensor(16777217.0, "float64")), 16777219, "float64")


@CHECKS.both_ways
def index_range(wrap: Wrap) -> None:
    """An index out of range raises IndexError, and a write that raises changes nothing."""
    x = pg.tensor([10, 20, 30])
    read, write = wrap(lambda i: x[i]), wrap(lambda i: x.__setitem__(i, 0))
    expect(read(pg.tensor([-3, 2])), [10, 30])
    for access in (read, write):
        for index in (3, -4):
            with raises(IndexError, "out of range"):
                access(pg.tensor([0, index]))
    expect(x, [10, 20, 30])


@CHECKS.both_ways
def repeated_indices(wrap: Wrap) -> None:
    """Repeated reads add their gradients. The last repeated write wins, and gets the gradient."""

    def written(updates: pg.Tensor) -> pg.Tensor:
        x = pg.zeros(2)
        x[[0, 0]] = updates
        return x

    expect(gradient(wrap, lambda x: x[[0, 0]] * [1, 10], [1.0, 2.0]), [11.0, 0.0])
    expect(wrap(written)(pg.tensor([3.0, 8.0])), [8.0, 0.0])
    expect(gradient(wrap, written, [3.0, 8.0]), [0.0, 1.0])


@CHECKS.both_ways
def masked_gradients(wrap: Wrap) -> None:
    """A branch that is not selected adds exactly zero, and a selected NaN stays."""
    root = gradient(wrap, lambda x: pg.where(x > -5, pg.sqrt(x), x), [-9.0, 4.0, -1.0])
    expect(root, [1, 0.25, math.nan], tolerance=ROUNDING)
    slope = pg.grad(lambda x: pg.where(x > 1, pg.sqrt(pg.log(x)), x**3))
    expect(gradient(wrap, slope, -2.0), -12.0, tolerance=ROUNDING)


@CHECKS.both_ways
def kinks(wrap: Wrap) -> None:
    """Ties in max share the gradient. abs, relu and std have gradient 0 at their kinks."""
    expect(gradient(wrap, pg.max, [1.0, 3.0, 3.0]), [0, 0.5, 0.5])
    expect(gradient(wrap, lambda x: abs(x) + pg.relu(x) + pg.std(x), [0.0, 0.0]), [0.0, 0.0])


@CHECKS.both_ways
def complex_gradients(wrap: Wrap) -> None:
    """Stepping against the gradient of a real loss descends."""
    expect(gradient(wrap, abs, np.complex64(3 + 4j)), 0.6 + 0.8j, "complex64", ROUNDING)


@CHECKS.both_ways
def random_stream(wrap: Wrap) -> None:
    """A seed gives the same bits as on the numpy backend."""

    def draws(wrap: Wrap) -> list[pg.Tensor]:
        generator = pg.random.Generator(2**40 + 7)
        draw = wrap(functools.partial(generator.uniform, size=(2, 5)))
        return [draw(), draw()]

    with pg.use_backend("numpy"):
        expected = draws(lambda function: function)
    for found, wanted in zip(draws(wrap), expected, strict=True):
        expect(found, wanted.numpy())


@CHECKS.both_ways
def mixing(wrap: Wrap) -> None:
    """Plain arrays are adopted, tensors from elsewhere are refused, and .to() is differentiable."""
    x = pg.tensor([1.0, 2.0])
    expect(wrap(lambda x: np.array([3, 4]) * x)(x), [3.0, 8.0])
    expect(gradient(wrap, lambda x: x.to("numpy", "cpu") ** 2, [1.0, 2.0]), [2.0, 4.0])
    if x.backend != "numpy":
        with raises(pg.DeviceMismatchError, x.backend, "numpy", ".to("):
            wrap(pg.add)(x, x.to("numpy", "cpu"))


@CHECKS.both_ways
def errors(wrap: Wrap) -> None:
    """Bad operands raise the same exception, which names the op and the shapes."""
    with raises(ValueError, "add", "(2,)", "(3,)"):
        wrap(pg.add)(pg.ones(2), pg.ones(3))
    with raises(ValueError, "negative integer powers"):
        wrap(pg.pow)(pg.tensor([2, 3]), pg.tensor([2, -1]))


@CHECKS.both_ways
def fresh_results(wrap: Wrap) -> None:
    """A later call does not overwrite an earlier result, nor reuse an earlier input."""
    double = wrap(lambda x: x + x)
    expect(pg.stack([double(pg.tensor([n])) for n in (1, 2, 3)]), [[2], [4], [6]])


@CHECKS.both_ways
def shared_arrays(wrap: Wrap) -> None:
    """Inputs that are one array, or that equal a constant, may differ in the next call."""
    combine, three = wrap(lambda x, y: (x - 3) * 10 + y), pg.asarray(3)
    expect(combine(three, three), 3)
    expect(combine(pg.asarray(5), pg.asarray(7)), 27)


def own_arrays() -> None:
    """`adopt` gives a tensor with the array's elements, shape, dtype and device."""
    device = pg.tensor(0).device
    for source in (np.array([[1, 2, 3]], np.float32), np.array(2**40), np.zeros(0, bool)):
        array = device.backend.from_numpy(source.copy(), device.name)
        if device.backend.adopt(array) is not None:
            tensor = pg.asarray(array)
            assert tensor.device is device, f"the tensor is on {tensor.device!r}"
            expect(tensor, source, source.dtype)


@CHECKS.both_ways
def other_threads(wrap: Wrap) -> None:
    """A tensor gives the same results on another thread."""
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        expect(pool.submit(wrap(lambda x: x * 3), pg.tensor(2**40)).result(), 3 * 2**40)


def kernel_names() -> None:
    """A misspelt name would silently leave its kernel unused."""
    for family in sample_families():
        rows_of(family)  # a plugin may declare its ops beside their rows
    backend = pg.tensor(0).device.backend
    if unknown := {*backend.kernels, *backend.overridden} - {op.name for op in list_ops()}:
        raise AssertionError(f"these kernels belong to no op: {', '.join(sorted(unknown))}")


CHECKS.update(own_arrays=own_arrays, kernel_names=kernel_names)
