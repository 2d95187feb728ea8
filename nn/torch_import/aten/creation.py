"""New tensors, random draws, copies, and checks on values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import plugrad as pg
from plugrad import Tensor, _internal, extend
from plugrad.nn import functional as F
from plugrad.nn.torch_import.aten.table import by_kernel, lowers, rows

rows(
    {
        "full": pg.full,
        "full_like fill.Scalar fill.Tensor": pg.full_like,
        "scalar_tensor": pg.asarray,
    },
    fills=True,
)
by_kernel("geometric")  # its decomposition cannot draw integers
rows(
    {
        "empty.memory_format": pg.zeros,
        "empty_strided empty_permuted": lambda size, layout, dtype: pg.zeros(size, dtype),
        "prims.iota": lambda n, start, step, dtype, requires_grad: start + step * pg.arange(n),
        "zeros": pg.zeros,
        "ones": pg.ones,
        "zero": pg.zeros_like,
        "clone lift_fresh lift_fresh_copy": lambda x: x,
        "alias": lambda x: x[...],
        "_to_copy": lambda x, dtype: x,
        "prims.convert_element_type": lambda x, dtype: x,
        "copy": lambda x, source, non_blocking: pg.broadcast_to(source, x.shape),
        "detach": Tensor.detach,
        "rand": lambda size, dtype: pg.random.random(size, dtype),
        "rand_like": lambda x, dtype: pg.random.random(x.shape, dtype),
        "randn": lambda size, dtype: pg.random.standard_normal(size, dtype),
        "randn_like": lambda x, dtype: pg.random.standard_normal(x.shape, dtype),
        "randint": lambda high, size, dtype: pg.random.integers(0, high, size),
        "randint.low": lambda low, high, size, dtype: pg.random.integers(low, high, size),
        "randint_like": lambda x, high, dtype: pg.random.integers(0, high, x.shape),
        "randint_like.low_dtype": lambda x, low, high, dtype: pg.random.integers(
            low, high, x.shape
        ),
        "randperm": lambda n, dtype: pg.random.permutation(n),
        "bernoulli": lambda p: pg.random.bernoulli(p.detach()),
        "bernoulli.Tensor": lambda x, p: pg.random.bernoulli(p, x.shape),
        "normal_functional": lambda x, mean, std: pg.random.normal(
            mean, std, x.shape, dtype=x.dtype
        ),
        "exponential": lambda x, rate: -pg.log1p(-pg.random.random(x.shape, x.dtype)) / rate,
    }
)
rows({"_local_scalar_dense": Tensor.item}, reads_values=True)


@lowers("arange.start_step")
def _arange(start: Any, end: Any, step: Any, dtype: Any) -> Any:
    if dtype.kind in "iu" and float in map(type, (start, end, step)):
        return NotImplemented  # each integer dtype has its own way to round them
    return pg.arange(start, end, step, dtype=dtype if dtype.itemsize > 2 else None)


rows(
    {
        "arange": lambda end, dtype: _arange(0, end, 1, dtype),
        "arange.start": lambda start, end, dtype: _arange(start, end, 1, dtype),
    }
)


@lowers("linspace linspace.Tensor_Tensor linspace.Tensor_Scalar linspace.Scalar_Tensor")
def _linspace(start: Any, end: Any, count: int, dtype: Any) -> Any:
    """For constants and coarse dtypes, only PyTorch's kernel has its roundings."""
    is_constant = all(type(x) in (int, float) for x in (start, end, count))
    if is_constant or dtype not in (pg.float32, pg.float64):
        return NotImplemented
    start, end = (pg.asarray(x, dtype).detach() for x in (start, end))
    ahead, last = pg.arange(count, dtype=dtype), pg.asarray(count - 1, dtype)
    step = (end - start) / pg.maximum(last, 1)
    return pg.where(2 * ahead <= last, start + step * ahead, end - step * (last - ahead))


@lowers("multinomial")
def _multinomial(weights: Tensor, count: int, replacement: bool) -> Tensor:
    if weights.dtype.kind in "biu" or count < 1:
        raise RuntimeError("multinomial: it takes floating weights, and draws at least one sample")
    return pg.random.multinomial(weights, count, replacement)


@lowers("bernoulli.p", infers=False)
def _bernoulli(x: Tensor, p: float) -> Tensor:
    if not 0 <= p <= 1:
        raise RuntimeError(f"bernoulli: p must be between 0 and 1, not {p}")
    return pg.random.bernoulli(p, x.shape).astype(x.dtype)


@lowers("uniform")
def _uniform(x: Tensor, low: float, high: float) -> Tensor:
    if low > high:
        raise RuntimeError(f"uniform: the range from {low} to {high} is empty")
    return pg.random.uniform(low, high, x.shape, dtype=x.dtype)


@lowers("normal.Tensor_float normal.float_Tensor normal.Tensor_Tensor")
def _normal(mean: Any, std: Any) -> Tensor:
    """PyTorch's gradient of this draw is zero."""
    return pg.random.normal(mean, std, dtype=pg.result_type(mean, std)).detach()


@lowers("native_dropout")
def _dropout(x: Tensor, p: float, train: bool | None) -> Sequence[Tensor]:
    if train is False or p == 0:
        return x, pg.ones_like(x, pg.bool)
    kept = pg.random.random(x.shape, pg.float32) >= p
    return pg.where(kept, x * (1 / (1 - p) if p < 1 else 0.0), 0), kept


@lowers("dropout", aliases=True)
def _plain_dropout(x: Tensor, p: float, train: bool) -> Tensor:
    return F.dropout(x, p) if train and p else x


@lowers("_is_all_true")
def _is_all_true(valid: Tensor) -> Tensor:
    """PyTorch's checks branch on this only to raise, so a trace can raise instead."""
    if not _internal.hides_values():
        return pg.all(valid)
    extend.raise_if(
        ~valid, RuntimeError, "a check failed: a parameter or a value is outside its range"
    )
    return pg.asarray(True)


@lowers("_assert_async _assert_async.msg")
def _assert_tensor(holds: Tensor, message: str = "an assertion failed") -> None:
    extend.raise_if(pg.logical_not(holds), RuntimeError, message)


@lowers("_assert_scalar")
def _assert_scalar(holds: bool, message: str) -> None:
    if not holds:
        raise RuntimeError(message)
