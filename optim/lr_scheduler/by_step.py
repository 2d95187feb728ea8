"""Schedules that depend on the step count alone."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from plugrad.optim import checks
from plugrad.optim.lr_scheduler.base import LRScheduler, per_group
from plugrad.optim.optimizer import Optimizer


class StepLR(LRScheduler):
    """Multiply by `gamma` every `step_size` steps."""

    def __init__(
        self, optimizer: Optimizer, step_size: int, gamma: float = 0.1, last_epoch: int = -1
    ) -> None:
        self.step_size = checks.count("step_size", step_size)
        self.gamma = checks.non_negative("gamma", gamma)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        is_due = self.last_epoch > 0 and self.last_epoch % self.step_size == 0
        return self._scaled(self.gamma if is_due else 1)


class MultiStepLR(LRScheduler):
    """Multiply by `gamma` at each of the `milestones`."""

    def __init__(
        self,
        optimizer: Optimizer,
        milestones: Iterable[int],
        gamma: float = 0.1,
        last_epoch: int = -1,
    ) -> None:
        self.milestones = [checks.count("a milestone", step, least=0) for step in milestones]
        self.gamma = checks.non_negative("gamma", gamma)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        return self._scaled(self.gamma ** self.milestones.count(self.last_epoch))


class ExponentialLR(StepLR):
    """Multiply by `gamma` at every step."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        super().__init__(optimizer, 1, gamma, last_epoch)


class LinearLR(LRScheduler):
    """Scale by a factor that goes from `start_factor` to `end_factor` in `total_iters` steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        start_factor: float = 1 / 3,
        end_factor: float = 1.0,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        self.start_factor = checks.fraction(
            "start_factor", checks.positive("start_factor", start_factor)
        )
        self.end_factor = checks.fraction("end_factor", end_factor)
        self.total_iters = checks.count("total_iters", total_iters)
        super().__init__(optimizer, last_epoch)

    def _factor(self, step: int) -> float:
        return _linear(self.start_factor, self.end_factor, step / self.total_iters)

    def get_lr(self) -> list[float]:
        if (step := self.last_epoch) > self.total_iters:
            return self._rates()
        return self._scaled(self._factor(step) / (self._factor(step - 1) if step else 1))


class ConstantLR(LinearLR):
    """Scale by `factor` for the first `total_iters` steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        factor: float = 1 / 3,
        total_iters: int = 5,
        last_epoch: int = -1,
    ) -> None:
        super().__init__(optimizer, factor, 1.0, total_iters, last_epoch)

    def _factor(self, step: int) -> float:
        return float(self.start_factor) if step < self.total_iters else 1.0


def _linear(start: float, end: float, progress: float) -> float:
    return start * (1 - progress) + end * progress


def _cosine(start: float, end: float, progress: float) -> float:
    return _linear(start, end, (1 - math.cos(math.pi * progress)) / 2)


class CosineAnnealingLR(LRScheduler):
    """Follow half a cosine from the initial rate down to `eta_min`, in `T_max` steps."""

    def __init__(
        self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        self.T_max = checks.count("T_max", T_max)
        self.eta_min = checks.non_negative("eta_min", eta_min)
        self._is_running = False
        super().__init__(optimizer, last_epoch)
        self._is_running = True

    def get_lr(self) -> list[float]:
        step, low = self.last_epoch, self.eta_min
        if step == 0:
            return self._rates()
        now, before = (_cosine(1, 0, n / self.T_max) for n in (step, step - 1))
        if before == 0 or not self._is_running:  # the present rates say nothing of the height
            return [_linear(low, base, now) for base in self.base_lrs]
        return [_linear(low, rate, now / before) for rate in self._rates()]


class LambdaLR(LRScheduler):
    """The initial rate times `lr_lambda(step)`. Give one function, or one for each group."""

    _unsaved = ("optimizer", "lr_lambdas")

    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:
        self.lr_lambdas = per_group("lr_lambda", lr_lambda, optimizer)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        pairs = zip(self.base_lrs, self.lr_lambdas, strict=True)
        return [base * float(function(self.last_epoch)) for base, function in pairs]


class OneCycleLR(LRScheduler):
    """Rise to `max_lr` and fall far below the start, while momentum does the opposite."""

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
        if anneal_strategy not in ("cos", "linear"):
            raise ValueError(f"anneal_strategy must be 'cos' or 'linear', not {anneal_strategy!r}")
        if cycle_momentum and not optimizer.defaults.keys() & {"betas", "momentum"}:
            raise ValueError("this optimizer has no momentum option; pass cycle_momentum=False")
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
        curve = _cosine if self.anneal_strategy == "cos" else _linear
        progress = (step - begin) / (end - begin) if end > begin else 1
        return curve(values[phase], values[phase + 1], progress)

    def get_lr(self) -> list[float]:
        return list(map(self._between, self._rate_knots))

    def step(self) -> None:
        if self.last_epoch >= self.total_steps:
            raise ValueError(
                f"OneCycleLR was stepped more than total_steps={self.total_steps} times"
            )
        super().step()
        if self.cycle_momentum:
            for group, knots in zip(self.optimizer.param_groups, self._momentum_knots, strict=True):
                if "betas" in group:
                    group["betas"] = self._between(knots), group["betas"][1]
                else:
                    group["momentum"] = self._between(knots)


class SequentialLR(LRScheduler):
    """Run `schedulers` one after another. At each of the `milestones` the next begins afresh."""

    _unsaved = ("optimizer", "_schedulers")

    def __init__(
        self,
        optimizer: Optimizer,
        schedulers: Sequence[LRScheduler],
        milestones: Sequence[int],
        last_epoch: int = -1,
    ) -> None:
        if len(milestones) != len(schedulers) - 1:
            raise ValueError("SequentialLR needs one milestone fewer than it has schedulers")
        if any(a > b for a, b in itertools.pairwise([0, *milestones])):
            raise ValueError(f"the milestones must rise from 0, not {milestones}")
        if not all(isinstance(s, LRScheduler) and s.optimizer is optimizer for s in schedulers):
            raise ValueError("SequentialLR needs schedules by step count, all of this optimizer")
        self._schedulers, self._milestones = list(schedulers), list(milestones)
        super().__init__(optimizer)
        for _ in range(last_epoch + 1):
            self.step()

    def get_lr(self) -> list[float]:
        begun = [step for step in [0, *self._milestones] if step <= self.last_epoch]
        scheduler = self._schedulers[len(begun) - 1]
        if begun[-1] == self.last_epoch:
            scheduler._restart()
        else:
            scheduler.step()
        return scheduler.get_last_lr()

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"_schedulers": [s.state_dict() for s in self._schedulers]}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        super().load_state_dict(state_dict)
        for scheduler, state in zip(self._schedulers, state_dict["_schedulers"], strict=True):
            scheduler.load_state_dict(state)
