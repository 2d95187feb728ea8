"""One step of each kind of recurrent network, with the gates in PyTorch's order.

The input's share of the gates does not depend on the state, so a layer computes it for all
steps in one product. The `advance_` functions do the rest: each takes that share and the state
as a tuple, and returns the new state.
"""

from __future__ import annotations

from collections.abc import Callable

import plugrad as pg
from plugrad import Tensor
from plugrad.nn.functional.dense import linear

State = tuple[Tensor, ...]
Advance = Callable[[Tensor, State, Tensor, Tensor | None], State]


def advance_tanh(share: Tensor, state: State, w_hh: Tensor, b_hh: Tensor | None) -> State:
    return (pg.tanh(share + linear(state[0], w_hh, b_hh)),)


def advance_relu(share: Tensor, state: State, w_hh: Tensor, b_hh: Tensor | None) -> State:
    return (pg.relu(share + linear(state[0], w_hh, b_hh)),)


def advance_gru(share: Tensor, state: State, w_hh: Tensor, b_hh: Tensor | None) -> State:
    (h,) = state
    x_reset, x_update, x_new = pg.split(share, 3, axis=-1)
    h_reset, h_update, h_new = pg.split(linear(h, w_hh, b_hh), 3, axis=-1)
    new = pg.tanh(x_new + pg.sigmoid(x_reset + h_reset) * h_new)
    return (new + pg.sigmoid(x_update + h_update) * (h - new),)


def advance_lstm(share: Tensor, state: State, w_hh: Tensor, b_hh: Tensor | None) -> State:
    h, c = state
    admit, forget, new, emit = pg.split(share + linear(h, w_hh, b_hh), 4, axis=-1)
    c = pg.sigmoid(forget) * c + pg.sigmoid(admit) * pg.tanh(new)
    return pg.sigmoid(emit) * pg.tanh(c), c


def rnn_tanh_cell(
    input: Tensor,
    hx: Tensor,
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None = None,
    b_hh: Tensor | None = None,
) -> Tensor:
    """The next state of an Elman network with tanh."""
    return advance_tanh(linear(input, w_ih, b_ih), (hx,), w_hh, b_hh)[0]


def rnn_relu_cell(
    input: Tensor,
    hx: Tensor,
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None = None,
    b_hh: Tensor | None = None,
) -> Tensor:
    """The next state of an Elman network with ReLU."""
    return advance_relu(linear(input, w_ih, b_ih), (hx,), w_hh, b_hh)[0]


def gru_cell(
    input: Tensor,
    hx: Tensor,
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None = None,
    b_hh: Tensor | None = None,
) -> Tensor:
    """The next state of a gated recurrent unit (Cho et al., 2014)."""
    return advance_gru(linear(input, w_ih, b_ih), (hx,), w_hh, b_hh)[0]


def lstm_cell(
    input: Tensor,
    hx: State,
    w_ih: Tensor,
    w_hh: Tensor,
    b_ih: Tensor | None = None,
    b_hh: Tensor | None = None,
) -> State:
    """The next state (h, c) of a long short-term memory (Hochreiter and Schmidhuber, 1997)."""
    return advance_lstm(linear(input, w_ih, b_ih), hx, w_hh, b_hh)
