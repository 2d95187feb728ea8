"""Recurrent layers over whole sequences, and their single steps."""

from __future__ import annotations

import itertools
from typing import Any

import plugrad as pg
from plugrad import Tensor
from plugrad.nn import functional as F, init
from plugrad.nn.functional import recurrent
from plugrad.nn.functional.arguments import require_choice, require_fraction
from plugrad.nn.functional.packing import PackedSequence, gathered, reordered, spread
from plugrad.nn.functional.recurrent import State
from plugrad.nn.module import Module
from plugrad.nn.parameter import cast_like, new_parameter

# For each kind of cell: its step, how many gates it has, and how many tensors its state has.
_CELLS: dict[str, tuple[recurrent.Advance, int, int]] = {
    "tanh": (recurrent.advance_tanh, 1, 1),
    "relu": (recurrent.advance_relu, 1, 1),
    "gru": (recurrent.advance_gru, 3, 1),
    "lstm": (recurrent.advance_lstm, 4, 2),
}
_NAMES = ("weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr")


class _Recurrent(Module):
    """Owns a set of parameters for each cell, told apart by a suffix."""

    _kind: str

    def __init__(self, input_size: int, hidden_size: int, bias: bool) -> None:
        super().__init__()
        if hidden_size < 1:
            raise ValueError(f"hidden_size must be at least 1, not {hidden_size}")
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias
        self.proj_size = 0

    def _add_cell(self, suffix: str, inputs: int, device: Any, dtype: Any) -> None:
        rows = _CELLS[self._kind][1] * self.hidden_size
        shapes = [
            (rows, inputs),
            (rows, self._output_size),
            (rows,),
            (rows,),
            (self.proj_size, self.hidden_size),
        ]
        present = (True, True, self.bias, self.bias, self.proj_size)
        for name, shape in itertools.compress(zip(_NAMES, shapes, strict=True), present):
            setattr(self, name + suffix, new_parameter(shape, device, dtype))

    @property
    def _output_size(self) -> int:
        return self.proj_size or self.hidden_size

    def _cell(self, suffix: str) -> list[Any]:
        return [getattr(self, name + suffix, None) for name in _NAMES]

    def reset_parameters(self) -> None:
        """Draw the parameters afresh."""
        bound = self.hidden_size**-0.5
        for parameter in self.parameters():
            init.uniform_(parameter, -bound, bound)

    def _input(self, input: Tensor, weight: Tensor, ndim: int) -> Tensor:
        x = cast_like(input, weight)
        if x.ndim not in (ndim - 1, ndim) or x.shape[-1] != self.input_size:
            raise ValueError(
                f"{type(self).__name__}: expected {ndim} axes, or {ndim - 1} without a batch, "
                f"ending in {self.input_size} features; got shape {x.shape}"
            )
        return x

    def _state(self, hx: Any, x: Tensor, *leading: int) -> State:
        """The starting state as a tuple: `hx`, checked, or else zeros."""
        count = _CELLS[self._kind][2]
        shapes = [(*leading, self._output_size), (*leading, self.hidden_size)][:count]
        if hx is None:
            return tuple(pg.zeros(shape, x.dtype, device=x.device) for shape in shapes)
        if count == 2 and not (isinstance(hx, tuple | list) and len(hx) == 2):
            raise TypeError(f"{type(self).__name__}: the state must be a pair (h, c)")
        state = tuple(cast_like(part, x) for part in (hx if count == 2 else [hx]))
        for part, shape in zip(state, shapes, strict=True):
            if part.shape != shape:
                raise ValueError(
                    f"{type(self).__name__}: the state must have shape {shape}, not {part.shape}"
                )
        return state


def _unpacked(state: State) -> Any:
    return state if len(state) > 1 else state[0]


class _Cell(_Recurrent):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        self._add_cell("", input_size, device, dtype)
        self.reset_parameters()

    def forward(self, input: Tensor, hx: Any = None) -> Any:
        w_ih, w_hh, b_ih, b_hh, _ = self._cell("")
        x = self._input(input, w_ih, 2)
        state = self._state(hx, x, *x.shape[:-1])
        return _unpacked(_CELLS[self._kind][0](F.linear(x, w_ih, b_ih), state, w_hh, b_hh))


