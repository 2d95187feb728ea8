"""The usual first-order optimizers, with PyTorch's signatures. Each is a chain of modules."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import plugrad as pg
from plugrad.optim import modules as m
from plugrad.optim.group import Build
from plugrad.optim.modules.momentum import decay_if_on, is_on
from plugrad.optim.optimizer import Optimizer, Params, follow_gradients

Options: TypeAlias = Mapping[str, Any]


class Preset(Optimizer):
    """An optimizer whose chain is known to be pure, so that `step` can compile itself."""

    def __init__(self, params: Params, build: Build, hints: Options, **defaults: Any) -> None:
        for name, value in hints.items():
            if name == "differentiable" and value:
                raise ValueError("to differentiate through steps, use a module's init and update")
            # These choose among PyTorch's implementations, which all compute the same.
            if name not in ("foreach", "fused", "capturable", "differentiable"):
                raise TypeError(f"{type(self).__name__} got an unexpected argument {name!r}")
        self._compiled: tuple[object, Callable[[], None]] | None = None
        super().__init__(params, defaults, build)

    def _follow_gradients(self) -> None:
        params = self._parameters()
        absent = [param.grad is None for param in params]
        if any(absent) and any(p.grad is None and p.requires_grad for p in params):
            # Which parameters a loss reaches may change at every step: too often to compile.
            return follow_gradients(self._groups)
        layout = absent, [group.revision for group in self._groups]
        if self._compiled is None or self._compiled[0] != layout:
            self._compiled = layout, pg.jit(functools.partial(follow_gradients, self._groups))
        return self._compiled[1]()


def _chain(options: Options, *modules: m.Module) -> m.Module:
    return m.Chain(*[m.Negate()] * bool(options["maximize"]), *modules)


class SGD(Preset):
    """Stochastic gradient descent, with optional momentum."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        momentum: float = 0.0,
        dampening: float = 0.0,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        **hints: Any,
    ) -> None:
        super().__init__(
            params,
            self._modules,
            hints,
            lr=lr,
            momentum=momentum,
            dampening=dampening,
            weight_decay=weight_decay,
            nesterov=nesterov,
            maximize=maximize,
        )

    @staticmethod
    def _modules(o: Options) -> m.Module:
        method = m.SGD(o["momentum"], o["dampening"], o["weight_decay"], o["nesterov"])
        return _chain(o, method, m.LR(o["lr"]))


class Adam(Preset):
    """Adam. Weight decay is an L2 penalty, unless it is decoupled as in `AdamW`."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        decoupled_weight_decay: bool = False,
        **hints: Any,
    ) -> None:
        super().__init__(
            params,
            self._modules,
            hints,
            lr=lr,
            betas=betas,
            eps=eps,
            weight_decay=weight_decay,
            amsgrad=amsgrad,
            maximize=maximize,
            decoupled_weight_decay=decoupled_weight_decay,
        )

    @staticmethod
    def _modules(o: Options) -> m.Module:
        adam, decay = m.Adam(o["betas"], o["eps"], o["amsgrad"]), decay_if_on(o["weight_decay"])
        ordered = [adam, *decay] if o["decoupled_weight_decay"] else [*decay, adam]
        return _chain(o, *ordered, m.LR(o["lr"]))


class AdamW(Adam):
    """Adam with decoupled weight decay (Loshchilov and Hutter, 2019)."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        **hints: Any,
    ) -> None:
        shared = params, lr, betas, eps, weight_decay, amsgrad
        super().__init__(*shared, maximize=maximize, decoupled_weight_decay=True, **hints)


