"""What the schedules have in common."""

from __future__ import annotations

import copy
import math
import types
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import plugrad as pg
from plugrad import _internal
from plugrad.optim import checks
from plugrad.optim.group import ParamGroup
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
        pairs = list(zip(self.optimizer.param_groups, self._last_lr, strict=True))
        ours = [(group, rate) for group, rate in pairs if isinstance(group, ParamGroup)]
        for group, rate in pairs:
            # As in PyTorch it fills a tensor that was given, unless groups disagree about that.
            is_ours = isinstance(group, ParamGroup)
            if is_ours and not any(own != rate and group.shares_rate_with(x) for x, own in ours):
                group.set_rate(checks.non_negative("lr", rate))
            else:
                group["lr"] = rate

    def get_last_lr(self) -> list[float]:
        """The rate that this schedule last gave each group."""
        _internal.guard(vars(self))
        return list(self._last_lr)

    def state_dict(self) -> dict[str, Any]:
        """The settings and the progress, without the optimizer or any function."""
        return copy.deepcopy(self._saved(vars(self)))

    def _saved(self, attributes: Mapping[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in attributes.items() if name not in self._unsaved}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Resume from `state_dict`."""
        if missing := sorted(self._saved(self.state_dict()).keys() - state_dict.keys()):
            raise ValueError(f"load_state_dict: {type(self).__name__} needs the keys {missing}")
        vars(self).update(copy.deepcopy(self._saved(state_dict)))


def per_group(name: str, value: Any, optimizer: Optimizer) -> list[Any]:
    """A value for each parameter group, from one value or a list of them."""
    count = len(optimizer.param_groups)
    values = list(value) if isinstance(value, list | tuple) else [value] * count
    if len(values) != count:
        raise ValueError(f"{name} has {len(values)} values for {count} parameter groups")
    return values


def linear(start: float, end: float, progress: float) -> float:
    return start * (1 - progress) + end * progress


def cosine(start: float, end: float, progress: float) -> float:
    return linear(start, end, (1 - math.cos(math.pi * progress)) / 2)


def curve_named(anneal_strategy: str) -> Callable[[float, float, float], float]:
    if anneal_strategy not in ("cos", "linear"):
        raise ValueError(f"anneal_strategy must be 'cos' or 'linear', not {anneal_strategy!r}")
    return cosine if anneal_strategy == "cos" else linear


def numbers_of(function: object) -> dict[str, Any] | None:
    """What a state dict keeps of a callable object: the attributes that are numbers or strings."""
    if isinstance(function, types.FunctionType | types.MethodType):
        return None
    attributes = getattr(function, "__dict__", {})
    return {k: v for k, v in attributes.items() if type(v) in (bool, int, float, str)} or None


def restore_numbers(functions: Sequence[object], saved: Sequence[Mapping[str, Any] | None]) -> None:
    """Undo `numbers_of` for each function."""
    for function, numbers in zip(functions, saved, strict=False):
        if numbers:
            vars(function).update(numbers)


class LRScheduler(Schedule):
    """The base class of schedules by step count. A subclass defines `get_lr`.

    Args:
        optimizer: Whose groups' "lr" to set.
        last_epoch: How many steps to skip, less one. To give it, first load the optimizer's state.

    >>> import plugrad as pg
    >>> class Harmonic(pg.optim.lr_scheduler.LRScheduler):
    ...     def get_lr(self):
    ...         return [rate / (1 + self.last_epoch) for rate in self.base_lrs]
    >>> schedule = Harmonic(pg.optim.SGD([pg.ones(1, requires_grad=True)], lr=1.0))
    >>> schedule.step()
    >>> schedule.get_last_lr()
    [0.5]
    """

    def __init__(self, optimizer: Optimizer, last_epoch: int = -1) -> None:
        super().__init__(optimizer)
        for group in optimizer.param_groups:
            if last_epoch != -1 and "initial_lr" not in group:
                raise KeyError("to resume from last_epoch, first load the optimizer's state dict")
            group.setdefault("initial_lr", group["lr"])
        self.base_lrs: list[float] = [group["initial_lr"] for group in optimizer.param_groups]
        self.last_epoch = last_epoch

        before = [(group, dict(group), _is_settled(group)) for group in optimizer.param_groups]
        self._begin()
        for group, options, was_settled in before:
            is_same = all(group[key] == options[key] for key in _SCHEDULED if key in options)
            _settle(group, was_settled and is_same)

    def _begin(self) -> None:
        """Set the rates for step `last_epoch + 1`, which is the first or else a resumed one."""
        self.step()

    def get_lr(self) -> list[float]:
        """The rate of each group at step `last_epoch`."""
        raise NotImplementedError(f"{type(self).__name__} must define get_lr()")

    def step(self, epoch: int | None = None) -> None:
        """Move on by one step, or jump to the step `epoch`."""
        self._rates()  # refuses to run under jit
        if epoch is not None and not epoch >= 0:
            raise ValueError(f"epoch must be at least 0, not {epoch}")
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self._set(self.get_lr() if epoch is None else self._rates_after_jump())
        self._set_momentum(range(len(self._last_lr)))

    def _rates_after_jump(self) -> list[float]:
        return self.get_lr()

    def _set_momentum(self, positions: Iterable[int]) -> None:
        """Set the momentum of the groups at `positions`, if this schedule moves that too."""

    def _scaled(self, factor: float) -> list[float]:
        return [rate * factor for rate in self._rates()]

    def _restart(self) -> None:
        self._set(self.base_lrs)
        self.last_epoch = -1
        self.step()

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Resume from `state_dict`, restoring the rates unless they were assigned or loaded."""
        is_same_run = self.base_lrs == state_dict.get("base_lrs")
        super().load_state_dict(state_dict)
        groups = self.optimizer.param_groups
        if is_same_run and len(groups) == len(self._last_lr):
            unsettled = [i for i, group in enumerate(groups) if not _is_settled(group)]
            for i in unsettled:
                groups[i]["lr"] = self._last_lr[i]
                _settle(groups[i], False)  # a schedule that runs after this one knows better
            self._set_momentum(unsettled)


_SCHEDULED = ("lr", "momentum", "betas")


def _is_settled(group: object) -> bool:
    return not isinstance(group, ParamGroup) or group.rate_is_settled


def _settle(group: object, is_settled: bool) -> None:
    if isinstance(group, ParamGroup):
        group.rate_is_settled = is_settled


class Relative(LRScheduler):
    """A schedule that changes the rate that it finds, so that several can be combined."""

    def _alone(self, base: float, step: int) -> float:
        """The rate at `step`, if nothing else has changed it from `base`."""
        raise NotImplementedError

    def _rates_after_jump(self) -> list[float]:
        return [self._alone(base, self.last_epoch) for base in self.base_lrs]

    def _begin(self) -> None:
        if self.last_epoch == -1:
            return self.step()
        self.last_epoch += 1
        self._set(map(self._resumed, self._rates(), self.base_lrs))

    def _resumed(self, rate: float, base: float) -> float:
        """A loaded rate is this step's already, unless it was saved just before `step()`."""
        is_behind = math.isclose(rate, self._alone(base, self.last_epoch - 1), rel_tol=1e-11)
        now = self._alone(base, self.last_epoch)
        return now if is_behind and not math.isclose(rate, now, rel_tol=1e-14) else rate
