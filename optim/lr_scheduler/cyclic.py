"""Schedules that rise as well as fall."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from plugrad.optim import checks
from plugrad.optim.group import ParamGroup
from plugrad.optim.lr_scheduler.base import (
    LRScheduler,
    cosine,
    curve_named,
    linear,
    numbers_of,
    per_group,
    restore_numbers,
)
from plugrad.optim.optimizer import Optimizer


def _require_momentum(optimizer: Optimizer) -> None:
    if not optimizer.defaults.keys() & {"betas", "momentum"}:
        raise ValueError("this optimizer has no momentum option; pass cycle_momentum=False")


def _write_momentum(group: ParamGroup, momentum: float) -> None:
    if "betas" in group:
        group["betas"] = momentum, group["betas"][1]
    else:
        group["momentum"] = momentum


class OneCycleLR(LRScheduler):
    """Rise to `max_lr` and fall far below the start, while momentum does the opposite.

    The rate goes from max_lr / div_factor to max_lr in `pct_start` of the steps, and then to the
    first rate over `final_div_factor` (Smith and Topin, 2018, arXiv:1708.07120).
    """

    def __init__(
        self,
        optimizer: Optimizer,
        max_lr: float | Sequence[float],
        total_steps: int | None = None,
        epochs: int | None = None,
        steps_per_epoch: int | None = None,
        pct_start: float = 0.3,
        anneal_strategy: str = "cos",
        cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.85,
        max_momentum: float | Sequence[float] = 0.95,
        div_factor: float = 25.0,
        final_div_factor: float = 1e4,
        three_phase: bool = False,
        last_epoch: int = -1,
    ) -> None:
        if total_steps is None:
            if epochs is None or steps_per_epoch is None:
                raise ValueError("OneCycleLR needs total_steps, or epochs and steps_per_epoch")
            total_steps = epochs * steps_per_epoch
        curve_named(anneal_strategy)
        if cycle_momentum:
            _require_momentum(optimizer)
        self.total_steps = checks.count("total_steps", total_steps)
        self.anneal_strategy, self.cycle_momentum = anneal_strategy, cycle_momentum

        # The steps at which phases meet, and each group's rate and momentum there.
        rise = checks.fraction("pct_start", pct_start) * total_steps - 1
        self._knots = [0, rise, *[2 * rise] * three_phase, total_steps - 1]
        self._rate_knots, self._momentum_knots = [], []
        for group, peak, low, high in zip(
            optimizer.param_groups,
            per_group("max_lr", max_lr, optimizer),
            per_group("base_momentum", base_momentum, optimizer),
            per_group("max_momentum", max_momentum, optimizer),
            strict=True,
        ):
            first = checks.non_negative("max_lr", peak) / checks.positive("div_factor", div_factor)
            last = first / checks.positive("final_div_factor", final_div_factor)
            self._rate_knots.append([first, peak, *[first] * three_phase, last])
            self._momentum_knots.append([high, low, *[high] * three_phase, high])
            if last_epoch == -1:
                group["initial_lr"] = first
        super().__init__(optimizer, last_epoch)

    def _between(self, values: Sequence[float]) -> float:
        step = min(self.last_epoch, self.total_steps - 1)
        phase = next(i for i, end in enumerate(self._knots[1:]) if step <= end)
        begin, end = self._knots[phase : phase + 2]
        progress = (step - begin) / (end - begin) if end > begin else 1
        return curve_named(self.anneal_strategy)(values[phase], values[phase + 1], progress)

    def get_lr(self) -> list[float]:
        return list(map(self._between, self._rate_knots))

    def step(self, epoch: int | None = None) -> None:
        """Move on by one step, or jump to the step `epoch`."""
        if (self.last_epoch + 1 if epoch is None else epoch) > self.total_steps:
            raise ValueError(
                f"OneCycleLR was stepped more than total_steps={self.total_steps} times"
            )
        super().step(epoch)

    def _set_momentum(self, positions: Iterable[int]) -> None:
        for i in positions if self.cycle_momentum else ():
            _write_momentum(self.optimizer.param_groups[i], self._between(self._momentum_knots[i]))


class CyclicLR(LRScheduler):
    """Go from `base_lr` to `max_lr` and back, again and again (Smith, 2017, arXiv:1506.01186).

    The rate is base_lr + (max_lr - base_lr) * triangle(step) * scale. The scale is 1 in the mode
    "triangular", halves with each cycle in "triangular2", and is gamma ** step in "exp_range".
    `scale_fn` replaces it with a function of the cycle's number, or of the step if `scale_mode` is
    "iterations". Momentum does the opposite.
    """

    _unsaved = ("optimizer", "_scale_fn")

    def __init__(
        self,
        optimizer: Optimizer,
        base_lr: float | Sequence[float],
        max_lr: float | Sequence[float],
        step_size_up: int = 2000,
        step_size_down: int | None = None,
        mode: str = "triangular",
        gamma: float = 1.0,
        scale_fn: Callable[[float], float] | None = None,
        scale_mode: str = "cycle",
        cycle_momentum: bool = True,
        base_momentum: float | Sequence[float] = 0.8,
        max_momentum: float | Sequence[float] = 0.9,
        last_epoch: int = -1,
    ) -> None:
        if scale_fn is None and mode not in ("triangular", "triangular2", "exp_range"):
            raise ValueError(
                f"mode must be 'triangular', 'triangular2' or 'exp_range', not {mode!r}"
            )
        if scale_mode not in ("cycle", "iterations"):
            raise ValueError(f"scale_mode must be 'cycle' or 'iterations', not {scale_mode!r}")
        if cycle_momentum:
            _require_momentum(optimizer)
        self.step_size_up = checks.positive("step_size_up", step_size_up)
        down = step_size_up if step_size_down is None else step_size_down
        self.step_size_down = checks.non_negative("step_size_down", down)
        self.mode, self.gamma = mode, checks.non_negative("gamma", gamma)
        self._scale_fn, self.scale_mode = scale_fn, scale_mode
        self.cycle_momentum = cycle_momentum
        self.base_momentums = per_group("base_momentum", base_momentum, optimizer)
        self.max_momentums = per_group("max_momentum", max_momentum, optimizer)
        self.max_lrs, lows = (
            [checks.non_negative(name, rate) for rate in per_group(name, rates, optimizer)]
            for name, rates in [("max_lr", max_lr), ("base_lr", base_lr)]
        )
        for group, low in zip(optimizer.param_groups, lows, strict=True):
            group["initial_lr"] = low
        super().__init__(optimizer, last_epoch)

    def _height(self) -> float:
        """How far the rate is on its way from `base_lr` to `max_lr`."""
        cycles, into = divmod(self.last_epoch, self.step_size_up + self.step_size_down)
        past_peak = into - self.step_size_up
        height = into / self.step_size_up if past_peak <= 0 else 1 - past_peak / self.step_size_down
        if self._scale_fn is not None:
            argument = int(cycles) + 1 if self.scale_mode == "cycle" else self.last_epoch
            return height * float(self._scale_fn(argument))
        if self.mode == "exp_range":
            return height * self.gamma**self.last_epoch
        return height * 0.5**cycles if self.mode == "triangular2" else height

    def get_lr(self) -> list[float]:
        pairs, height = zip(self.base_lrs, self.max_lrs, strict=True), self._height()
        return [linear(low, high, height) for low, high in pairs]

    def _set_momentum(self, positions: Iterable[int]) -> None:
        for i in positions if self.cycle_momentum else ():
            momentum = linear(self.max_momentums[i], self.base_momentums[i], self._height())
            _write_momentum(self.optimizer.param_groups[i], momentum)

    def state_dict(self) -> dict[str, Any]:
        """The progress, with the numbers that a callable object has as attributes."""
        return super().state_dict() | {"_scale_fn": numbers_of(self._scale_fn)}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Resume from `state_dict`."""
        restore_numbers([self._scale_fn], [state_dict.get("_scale_fn")])
        super().load_state_dict(state_dict)


