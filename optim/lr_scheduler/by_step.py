"""Schedules that follow one curve, or a function of the step count."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from plugrad.optim import checks
from plugrad.optim.lr_scheduler.base import (
    LRScheduler,
    Relative,
    cosine,
    linear,
    numbers_of,
    per_group,
    restore_numbers,
)
from plugrad.optim.optimizer import Optimizer


class StepLR(Relative):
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

    def _alone(self, base: float, step: int) -> float:
        return base * self.gamma ** (step // self.step_size)


class MultiStepLR(Relative):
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

    def _alone(self, base: float, step: int) -> float:
        return base * self.gamma ** sum(milestone <= step for milestone in self.milestones)


class ExponentialLR(StepLR):
    """Multiply by `gamma` at every step."""

    def __init__(self, optimizer: Optimizer, gamma: float, last_epoch: int = -1) -> None:
        super().__init__(optimizer, 1, gamma, last_epoch)


class LinearLR(Relative):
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
        return linear(self.start_factor, self.end_factor, step / self.total_iters)

    def get_lr(self) -> list[float]:
        if (step := self.last_epoch) > self.total_iters:
            return self._rates()
        return self._scaled(self._factor(step) / (self._factor(step - 1) if step else 1))

    def _alone(self, base: float, step: int) -> float:
        return base * self._factor(min(step, self.total_iters))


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


class PolynomialLR(Relative):
    """Scale by (1 - step / total_iters) ** power, until that reaches 0."""

    def __init__(
        self, optimizer: Optimizer, total_iters: int = 5, power: float = 1.0, last_epoch: int = -1
    ) -> None:
        self.total_iters = checks.count("total_iters", total_iters)
        self.power = checks.non_negative("power", power)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        left = self.total_iters - self.last_epoch
        return self._scaled(
            (left / (left + 1)) ** self.power if self.last_epoch and left >= 0 else 1
        )

    def _alone(self, base: float, step: int) -> float:
        return base * max(1 - step / self.total_iters, 0) ** self.power


class CosineAnnealingLR(Relative):
    """Follow half a cosine from the initial rate down to `eta_min`, in `T_max` steps."""

    def __init__(
        self, optimizer: Optimizer, T_max: int, eta_min: float = 0.0, last_epoch: int = -1
    ) -> None:
        self.T_max = checks.count("T_max", T_max)
        self.eta_min = checks.non_negative("eta_min", eta_min)
        super().__init__(optimizer, last_epoch)

    def get_lr(self) -> list[float]:
        step, low = self.last_epoch, self.eta_min
        if step == 0:
            return self._rates()
        now, before = (cosine(1, 0, n / self.T_max) for n in (step, step - 1))
        if before == 0:  # the present rates say nothing of the height
            return self._rates_after_jump()
        return [linear(low, rate, now / before) for rate in self._rates()]

    def _alone(self, base: float, step: int) -> float:
        return linear(self.eta_min, base, cosine(1, 0, step / self.T_max))

    def _resumed(self, rate: float, base: float) -> float:
        is_untouched = rate == base  # "initial_lr" was set by hand, and nothing was loaded
        return self._alone(base, self.last_epoch) if is_untouched else super()._resumed(rate, base)


class _ByFunction(LRScheduler):
    _unsaved = ("optimizer", "lr_lambdas")

    def __init__(
        self,
        optimizer: Optimizer,
        lr_lambda: Callable[[int], float] | Sequence[Callable[[int], float]],
        last_epoch: int = -1,
    ) -> None:
        self.lr_lambdas = per_group("lr_lambda", lr_lambda, optimizer)
        super().__init__(optimizer, last_epoch)

    def _times_functions(self, rates: Sequence[float]) -> list[float]:
        pairs = zip(rates, self.lr_lambdas, strict=True)
        return [rate * float(function(self.last_epoch)) for rate, function in pairs]

    def state_dict(self) -> dict[str, Any]:
        """The progress, with the numbers that a callable object has as attributes."""
        return super().state_dict() | {"lr_lambdas": list(map(numbers_of, self.lr_lambdas))}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Resume from `state_dict`."""
        super().load_state_dict(state_dict)
        restore_numbers(self.lr_lambdas, state_dict.get("lr_lambdas", ()))


class LambdaLR(_ByFunction):
    """The initial rate times `lr_lambda(step)`. Give one function, or one for each group."""

    def get_lr(self) -> list[float]:
        return self._times_functions(self.base_lrs)


class MultiplicativeLR(_ByFunction):
    """Multiply by `lr_lambda(step)` at every step. Give one function, or one for each group."""

    def _begin(self) -> None:
        self.last_epoch += 1  # the rates are the initial ones, or loaded

    def get_lr(self) -> list[float]:
        return self._times_functions(self._rates()) if self.last_epoch else self._rates()

    def _rates_after_jump(self) -> list[float]:
        steps = range(1, self.last_epoch + 1)
        pairs = zip(self.lr_lambdas, self.base_lrs, strict=True)
        return [base * math.prod(float(factor(n)) for n in steps) for factor, base in pairs]
