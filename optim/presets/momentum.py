"""Presets that step along an average of the gradients."""

from __future__ import annotations

from plugrad.optim import modules as m
from plugrad.optim.modules.momentum import decay_if_on
from plugrad.optim.optimizer import Params
from plugrad.optim.presets.base import Options, Preset, chain, with_decay
from plugrad.optim.vector import Scalar


class SGD(Preset):
    """Stochastic gradient descent, with optional momentum: see `modules.SGD`."""

    def __init__(
        self,
        params: Params,
        lr: Scalar = 1e-3,
        momentum: Scalar = 0.0,
        dampening: Scalar = 0.0,
        weight_decay: Scalar = 0.0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        foreach: bool | None = None,
        fused: bool | None = None,
        capturable: bool = False,
        differentiable: bool = False,
    ) -> None:
        options = {
            "lr": lr,
            "momentum": momentum,
            "dampening": dampening,
            "weight_decay": weight_decay,
            "nesterov": nesterov,
            "maximize": maximize,
        }
        super().__init__(params, options, differentiable)

    @staticmethod
    def _modules(o: Options) -> m.Module:
        method = m.SGD(o["momentum"], o["dampening"], o["weight_decay"], o["nesterov"])
        return chain(o, method, m.LR(o["lr"]))


class ASGD(Preset):
    """Gradient descent that keeps an average of the parameters, "ax": see `modules.ASGD`."""

    def __init__(
        self,
        params: Params,
        lr: Scalar = 1e-2,
        lambd: Scalar = 1e-4,
        alpha: Scalar = 0.75,
        t0: Scalar = 1e6,
        weight_decay: Scalar = 0.0,
        foreach: bool | None = None,
        maximize: bool = False,
        differentiable: bool = False,
        capturable: bool = False,
    ) -> None:
        options = {
            "lr": lr,
            "lambd": lambd,
            "alpha": alpha,
            "t0": t0,
            "weight_decay": weight_decay,
            "maximize": maximize,
        }
        super().__init__(params, options, differentiable)

    @staticmethod
    def _modules(o: Options) -> m.Module:
        return chain(o, *with_decay(o, m.ASGD(o["lr"], o["lambd"], o["alpha"], o["t0"])))


class Lion(Preset):
    """The sign of a momentum, with decoupled weight decay: see `modules.Lion`.

    Args:
        params: Tensors, or groups of them.
        lr: The size of each element's step: a third to a tenth of what suits AdamW.
        betas: The momentum's weight in the step, and its decay.
        weight_decay: Each step also shrinks the parameters by lr * weight_decay.
        maximize: Whether to climb.

    >>> import plugrad as pg
    >>> w = pg.ones(1, requires_grad=True)
    >>> _ = pg.optim.Lion([w], lr=0.25).minimize(lambda: (100 * w).sum())
    >>> w.tolist()
    [0.75]
    """

    def __init__(
        self,
        params: Params,
        lr: Scalar = 1e-4,
        betas: tuple[Scalar, Scalar] = (0.9, 0.99),
        weight_decay: Scalar = 0.0,
        *,
        maximize: bool = False,
    ) -> None:
        options = {"lr": lr, "betas": betas, "weight_decay": weight_decay, "maximize": maximize}
        super().__init__(params, options)

    @staticmethod
    def _modules(o: Options) -> m.Module:
        return chain(o, m.Lion(o["betas"]), *decay_if_on(o["weight_decay"]), m.LR(o["lr"]))


class Muon(Preset):
    """Orthogonalized momentum for matrices and convolution kernels: see `modules.Orthogonalize`."""

    def __init__(
        self,
        params: Params,
        lr: Scalar = 1e-3,
        weight_decay: Scalar = 0.1,
        momentum: Scalar = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: Scalar = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
    ) -> None:
        options = {
            "lr": lr,
            "weight_decay": weight_decay,
            "momentum": momentum,
            "nesterov": nesterov,
            "ns_coefficients": ns_coefficients,
            "eps": eps,
            "ns_steps": ns_steps,
            "adjust_lr_fn": adjust_lr_fn,
        }
        super().__init__(params, options)

    def add_param_group(self, param_group: Options) -> None:
        """Add parameters, each with two or more axes."""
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
