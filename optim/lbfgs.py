"""PyTorch's LBFGS, whose step is a whole loop of steps."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import plugrad as pg
from plugrad import Tensor
from plugrad.optim import checks, modules as m
from plugrad.optim.objective import Objective
from plugrad.optim.optimizer import Optimizer, Params
from plugrad.optim.vector import is_known


class LBFGS(Optimizer):
    """Limited-memory BFGS: see `modules.LBFGS`. One step iterates up to `max_iter` times.

    `step(closure)` and `minimize(loss_fn)` stop sooner after `max_eval` evaluations (by default
    1.25 `max_iter`), when no element of the gradient exceeds `tolerance_grad`, or when the loss or
    the parameters change by less than `tolerance_change`. They return the first loss.
    """

    def __init__(
        self,
        params: Params,
        lr: float = 1.0,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        defaults = {
            "lr": lr,
            "max_iter": max_iter,
            "max_eval": max_iter * 5 // 4 if max_eval is None else max_eval,
            "tolerance_grad": tolerance_grad,
            "tolerance_change": tolerance_change,
            "history_size": history_size,
            "line_search_fn": line_search_fn,
        }
        super().__init__(params, defaults, self._modules)

    @staticmethod
    def _modules(o: Mapping[str, Any]) -> m.Module:
        for name in ("max_iter", "max_eval"):
            checks.count(name, o[name])
        for name in ("tolerance_grad", "tolerance_change"):
            checks.non_negative(name, o[name])
        if (name := o["line_search_fn"]) not in (None, "strong_wolfe"):
            raise ValueError(f"line_search_fn must be None or 'strong_wolfe', not {name!r}")
        return m.Chain(m.LBFGS(o["history_size"]), m.LR(o["lr"]), [m.StrongWolfe()] if name else [])

    def add_param_group(self, param_group: Mapping[str, Any]) -> None:
        if self._groups:
            raise ValueError("LBFGS takes only one parameter group")
        super().add_param_group(param_group)

    def _follow_gradients(self, params: list[Tensor]) -> None:
        raise TypeError("LBFGS evaluates the loss itself: call step(closure) or minimize(loss_fn)")

    def _advance(self, objective: Objective) -> Tensor:
        options, spent = self._groups[0], objective.evaluations
        first = now = self._evaluate(objective)
        if not is_known(first.loss):
            raise pg.TraceError(
                "LBFGS decides in Python when to stop. Apply jit to the loss function, or compile "
                "single steps of Modular(params, modules.LBFGS(), modules.StrongWolfe())"
            )
        for remaining in reversed(range(options["max_iter"])):
            if not now.grads.tensors or now.grads.norm(math.inf) <= options["tolerance_grad"]:
                break
            self._descend(objective, now)
            if not remaining or objective.evaluations - spent >= options["max_eval"]:
                break
            before, now = now, self._evaluate(objective)
            changes = abs(now.loss - before.loss), (now.point - before.point).norm(math.inf)
            if any(change <= options["tolerance_change"] for change in changes):
                break
        return first.loss