class Adagrad(Preset):
    """Adagrad, with optional decay of the rate and of the weights."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        lr_decay: float = 0.0,
        weight_decay: float = 0.0,
        initial_accumulator_value: float = 0.0,
        eps: float = 1e-10,
        *,
        maximize: bool = False,
        **hints: Any,
    ) -> None:
        super().__init__(
            params,
            self._modules,
            hints,
            lr=lr,
            lr_decay=lr_decay,
            weight_decay=weight_decay,
            initial_accumulator_value=initial_accumulator_value,
            eps=eps,
            maximize=maximize,
        )

    @staticmethod
    def _modules(o: Options) -> m.Module:
        method = m.Adagrad(o["lr_decay"], o["initial_accumulator_value"], o["eps"])
        return _chain(o, *decay_if_on(o["weight_decay"]), method, m.LR(o["lr"]))


class RMSprop(Preset):
    """RMSprop, with optional momentum."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        momentum: float = 0.0,
        centered: bool = False,
        *,
        maximize: bool = False,
        **hints: Any,
    ) -> None:
        super().__init__(
            params,
            self._modules,
            hints,
            lr=lr,
            alpha=alpha,
            eps=eps,
            weight_decay=weight_decay,
            momentum=momentum,
            centered=centered,
            maximize=maximize,
        )

    @staticmethod
    def _modules(o: Options) -> m.Module:
        method = m.RMSprop(o["alpha"], o["eps"], o["centered"])
        momentum = [m.HeavyBall(o["momentum"])] if is_on(o["momentum"]) else []
        return _chain(o, *decay_if_on(o["weight_decay"]), method, *momentum, m.LR(o["lr"]))


class Rprop(Preset):
    """Resilient backpropagation. `lr` is only the size of each parameter's first step."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-2,
        etas: tuple[float, float] = (0.5, 1.2),
        step_sizes: tuple[float, float] = (1e-6, 50.0),
        *,
        maximize: bool = False,
        **hints: Any,
    ) -> None:
        super().__init__(
            params, self._modules, hints, lr=lr, etas=etas, step_sizes=step_sizes, maximize=maximize
        )

    @staticmethod
    def _modules(o: Options) -> m.Module:
        return _chain(o, m.Rprop(o["lr"], o["etas"], o["step_sizes"]))


class Lion(Preset):
    """Lion, with decoupled weight decay."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-4,
        betas: tuple[float, float] = (0.9, 0.99),
        weight_decay: float = 0.0,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(
            params,
            self._modules,
            {},
            lr=lr,
            betas=betas,
            weight_decay=weight_decay,
            maximize=maximize,
        )

    @staticmethod
    def _modules(o: Options) -> m.Module:
        return _chain(o, m.Lion(o["betas"]), *decay_if_on(o["weight_decay"]), m.LR(o["lr"]))


class Muon(Preset):
    """Orthogonalized momentum with decoupled weight decay, for matrices and convolution kernels."""

    def __init__(
        self,
        params: Params,
        lr: float = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
    ) -> None:
        super().__init__(
            params,
            self._modules,
            {},
            lr=lr,
            weight_decay=weight_decay,
            momentum=momentum,
            nesterov=nesterov,
            ns_coefficients=ns_coefficients,
            eps=eps,
            ns_steps=ns_steps,
            adjust_lr_fn=adjust_lr_fn,
        )

    def add_param_group(self, param_group: Options) -> None:
        super().add_param_group(param_group)
        if shapes := [param.shape for param in self._groups[-1].params if param.ndim < 2]:
            self._groups.pop()
            raise ValueError(
                f"Muon is for matrices, but a parameter has shape {shapes[0]}. Give such "
                "parameters to AdamW, or use Modular with modules.Split"
            )

    @staticmethod
    def _modules(o: Options) -> m.Module:
        average: m.Module = m.EMA(o["momentum"])
        if o["nesterov"]:
            average = m.Lerp(average, o["momentum"])
        scale = o["adjust_lr_fn"] or "original"
        method = m.Orthogonalize(o["ns_steps"], o["ns_coefficients"], o["eps"], scale)
        return m.Chain(average, method, *decay_if_on(o["weight_decay"]), m.LR(o["lr"]))
