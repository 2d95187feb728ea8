"""Ops that keep the elements but change their dtype, their device or their history."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from plugrad.engine.kinds import Linear, broadcast_batch
from plugrad.engine.op import Op
from plugrad.engine.plan import Plan
from plugrad.engine.spec import Spec

astype: Op = Linear(
    "astype",
    lambda x, dtype, weak: Spec(x.shape, dtype, x.device, weak),
    lambda g, x, dtype, weak: g,  # every gradient is cast to its input's dtype anyway
    batch=lambda batched, x, **params: astype(x, **params),
    converts_operands=False,
)


def _transfer_kernel(plan: Plan) -> Callable[[Any], Any]:
    source, target = plan.inputs[0].device.backend, plan.params["device"]
    return lambda array: target.backend.from_numpy(
        np.array(source.to_numpy(array), order="C"), target.name
    )


transfer: Op = Linear(
    "transfer",
    lambda x, device: Spec(x.shape, x.dtype, device, x.weak),
    lambda g, x, device: transfer(g, device=x.device),
    batch=lambda batched, x, device: transfer(x, device=device),
    kernel=_transfer_kernel,
    converts_operands=False,
)

identity: Op = Linear(
    "identity",
    lambda x: x,
    lambda g, x: g,
    batch=lambda batched, x: x,
    converts_operands=False,
    forwards=0,
)

stop_gradient: Op = Op(
    "stop_gradient",
    lambda x: x,
    batch=lambda batched, x: stop_gradient(x),
    differentiable=False,
    converts_operands=False,
    forwards=0,
)

# The elements of `new` with the derivative of `old`: an unrecorded write.
straight_through: Op = Op(
    "straight_through",
    lambda old, new: new,
    jvp=lambda tangents, out, old, new: tangents[0],
    vjp=lambda g, out, old, new: (g, None),
    batch=lambda batched, *inputs: straight_through(*broadcast_batch(batched, inputs)),
    forwards=1,
)

# Kernels may return views, such as a broadcast scalar. This asks for an array of its own.
materialize: Op = Linear(
    "materialize",
    lambda x: x.like(),
    lambda g, x: g,
    batch=lambda batched, x: materialize(x),
    decomposition=lambda x: x,
)
