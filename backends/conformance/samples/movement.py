"""Ops that rearrange, slice and window elements."""

import itertools
from typing import Any

import numpy as np

import plugrad as pg
from plugrad.backends.conformance.table import EMPTY, LARGE, Case, Draw, Row
from plugrad.extend import get_op

draw = Draw()
X, CUBE, GRID = draw.normal(2, 3), draw.normal(2, 3, 4), draw.normal(4, 5)
WINDOW = ((3, 2, -2), (0, 3, 2))  # of GRID, with the shape of X
SLIDE: dict[str, Any] = {"size": (2, 2), "stride": (1, 2), "dilation": (2, 1)}
WIDE: dict[str, Any] = {"size": (6, 5), "stride": (1, 3), "dilation": (2, 1)}
OVERLAP: dict[str, Any] = {"size": (3,), "stride": (1,), "dilation": (1,)}
MANY, MOST = Draw(1).normal(*LARGE), ((1, 130, 1), (520, 261, -2))


def index(window: Any) -> Any:
    return np.ix_(*(start + step * np.arange(count) for start, count, step in window))


def unslice(*parts: np.ndarray, shape: Any, windows: Any) -> np.ndarray:
    result = np.zeros(shape, parts[0].dtype)
    for part, window in zip(parts, windows, strict=True):
        result[index(window)] += part
    return result


def update_slice(x: np.ndarray, update: np.ndarray, window: Any) -> np.ndarray:
    result = x.copy()
    result[index(window)] = update
    return result


def unfold(x: np.ndarray, size: Any, stride: Any, dilation: Any) -> np.ndarray:
    lead = x.ndim - len(size)
    reach = np.multiply(dilation, np.subtract(size, 1))
    counts = (x.shape[lead:] - reach - 1) // stride + 1
    result = np.empty((*x.shape[:lead], *size, *counts), x.dtype)
    for offset, at in itertools.product(np.ndindex(*size), np.ndindex(*counts)):
        source = np.multiply(offset, dilation) + np.multiply(at, stride)
        result[..., *offset, *at] = x[..., *source]
    return result


def fold(x: np.ndarray, shape: Any, **params: Any) -> np.ndarray:
    result = np.zeros(shape, x.dtype)
    np.add.at(result.reshape(-1), unfold(np.arange(result.size).reshape(shape), **params), x)
    return result


ROWS = [
    Row(
        "iota",
        lambda size: np.arange(size),
        edges=[Case(size=5), Case(size=0)],
        large=[Case(size=MANY.size)],
        call=lambda size: get_op("iota")(size=size, device=pg.tensor(0).device),
    ),
    Row(
        "size",
        lambda size: np.int64(size),
        edges=[Case(size=5)],
        call=lambda size: get_op("size")(size=size, device=pg.tensor(0).device),
    ),
    Row(
        "reshape",
        lambda x, shape: x.reshape(shape),
        [Case(X, shape=(3, 1, 2))],
        [Case([1.0], shape=()), Case(True, shape=(1, 1)), Case(EMPTY, shape=(2, 0))],
        large=[Case(MANY, shape=LARGE[::-1])],
    ),
    Row(
        "transpose",
        np.transpose,
        [Case(CUBE, axes=(1, 2, 0))],
        [Case(1.0, axes=()), Case(EMPTY, axes=(1, 0)), Case(GRID[:, :4], axes=(1, 0))],
        large=[Case(MANY, axes=(1, 0))],
    ),
    Row(
        "broadcast_to",
        np.broadcast_to,
        [Case(X[:, :1], shape=(2, 2, 3))],
        [Case(7, shape=(2,)), Case(X[:1], shape=(0, 3))],
        large=[Case(MANY[0], shape=LARGE)],
    ),
    Row(
        "concat",
        lambda *parts, axis: np.concat(parts, axis),
        [Case(X, GRID[:2, :1], GRID[2:], axis=1)],
        [Case(EMPTY, X, axis=0), Case(X > 0, axis=0), Case(X.astype(np.float32), X, axis=0)],
        large=[Case(MANY, MANY[:, :3], axis=1)],
    ),
    Row(
        "slice",
        lambda x, window: x[index(window)],
        [Case(GRID, window=WINDOW)],
        [
            Case(X, window=((1, 2, -1), (2, 3, -1))),
            Case(X, window=((0, 0, 1), (1, 1, 1))),
            Case(1.0, window=()),
        ],
        large=[Case(MANY, window=MOST)],
    ),
    Row(
        "unslice",
        unslice,
        [Case(X, GRID[:2], shape=(4, 5), windows=(WINDOW, ((0, 2, 1), (0, 5, 1))))],
        [
            Case(EMPTY, shape=(2, 3), windows=(((0, 0, 1), (0, 3, 1)),)),
            Case(*CUBE.reshape(12, 2), shape=(4,), windows=(((0, 2, 1),), ((3, 2, -2),)) * 6),
        ],
        large=[Case(MANY[index(MOST)], shape=LARGE, windows=(MOST,))],
    ),
    Row(
        "update_slice",
        update_slice,
        [Case(GRID, X, window=WINDOW)],
        [Case(X, EMPTY, window=((0, 0, 1), (0, 3, 1))), Case(GRID * np.nan, X, window=WINDOW)],
        large=[Case(MANY, -MANY[index(MOST)], window=MOST)],
    ),
    Row(
        "unfold",
        unfold,
        [Case(GRID, **SLIDE)],
        [Case(CUBE, **OVERLAP), Case(draw.normal(13, 8), **WIDE)],
    ),
    Row(
        "fold",
        fold,
        [Case(draw.normal(2, 3, 2), shape=(2, 4), **OVERLAP)],
        [
            Case(draw.normal(2, 2, 2, 2), shape=(4, 5), **SLIDE),
            Case(draw.normal(6, 5, 3, 2), shape=(13, 8), **WIDE),
        ],
    ),
]
