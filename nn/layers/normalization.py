"""Normalization layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import plugrad as pg
from plugrad import Tensor, _internal
from plugrad.nn import functional as F, init
from plugrad.nn.functional.arguments import Ints, require_spatial
from plugrad.nn.module import Module
from plugrad.nn.parameter import cast_like, filled, new_parameter


class _Norm(Module):
    """Has a weight that starts at 1 and a bias that starts at 0, either of which may be None."""

    def __init__(
        self, shape: Sequence[int], weight: bool, bias: bool, device: Any, dtype: Any
    ) -> None:
        super().__init__()
        self.weight = new_parameter(shape, device, dtype, 1) if weight else None
        self.bias = new_parameter(shape, device, dtype) if weight and bias else None

    def reset_parameters(self) -> None:
        """Go back to the starting values."""
        for parameter, value in ((self.weight, 1), (self.bias, 0)):
            if parameter is not None:
                init.constant_(parameter, value)


def _as_shape(shape: Ints) -> tuple[int, ...]:
    return tuple(shape) if isinstance(shape, Sequence) else (shape,)


class LayerNorm(_Norm):
    """Gives the last axes mean 0 and variance 1, then a learned scale and shift."""

    def __init__(
        self,
        normalized_shape: Ints,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        shape = _as_shape(normalized_shape)
        super().__init__(shape, elementwise_affine, bias, device, dtype)
        self.normalized_shape, self.eps = shape, eps

    def forward(self, input: Tensor) -> Tensor:
        x = cast_like(input, self.weight)
        return F.layer_norm(x, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(_Norm):
    """Divides the last axes by their root mean square, then applies a learned scale."""

    def __init__(
        self,
        normalized_shape: Ints,
        eps: float | None = None,
        elementwise_affine: bool = True,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        shape = _as_shape(normalized_shape)
        super().__init__(shape, elementwise_affine, False, device, dtype)
        self.normalized_shape, self.eps = shape, eps

    def forward(self, input: Tensor) -> Tensor:
        x = cast_like(input, self.weight)
        return F.rms_norm(x, self.normalized_shape, self.weight, self.eps)


class GroupNorm(_Norm):
    """Standardizes each group of channels of each example, then scales and shifts each channel."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        eps: float = 1e-5,
        affine: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        if num_groups < 1 or num_channels % num_groups:
            raise ValueError(f"{num_channels} channels do not split into {num_groups} groups")
        super().__init__((num_channels,), affine, bias, device, dtype)
        self.num_groups, self.num_channels, self.eps = num_groups, num_channels, eps
        self.affine = affine

    def forward(self, input: Tensor) -> Tensor:
        x = cast_like(input, self.weight)
        return F.group_norm(x, self.num_groups, self.weight, self.bias, self.eps)


class _ChannelNorm(_Norm):
    """May keep running statistics for each channel."""

    running_mean: Tensor | None
    running_var: Tensor | None
    num_batches_tracked: Tensor | None

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__((num_features,), affine, bias, device, dtype)
        self.num_features, self.eps, self.momentum = num_features, eps, momentum
        self.affine, self.track_running_stats = affine, track_running_stats
        for name, start in self._starting_stats(device, dtype).items():
            self.register_buffer(name, start if track_running_stats else None)

    def _starting_stats(self, device: Any, dtype: Any) -> dict[str, Tensor]:
        return {
            "running_mean": filled((self.num_features,), 0, device, dtype),
            "running_var": filled((self.num_features,), 1, device, dtype),
            "num_batches_tracked": filled((), 0, device, pg.int64),
        }

    def reset_running_stats(self) -> None:
        """Forget the batches seen so far."""
        if self.running_mean is not None:
            starts = self._starting_stats(self.running_mean.device, self.running_mean.dtype)
            _internal.assign((getattr(self, name), start) for name, start in starts.items())

    def reset_parameters(self) -> None:
        """Go back to the starting values, running statistics included."""
        super().reset_parameters()
        self.reset_running_stats()


class _BatchNorm(_ChannelNorm):
    _layouts: ClassVar[dict[int, str]]

    def forward(self, input: Tensor) -> Tensor:
        x = cast_like(input, self.running_mean if self.weight is None else self.weight)
        if x.ndim not in self._layouts:
            expected = " or ".join(self._layouts.values())
            raise ValueError(f"{type(self).__name__}: expected shape {expected}, got {x.shape}")
        running, count = (self.running_mean, self.running_var), self.num_batches_tracked
        if count is None or (self.training and not self.track_running_stats):
            return F.batch_norm(x, None, None, self.weight, self.bias, True, eps=self.eps)
        if not self.training:
            return F.batch_norm(x, *running, self.weight, self.bias, eps=self.eps)
        seen = count + 1
        momentum = 1 / seen if self.momentum is None else self.momentum
        result = F.batch_norm(x, *running, self.weight, self.bias, True, momentum, self.eps)
        _internal.assign([(count, seen)])
        return result


class BatchNorm1d(_BatchNorm):
    """Standardizes each channel of (N, C) or (N, C, L). See `functional.batch_norm`.

    With `momentum=None` the running statistics are plain averages over all batches.
    """

    _layouts: ClassVar = {2: "(N, C)", 3: "(N, C, L)"}


class BatchNorm2d(_BatchNorm):
    """Standardizes each channel of (N, C, H, W), as `BatchNorm1d` does."""

    _layouts: ClassVar = {4: "(N, C, H, W)"}


class BatchNorm3d(_BatchNorm):
    """Standardizes each channel of (N, C, D, H, W), as `BatchNorm1d` does."""

    _layouts: ClassVar = {5: "(N, C, D, H, W)"}


class _InstanceNorm(_ChannelNorm):
    _rank: ClassVar[int]

    def __init__(
        self,
        num_features: int,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = False,
        track_running_stats: bool = False,
        device: Any = None,
        dtype: Any = None,
        *,
        bias: bool = True,
    ) -> None:
        super().__init__(
            num_features, eps, momentum, affine, track_running_stats, device, dtype, bias=bias
        )

    def forward(self, input: Tensor) -> Tensor:
        x = cast_like(input, self.running_mean if self.weight is None else self.weight)
        require_spatial(type(self).__name__, x, self._rank)
        batched, own = x.ndim == self._rank + 2, self.training or not self.track_running_stats
        state = (self.running_mean, self.running_var, self.weight, self.bias)
        result = F.instance_norm(
            x if batched else x[None], *state, own, self.momentum or 0, self.eps
        )
        return result if batched else result[0]


class InstanceNorm1d(_InstanceNorm):
    """Standardizes each channel of each example of (N, C, L)."""

    _rank = 1


class InstanceNorm2d(_InstanceNorm):
    """Standardizes each channel of each example of (N, C, H, W)."""

    _rank = 2


class InstanceNorm3d(_InstanceNorm):
    """Standardizes each channel of each example of (N, C, D, H, W)."""

    _rank = 3


class LocalResponseNorm(Module):
    """Divides by a power of the mean square over `size` neighbouring channels."""

    def __init__(self, size: int, alpha: float = 1e-4, beta: float = 0.75, k: float = 1.0) -> None:
        super().__init__()
        self.size, self.alpha = size, alpha
        self.beta, self.k = beta, k

    def forward(self, input: Tensor) -> Tensor:
        return F.local_response_norm(input, self.size, self.alpha, self.beta, self.k)