class CosineAnnealingWarmRestarts(LRScheduler):
    """Half cosines, one after another (Loshchilov and Hutter, 2017, arXiv:1608.03983).

    At `T_cur` steps into a period of `T_i`, the rate is
    eta_min + (initial rate - eta_min) * (1 + cos(π T_cur / T_i)) / 2. The first period is `T_0`,
    and each is `T_mult` times the one before. `step(epoch)` takes fractions of an epoch too.
    """

    def __init__(
        self,
        optimizer: Optimizer,
        T_0: int,
        T_mult: int = 1,
        eta_min: float = 0.0,
        last_epoch: int = -1,
    ) -> None:
        self.T_0, self.T_mult = checks.count("T_0", T_0), checks.count("T_mult", T_mult)
        self.eta_min = checks.non_negative("eta_min", eta_min)
        self._fraction = 0.0  # of an epoch, past `last_epoch`
        super().__init__(optimizer, last_epoch)

    def _period(self) -> tuple[float, int]:
        into, length = self.last_epoch + self._fraction, self.T_0
        if self.T_mult == 1:
            return into % length, length
        while into >= length:
            into, length = into - length, length * self.T_mult
        return into, length

    @property
    def T_cur(self) -> float:
        """The steps since the last restart."""
        return self._period()[0]

    @property
    def T_i(self) -> int:
        """The length of the present period."""
        return self._period()[1]

    def get_lr(self) -> list[float]:
        return [cosine(base, self.eta_min, self.T_cur / self.T_i) for base in self.base_lrs]

    def step(self, epoch: float | None = None) -> None:
        """Move on by one step, or jump to `epoch`."""
        if epoch is None:
            return super().step()
        self._fraction = checks.non_negative("epoch", epoch) % 1
        super().step(math.floor(epoch))
