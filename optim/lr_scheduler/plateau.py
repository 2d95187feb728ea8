"""The schedule that watches a metric."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import SupportsFloat

from plugrad.optim import checks
from plugrad.optim.lr_scheduler.base import Schedule, per_group
from plugrad.optim.optimizer import Optimizer


class ReduceLROnPlateau(Schedule):
    """Multiply by `factor` once a metric has not improved for more than `patience` steps."""

    def __init__(
        self,
        optimizer: Optimizer,
        mode: str = "min",
        factor: float = 0.1,
        patience: int = 10,
        threshold: float = 1e-4,
        threshold_mode: str = "rel",
        cooldown: int = 0,
        min_lr: float | Sequence[float] = 0.0,
        eps: float = 1e-8,
    ) -> None:
        if mode not in ("min", "max"):
            raise ValueError(f"mode must be 'min' or 'max', not {mode!r}")
        if threshold_mode not in ("rel", "abs"):
            raise ValueError(f"threshold_mode must be 'rel' or 'abs', not {threshold_mode!r}")
        super().__init__(optimizer)
        self.mode, self.threshold, self.threshold_mode = mode, threshold, threshold_mode
        self.factor, self.eps = checks.decay("factor", factor), eps
        self.patience = checks.count("patience", patience, least=0)
        self.cooldown = checks.count("cooldown", cooldown, least=0)
        self.min_lrs = per_group("min_lr", min_lr, optimizer)
        self.best = math.inf if mode == "min" else -math.inf
        self.last_epoch = self.num_bad_epochs = self.cooldown_counter = 0

    def _improves(self, metric: float) -> bool:
        gain = self.best - metric if self.mode == "min" else metric - self.best
        is_relative = self.threshold_mode == "rel" and math.isfinite(self.best)
        return gain > self.threshold * (abs(self.best) if is_relative else 1)

    def step(self, metrics: SupportsFloat, epoch: int | None = None) -> None:
        """Take note of the latest value of the metric."""
        rates, metric = self._rates(), float(metrics)
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self.num_bad_epochs += 1
        if self._improves(metric):
            self.best, self.num_bad_epochs = metric, 0
        if self.cooldown_counter > 0:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown_counter - 1, 0
        if self.num_bad_epochs > self.patience:
            self.cooldown_counter, self.num_bad_epochs = self.cooldown, 0
            for i, (rate, least) in enumerate(zip(rates, self.min_lrs, strict=True)):
                if rate - (lower := max(rate * self.factor, least)) > self.eps:
                    rates[i] = lower
        self._set(rates)
