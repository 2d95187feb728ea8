"""What an update module can know about the step that it is part of."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING

import plugrad as pg
from plugrad import Tensor
from plugrad.optim.precision import precise
from plugrad.optim.vector import Scalar, Vector, like

if TYPE_CHECKING:
    from plugrad.optim.objective import Objective


def widen(x: Tensor) -> Tensor:
    """`x` as modules see it: half precision as float32, a complex number as a pair of reals."""
    if x.dtype.kind == "c":
        return pg.stack([x.real, x.imag], axis=-1)
    return x.astype(pg.float32) if x.dtype in (pg.float16, pg.bfloat16) else x


def narrow(x: Tensor, param: Tensor) -> Tensor:
    """The inverse of `widen`."""
    return like(x[..., 0] + 1j * x[..., 1] if param.dtype.kind == "c" else x, param)


@dataclasses.dataclass(frozen=True)
class Step:
    """The circumstances of one step, which a module's `start` and `apply` are given.

    >>> from plugrad.optim import modules as m
    >>> class OverTime(m.Module):
    ...     def start(self, step):
    ...         return {"step": step.new_counts()}
    ...
    ...     def apply(self, u, state, step):
    ...         counts = step.advance(state["step"])
    ...         return u / step.each(counts), {"step": counts}
    >>> _, state = OverTime().update(6.0, OverTime().init(0.0), 0.0)
    >>> OverTime().update(6.0, state, 0.0)[0].item()
    3.0
    """

    params: Vector
    """The parameters that take part."""
    grads: Vector
    """Their gradients, before any module changed them."""
    device: pg.Device
    """Where to keep state that belongs to no one parameter."""
    objective: Objective | None = None
    owners: Sequence[Tensor] | None = None
    """The tensors that an optimizer will write to."""
    lr: tuple[Tensor, float] | None = None
    """The learning rate of the parameter group: now, and as the chain states it."""

    def require_objective(self, module: object) -> Objective:
        """The loss function, for a module that cannot do without."""
        if self.objective is None:
            raise RuntimeError(
                f"{type(module).__name__} needs the loss function: call opt.minimize(loss_fn) "
                "on an optimizer with one parameter group, or pass loss_fn to update()"
            )
        return self.objective

    def rate(self, stated: Scalar) -> Scalar:
        """A learning rate of the chain, changed in proportion to that of the parameter group."""
        if self.lr is None or isinstance(stated, Tensor):
            return stated
        now, base = self.lr
        return now if stated == base else now * (stated / base)

    def scalar(self, value: float = 0.0) -> Tensor:
        """A scalar for the state: float64, or float32 on a device that lacks it."""
        return precise(value, self.device)

    # Parameters without a gradient fall behind, so each has its own count of steps. The counts
    # share one tensor: a compiled step pays for every input and output, whatever its size.

    def new_counts(self) -> Tensor:
        """A count of 0 for each parameter. Keep it in the state as "step"."""
        return precise([0.0] * len(self.params.parts), self.device)

    def advance(self, counts: Tensor) -> Tensor:
        """`counts`, with 1 added for each parameter that takes part."""
        present = [float(part is not None) for part in self.params.parts]
        return counts + (
            1 if all(present) else pg.asarray(present, counts.dtype, device=counts.device)
        )

    def each(self, values: Tensor) -> Vector:
        """Something computed from the counts, as one scalar for each parameter."""
        parts = enumerate(self.params.parts)
        return Vector(None if param is None else like(values[i], param) for i, param in parts)
