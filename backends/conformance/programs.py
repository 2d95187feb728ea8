"""Random programs, which must give one answer eagerly, under `jit` and under `vmap`.

Hypothesis builds them, and shrinks one that fails. NumPy runs the same text as the reference.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

import plugrad as pg
from plugrad.backends.conformance.comparison import difference
from plugrad.backends.conformance.table import Draw

# Each takes two 3x3 matrices to a third. They are smooth and grow slowly, so that rounding stays
# small, and between them they mix every kind of op that a compiler might fuse.
STEPS = (
    "{a} + {b}",
    "{a} - 0.5 * {b}",
    "{a} * xp.tanh({b})",
    "{a} / (1 + {b} ** 2)",
    "xp.sin({a})",
    "xp.exp(-{a} * {a})",
    "xp.log1p({a} * {a})",
    "xp.where(mask, {a}, {b})",
    "{a} @ xp.cos({b}) / 3",
    "{a}.mT",
    "{a}[::-1]",
    "{a}[:, rows]",
    "{a} + {b}[1]",
    "xp.concat([{a}[:, 1:], {b}[:, :1]], axis=1)",
    "xp.reshape(xp.stack([{a}, {b}], axis=2), (3, 6))[:, 1:4]",
    "xp.broadcast_to({a}[:, 2:], (3, 3))",
    "{a} - xp.mean({b}, axis=0)",
    "{a} * xp.cos(xp.sum({b}))",
    "{a} + xp.max({b} / (1 + {b} ** 2) + 2 * xp.eye(3, dtype={b}.dtype), axis=1, keepdims=True)",
)
CONSTANTS = {"mask": np.array([True, False, True]), "rows": np.array([2, 0, 2])}
Step = tuple[str, int, int]


def source_of(steps: Sequence[Step]) -> str:
    """Each step reads two earlier values, counted back from the latest."""
    lines = ["def program(v0, v1):"]
    for count, (step, a, b) in enumerate(steps, 2):
        operands = {"a": f"v{(-1 - a) % count}", "b": f"v{(-1 - b) % count}"}
        lines.append(f"    v{count} = {step.format(**operands)}")
    return "\n".join([*lines, f"    return v{len(steps) + 1} + v{len(steps)}"])


def _define(source: str, xp: Any) -> Callable[..., Any]:
    namespace = {"xp": xp, **CONSTANTS}
    exec(source, namespace)
    return namespace["program"]


def check_program(steps: Sequence[Step]) -> None:
    source = source_of(steps)
    reference, program = _define(source, np), _define(source, pg)
    dtype = pg.get_default_dtype()
    xs, ys = Draw().normal(2, 2, 3, 3).astype(dtype).astype(float)

    def expected(x: np.ndarray, y: np.ndarray) -> list[np.ndarray]:
        nudges = 1e-6 * np.eye(9).reshape(9, 3, 3)
        slopes = [np.sum(reference(x + h, y) - reference(x - h, y)) / 2e-6 for h in nudges]
        return [reference(x, y), np.reshape(slopes, (3, 3))]

    def both(x: pg.Tensor, y: pg.Tensor) -> list[pg.Tensor]:
        value, pull = pg.vjp(lambda x: program(x, y), x)
        return [value, *pull(pg.ones_like(value))]

    def looped_and_mapped(xs: pg.Tensor, ys: pg.Tensor) -> list[pg.Tensor]:
        columns = zip(both(xs[0], ys[0]), both(xs[1], ys[1]), strict=True)
        return [*map(pg.stack, columns), *pg.vmap(both)(xs, ys)]

    wanted = [np.stack(c).astype(dtype) for c in zip(*map(expected, xs, ys), strict=True)]
    labels = ["value", "gradient", "value under vmap", "gradient under vmap"]
    tolerances = [1e-10, 1e-6] * 2 if dtype == pg.float64 else [1e-3] * 4
    runs: dict[str, Callable[..., Any]] = {
        "eagerly": looped_and_mapped,
        "under jit": pg.jit(looped_and_mapped),
    }
    for mode, run in runs.items():
        found = run(pg.tensor(xs, dtype), pg.tensor(ys, dtype))
        for label, got, want, tolerance in zip(labels, found, wanted * 2, tolerances, strict=True):
            if problem := difference(got, want, tolerance, floor=max(1, abs(want).max())):
                raise AssertionError(f"{label}, {mode}: {problem}\n{source}")


def check_programs(count: int, length: int) -> None:
    """Try `count` programs of at most `length` steps, the same ones in every run."""
    import hypothesis
    from hypothesis import strategies

    recent = strategies.integers(0, 3)
    step = strategies.tuples(strategies.sampled_from(STEPS), recent, recent)

    @hypothesis.settings(
        max_examples=count,
        derandomize=True,
        deadline=None,
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(strategies.lists(step, min_size=1, max_size=length))
    def agree(steps: list[Step]) -> None:
        check_program(steps)

    agree()


CHECKS = {
    "every_step": lambda: check_program([(step, 0, 1) for step in STEPS]),
    "random_programs": functools.partial(check_programs, count=15, length=10),
}
