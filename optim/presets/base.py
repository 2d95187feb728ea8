"""What the presets have in common."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import plugrad as pg
from plugrad import Tensor, _internal
from plugrad.optim import modules as m
from plugrad.optim.modules.momentum import decay_if_on
from plugrad.optim.optimizer import Optimizer, Params, follow_gradients

Options: TypeAlias = Mapping[str, Any]


class Preset(Optimizer):
    """An optimizer whose chain is known to be pure, so that `step` can compile itself."""

    def __init__(self, params: Params, options: Options, differentiable: bool = False) -> None:
        if differentiable:
            raise ValueError("to differentiate through steps, use a module's init and update")
        self._compiled: tuple[object, Callable[[], None]] | None = None
        self._changes_in_a_row = 0
        super().__init__(params, options, self._modules)

    @staticmethod
    def _modules(o: Options) -> m.Module:
        """The chain for a group's options."""
        raise NotImplementedError

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_compiled": None}

    def _follow_gradients(self, params: list[Tensor]) -> None:
        grads = [param.grad for param in params]
        absent = [grad is None for grad in grads]
        # Which parameters a loss reaches may change at every step: too often to compile.
        is_partial = any(absent) and any(p.grad is None and p.requires_grad for p in params)
        if is_partial or any(g is not None and _internal.root_of(g) is not g for g in grads):
            return follow_gradients(self._groups, is_pure=True)
        layout = absent, [group.revision for group in self._groups]
        if self._compiled is None or self._compiled[0] != layout:
            self._changes_in_a_row += 1
            step = functools.partial(follow_gradients, self._groups, is_pure=True)
            self._compiled = layout, pg.jit(step)
        else:
            self._changes_in_a_row = 0
        if self._changes_in_a_row > 3:  # the user replaces some state at every step
            return follow_gradients(self._groups, is_pure=True)
        return self._compiled[1]()


def chain(options: Options, *modules: m.Module) -> m.Module:
    """`modules`, after turning the gradient round if the options say to maximize."""
    return m.Chain(*[m.Negate()] * bool(options["maximize"]), *modules)


def with_decay(options: Options, method: m.Module) -> list[m.Module]:
    """`method`, with weight decay before it or, if that is decoupled, after it."""
    decay = decay_if_on(options["weight_decay"])
    return [method, *decay] if options.get("decoupled_weight_decay") else [*decay, method]
