"""What is traced in place of the calls that `torch.export` refuses because they read values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

_library = torch.library.Library("plugrad", "FRAGMENT")
_library.define(
    "ctc_loss(Tensor log_probs, Tensor targets, Tensor frames, Tensor lengths, int blank,"
    " str reduction, bool zero_infinity) -> Tensor"
)


def _blank_loss(log_probs: torch.Tensor, *rest: Any) -> torch.Tensor:
    *_, reduction, _ = rest
    return log_probs.new_empty(log_probs.shape[1:-1] if reduction == "none" else ())


_library.impl("ctc_loss", _blank_loss, "Meta")


def _ctc_loss(
    log_probs: torch.Tensor,
    targets: torch.Tensor,
    input_lengths: Any,
    target_lengths: Any,
    blank: int,
    reduction: str,
    zero_infinity: bool,
) -> Any:
    lengths = map(torch.as_tensor, (input_lengths, target_lengths))
    return torch.ops.plugrad.ctc_loss(log_probs, targets, *lengths, blank, reduction, zero_infinity)


def _checked_later(valid: torch.Tensor) -> bool:
    """`torch.distributions` branches on this only to raise, so the graph can raise instead."""
    torch._assert_async(valid.all(), "a distribution got a parameter or a value outside its range")
    return True


SUBSTITUTES: dict[Any, Callable[..., Any]] = {
    torch.nn.functional.ctc_loss: _ctc_loss,
    torch._is_all_true: _checked_later,
}
