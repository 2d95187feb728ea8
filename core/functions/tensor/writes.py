"""The one way in for a user's write, whether its target is a view, a copy or neither."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from plugrad.engine.cell import read
from plugrad.engine.dispatch import bind
from plugrad.functions.tensor import views
from plugrad.functions.tensor.lost_writes import note_missed_parts, warn_if_base_is_missed

if TYPE_CHECKING:
    from plugrad import Tensor
    from plugrad.engine.op import Op


def replace(x: Tensor, new: Tensor, as_torch: bool = False, recorded: bool = True) -> None:
    """Give `x` the elements of `new`. `as_torch` says that the write is PyTorch's kind."""
    warn_if_base_is_missed(x, as_torch)
    views.store(x, read(new), recorded, as_torch)
    note_missed_parts(x)


def apply(x: Tensor, op: Op, *operands: Tensor, **params: Any) -> None:
    """Replace `x` by `op(x, *operands)`, in place where that can be done."""
    warn_if_base_is_missed(x, as_torch=False)
    values, frozen = list(map(read, operands)), tuple(params.items())
    if not views.overwrite(x, op, values, frozen):
        views.store(x, bind(op, [read(x), *values], frozen)[0], recorded=True, as_torch=False)
    note_missed_parts(x, params.get("window"))
