"""Schedules made of other schedules."""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from plugrad.optim.lr_scheduler.base import LRScheduler
from plugrad.optim.optimizer import Optimizer


class _Combined(LRScheduler):
    _unsaved = ("optimizer", "_schedulers")

    def __init__(
        self, optimizer: Optimizer, schedulers: Sequence[LRScheduler], last_epoch: int
    ) -> None:
        if not all(isinstance(s, LRScheduler) and s.optimizer is optimizer for s in schedulers):
            raise ValueError(
                f"{type(self).__name__} needs schedules by step count, all of this optimizer"
            )
        self._schedulers = list(schedulers)
        super().__init__(optimizer, last_epoch)

    def _running(self) -> Sequence[LRScheduler]:
        return self._schedulers

    def _set_momentum(self, positions: Iterable[int]) -> None:
        for scheduler in self._running():
            scheduler._set_momentum(positions)

    def _rates_after_jump(self) -> list[float]:
        """Replay the steps, since the inner schedules may have no closed form."""
        steps = self.last_epoch
        self._restart()
        for _ in range(steps):
            self.step()
        return self._rates()

    def state_dict(self) -> dict[str, Any]:
        """The progress of this schedule, and of those inside it."""
        return super().state_dict() | {"_schedulers": [s.state_dict() for s in self._schedulers]}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Resume from `state_dict`."""
        inner = state_dict.get("_schedulers", ())
        if len(inner) != len(self._schedulers):
            raise ValueError(
                f"load_state_dict: this {type(self).__name__} has {len(self._schedulers)} "
                f"schedules, the saved one {len(inner)}"
            )
        for scheduler, state in zip(self._schedulers, inner, strict=True):
            scheduler.load_state_dict(state)
        super().load_state_dict(state_dict)


class SequentialLR(_Combined):
    """Run `schedulers` one after another. At each of the `milestones` the next begins afresh."""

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
        self._milestones = list(milestones)
        super().__init__(optimizer, schedulers, last_epoch)

    def _begin(self) -> None:
        self.step(self.last_epoch + 1)

    def _running(self) -> Sequence[LRScheduler]:
        return [self._schedulers[bisect.bisect_right(self._milestones, self.last_epoch)]]

    def get_lr(self) -> list[float]:
        (scheduler,) = self._running()
        begun = max(step for step in [0, *self._milestones] if step <= self.last_epoch)
        if begun == self.last_epoch:
            scheduler._restart()
        else:
            scheduler.last_epoch = self.last_epoch - begun - 1  # ours may have been assigned
            scheduler.step()
        return scheduler.get_last_lr()


class ChainedScheduler(_Combined):
    """Step all of `schedulers` at once, in order."""

    def __init__(
        self, schedulers: Sequence[LRScheduler], optimizer: Optimizer | None = None
    ) -> None:
        if not schedulers:
            raise ValueError("ChainedScheduler needs at least one schedule")
        super().__init__(optimizer or schedulers[0].optimizer, schedulers, -1)

    def _begin(self) -> None:
        self.last_epoch = self._schedulers[0].last_epoch  # each has set its first rate already

    def get_lr(self) -> list[float]:
        for scheduler in self._schedulers:
            if self.last_epoch == 0:  # a restart
                scheduler.last_epoch = -1
            scheduler.step()
        return self._rates()