class RNNCell(_Cell):
    """One step of `RNN`: `h = cell(x, h)`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        require_choice("nonlinearity", nonlinearity, ("tanh", "relu"))
        self._kind = self.nonlinearity = nonlinearity
        super().__init__(input_size, hidden_size, bias, device, dtype)


class GRUCell(_Cell):
    """One step of `GRU`: `h = cell(x, h)`."""

    _kind = "gru"


class LSTMCell(_Cell):
    """One step of `LSTM`: `h, c = cell(x, (h, c))`."""

    _kind = "lstm"


class _Stack(_Recurrent):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias)
        require_fraction("the dropout probability", dropout)
        if num_layers < 1:
            raise ValueError(f"num_layers must be at least 1, not {num_layers}")
        if proj_size and (self._kind != "lstm" or not 0 < proj_size < hidden_size):
            raise ValueError(
                f"proj_size is for an LSTM, and below its hidden_size; got {proj_size}"
            )
        self.proj_size = proj_size
        self.num_layers, self.batch_first = num_layers, batch_first
        self.dropout, self.bidirectional = dropout, bidirectional
        for layer in range(num_layers):
            suffixes = self._suffixes(layer)
            for suffix in suffixes:
                inputs = self._output_size * len(suffixes) if layer else input_size
                self._add_cell(suffix, inputs, device, dtype)
        self.reset_parameters()

    def _suffixes(self, layer: int) -> list[str]:
        return [f"_l{layer}", f"_l{layer}_reverse"] if self.bidirectional else [f"_l{layer}"]

    def flatten_parameters(self) -> None:
        """Does nothing. PyTorch's lays the parameters out for cuDNN."""

    def _sweep(
        self, suffix: str, x: Tensor, start: State, exists: Tensor | None
    ) -> tuple[State, Tensor]:
        """Run one cell along the first axis: its last state, and its output at every step."""
        w_ih, w_hh, b_ih, b_hh, w_hr = self._cell(suffix)
        advance = _CELLS[self._kind][0]

        def step(state: State, inputs: tuple[Tensor, Tensor | None]) -> tuple[State, Tensor]:
            share, running = inputs
            new = advance(share, state, w_hh, b_hh)
            if w_hr is not None:
                new = (F.linear(new[0], w_hr), *new[1:])
            if running is not None:
                new = tuple(pg.where(running, *pair) for pair in zip(new, state, strict=True))
            return new, new[0]

        inputs = (F.linear(x, w_ih, b_ih), exists)
        return pg.scan(step, start, inputs, reverse=suffix.endswith("_reverse"))

    def _starts(self, hx: Any, x: Tensor) -> State:
        return self._state(hx, x, self.num_layers * (1 + self.bidirectional), *x.shape[1:-1])

    def _run(self, x: Tensor, starts: State, exists: Tensor | None = None) -> tuple[Tensor, State]:
        ends: list[State] = []
        for layer in range(self.num_layers):
            x = F.dropout(x, self.dropout, self.training and layer > 0)
            outputs = []
            for suffix in self._suffixes(layer):
                start = tuple(part[len(ends)] for part in starts)
                end, output = self._sweep(suffix, x, start, exists)
                ends.append(end)
                outputs.append(output)
            x = pg.concat(outputs, axis=-1)
        return x, tuple(map(pg.stack, zip(*ends, strict=True)))

    def _run_packed(self, packed: PackedSequence, hx: Any) -> tuple[PackedSequence, Any]:
        padded, exists = spread(packed)
        x = self._input(padded, self._cell("_l0")[0], 3)
        starts = tuple(reordered(part, packed.sorted_indices, 1) for part in self._starts(hx, x))
        x, ends = self._run(x, starts, exists)
        output = packed._replace(data=gathered(x, packed.batch_sizes, len(packed.data)))
        return output, _unpacked(tuple(reordered(end, packed.unsorted_indices, 1) for end in ends))

    def forward(self, input: Tensor | PackedSequence, hx: Any = None) -> tuple[Tensor | Any, Any]:
        """The last layer's output at every step, and every cell's last state.

        The input has shape (length, batch, features); with `batch_first`, (batch, length,
        features); or without a batch, (length, features). If it is packed, so is the output. A
        state has shape (layers * directions, [batch,] size), and is zeros unless `hx` gives it.
        """
        if isinstance(input, PackedSequence):
            return self._run_packed(input, hx)
        x = self._input(input, self._cell("_l0")[0], 3)
        swapped = self.batch_first and x.ndim == 3
        x = x.swapaxes(0, 1) if swapped else x
        x, ends = self._run(x, self._starts(hx, x))
        return x.swapaxes(0, 1) if swapped else x, _unpacked(ends)


class RNN(_Stack):
    """A stack of Elman networks: `output, h = rnn(x, h)`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        require_choice("nonlinearity", nonlinearity, ("tanh", "relu"))
        self._kind = self.nonlinearity = nonlinearity
        options = (num_layers, bias, batch_first, dropout, bidirectional, proj_size)
        super().__init__(input_size, hidden_size, *options, device=device, dtype=dtype)


class GRU(_Stack):
    """A stack of gated recurrent units: `output, h = gru(x, h)`."""

    _kind = "gru"


class LSTM(_Stack):
    """A stack of long short-term memories: `output, (h, c) = lstm(x, (h, c))`."""

    _kind = "lstm"
