"""Loops and branches on the data of a step, which run in Python or compile, as the case may be."""

from __future__ import annotations

from collections.abc import Callable

import plugrad as pg
from plugrad import Tensor
from plugrad.optim.modules.base import State, from_tree, map_state, to_tree
from plugrad.optim.vector import is_known


def repeat(body: Callable[[State], State], state: State) -> State:
    """Apply `body` for as long as the boolean scalar `state["going"]` holds."""
    while is_known(state["going"]):
        if not state["going"]:
            return state
        state = body(state)
    final = pg.while_loop(
        lambda tree: tree["going"],
        lambda tree: to_tree(_ordered_like(body(from_tree(tree)), state)),
        to_tree(state),
    )
    return from_tree(final)


def when(condition: Tensor, body: Callable[[], State], otherwise: State) -> State:
    """`body() if condition else otherwise`, where `body` is too costly to compute in vain."""
    return from_tree(
        pg.cond(
            condition, lambda: to_tree(_ordered_like(body(), otherwise)), lambda: to_tree(otherwise)
        )
    )


def _ordered_like(state: State, example: State) -> State:
    return map_state(lambda _, slot: slot, example, state)
