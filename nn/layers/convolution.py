"""Convolutional layers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

from plugrad import Tensor
from plugrad.nn import functional as F, init
from plugrad.nn.functional.arguments import Ints, per_axis, require_choice
from plugrad.nn.functional.convolution import resolve_padding
from plugrad.nn.module import Module
from plugrad.nn.parameter import cast_like, new_parameter


class _Filters(Module):
    """What a convolution and its transpose have in common."""

    _rank: ClassVar[int]
    _function: ClassVar[Callable[..., Tensor]]
    _transposed: ClassVar[bool] = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints,
        dilation: Ints,
        groups: int,
        bias: bool,
        device: Any,
        dtype: Any,
    ) -> None:
        super().__init__()
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(
                f"{in_channels} input and {out_channels} output channels do not both split "
                f"into {groups} groups"
            )
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size = per_axis(kernel_size, self._rank, "kernel_size")
        self.stride = per_axis(stride, self._rank, "stride")
        self.dilation = per_axis(dilation, self._rank, "dilation")
        rows, columns = (
            (in_channels, out_channels) if self._transposed else (out_channels, in_channels)
        )
        self.weight = new_parameter((rows, columns // groups, *self.kernel_size), device, dtype)
        self.bias = new_parameter((out_channels,), device, dtype) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Draw the parameters afresh."""
        init.reset_affine(self.weight, self.bias)


class _Conv(_Filters):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Ints | str = 0,
        dilation: Ints = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(
            in_channels, out_channels, kernel_size, stride, dilation, groups, bias, device, dtype
        )
        require_choice("padding_mode", padding_mode, ("zeros", "reflect", "replicate", "circular"))
        self.padding = (
            padding if isinstance(padding, str) else per_axis(padding, self._rank, "padding", 0)
        )
        self.padding_mode = padding_mode
        self._widths()  # a bad combination fails here, not at the first call

    def _widths(self) -> list[int]:
        pairs = resolve_padding(self.padding, self.kernel_size, self.stride, self.dilation)
        return [width for pair in reversed(pairs) for width in pair]

    def forward(self, input: Tensor) -> Tensor:
        x, padding = cast_like(input, self.weight), self.padding
        if self.padding_mode != "zeros":
            x, padding = F.pad(x, self._widths(), self.padding_mode), "valid"
        options = (self.stride, padding, self.dilation, self.groups)
        return type(self)._function(x, self.weight, self.bias, *options)


class Conv1d(_Conv):
    """A convolution over (N, C, L). `padding` may also be "same" or "valid"."""

    _rank, _function = 1, F.conv1d


class Conv2d(_Conv):
    """A convolution over (N, C, H, W). `padding` may also be "same" or "valid"."""

    _rank, _function = 2, F.conv2d


class Conv3d(_Conv):
    """A convolution over (N, C, D, H, W). `padding` may also be "same" or "valid"."""

    _rank, _function = 3, F.conv3d


class _ConvTranspose(_Filters):
    _transposed = True

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Ints,
        stride: Ints = 1,
        padding: Ints = 0,
        output_padding: Ints = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Ints = 1,
        padding_mode: str = "zeros",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(
            in_channels, out_channels, kernel_size, stride, dilation, groups, bias, device, dtype
        )
        require_choice("padding_mode", padding_mode, ("zeros",))
        self.padding = per_axis(padding, self._rank, "padding", 0)
        self.output_padding = per_axis(output_padding, self._rank, "output_padding", 0)

    def _padding_for(self, x: Tensor, output_size: Sequence[int]) -> list[int]:
        geometry = (self.kernel_size, self.stride, self.padding, self.dilation)
        smallest = [
            (length - 1) * step + gap * (extent - 1) + 1 - 2 * crop
            for length, extent, step, crop, gap in zip(
                x.shape[-self._rank :], *geometry, strict=True
            )
        ]
        extras = [a - b for a, b in zip(output_size[-self._rank :], smallest, strict=True)]
        if not all(0 <= extra < step for extra, step in zip(extras, self.stride, strict=True)):
            raise ValueError(
                f"output_size {tuple(output_size)} must be {tuple(smallest)}, or less than a "
                "stride larger"
            )
        return extras

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        x = cast_like(input, self.weight)
        extras = self.output_padding if output_size is None else self._padding_for(x, output_size)
        options = (self.stride, self.padding, extras, self.groups, self.dilation)
        return type(self)._function(x, self.weight, self.bias, *options)


class ConvTranspose1d(_ConvTranspose):
    """The transpose of `Conv1d`, which upsamples by its stride."""

    _rank, _function = 1, F.conv_transpose1d


class ConvTranspose2d(_ConvTranspose):
    """The transpose of `Conv2d`, which upsamples by its stride."""

    _rank, _function = 2, F.conv_transpose2d


class ConvTranspose3d(_ConvTranspose):
    """The transpose of `Conv3d`, which upsamples by its stride."""

    _rank, _function = 3, F.conv_transpose3d
