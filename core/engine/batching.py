"""Batching as a transform level, on flat lists of tensors. The batch axis is always the first."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Literal

import plugrad as pg
from plugrad.engine import context
from plugrad.engine.autocast import without_autocast
from plugrad.engine.cell import read, wrap
from plugrad.engine.value import Level, Value

if TYPE_CHECKING:
    from plugrad import Tensor
    from plugrad.engine.op import Tensors
    from plugrad.engine.plan import Plan
    from plugrad.engine.spec import Device

Randomness = Literal["error", "different", "same"]


class BatchLevel(Level):
    """Its boxes hide the leading axis of the value inside."""

    __slots__ = ("randomness", "size")
    name = "vmap"

    def __init__(self, size: int, randomness: Randomness) -> None:
        super().__init__()
        self.size, self.randomness = size, randomness

    def box(self, value: Value) -> Value:
        return Value(value, value.spec.like(value.spec.shape[1:]), None, self)

    def example_index(self, device: Device) -> Tensor:
        """Each example's position in the batch."""
        # Made at this level's own depth, so that a loop body traced since takes it as an operand.
        with context.changed(scope=self, trace=self.trace):
            index = self.box(read(pg.arange(self.size, device=device)))
        return wrap(index)

    @without_autocast  # the op has been chosen already
    def process(self, plan: Plan, values: Sequence[Value]) -> list[Value]:
        batched = [value.level is self for value in values]
        outputs, flags = plan.op.map(list(map(wrap, self.unbox(values))), batched, plan.params)
        return [
            self.box(read(x)) if flag else read(x) for x, flag in zip(outputs, flags, strict=True)
        ]


def map_flat(
    function: Callable[..., Tensors],
    inputs: Tensors,
    batched: Sequence[bool],
    size: int | None = None,
    randomness: Randomness = "error",
) -> tuple[list[Tensor], list[bool]]:
    """Map over the first axis of the flagged inputs. Says which results have that axis."""
    values = list(map(read, inputs))
    if size is None:
        size = values[list(batched).index(True)].spec.shape[0]
    level = BatchLevel(size, randomness)
    with level.running(vmaps=(*context.current().vmaps, level)):
        arguments = [wrap(level.box(v) if b else v) for v, b in zip(values, batched, strict=True)]
        results = list(map(read, function(*arguments)))
    return list(map(wrap, level.unbox(results))), [value.level is level for value in results]


def map_by_looping(
    function: Callable[..., Tensors], inputs: Tensors, batched: Sequence[bool]
) -> list[Tensor]:
    """The last resort for an op with no batching rule."""
    pairs = list(zip(inputs, batched, strict=True))
    size = next(x.shape[0] for x, flag in pairs if flag)
    if size == 0:
        blanks = [pg.zeros(x.shape[1:], x.dtype, device=x.device) if b else x for x, b in pairs]
        return [pg.broadcast_to(out, (0, *out.shape)) for out in function(*blanks)]
    rows = [function(*(x[i] if flag else x for x, flag in pairs)) for i in range(size)]
    return [pg.stack(column) for column in zip(*rows, strict=True)]
