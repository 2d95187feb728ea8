"""Loops and branches as XLA's own, so that a long loop compiles as one step."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import jax

from plugrad.backends.jax.staging import traceable
from plugrad.extend import Graph

Array = Any


def _run_loop(*operands: Array, body: Graph, carries: int, length: int | None) -> Sequence[Array]:
    run, start, constants = traceable(body), operands[:carries], operands[carries:]

    def step(carry: Sequence[Array], _: None = None) -> tuple[Sequence[Array], Sequence[Array]]:
        results = tuple(run(*carry, *constants))
        return results[:carries], [row[0] for row in results[carries:]]

    if length is None:
        return list(jax.lax.while_loop(lambda c: c[0], lambda c: step(c)[0], start))
    final, rows = jax.lax.scan(step, start, length=length)
    return [*final, *rows]


def _run_branch(flag: Array, *operands: Array, branches: Sequence[Graph]) -> Sequence[Array]:
    if_false, if_true = map(traceable, branches)
    return list(jax.lax.cond(flag, lambda: [*if_true(*operands)], lambda: [*if_false(*operands)]))


KERNELS: dict[str, Callable[..., Any]] = {
    "barrier": lambda *arrays: jax.lax.optimization_barrier(arrays),
    "run_branch": _run_branch,
    "run_loop": _run_loop,
}
