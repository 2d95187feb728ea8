"""Reductions, norms, pooling and losses on long axes, at large offsets and in half precision.

A value is compared with NumPy's in float64, and a gradient with the numpy backend's in float64.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import scipy.special

import plugrad as pg
from plugrad.backends.conformance.comparison import difference
from plugrad.backends.conformance.rules import MODES
from plugrad.nn import functional as F

Array = np.ndarray
Shape = tuple[int, ...]

ROUNDINGS = {pg.float32: 64, pg.float16: 2, pg.bfloat16: 2}
COLUMNS, ROWS, IMAGES = (140_009, 2), (2, 70_001), (2, 2, 190, 190)  # float16 ends at 65,504


class Sweep(NamedTuple):
    """A function of one array, whose elements are `offset` plus up to `spread`."""

    function: Callable[[pg.Tensor], pg.Tensor]
    reference: Callable[[Array], Any]
    shape: Shape = COLUMNS
    offset: float = 1500
    spread: float = 64
    halves: bool = True
    """Whether half precision can hold the input and the result."""


def _standardized(x: Array, *axes: int) -> Array:
    return np.asarray(
        (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + 1e-5)
    )


def _tiles(x: Array, size: int) -> Array:
    count = x.shape[-1] // size
    return x[..., : count * size, : count * size].reshape(*x.shape[:2], count, size, count, size)


def _norm(order: float, **data: Any) -> Sweep:
    return Sweep(
        lambda x: pg.linalg.vector_norm(x, axis=0, ord=order),
        lambda x: np.linalg.vector_norm(x, axis=0, ord=order),
        **data,
    )


def _loss(function: Callable[..., pg.Tensor], each: Callable[[Array], Any], **data: Any) -> Sweep:
    """A loss against targets of 1."""
    return Sweep(lambda x: function(x, pg.ones_like(x)), lambda x: each(x).mean(), **data)


def _attend(x: pg.Tensor) -> pg.Tensor:
    keys = pg.full_like(x, 300)  # equal scores, each too large for float16
    return F.scaled_dot_product_attention(keys[:1], keys, x, pg.ones_like(x[:, 0], pg.bool))


def _first_class(x: pg.Tensor) -> pg.Tensor:
    return F.cross_entropy(x, pg.zeros_like(x[:, 0], pg.int64))


def _first_log_probability(x: Array) -> Any:
    return -scipy.special.log_softmax(x, 1)[:, 0].mean()


def _added_to_one_row(rows: int) -> Callable[[pg.Tensor], pg.Tensor]:
    def add(x: pg.Tensor) -> pg.Tensor:
        table = pg.zeros((rows, x.shape[1]), x.dtype)
        return table.index_add(0, pg.ones(x.shape[0], pg.int64), x)[1]

    return add


def _gradient_over_steps(x: pg.Tensor) -> pg.Tensor:
    def total(weight: pg.Tensor) -> pg.Tensor:
        return pg.scan(lambda _, row: (None, row * weight), None, x)[1].astype(pg.float32).sum()

    return pg.grad(total)(x[0].detach())


def _gradient_over_uses(x: pg.Tensor) -> pg.Tensor:
    return pg.grad(lambda weight: (sum([weight] * 99, weight) * x).sum())(x.detach())


_SMALL: dict[str, Any] = {"offset": 0.1, "spread": 0.01}
_TENTHS: dict[str, Any] = {"offset": 0.1, "spread": 0}  # equal terms drift all one way
_HUGE: dict[str, Any] = {"shape": (3, 2), "offset": 1e20, "spread": 1e21, "halves": False}
_TINY: dict[str, Any] = {"shape": (3, 2), "offset": 1e-25, "spread": 1e-24, "halves": False}
_CONSTANT: dict[str, Any] = {"offset": 10000.1, "spread": 0}

SWEEPS = {
    "sum_of_columns": Sweep(lambda x: x.sum(0), lambda x: x.sum(0), **_SMALL),
    "sum_of_rows": Sweep(lambda x: x.sum(1), lambda x: x.sum(1), ROWS, **_SMALL),
    "sum_over_two_axes": Sweep(
        lambda x: x.sum((0, 1)), lambda x: x.sum((0, 1)), (300, 301, 2), **_SMALL
    ),
    "running_sum": Sweep(lambda x: pg.cumsum(x, 0), lambda x: x.cumsum(0), **_SMALL),
    "bias_gradient": Sweep(
        lambda x: pg.grad(lambda bias: (x * bias).sum())(x[0].detach()),
        lambda x: x.sum(0),
        **_SMALL,
    ),
    **{
        f"scatter_into_{rows}_rows": Sweep(_added_to_one_row(rows), lambda x: x.sum(0), **_TENTHS)
        for rows in (2, 200_000)
    },
    "gradient_over_steps": Sweep(_gradient_over_steps, lambda x: x.sum(0), (9001, 2), **_TENTHS),
    "gradient_over_uses": Sweep(_gradient_over_uses, lambda x: 100 * x, (2,), **_TENTHS),
    "over_a_large_number": Sweep(lambda x: x / 100_000, lambda x: x / 1e5, (3, 2), 30_000),
    "times_a_small_number": Sweep(lambda x: x * 1e-8, lambda x: x * 1e-8, (3, 2), 30_000),
    "mean_of_columns": Sweep(lambda x: x.mean(0), lambda x: x.mean(0), spread=1),
    "var_of_columns": Sweep(lambda x: x.var(0), lambda x: x.var(0)),
    "var_of_constants": Sweep(lambda x: x.var(1), lambda x: 0 * x[:, 0], ROWS, **_CONSTANT),
    "std_of_columns": Sweep(lambda x: x.std(0), lambda x: x.std(0), spread=2000),
    "std_of_huge": Sweep(lambda x: x.std(0), lambda x: x.std(0), **_HUGE),
    "max_of_ties": Sweep(lambda x: x.max(1), lambda x: x.max(1), ROWS, spread=0),
    "long_logsumexp": Sweep(
        lambda x: pg.logsumexp(x, 0), lambda x: scipy.special.logsumexp(x, 0), spread=0.25
    ),
    "long_softmax": Sweep(
        lambda x: pg.softmax(x, 0), lambda x: scipy.special.softmax(x, 0), spread=9
    ),
    "long_log_softmax": Sweep(
        lambda x: pg.log_softmax(x, 1), lambda x: scipy.special.log_softmax(x, 1), ROWS, spread=2
    ),
    "long_norm": _norm(2, offset=100),
    "long_norm_1": _norm(1, **_SMALL),
    "long_norm_3": _norm(3, offset=100),
    **{f"huge_norm_{order}": _norm(order, **_HUGE) for order in (2, 3, -2)},
    **{f"tiny_norm_{order}": _norm(order, **_TINY) for order in (2, 3, -2)},
    "long_layer_norm": Sweep(
        lambda x: F.layer_norm(x, ROWS[1]), lambda x: _standardized(x, 1), ROWS, 1e4
    ),
    "constant_layer_norm": Sweep(
        lambda x: F.layer_norm(x, ROWS[1]), np.zeros_like, ROWS, **_CONSTANT
    ),
    "long_batch_norm": Sweep(
        lambda x: F.batch_norm(x, None, None, training=True), lambda x: _standardized(x, 0)
    ),
    "constant_group_norm": Sweep(lambda x: F.group_norm(x, 2), np.zeros_like, IMAGES, **_CONSTANT),
    "long_rms_norm": Sweep(
        lambda x: F.rms_norm(x, ROWS[1]), lambda x: x / np.sqrt((x * x).mean(1))[:, None], ROWS
    ),
    "long_normalize": Sweep(F.normalize, lambda x: x / np.linalg.norm(x, axis=1)[:, None], ROWS),
    "wide_avg_pool": Sweep(
        lambda x: F.avg_pool2d(x, 28), lambda x: _tiles(x, 28).mean((3, 5)), IMAGES
    ),
    "global_avg_pool": Sweep(
        lambda x: F.adaptive_avg_pool2d(x, 1), lambda x: x.mean((2, 3), keepdims=True), IMAGES
    ),
    "uneven_avg_pool": Sweep(
        lambda x: F.adaptive_avg_pool1d(x, 2),
        lambda x: np.stack([x[:, :35001].mean(1), x[:, 35000:].mean(1)], 1),
        ROWS,
    ),
    "long_attention": Sweep(_attend, lambda x: x.mean(0, keepdims=True), (4099, 2)),
    "long_mse_loss": _loss(F.mse_loss, lambda x: (x - 1) ** 2, offset=0, spread=400),
    "long_l1_loss": _loss(F.l1_loss, lambda x: x - 1),
    "long_huber_loss": _loss(F.huber_loss, lambda x: x - 1.5),
    "long_kl_div": _loss(F.kl_div, np.negative, offset=-1500),
    "long_binary_cross_entropy": _loss(F.binary_cross_entropy, lambda p: -np.log(p), **_SMALL),
    "long_logistic_loss": _loss(F.binary_cross_entropy_with_logits, np.negative, offset=-1500),
    "many_examples": Sweep(_first_class, _first_log_probability),
    "many_classes": Sweep(_first_class, _first_log_probability, ROWS, spread=2),
}


def _value_and_gradient(
    function: Callable[[pg.Tensor], pg.Tensor], x: pg.Tensor
) -> list[pg.Tensor]:
    value, pull = pg.vjp(function, x)
    # Unequal cotangents, since a normalized result has a constant sum.
    cotangents = pg.where(pg.arange(value.size) % 3 == 0, 1.0, -0.5)
    return [value, pull(cotangents.astype(value.dtype).reshape(value.shape))[0]]


def _check(sweep: Sweep, modes: Iterable[str] = MODES) -> None:
    evaluate = functools.partial(_value_and_gradient, sweep.function)
    draws = sweep.offset + sweep.spread * np.random.default_rng(0).random(sweep.shape)
    device = pg.tensor(False).device
    missing = device.backend.missing_dtypes_on(device.name)
    for dtype, roundings in ROUNDINGS.items():
        if dtype in missing or (dtype.itemsize < 4 and not sweep.halves):
            continue
        x, limits = draws.astype(dtype), ml_dtypes.finfo(dtype)
        with pg.use_backend("numpy"):
            gradient = evaluate(pg.tensor(x.astype(float)))[1].numpy()
        expected = {"value": np.asarray(sweep.reference(x.astype(float))), "gradient": gradient}
        for mode in modes:
            results = MODES[mode](evaluate)(pg.tensor(x))
            for got, (name, want) in zip(results, expected.items(), strict=True):
                # Errors count against the largest element, or the step between subnormals.
                scale = max(abs(want).max(), float(limits.smallest_normal))
                tolerance = roundings * float(limits.eps)
                if problem := difference(got, want.astype(dtype), tolerance, scale):
                    raise AssertionError(f"{dtype.name} {name}, {mode}: {problem}")


CHECKS = {name: functools.partial(_check, sweep) for name, sweep in SWEEPS.items()}
