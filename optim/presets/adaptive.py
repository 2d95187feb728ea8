"""The other presets that give each element its own step size."""

from __future__ import annotations

from plugrad.optim import modules as m
from plugrad.optim.modules.momentum import is_on
from plugrad.optim.optimizer import Params
from plugrad.optim.presets.base import Options, Preset, chain, with_decay
from plugrad.optim.vector import Scalar


class Adagrad(Preset):
    """Adagrad, with optional decay of the rate and of the weights: see `modules.Adagrad`."""

    def __init__(
        self,
        params: Params,
        lr: Scalar = 1e-2,
        lr_decay: Scalar = 0.0,
        weight_decay: Scalar = 0.0,
        initial_accumulator_value: Scalar = 0.0,
        eps: Scalar = 1e-10,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        fused: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        options = {
            "lr": lr,
            "lr_decay": lr_decay,
            "weight_decay": weight_decay,
            "initial_accumulator_value": initial_accumulator_value,
            "eps": eps,
            "maximize": maximize,
        }
        super().__init__(params, options, differentiable)

    @staticmethod
    def _modules(o: Options) -> m.Module:
        method = m.Adagrad(o["lr_decay"], o["initial_accumulator_value"], o["eps"])
        return chain(o, *with_decay(o, method), m.LR(o["lr"]))


class Adadelta(Preset):
    """Steps whose size follows that of earlier steps: see `modules.Adadelta`."""

    def __init__(
        self,
        params: Params,
        lr: Scalar = 1.0,
        rho: Scalar = 0.9,
        eps: Scalar = 1e-6,
        weight_decay: Scalar = 0.0,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        options = {
            "lr": lr,
            "rho": rho,
            "eps": eps,
            "weight_decay": weight_decay,
            "maximize": maximize,
        }
        super().__init__(params, options, differentiable)

    @staticmethod
    def _modules(o: Options) -> m.Module:
        return chain(o, *with_decay(o, m.Adadelta(o["rho"], o["eps"])), m.LR(o["lr"]))


class Adafactor(Preset):
    """A second moment kept by rows and columns, to save memory: see `modules.Adafactor`."""

    def __init__(
        self,
        params: Params,
        lr: Scalar = 1e-2,
        beta2_decay: Scalar = -0.8,
        eps: tuple[Scalar | None, Scalar] = (None, 1e-3),
        d: Scalar = 1.0,
        weight_decay: Scalar = 0.0,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
    ) -> None:
        options = {
            "lr": lr,
            "beta2_decay": beta2_decay,
            "eps": eps,
            "d": d,
            "weight_decay": weight_decay,
            "maximize": maximize,
        }
        super().__init__(params, options)

    @staticmethod
    def _modules(o: Options) -> m.Module:
        return chain(o, m.Adafactor(o["lr"], o["beta2_decay"], o["eps"], o["d"], o["weight_decay"]))


class RMSprop(Preset):
    """RMSprop, with optional momentum: see `modules.RMSprop`."""

    def __init__(
        self,
        params: Params,
        lr: Scalar = 1e-2,
        alpha: Scalar = 0.99,
        eps: Scalar = 1e-8,
        weight_decay: Scalar = 0.0,
        momentum: Scalar = 0.0,
        centered: bool = False,
        capturable: bool = False,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
        *,
        fused: bool | None = None,
    ) -> None:
        options = {
            "lr": lr,
            "alpha": alpha,
            "eps": eps,
            "weight_decay": weight_decay,
            "momentum": momentum,
            "centered": centered,
            "maximize": maximize,
        }
        super().__init__(params, options, differentiable)

    @staticmethod
    def _modules(o: Options) -> m.Module:
        method = m.RMSprop(o["alpha"], o["eps"], o["centered"])
        momentum = [m.HeavyBall(o["momentum"])] if is_on(o["momentum"]) else []
        return chain(o, *with_decay(o, method), *momentum, m.LR(o["lr"]))


class Rprop(Preset):
    """Resilient backpropagation: see `modules.Rprop`. `lr` is only the size of the first step."""

    def __init__(
        self,
        params: Params,
        lr: Scalar = 1e-2,
        etas: tuple[Scalar, Scalar] = (0.5, 1.2),
        step_sizes: tuple[Scalar, Scalar] = (1e-6, 50.0),
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        options = {"lr": lr, "etas": etas, "step_sizes": step_sizes, "maximize": maximize}
        super().__init__(params, options, differentiable)

    @staticmethod
    def _modules(o: Options) -> m.Module:
        return chain(o, m.Rprop(o["lr"], o["etas"], o["step_sizes"]))
