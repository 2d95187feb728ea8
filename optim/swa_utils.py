"""Averages of a model's weights, under PyTorch's names."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self, TypeAlias

import plugrad as pg
from plugrad import Tensor, _internal
from plugrad.optim import checks
from plugrad.optim.lr_scheduler.base import LRScheduler, curve_named, linear, per_group
from plugrad.optim.optimizer import Optimizer
from plugrad.optim.state import fitted
from plugrad.optim.step import narrow, widen
from plugrad.optim.vector import like, snapshot

__all__ = [
    "SWALR",
    "AveragedModel",
    "get_ema_avg_fn",
    "get_ema_multi_avg_fn",
    "get_swa_avg_fn",
    "get_swa_multi_avg_fn",
    "update_bn",
]

Average: TypeAlias = Callable[[Tensor, Tensor, Tensor], Tensor]
"""`(average, current, how many the average holds) -> new average`."""
MultiAverage: TypeAlias = Callable[[list[Tensor], list[Tensor], Tensor], None]
"""The same for lists of tensors. It writes to those of the first list."""


def _running_mean(average: Tensor, current: Tensor, count: Tensor) -> Tensor:
    if average.dtype.kind in "biu":
        return average + (current - average) // (count + 1)
    old, new = widen(average), widen(current)
    return narrow(old + (new - old) / like(count + 1, old), average)


def _moving_mean(decay: float, average: Tensor, current: Tensor, count: Tensor) -> Tensor:
    if average.dtype.kind in "biu":
        return (average * decay + current * (1 - decay)).astype(average.dtype)
    old, new = widen(average), widen(current)
    return narrow(old + (new - old) * (1 - decay), average)


def _in_place(
    average_of: Average, averages: list[Tensor], currents: list[Tensor], count: Tensor
) -> None:
    pairs = zip(averages, currents, strict=True)
    _internal.assign(
        [(old, average_of(old, new, count.to(device=old.device))) for old, new in pairs]
    )


def get_swa_avg_fn() -> Average:
    """The plain mean: average + (current - average) / (count + 1)."""
    return _running_mean


def get_ema_avg_fn(decay: float = 0.999) -> Average:
    """The exponential moving average: decay * average + (1 - decay) * current."""
    return functools.partial(_moving_mean, checks.fraction("decay", decay))


def get_swa_multi_avg_fn() -> MultiAverage:
    """`get_swa_avg_fn`, for the argument `multi_avg_fn`."""
    return functools.partial(_in_place, get_swa_avg_fn())


def get_ema_multi_avg_fn(decay: float = 0.999) -> MultiAverage:
    """`get_ema_avg_fn`, for the argument `multi_avg_fn`."""
    return functools.partial(_in_place, get_ema_avg_fn(decay))


class AveragedModel(_internal.Guarded):
    """A copy of a model that averages its weights (Izmailov et al., 2018, arXiv:1803.05407).

    The first `update_parameters` copies the weights, and by default each later one sets
    average += (current - average) / (n_averaged + 1). It works under `jit`. This is a wrapper and
    not an `nn.Module`: whatever it does not define, such as `parameters`, is that of `.module`.

    Args:
        model: The module to copy.
        device: Where to keep the copy, if not where `model` is.
        avg_fn: Another rule, such as `get_ema_avg_fn(decay)`.
        multi_avg_fn: Or a rule that writes to a whole list, such as `get_ema_multi_avg_fn(decay)`.
        use_buffers: Whether to average the buffers too. Otherwise they are copied.

    >>> import plugrad as pg
    >>> model = pg.nn.Linear(1, 1)
    >>> average = pg.optim.swa_utils.AveragedModel(model)
    >>> for value in (1.0, 2.0, 6.0):
    ...     _ = model.bias.data.fill_(value)
    ...     average.update_parameters(model)
    >>> average.module.bias.tolist()
    [3.0]
    """

    def __init__(
        self,
        model: Any,
        device: pg.Device | str | None = None,
        avg_fn: Average | None = None,
        multi_avg_fn: MultiAverage | None = None,
        use_buffers: bool = False,
    ) -> None:
        if avg_fn is not None and multi_avg_fn is not None:
            raise ValueError("give avg_fn or multi_avg_fn, not both")
        self.module = copy.deepcopy(model)
        self.module.zero_grad()
        if device is not None:
            self.module.to(device)
        self.avg_fn, self.multi_avg_fn, self.use_buffers = avg_fn, multi_avg_fn, use_buffers
        place = next((param.device for param in self.module.parameters()), device)
        self.n_averaged = pg.zeros((), pg.int64, device=place)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.module(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name == "module" or name.startswith("__"):  # as in the middle of a copy
            raise AttributeError(name)
        return getattr(self.module, name)

    def train(self, mode: bool = True) -> Self:
        """Switch the copy to training, or with False to evaluation."""
        self.module.train(mode)
        return self

    def eval(self) -> Self:
        """Switch the copy to evaluation."""
        return self.train(False)

    def to(
        self,
        *targets: Tensor | pg.Device | pg.DTypeLike,
        backend: str | None = None,
        device: pg.Device | str | None = None,
        dtype: pg.DTypeLike = None,
    ) -> Self:
        """Move or cast the copy."""
        self.module.to(*targets, backend=backend, device=device, dtype=dtype)
        return self

    @pg.no_grad
    def update_parameters(self, model: Any) -> None:
        """Take the present weights of `model` into the average."""
        _internal.guard(self)
        averaged = _matched("parameter", self.module.parameters(), model.parameters())
        copied = _matched("buffer", self.module.buffers(), model.buffers())
        if self.use_buffers:
            averaged, copied = averaged + copied, []
        results, currents = [snapshot(own) for own, _ in averaged], [new for _, new in averaged]
        update = self.multi_avg_fn or functools.partial(_in_place, self.avg_fn or _running_mean)
        update(results, currents, self.n_averaged)
        is_first = self.n_averaged == 0
        writes = [
            (own, pg.where(is_first.to(device=own.device), current, like(result, own)))
            for (own, current), result in zip(averaged, results, strict=True)
        ]
        _internal.assign([*writes, *copied, (self.n_averaged, self.n_averaged + 1)])

    def state_dict(self) -> dict[str, Tensor]:
        """The count as "n_averaged", and the copy's state under "module."."""
        inner = {f"module.{name}": x for name, x in self.module.state_dict().items()}
        return {"n_averaged": snapshot(self.n_averaged), **inner}

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> Any:
        """Take what `state_dict` gave. The result is that of the copy's `load_state_dict`."""
        inner = {name.removeprefix("module."): x for name, x in state_dict.items()}
        if strict and "n_averaged" not in inner:
            raise RuntimeError('load_state_dict: AveragedModel needs the key "n_averaged"')
        count = fitted(inner.pop("n_averaged", self.n_averaged), self.n_averaged, "n_averaged")
        result = self.module.load_state_dict(inner, strict)
        _internal.assign([(self.n_averaged, count)])
        return result


