"""Sampling images and volumes at computed places (Jaderberg et al., 2015)."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

import plugrad as pg
from plugrad import Tensor
from plugrad._internal import without_autocast
from plugrad.nn.functional.arguments import beside, floating, in_full_precision, require_choice
from plugrad.nn.functional.resizing import cubic_lobes


def _bounded(place: Tensor, length: int, padding_mode: str, corners: bool) -> Tensor:
    """Where a place beyond the ends of an axis reads from."""
    if padding_mode == "zeros":
        return place
    low, span = (0.0, length - 1) if corners else (-0.5, length)
    if padding_mode == "reflection" and span:
        phase = (place - low) % (2 * span)
        place = low + pg.where(phase < span, phase, 2 * span - phase)
    return pg.where(place <= 0, 0, pg.where(place >= length - 1, length - 1, place))


def _taps(
    unit: Tensor, length: int, mode: str, padding_mode: str, corners: bool
) -> tuple[Tensor, Tensor]:
    """For coordinates from -1 to 1, the indices to blend and their weights, on a new last axis."""
    place = (unit + 1) / 2 * (length - 1) if corners else ((unit + 1) * length - 1) / 2
    place = place[..., None]
    if mode == "bicubic":
        offsets = pg.arange(-1, 3, device=unit.device)
        taps = pg.floor(place) + offsets
        near, far = cubic_lobes(pg.where(offsets > 0, taps - place, place - taps))
        weights = pg.where((offsets == 0) | (offsets == 1), near, far)
        return _bounded(taps, length, padding_mode, corners), weights
    place = _bounded(place, length, padding_mode, corners)
    if mode == "nearest":
        return pg.round(place), pg.ones_like(place)
    below = pg.floor(place)
    return pg.concat([below, below + 1], -1), pg.concat([below + 1 - place, place - below], -1)


def _all_pairs(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    pairs = pg.broadcast_arrays(first[..., :, None], second[..., None, :])
    return pairs[0].flatten(-2), pairs[1].flatten(-2)


@in_full_precision
def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """Sample (N, C, [D,] H, W) at the places (x, y[, z]) on the last axis of `grid`, from -1 to 1.

    Args:
        mode: "bilinear", "nearest" or "bicubic".
        padding_mode: What lies outside: "zeros", "border" or "reflection".
        align_corners: Whether ±1 are the centres of the end samples, not their outer edges.
    """
    require_choice("mode", mode, ("bilinear", "nearest", "bicubic"))
    require_choice("padding_mode", padding_mode, ("zeros", "border", "reflection"))
    x = floating(beside(input, grid))
    grid, space = floating(beside(grid, x)), x.shape[2:]
    if (
        not space
        or 0 in space
        or grid.ndim != x.ndim
        or (grid.shape[0], grid.shape[-1]) != (x.shape[0], len(space))
    ):
        raise ValueError(
            "grid_sample: expected an input of shape (N, C, H, W) and a grid of shape "
            f"(N, height, width, 2), or their 3-d forms; got {x.shape} and {grid.shape}"
        )
    rows = pg.arange(x.shape[0], device=x.device).reshape((x.shape[0], *[1] * (grid.ndim - 1)))
    weights, inside = pg.ones_like(rows, grid.dtype), pg.ones_like(rows, pg.bool)
    for axis, length in enumerate(space):
        taps, shares = _taps(grid[..., -1 - axis], length, mode, padding_mode, bool(align_corners))
        exists = (taps >= 0) & (taps < length)
        rows = pg.add(*_all_pairs(rows * length, pg.where(exists, taps, 0).astype(pg.int64)))
        weights = pg.multiply(*_all_pairs(weights, shares))
        inside = pg.logical_and(*_all_pairs(inside, exists))
    pixels = pg.moveaxis(x, 1, -1).reshape((x.shape[0] * math.prod(space), x.shape[1]))
    terms = pg.where(inside[..., None], pg.take(pixels, rows, axis=0) * weights[..., None], 0)
    return pg.moveaxis(pg.sum(terms, axis=-2), -1, 1)


@without_autocast
def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """The grid with which `grid_sample` applies affine maps, of shape (N, 2, 3) or (N, 3, 4)."""
    theta, space = floating(theta), tuple(size)[2:]
    if not space or theta.shape != (size[0], len(space), len(space) + 1):
        raise ValueError(
            f"affine_grid: maps of shape {theta.shape} do not fit an output of size {tuple(size)}"
        )
    lines = [(2 * np.arange(n) + 1 - n) / max(n - 1 if align_corners else n, 1) for n in space]
    places = np.stack([*np.meshgrid(*lines, indexing="ij")[::-1], np.ones(space)], axis=-1)
    rows = pg.asarray(places.reshape(-1, len(space) + 1), theta.dtype, device=theta.device)
    return (rows @ theta.mT).reshape((size[0], *space, len(space)))
