"""Which tensors share their elements. The same code on NumPy's arrays says what to expect."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import numpy as np

import plugrad as pg
from plugrad.backends.conformance.comparison import expect
from plugrad.backends.conformance.rules import Rules, Wrap, noting

CHECKS = Rules()
BASE = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
VIEWS: dict[str, Callable[[Any], Any]] = {
    "x[1]": lambda x: x[1],
    "x[::-1, 1:, ::2]": lambda x: x[::-1, 1:, ::2],
    "x.transpose((2, 0, 1))": lambda x: x.transpose((2, 0, 1)),
    "x.reshape(4, 6)": lambda x: x.reshape(4, 6),
    "x.reshape(6, 4).T[1:, ::-2]": lambda x: x.reshape(6, 4).T[1:, ::-2],
    "x.T[1:].reshape(3, 1, 3, 2)": lambda x: x.T[1:].reshape(3, 1, 3, 2),
}


def expect_each(tensors: list[pg.Tensor], arrays: list[np.ndarray]) -> None:
    for name, tensor, array in zip(VIEWS, tensors, arrays, strict=True):
        with noting("view", name):
            expect(tensor, array, "float32")


@CHECKS.both_ways
def writes_through_views(wrap: Wrap) -> None:
    """A write to a slice, a transpose or a reshape reaches its base, and nothing else."""

    def write(views: list[Any], updates: list[Any]) -> None:
        for view, update in zip(views, updates, strict=True):
            view += update
            view[1:] = view[:-1]  # they overlap
            view[[0], ..., -1] = 7

    def write_to_parts(bases: list[Any], updates: list[Any]) -> None:
        write([cut(base) for cut, base in zip(VIEWS.values(), bases, strict=True)], updates)

    def outcome(make: Callable[[np.ndarray], Any], wrap: Wrap) -> list[list[Any]]:
        originals = make(np.stack([BASE] * len(VIEWS)))
        bases = [row.copy() for row in originals]  # which may still share the backend's memory
        views = [cut(base) for cut, base in zip(VIEWS.values(), bases, strict=True)]
        updates = [make(100 * cut(BASE)) for cut in VIEWS.values()]
        wrap(write)(views, updates)
        wrap(write_to_parts)(bases, updates)
        return [bases, views, list(originals)]

    for found, wanted in zip(outcome(pg.tensor, wrap), outcome(np.array, lambda f: f), strict=True):
        expect_each(found, wanted)


@CHECKS.both_ways
def views_follow_their_base(wrap: Wrap) -> None:
    """A view shows later writes to its base, and a reshape that has to copy does not."""

    def parts(x: Any) -> list[Any]:
        views, flat = [cut(x) for cut in VIEWS.values()], x.T.reshape(-1)
        x[:, 1:, 2] = -1
        return [*(view * 2 for view in views), flat]

    *found, flat = wrap(parts)(pg.tensor(BASE))
    expect_each(found, parts(BASE.copy())[:-1])
    expect(flat, BASE.T.reshape(-1), "float32")


@CHECKS.both_ways
def gradients_through_views(wrap: Wrap) -> None:
    """A write to a view is differentiated as a write to that part of its base."""
    weights = BASE[::-1] + 1

    def loss(bases: list[pg.Tensor]) -> Any:
        copies = [base.copy() for base in bases]
        for cut, copy in zip(VIEWS.values(), copies, strict=True):
            part = cut(copy)[1:]
            part *= part
        return sum((copy * weights).sum() for copy in copies)

    slopes = [weights.copy() for _ in VIEWS]
    for cut, slope in zip(VIEWS.values(), slopes, strict=True):
        cut(slope)[1:] *= 2 * cut(BASE)[1:]
    expect_each(wrap(pg.grad(loss))([pg.tensor(BASE) for _ in VIEWS]), slopes)


@CHECKS.both_ways
def no_aliasing(wrap: Wrap) -> None:
    """A write to a tensor or to a NumPy array is seen by nothing else."""
    source = np.array([1, 2, 3])
    x = pg.tensor(source)
    source[0] = 9
    with contextlib.suppress(ValueError):  # it may be read-only
        x.numpy()[1] = 9
    part, copy = wrap(lambda x: (x[:2].copy(), x.clone()))(x)
    before = x.numpy()
    part[0], copy[[1]] = 7, 8
    expect(x, [1, 2, 3])
    tail = x[1:].copy()  # which may still share the backend's memory
    x[2], x[[1]] = 6, 5
    for tensor, expected in [(part, [7, 2]), (copy, [1, 8, 3]), (x, [1, 5, 6]), (tail, [2, 3])]:
        expect(tensor, expected)
    expect(pg.tensor(before), [1, 2, 3])


@CHECKS.both_ways
def writes_spare_the_tape(wrap: Wrap) -> None:
    """Writing to a tensor does not change a gradient that was recorded before."""
    x = pg.tensor([3.0], requires_grad=True)
    y = wrap(lambda x: x * x)(x)
    with pg.no_grad():
        x[0] = 5
    y.backward()
    assert x.grad is not None
    expect(x.grad, [6.0])
