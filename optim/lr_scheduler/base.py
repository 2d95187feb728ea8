"""What the schedules have in common."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping
from typing import Any

import plugrad as pg
from plugrad.optim.optimizer import Optimizer


class Schedule:
    """Access to the rates, and a state made of plain attributes."""

    _unsaved: tuple[str, ...] = ("optimizer",)

    def __init__(self, optimizer: Optimizer) -> None:
        if not hasattr(optimizer, "param_groups"):
            raise TypeError(f"expected an optimizer, not {type(optimizer).__name__}")
        self.optimizer = optimizer
        self._last_lr = self._rates()

    def _rates(self) -> list[float]:
        rates = [group["lr"] for group in self.optimizer.param_groups]
        if any(isinstance(rate, pg.Tensor) for rate in rates):
            raise pg.TraceError(
                "a scheduler counts in Python: call its step() outside the jitted function, "
                "which will use the new rate without recompiling"
            )
        return rates

    def _set(self, rates: Iterable[float]) -> None:
        self._last_lr = list(rates)
        for group, rate in zip(self.optimizer.param_groups, self._last_lr, strict=True):
            group["lr"] = rate

    def get_last_lr(self) -> list[float]:
        """The rate that this schedule last gave each group."""
        return list(self._last_lr)

    def state_dict(self) -> dict[str, Any]:
        """The settings and the progress, without the optimizer or any function."""
        return copy.deepcopy({k: v for k, v in vars(self).items() if k not in self._unsaved})

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Resume from `state_dict`. The rates themselves are part of the optimizer's."""
        if missing := sorted(self.state_dict().keys() - state_dict.keys()):
            raise ValueError(f"load_state_dict: {type(self).__name__} needs the keys {missing}")
        vars(self).update(
            {k: copy.deepcopy(v) for k, v in state_dict.items() if k not in self._unsaved}
        )


def per_group(name: str, value: Any, optimizer: Optimizer) -> list[Any]:
    """A value for each parameter group, from one value or a list of them."""
    count = len(optimizer.param_groups)
    values = list(value) if isinstance(value, list | tuple) else [value] * count
    if len(values) != count:
        raise ValueError(f"{name} has {len(values)} values for {count} parameter groups")
    return values


class LRScheduler(Schedule):
    """The base class of schedules by step count. A subclass defines `get_lr`."""

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        super().__init__(optimizer)
        for group in optimizer.param_groups:
            if last_epoch != -1 and "initial_lr" not in group:
                raise KeyError("to resume from last_epoch, first load the optimizer's state dict")
            group.setdefault("initial_lr", group["lr"])
        self.base_lrs: list[float] = [group["initial_lr"] for group in optimizer.param_groups]
        self.last_epoch = last_epoch
        self.step()

    def get_lr(self) -> list[float]:
        """The rate of each group at step `last_epoch`."""
        raise NotImplementedError(f"{type(self).__name__} must define get_lr()")

    def step(self) -> None:
        """Move on by one step."""
        self._rates()  # refuses to run under jit
        self.last_epoch += 1
        self._set(self.get_lr())

    def _restart(self) -> None:
        self._set(self.base_lrs)
        self.last_epoch = -1
        self.step()

    def _scaled(self, factor: float) -> list[float]:
        """The present rates times `factor`. Schedules that work this way can be combined."""
        return [rate * factor for rate in self._rates()]
