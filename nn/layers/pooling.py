"""Pooling layers. The stride defaults to the kernel size."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import ClassVar

from plugrad import Tensor
from plugrad.nn import functional as F
from plugrad.nn.functional.adaptive_pooling import Ratios, Sizes
from plugrad.nn.functional.arguments import Ints
from plugrad.nn.functional.pooling import Pooled
from plugrad.nn.module import Module


class _Pool(Module):
    _function: ClassVar[Callable[..., Tensor]]
    return_indices = False  # only a maximum has any


class _Sliding(_Pool):
    def __init__(self, kernel_size: Ints, stride: Ints | None = None, padding: Ints = 0) -> None:
        super().__init__()
        self.kernel_size, self.padding = kernel_size, padding
        self.stride = kernel_size if stride is None else stride

    def _window(self) -> tuple[Ints, Ints, Ints]:
        return self.kernel_size, self.stride, self.padding


class _MaxPool(_Sliding):
    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        dilation: Ints = 1,
        return_indices: bool = False,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(kernel_size, stride, padding)
        self.dilation, self.return_indices, self.ceil_mode = dilation, return_indices, ceil_mode

    def forward(self, input: Tensor) -> Pooled:
        options = (self.dilation, self.ceil_mode, self.return_indices)
        return type(self)._function(input, *self._window(), *options)


class MaxPool1d(_MaxPool):
    """The maximum of each window of (N, C, L)."""

    _function = F.max_pool1d


class MaxPool2d(_MaxPool):
    """The maximum of each window of (N, C, H, W)."""

    _function = F.max_pool2d


class MaxPool3d(_MaxPool):
    """The maximum of each window of (N, C, D, H, W)."""

    _function = F.max_pool3d


class _MaxUnpool(_Sliding):
    def forward(
        self, input: Tensor, indices: Tensor, output_size: Sequence[int] | None = None
    ) -> Tensor:
        return type(self)._function(input, indices, *self._window(), output_size)


class MaxUnpool1d(_MaxUnpool):
    """The partial inverse of `MaxPool1d`."""

    _function = F.max_unpool1d


class MaxUnpool2d(_MaxUnpool):
    """The partial inverse of `MaxPool2d`."""

    _function = F.max_unpool2d


class MaxUnpool3d(_MaxUnpool):
    """The partial inverse of `MaxPool3d`."""

    _function = F.max_unpool3d


class AvgPool1d(_Sliding):
    """The mean of each window of (N, C, L)."""

    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        super().__init__(kernel_size, stride, padding)
        self.ceil_mode, self.count_include_pad = ceil_mode, count_include_pad

    def forward(self, input: Tensor) -> Tensor:
        return F.avg_pool1d(input, *self._window(), self.ceil_mode, self.count_include_pad)


class _AvgPool(_Sliding):
    def __init__(
        self,
        kernel_size: Ints,
        stride: Ints | None = None,
        padding: Ints = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> None:
        super().__init__(kernel_size, stride, padding)
        self.ceil_mode, self.count_include_pad, self.divisor_override = (
            ceil_mode,
            count_include_pad,
            divisor_override,
        )

    def forward(self, input: Tensor) -> Tensor:
        options = (self.ceil_mode, self.count_include_pad, self.divisor_override)
        return type(self)._function(input, *self._window(), *options)


class AvgPool2d(_AvgPool):
    """The mean of each window of (N, C, H, W)."""

    _function = F.avg_pool2d


class AvgPool3d(_AvgPool):
    """The mean of each window of (N, C, D, H, W)."""

    _function = F.avg_pool3d


class _LPPool(_Sliding):
    def __init__(
        self,
        norm_type: float,
        kernel_size: Ints,
        stride: Ints | None = None,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(kernel_size, stride)
        self.norm_type, self.ceil_mode = norm_type, ceil_mode

    def forward(self, input: Tensor) -> Tensor:
        return type(self)._function(
            input, self.norm_type, self.kernel_size, self.stride, self.ceil_mode
        )


class LPPool1d(_LPPool):
    """sum(x ** p) ** (1 / p) over each window of (N, C, L)."""

    _function = F.lp_pool1d


class LPPool2d(_LPPool):
    """sum(x ** p) ** (1 / p) over each window of (N, C, H, W)."""

    _function = F.lp_pool2d


class LPPool3d(_LPPool):
    """sum(x ** p) ** (1 / p) over each window of (N, C, D, H, W)."""

    _function = F.lp_pool3d


class _AdaptiveAvgPool(_Pool):
    def __init__(self, output_size: Sizes) -> None:
        super().__init__()
        self.output_size = output_size

    def forward(self, input: Tensor) -> Tensor:
        return type(self)._function(input, self.output_size)


class AdaptiveAvgPool1d(_AdaptiveAvgPool):
    """Averages (N, C, L) down to a given size."""

    _function = F.adaptive_avg_pool1d


class AdaptiveAvgPool2d(_AdaptiveAvgPool):
    """Averages (N, C, H, W) down to a given size."""

    _function = F.adaptive_avg_pool2d


class AdaptiveAvgPool3d(_AdaptiveAvgPool):
    """Averages (N, C, D, H, W) down to a given size."""

    _function = F.adaptive_avg_pool3d


class _AdaptiveMaxPool(_Pool):
    def __init__(self, output_size: Sizes, return_indices: bool = False) -> None:
        super().__init__()
        self.output_size, self.return_indices = output_size, return_indices

    def forward(self, input: Tensor) -> Pooled:
        return type(self)._function(input, self.output_size, self.return_indices)


class AdaptiveMaxPool1d(_AdaptiveMaxPool):
    """Max-pools (N, C, L) down to a given size."""

    _function = F.adaptive_max_pool1d


class AdaptiveMaxPool2d(_AdaptiveMaxPool):
    """Max-pools (N, C, H, W) down to a given size."""

    _function = F.adaptive_max_pool2d


class AdaptiveMaxPool3d(_AdaptiveMaxPool):
    """Max-pools (N, C, D, H, W) down to a given size."""

    _function = F.adaptive_max_pool3d


class _FractionalMaxPool(_Pool):
    _random_samples: Tensor | None

    def __init__(
        self,
        kernel_size: Ints,
        output_size: Ints | None = None,
        output_ratio: Ratios | None = None,
        return_indices: bool = False,
        _random_samples: Tensor | None = None,
    ) -> None:
        super().__init__()
        if (output_size is None) == (output_ratio is None):
            raise ValueError(f"{type(self).__name__}: give either output_size or output_ratio")
        self.kernel_size, self.return_indices = kernel_size, return_indices
        self.output_size, self.output_ratio = output_size, output_ratio
        self.register_buffer("_random_samples", _random_samples)

    def forward(self, input: Tensor) -> Pooled:
        options = (self.output_size, self.output_ratio, self.return_indices, self._random_samples)
        return type(self)._function(input, self.kernel_size, *options)


class FractionalMaxPool2d(_FractionalMaxPool):
    """Max-pools (N, C, H, W) in windows at randomly uneven steps."""

    _function = F.fractional_max_pool2d


class FractionalMaxPool3d(_FractionalMaxPool):
    """Max-pools (N, C, D, H, W) in windows at randomly uneven steps."""

    _function = F.fractional_max_pool3d