def _matched(
    kind: str, own: Iterable[Tensor], given: Iterable[Tensor]
) -> list[tuple[Tensor, Tensor]]:
    own, given = list(own), list(given)
    if [x.shape for x in own] != [x.shape for x in given]:
        raise ValueError(f"update_parameters: the model's {kind}s are not those of the copy")
    return [(x, like(snapshot(new), x)) for x, new in zip(own, given, strict=True)]


@pg.no_grad
def update_bn(loader: Iterable[Any], model: Any, device: pg.Device | str | None = None) -> None:
    """Recompute batch norm's running statistics, as plain means over the batches of `loader`."""
    layers = [x for x in model.modules() if getattr(x, "num_batches_tracked", None) is not None]
    if not layers:
        return
    momenta, was_training = [layer.momentum for layer in layers], model.training
    try:
        model.train()
        for layer in layers:
            layer.reset_running_stats()
            layer.momentum = None
        for batch in loader:
            inputs = batch[0] if isinstance(batch, list | tuple) else batch
            model(inputs if device is None else pg.asarray(inputs).to(device))
    finally:
        for layer, momentum in zip(layers, momenta, strict=True):
            layer.momentum = momentum
        model.train(was_training)


class SWALR(LRScheduler):
    """Move from the present rate to `swa_lr` in `anneal_epochs` steps, and stay there."""

    def __init__(
        self,
        optimizer: Optimizer,
        swa_lr: float | Sequence[float],
        anneal_epochs: int = 10,
        anneal_strategy: str = "cos",
        last_epoch: int = -1,
    ) -> None:
        curve_named(anneal_strategy)
        self.anneal_epochs = checks.count("anneal_epochs", anneal_epochs, least=0)
        self.anneal_strategy = anneal_strategy
        rates = per_group("swa_lr", swa_lr, optimizer)
        self.swa_lrs = [checks.non_negative("swa_lr", rate) for rate in rates]
        super().__init__(optimizer, last_epoch)

    def _left(self, step: int) -> float:
        """The share of the way that is still to go."""
        if step >= self.anneal_epochs:
            return 0.0
        return curve_named(self.anneal_strategy)(1, 0, max(step, 0) / self.anneal_epochs)

    def _begin(self) -> None:
        if self.last_epoch == -1:
            return self.step()
        self.last_epoch += 1  # the loaded rates are this step's

    def get_lr(self) -> list[float]:
        left = self._left(self.last_epoch)
        kept = left and left / self._left(self.last_epoch - 1)
        return [
            linear(end, rate, kept) for end, rate in zip(self.swa_lrs, self._rates(), strict=True)
        ]

    def _rates_after_jump(self) -> list[float]:
        pairs = zip(self.swa_lrs, self.base_lrs, strict=True)
        return [linear(end, base, self._left(self.last_epoch)) for end, base in pairs]
