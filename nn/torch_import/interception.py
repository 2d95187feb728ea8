"""Catching what PyTorch's code does to tensors, and doing it with ours.

A call passes two hooks. The first sees the Python function, and switches PyTorch's autograd off,
so that composite ops such as `linear` arrive whole at the second, which sees the ATen op.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeVar

import numpy as np
import torch
from torch._decomp import decomposition_table
from torch.overrides import TorchFunctionMode

import plugrad as pg
from plugrad import Tensor, _internal
from plugrad._sizes import Free
from plugrad.nn.torch_import import autocasting, calls, kernels, sizes
from plugrad.nn.torch_import.arrays import as_array, as_torch, flat, mapped, register_pytree
from plugrad.nn.torch_import.questions import QUESTIONS
from plugrad.nn.torch_import.scope import guard_settings, scope, takes_derivatives
from plugrad.nn.torch_import.wrapped import Wrapping

Result = TypeVar("Result")
aten = torch.ops.aten
_NEVER_CAST = (aten.complex, aten.gather, aten.multinomial)  # to the dtype of `out`
_READS_MEMORY = "its data is not allocated"  # from a composite op that looks at the elements


class Wrapped(Wrapping):
    """A `torch.Tensor` that stands for one of ours. One that outlives its call still works."""

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if scope.device is not None:
            return _on_function(function, args, kwargs or {})
        first = next(x for x in flat([args, list((kwargs or {}).values())]) if type(x) is Wrapped)
        records = torch.is_grad_enabled() and takes_derivatives()
        run = functools.partial(_on_function, function, args, kwargs or {})
        return inside(run, first.inner.device, records)

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return _internal.unwatched(_on_op, op, args, kwargs or {})

    def register_hook(self, hook: Callable[[Wrapped], Any]) -> Any:
        def on_gradient(gradient: Tensor) -> Tensor | None:
            return unwrapped(inside(lambda: hook(Wrapped(gradient)), gradient.device))

        return self.inner.register_hook(on_gradient)

    def register_post_accumulate_grad_hook(self, hook: Any) -> NoReturn:
        raise NotImplementedError("plugrad has no hook after accumulation. Use register_hook")

    def backward(self, *args: Any, **kwargs: Any) -> None:
        _on_our_tape(self.inner.backward, *args, **kwargs)


register_pytree(Wrapped, lambda x: ([x.inner], None), lambda _, xs: wrapped(xs[0]))


def wrapped(x: Any) -> Any:
    """A tensor or a size of ours as PyTorch's. Anything else stays as it is."""
    return Wrapped(x) if isinstance(x, Tensor) else sizes.theirs(x)


def unwrapped(x: Any) -> Any:
    """The reverse. A tensor with elements of PyTorch's own is copied, as a constant."""
    if type(x) is Wrapped:
        if x.is_loose and scope.device not in (None, x.inner.device):
            with _internal.eagerly():
                x.inner = x.inner.to(scope.device)
        return x.inner
    if not isinstance(x, torch.Tensor):
        return sizes.ours(x)
    if x.requires_grad and torch.is_grad_enabled() and takes_derivatives():
        raise RuntimeError(
            f"a PyTorch tensor of shape {tuple(x.shape)} requires a gradient, but is no part of "
            "an imported module, so it would get none. Import its module, or detach it"
        )
    return pg.asarray(as_array(x))


class StandIns:
    """Tensors of ours that are copies of a caller's arrays. A write to one must reach that too."""

    def __init__(self) -> None:
        self._noted: list[tuple[Any, Tensor, Any]] = []

    def note(self, given: Any, ours: Tensor) -> Tensor:
        given = given.inner if type(given) is Wrapped else given
        is_value = isinstance(given, Tensor) and _internal.is_scalar(given)
        if given is not ours and not is_value:
            self._noted.append((given, ours, _internal.read(ours)))
        return ours

    def write_back(self) -> None:
        for given, ours, before in self._noted:
            if _internal.read(ours).data is before.data:
                continue
            if isinstance(given, torch.Tensor):
                _write_to_theirs(given, ours)
            elif isinstance(given, Tensor):
                given[...] = ours
            elif isinstance(given, np.ndarray) and given.flags.writeable:
                given[...] = ours.numpy()


def inside(run: Callable[[], Result], device: pg.Device, records: bool | None = None) -> Result:
    """`run()`, which is PyTorch's code, with every tensor that it makes one of ours."""
    _internal.unwatched(guard_settings)
    outer, was_recording = scope.device, torch.is_grad_enabled()
    try:
        scope.device = device
        _set_recording(takes_derivatives() if records is None else records)
        with _internal.changed_context(device=device), _FUNCTIONS:
            return autocasting.mirrored(functools.partial(_catching_ops, run), device)
    finally:
        _set_recording(was_recording)
        scope.device = outer


def _set_recording(flag: bool) -> None:
    if torch.is_grad_enabled() is not flag:
        _internal.unwatched(torch.set_grad_enabled, flag)


