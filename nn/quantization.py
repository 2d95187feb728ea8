"""Holding the weights of `Linear` and `Embedding` layers in 8 or 4 bits."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable
from typing import Any, Literal, TypeVar

import plugrad as pg
from plugrad import Tensor, _internal
from plugrad.nn.layers.dense import Embedding, Linear
from plugrad.nn.module import Module
from plugrad.nn.parameter import Parameter, UncastBuffer
from plugrad.nn.utils import derived

Model = TypeVar("Model", bound=Module)

_PARTS = ("integers", "scales", "like")
_CHUNK = 2**20  # weights at a time, so that no float copy of a whole matrix is made
_PEAK_CODES = (7.0, 7.25, 7.5, 7.75, 8.0)  # at 4 bits, what a group's largest may stand for


@dataclasses.dataclass(frozen=True)
class Dequantized:
    """The formula of a quantized weight."""

    name: str

    def __call__(self, module: Module) -> Tensor:
        parts = (getattr(module, f"{self.name}_{part}") for part in _PARTS)
        return _internal.QuantizedTensor(*parts)


def quantize(model: Model, bits: Literal[4, 8] = 8) -> Model:
    """Round the weights of every `Linear` and `Embedding` in `model` to integers, in place.

    Each 32 weights of a row share a scale. An embedding keeps 8 bits even where `bits` is 4, and
    so does a layer that has been given 8 before.
    `layer.weight` still reads as a float matrix, but it is no parameter and cannot be written to.
    To load a quantized checkpoint, quantize a new model first.

    >>> layer = nn.quantize(nn.Linear(64, 2), bits=4)
    >>> layer.weight.shape, layer.weight_integers.shape
    ((2, 64), (2, 32))
    """
    if not issubclass(type(model), Module):
        hint = ". Import it with nn.from_torch" if hasattr(model, "named_modules") else ""
        raise TypeError(f"quantize takes an nn.Module, not a {type(model).__name__}{hint}")
    if type(bits) is not int or bits not in (4, 8):
        raise ValueError(f"quantize: bits must be 8 or 4, not {bits!r}")
    chosen: dict[int, tuple[str, Tensor, int]] = {}
    for path, layer in model.named_modules():
        name = f"{path}.weight".lstrip(".")
        own = bits if _is_a(layer, Linear) else 8 if _is_a(layer, Embedding) else None
        if own and (weight := _weight_of(layer, name, own)) is not None:
            _, _, tied = chosen.get(_identity(weight), (name, weight, own))
            chosen[_identity(weight)] = name, weight, max(own, tied)
    # Nothing changes until every weight has been rounded.
    round_groups = pg.jit(_round_groups)
    parts = {key: _rounded(round_groups, *choice) for key, choice in chosen.items()}
    members = [
        (module, name, weight, parts[_identity(weight)])
        for module in model.modules()
        for name, weight in module._own(Parameter)
        if _identity(weight) in parts
    ]
    for module, name, _, tensors in members:
        for part, tensor in zip(_PARTS, tensors, strict=True):
            module.register_buffer(f"{name}_{part}", tensor)
        derived.derive(module, name, Dequantized(name))
    for weight, tensors in {id(x): (x, tensors) for _, _, x, tensors in members}.values():
        _internal.QuantizedTensor(*tensors).take_place_of(weight)
    return model


def _is_a(layer: Module, kind: type) -> bool:
    """Or, in an imported model, PyTorch's layer of that name."""
    torch = sys.modules.get("torch")
    return isinstance(layer, kind if torch is None else (kind, getattr(torch.nn, kind.__name__)))


def _identity(weight: Tensor) -> int:
    """Alike for tied weights, which may be two tensors with the same elements."""
    root: Any = _internal.root_of(weight)
    is_all = root.shape == weight.shape and _internal.odd_strides(weight) is None
    return id(root if is_all else weight)


def _weight_of(layer: Any, name: str, bits: int) -> Tensor | None:
    """None if there is nothing to do."""
    weight: Tensor | None = dict(layer._own(Parameter)).get("weight")
    if weight is None and isinstance(done := layer.weight, _internal.QuantizedTensor):
        if done.bits < bits:
            raise ValueError(f"quantize: {name} has only 4 bits left. Load its floats again")
        return None
    if weight is None:
        raise ValueError(f"quantize: {name} is computed. Remove its parametrization first")
    if weight.dtype.kind == "c":
        raise TypeError(f"quantize: {name} is {weight.dtype.name}, and must be real")
    if getattr(layer, "max_norm", None) is not None:
        raise ValueError(f"quantize: max_norm would have to write to {name}")
    return weight if weight.size else None


@pg.no_grad()
def _rounded(
    round_groups: Callable[..., Any], name: str, weight: Tensor, bits: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The integers, the scales, and an empty tensor that follows the model's changes of dtype."""
    (rows, width), device = weight.shape, weight.device
    lacks_bfloat16 = pg.bfloat16 in device.backend.missing_dtypes_on(device.name)
    step, pieces = max(1, _CHUNK // width), []
    for start in range(0, rows, step):
        chunk = weight[start : start + step]
        if spare := -width % _internal.GROUP:
            chunk = pg.concat([chunk, chunk.new_zeros((len(chunk), spare))], axis=1)
        groups = chunk.reshape((-1, _internal.GROUP))
        pieces.append(round_groups(groups, bits, pg.float32 if lacks_bfloat16 else pg.bfloat16))
    integers, scales = (
        pg.concat(side).reshape((rows, -1)).clone() for side in zip(*pieces, strict=True)
    )
    if not pg.all(pg.isfinite(scales)):
        raise ValueError(f"quantize: {name} has NaN, infinity or a number beyond float32")
    return integers, UncastBuffer(scales), weight.new_zeros((0, width))


def _round_groups(groups: Tensor, bits: int, scale_dtype: Any) -> tuple[Tensor, Tensor]:
    x, top = groups.float(), 2 ** (bits - 1) - 1

    def codes(scale: Tensor) -> Tensor:
        return pg.clip(pg.round(x / pg.where(scale == 0, 1, scale)), -top - 1, top)

    high, low = pg.max(x, axis=1, keepdims=True), pg.min(x, axis=1, keepdims=True)
    peak = pg.where(high > -low, high, low)
    scale = abs(peak) / top
    if bits == 4:  # the peak is made negative, where there is one more code
        least = pg.full_like(peak, pg.inf)
        for code in _PEAK_CODES:
            trial = codes(peak / -code)
            fit = pg.sum(trial * x, axis=1, keepdims=True)
            fit = fit / pg.maximum(pg.sum(trial * trial, axis=1, keepdims=True), 1)
            error = pg.sum((x - fit * trial) ** 2, axis=1, keepdims=True)
            scale, least = pg.where(error < least, fit, scale), pg.minimum(error, least)
    scale = scale.to(scale_dtype)
    integers = pg.nan_to_num(codes(scale.float())).to(pg.int32)
    if bits == 8:
        return integers.to(pg.int8), scale
    return ((integers[:, ::2] & 15) | (integers[:, 1::2] & 15) << 4).to(pg.uint8), scale
