"""How a graph says that a write happened under `no_grad`."""

from plugrad.engine.kinds import broadcast_batch
from plugrad.engine.op import Op

# The elements of `new`. Transforms ignore `no_grad`, so to them it has the derivative of `new`
# too. The tape differentiates it as `straight_through`: see `plan_for_tape`.
unrecorded_write: Op = Op(
    "unrecorded_write",
    lambda old, new: new,
    jvp=lambda tangents, out, old, new: tangents[1],
    vjp=lambda g, out, old, new: (None, g),
    batch=lambda batched, *inputs: unrecorded_write(*broadcast_batch(batched, inputs)),
)
unrecorded_write.forwards = 1