def outside(run: Callable[[], Result]) -> Result:
    """`run()`, which is plugrad's code that PyTorch's calls, with the modes of that."""
    outer = scope.device
    try:
        scope.device = None
        return autocasting.followed(_in_their_grad_mode, run)
    finally:
        scope.device = outer


def _in_their_grad_mode(run: Callable[..., Result], *args: Any) -> Result:
    if (records := torch.is_grad_enabled()) is takes_derivatives():
        return run(*args)
    with _internal.changed_context(grad_enabled=records):
        return run(*args)


# The first hook


class _Functions(TorchFunctionMode):
    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if scope.device is None:
            return function(*args, **(kwargs or {}))
        return _on_function(function, args, kwargs or {})


_FUNCTIONS = _Functions()


def _on_function(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if (substitute := _SUBSTITUTES.get(function)) is not None:
        return substitute(*args, **kwargs)
    if scope.mirrors_autocast:
        call = _below_autograd, function, args, kwargs
        return _internal.unwatched(autocasting.followed, autocasting.without_casts, *call)
    return _internal.unwatched(_below_autograd, function, args, kwargs)


def _below_autograd(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    with torch._C.DisableTorchFunction(), torch._C._AutoDispatchBelowADInplaceOrView():
        for x in args:
            if type(x) is Wrapped:
                x.follow_cast()
        return function(*args, **kwargs)


def _on_our_tape(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    given = {name: mapped(unwrapped, x) for name, x in kwargs.items()}
    args = mapped(unwrapped, args)
    return mapped(wrapped, outside(lambda: function(*args, **given)))


def _from_data(make: Callable[..., Any], data: Any, *args: Any, **options: Any) -> Any:
    """`torch.tensor` and its like, which read a size, and set `requires_grad` out of sight."""
    requires_grad, leaves = options.pop("requires_grad", False), flat(data)
    is_sizes = any(isinstance(x, Free) for x in leaves) and all(isinstance(x, int) for x in leaves)
    if is_sizes and len(leaves) == (len(data) if isinstance(data, list | tuple) else 1):
        data = Wrapped(pg.asarray(mapped(sizes.ours, data), pg.int64))
        make = torch.as_tensor
    result = _internal.unwatched(_below_autograd, make, (data, *args), options)
    return result.requires_grad_() if requires_grad else result


def _unhooked(function: Callable[..., Any], *args: Any) -> Any:
    """For one that changes PyTorch's settings, which `_below_autograd` would put back."""
    with torch._C.DisableTorchFunction():
        return function(*args)


_SUBSTITUTES: dict[Any, Callable[..., Any]] = {
    torch.amp._enter_autocast: functools.partial(_unhooked, torch.amp._enter_autocast),
    torch.amp._exit_autocast: functools.partial(_unhooked, torch.amp._exit_autocast),
    torch.autograd.backward: functools.partial(_on_our_tape, pg.autograd.backward),
    torch.autograd.grad: functools.partial(_on_our_tape, pg.autograd.grad),
    torch.as_tensor: functools.partial(_from_data, torch.as_tensor),
    torch.tensor: functools.partial(_from_data, torch.tensor),
}


# The second hook


class _Ops:
    """A `TorchDispatchMode` would also set flags for the whole process, which threads confuse."""

    supports_higher_order_operators = False

    def is_infra_mode(self) -> bool:
        """By this and the next, `torch.compile` knows to leave the code as it is."""
        return False

    ignore_compile_internals = is_infra_mode

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        try:
            scope.catches_ops = False
            if scope.device is None:
                return op(*args, **(kwargs or {}))
            return _internal.unwatched(_on_op, op, args, kwargs or {})
        finally:
            scope.catches_ops = True


def _catching_ops(run: Callable[[], Result]) -> Result:
    if scope.catches_ops:
        return run()
    torch._C._push_on_torch_dispatch_stack(_Ops())
    try:
        scope.catches_ops = True
        return run()
    finally:
        scope.catches_ops = False
        torch._C._pop_torch_dispatch_stack(None)


def _on_op(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if (answer := QUESTIONS.get(op)) is not None and type(args[0]) is Wrapped:
        return mapped(sizes.theirs, answer(args[0].inner, *args[1:]))
    if op is aten.lt.Scalar and args[1] == 0 and getattr(args[0], "is_draw", False):
        return Wrapped(pg.asarray(False))  # layer drop at a rate of 0, which models branch on
    with torch._C.DisableTorchFunction():
        return _in_their_grad_mode(_handler(op), args, kwargs)


@functools.cache
def _handler(op: Any) -> Callable[[Sequence[Any], dict[str, Any]], Any]:
    """A row of the table, or else the op in terms of others, or else PyTorch's kernel."""
    if op is aten._scaled_dot_product_flash_attention_for_cpu.default:
        return functools.partial(_by_kernel, op)  # whoever calls this wants the result that we lack
    if (call := calls.of(op)) is not None:
        handler = functools.partial(_by_row, call)
    elif op._schema.is_mutable and (twin := calls.without_writes(op)) is not None:
        handler = functools.partial(_writing, op, twin)
    elif _is_composite(op):
        return functools.partial(_decomposed, op, op.decompose)
    elif op in decomposition_table and not op._schema.is_mutable and not op.is_view:
        handler = functools.partial(_decomposed, op, decomposition_table[op])
    else:
        handler = functools.partial(_by_kernel, op)
    is_view = op.is_view and op is not aten.lift_fresh.default
    return functools.partial(_viewing, op, handler) if is_view else handler


def _is_composite(op: Any) -> bool:
    return op.has_kernel_for_dispatch_key(torch.DispatchKey.CompositeImplicitAutograd)


def _by_row(call: calls.Call, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if kwargs and (kwargs.get("generator") is not None or not _is_ordinary(kwargs)):
        return _by_kernel(call.op, args, kwargs)
    result = _on_ours(call, args, kwargs)
    if call.op is aten.rand.default and not args[0]:
        result.is_draw = _internal.hides_values()
    return result


def _is_ordinary(kwargs: dict[str, Any]) -> bool:
    device, layout = kwargs.get("device"), kwargs.get("layout")
    return (device is None or device.type == "cpu") and layout in (None, torch.strided)


class _LacksPrimitive(NotImplementedError):
    """PyTorch has no derivatives of these, but has them for the op that was decomposed."""


def _by_kernel(op: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if op.namespace == "prims":
        raise _LacksPrimitive(f"plugrad has no op like {op}")
    if not _is_ordinary(kwargs):
        raise NotImplementedError(
            f"{op}: to PyTorch's code, the tensors of an imported module are dense and on the CPU. "
            "Move the module with plugrad's .to()"
        )
    result = _on_ours(functools.partial(kernels.run, op), args, kwargs)
    return mapped(lambda x: Wrapped(_internal.read_only(x.inner)), result) if op.is_view else result


def _on_ours(call: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    operands = mapped(unwrapped, tuple(args))
    result = call(operands, {name: mapped(unwrapped, x) for name, x in kwargs.items()})
    is_first = bool(args) and type(args[0]) is Wrapped and result is operands[0]
    return args[0] if is_first else mapped(wrapped, result)


def _decomposed(
    op: Any, rewrite: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]
) -> Any:
    try:
        with torch.overrides.enable_reentrant_dispatch():  # so that autocast sees the parts
            result = _catching_ops(lambda: _below_autograd(rewrite, args, kwargs))
    except RuntimeError as error:
        if not (type(error) is _LacksPrimitive or _READS_MEMORY in str(error)):
            raise
        result = NotImplemented
    return _by_kernel(op, args, kwargs) if result is NotImplemented else result


def _viewing(op: Any, handler: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """A view of PyTorch's own elements stays one, so that a write reaches them."""
    if type(args[0]) is Wrapped:
        return handler(args, kwargs)
    args = mapped(lambda x: int(x) if isinstance(x, torch.SymInt) else x, tuple(args))
    return _decomposed(op, op.decompose, args, kwargs) if _is_composite(op) else op(*args, **kwargs)


def _writing(op: Any, twin: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """An op that writes to its first argument or to `out`, by the `twin` that returns instead."""
    names = [formal.name for formal in op._schema.arguments if formal.is_out]
    targets = [kwargs[name] for name in names] or [args[0]]
    omitted = (x for x in op._schema.arguments[len(args) :] if not x.kwarg_only)
    given = (*args, *(x.default_value for x in omitted))  # the twin may have no defaults
    results = _handler(twin)(given, {k: x for k, x in kwargs.items() if k not in names})
    if torch.Tag.inplace_view in op.tags and type(args[0]) is Wrapped:
        args[0].inner = results.inner
        return args[0]
    for target, result in zip(flat(targets), flat(results), strict=True):
        if op.overloadpacket in _NEVER_CAST and target.dtype != result.dtype:
            raise RuntimeError(f"{op}: expected out of {result.dtype}, but got {target.dtype}")
        if type(target) is Wrapped:
            calls.store(unwrapped(target), unwrapped(result), resizes=bool(names))
        else:
            _write_to_theirs(target, unwrapped(result))
    return None if not op._schema.returns else targets[0] if len(targets) == 1 else tuple(targets)


def _write_to_theirs(target: torch.Tensor, result: Tensor) -> None:
    if _internal.current_context().trace is not None:
        raise _internal.CrossesTrace("it writes to a PyTorch tensor that is no part of a module")
    if result.requires_grad:
        raise RuntimeError(
            "this writes to a PyTorch tensor that is no part of an imported module, which would "
            "lose the gradient. Make that tensor a buffer, or detach what is written"
        )
    target.copy_(as_torch(result.numpy()))


# A function under `torch.compile` runs as it is. Dynamo must not take our hooks for parts of it.
_frames = torch._C._dynamo.eval_frame
for _hook in (_Functions.__torch_function__, _Ops.__torch_dispatch__, _on_function, _on_op):
    _frames.set_code_exec_strategy(
        _hook.__code__, _frames._FrameExecStrategy(*[_frames._FrameAction.SKIP] * 2)
    )
