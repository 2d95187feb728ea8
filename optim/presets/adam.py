"""Adam and its variants."""

from __future__ import annotations

from plugrad.optim import modules as m
from plugrad.optim.optimizer import Params
from plugrad.optim.presets.base import Options, Preset, chain, with_decay
from plugrad.optim.vector import Scalar


class Adam(Preset):
    """Adam: see `modules.Adam`. Weight decay is an L2 penalty, unless it is decoupled."""

    def __init__(
        self,
        params: Params,
        lr: Scalar = 1e-3,
        betas: tuple[Scalar, Scalar] = (0.9, 0.999),
        eps: Scalar = 1e-8,
        weight_decay: Scalar = 0.0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        decoupled_weight_decay: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        options = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "amsgrad": amsgrad,
            "maximize": maximize,
            "decoupled_weight_decay": decoupled_weight_decay,
        }
        super().__init__(params, options, differentiable)

    @staticmethod
    def _modules(o: Options) -> m.Module:
        return chain(o, *with_decay(o, m.Adam(o["betas"], o["eps"], o["amsgrad"])), m.LR(o["lr"]))


class AdamW(Adam):
    """Adam with decoupled weight decay (Loshchilov and Hutter, 2019, arXiv:1711.05101).

    A step subtracts lr * (Adam's update + weight_decay * parameters).
    """

    def __init__(
        self,
        params: Params,
        lr: Scalar = 1e-3,
        betas: tuple[Scalar, Scalar] = (0.9, 0.999),
        eps: Scalar = 1e-8,
        weight_decay: Scalar = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        shared = params, lr, betas, eps, weight_decay, amsgrad
        super().__init__(
            *shared, maximize=maximize, decoupled_weight_decay=True, differentiable=differentiable
        )


class Adamax(Preset):
    """Adam with a decaying maximum for its second moment: see `modules.Adamax`."""

    def __init__(
        self,
        params: Params,
        lr: Scalar = 2e-3,
        betas: tuple[Scalar, Scalar] = (0.9, 0.999),
        eps: Scalar = 1e-8,
        weight_decay: Scalar = 0.0,
        foreach: bool | None = None,
        *,
        maximize: bool = False,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        options = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "maximize": maximize,
        }
        super().__init__(params, options, differentiable)

    @staticmethod
    def _modules(o: Options) -> m.Module:
        return chain(o, *with_decay(o, m.Adamax(o["betas"], o["eps"])), m.LR(o["lr"]))


class NAdam(Preset):
    """Adam with Nesterov's momentum: see `modules.NAdam`."""

    def __init__(
        self,
        params: Params,
        lr: Scalar = 2e-3,
        betas: tuple[Scalar, Scalar] = (0.9, 0.999),
        eps: Scalar = 1e-8,
        weight_decay: Scalar = 0.0,
        momentum_decay: Scalar = 4e-3,
        decoupled_weight_decay: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        options = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "momentum_decay": momentum_decay,
            "decoupled_weight_decay": decoupled_weight_decay,
            "maximize": maximize,
        }
        super().__init__(params, options, differentiable)

    @staticmethod
    def _modules(o: Options) -> m.Module:
        method = m.NAdam(o["betas"], o["eps"], o["momentum_decay"])
        return chain(o, *with_decay(o, method), m.LR(o["lr"]))


class RAdam(Preset):
    """Adam that needs no warm-up: see `modules.RAdam`."""

    def __init__(
        self,
        params: Params,
        lr: Scalar = 1e-3,
        betas: tuple[Scalar, Scalar] = (0.9, 0.999),
        eps: Scalar = 1e-8,
        weight_decay: Scalar = 0.0,
        decoupled_weight_decay: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        options = {
            "lr": lr,
            "betas": betas,
            "eps": eps,
            "weight_decay": weight_decay,
            "decoupled_weight_decay": decoupled_weight_decay,
            "maximize": maximize,
        }
        super().__init__(params, options, differentiable)

    @staticmethod
    def _modules(o: Options) -> m.Module:
        return chain(o, *with_decay(o, m.RAdam(o["betas"], o["eps"])), m.LR(o["lr"]))


class SparseAdam(Preset):
    """Adam on just the elements whose gradient is not 0: see `modules.SparseAdam`."""

    def __init__(
        self,
        params: Params,
        lr: Scalar = 1e-3,
        betas: tuple[Scalar, Scalar] = (0.9, 0.999),
        eps: Scalar = 1e-8,
        maximize: bool = False,
    ) -> None:
        options = {"lr": lr, "betas": betas, "eps": eps, "maximize": maximize}
        super().__init__(params, options)

    @staticmethod
    def _modules(o: Options) -> m.Module:
        return chain(o, m.SparseAdam(o["betas"], o["eps"]), m.LR(o["lr"]))
