"""PyTorch's own kernel for an op that the table lacks, as an op of ours."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

import plugrad as pg
from plugrad import Tensor, _internal, extend
from plugrad._sizes import Free
from plugrad.nn.torch_import.arrays import as_array, as_torch, flat, mapped
from plugrad.nn.torch_import.inference import Result, described, infer

Kernel = Callable[..., list[torch.Tensor]]


def _on_host(*arrays: np.ndarray, kernel: Kernel, specs: Any) -> list[np.ndarray]:
    return list(map(as_array, kernel(*(as_torch(np.array(x)) for x in arrays))))


class _Pullback(NamedTuple):
    """From a kernel's operands and the `given` results' gradients to the `wanted` operands'."""

    kernel: Kernel
    wanted: tuple[bool, ...]
    given: tuple[bool, ...]

    def __call__(self, *tensors: torch.Tensor) -> list[torch.Tensor]:
        is_nested, count = any(x.requires_grad for x in tensors), len(self.wanted)
        with torch.enable_grad():
            operands = [
                x.requires_grad_() if on else x for x, on in zip(tensors, self.wanted, strict=False)
            ]
            results = [y for y, on in zip(self.kernel(*operands), self.given, strict=True) if on]
            pairs = [
                (y, g) for y, g in zip(results, tensors[count:], strict=True) if y.requires_grad
            ]
            chosen = [x for x, on in zip(operands, self.wanted, strict=True) if on]
            if not pairs:
                return list(map(torch.zeros_like, chosen))
            outputs, seeds = zip(*pairs, strict=True)
            options = {"create_graph": is_nested, "materialize_grads": True}
            return list(torch.autograd.grad(outputs, chosen, seeds, **options))


class _KernelOp(extend.Op):
    """Its derivatives, of any order, are those of PyTorch's autograd."""

    def pull(self, cotangents: Any, outputs: Any, inputs: Any, wanted: Any, params: Any) -> Any:
        kernel = _Pullback(
            params["kernel"], tuple(wanted), tuple(g is not None for g in cotangents)
        )
        specs = tuple(
            _internal.read(x).spec.like() for x, on in zip(inputs, wanted, strict=True) if on
        )
        seeds = [g for g in cotangents if g is not None]
        gradients = iter(self.apply(*inputs, *seeds, kernel=kernel, specs=specs))
        return [next(gradients) if on else None for on in wanted]


@functools.cache
def _declared(name: str, has_effect: bool) -> extend.Op:
    """On first use, since it is no part of the op set that backends implement."""
    return _KernelOp(
        f"PyTorch's {name}{' with its effects' * has_effect}",
        lambda *operands, kernel, specs: specs,
        vjp=_KernelOp.pull,
        host=_on_host,
        multiple=True,
        converts_operands=False,
        effect=has_effect,
        max_plans=64,
    )


def names_in(graph: extend.Graph) -> set[str]:
    return {equation.op.name for equation in graph.walk() if type(equation.op) is _KernelOp}


class _Call(NamedTuple):
    """An op with all its arguments but the tensors, which go where these have `...`."""

    op: Any
    names: tuple[str, ...]
    values: tuple[Any, ...]
    is_seeded: bool  # whether the last tensor seeds its generator

    def run(self, *tensors: torch.Tensor) -> tuple[Any, list[torch.Tensor]]:
        """What the op returns, and what it has left in the arguments that it writes to."""
        remaining, written = iter(tensors), written_by(self.op)

        def fill(x: Any) -> Any:
            return next(remaining) if x is ... else x

        given = {name: mapped(fill, x) for name, x in zip(self.names, self.values, strict=True)}
        given |= {
            name: mapped(lambda x: x if x is None else x.clone(), given[name]) for name in written
        }
        if self.is_seeded:
            given["generator"] = torch.Generator().manual_seed(int(next(remaining)))
        return self.op(**given), [
            x for x in flat([given[name] for name in written]) if x is not None
        ]

    def __call__(self, *tensors: torch.Tensor) -> list[torch.Tensor]:
        return list(filter(torch.is_tensor, flat(self.run(*tensors))))


def written_by(op: Any) -> list[str]:
    """The names of the arguments that it writes to."""
    return [x.name for x in op._schema.arguments if x.alias_info and x.alias_info.is_write]


def _hollow(item: Any) -> Any:
    if isinstance(item, list | tuple):
        return tuple(map(_hollow, item))
    return ... if isinstance(item, Tensor) else item.fix() if isinstance(item, Free) else item


def run(op: Any, args: Sequence[Any], kwargs: dict[str, Any], asks: str = "meta") -> Any:
    """`op` on our tensors. Only one with a meta kernel can do without their values."""
    formals = [formal.name for formal in op._schema.arguments]
    given = dict(zip(formals, args, strict=False)) | kwargs
    tensors = [x for x in flat(list(given.values())) if isinstance(x, Tensor)]
    targets = [x for x in flat([given.get(name) for name in written_by(op)]) if x is not None]
    is_seeded = "generator" in formals and given.get("generator") is None
    if is_seeded:
        tensors.append(pg.random.integers(0, 2**31 - 1, ()))
    call = _Call(op, tuple(given), _hollow(list(given.values())), is_seeded)
    for x in tensors:  # the kernel's results have the shapes that it finds for these
        list(map(int, x.shape))

    try:
        outline = infer(op, args, kwargs, False, asks).results if tensors else None
    except Exception:  # the real kernel will raise, if there is cause
        outline = None
    if outline is None and op._schema.returns:
        returned, _ = call.run(*(as_torch(x.numpy()) for x in tensors))
        if not tensors or not (targets or any(map(torch.is_tensor, flat(returned)))):
            return mapped(lambda x: pg.asarray(as_array(x)) if torch.is_tensor(x) else x, returned)
        outline = mapped(described, returned)

    device = tensors[0].device
    specs = [extend.Spec(x.shape, x.dtype, device) for x in flat(outline) if type(x) is Result]
    specs += [extend.Spec(tuple(map(int, x.shape)), x.dtype, device) for x in targets]
    draws = torch.Tag.nondeterministic_seeded in op.tags and not is_seeded
    declared = _declared(str(op), draws or not specs)
    results = iter(declared.apply(*tensors, kernel=call, specs=tuple(specs)))
    returned = mapped(
        lambda x: _internal.laid_out(next(results), x.order) if type(x) is Result else x, outline
    )
    for target in targets:
        target.copy_(next(results))
    aliases = [x.alias_info is not None and x.alias_info.is_write for x in op._schema.returns]
    return returned if not any(aliases) else targets[0] if len(aliases) == 1 else tuple(targets)
