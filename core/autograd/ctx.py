"""What a `Function`'s forward pass leaves for its backward pass."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from plugrad.functions.tensor.tensor import Tensor


class FunctionCtx:
    """The `ctx` of a `Function`. Any attribute that `forward` sets, `backward` can read.

    Attributes:
        needs_input_grad: For each argument, whether its gradient may be asked for.
        saved_tensors: What `save_for_backward` was given.
    """

    def __init__(self, needs_input_grad: tuple[bool, ...]) -> None:
        self.needs_input_grad = needs_input_grad
        self.saved_tensors: tuple[Any, ...] = ()
        self._dirty: tuple[Tensor, ...] = ()
        self._constant: tuple[Tensor, ...] = ()
        self._materializes = True

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep tensors. Higher derivatives reach only those that are arguments or results."""
        if not all(isinstance(x, Tensor | None) for x in tensors):
            raise TypeError("save_for_backward takes tensors; set anything else as an attribute")
        self.saved_tensors = tensors

    def mark_dirty(self, *tensors: Tensor) -> None:
        """Say that `forward` has overwritten these arguments, and returns them."""
        self._dirty = tensors

    def mark_non_differentiable(self, *tensors: Tensor) -> None:
        """Say that these results carry no derivative."""
        self._constant = tensors

    def set_materialize_grads(self, value: bool) -> None:
        """With False, the gradient of an unused result may be None rather than zeros."""
        self._materializes = value

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...
        def __setattr__(self, name: str, value: Any) -> None: ...
