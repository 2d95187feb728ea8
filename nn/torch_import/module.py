"""The module that `from_torch` returns."""

from __future__ import annotations

import copy
import operator
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Self, TypeVar

import torch

import plugrad as pg
from plugrad import Tensor, _internal
from plugrad.nn.compiled import Compiled
from plugrad.nn.hooks import HookHandle
from plugrad.nn.module import Module
from plugrad.nn.parameter import Buffer
from plugrad.nn.torch_import import copying, crossing, detours, saving, versions
from plugrad.nn.torch_import.arrays import as_torch
from plugrad.nn.torch_import.interception import Wrapped

T = TypeVar("T")
_FLOATS = (pg.float16, pg.bfloat16, pg.float32, pg.float64)

_by_source: weakref.WeakValueDictionary[int, Imported] = weakref.WeakValueDictionary()


def imported(module: torch.nn.Module, example: Any) -> Imported:
    if isinstance(module, Module) or not isinstance(module, torch.nn.Module):
        raise TypeError(f"from_torch takes a torch.nn.Module, not a {type(module).__name__}")
    versions.require_known_hooks()
    tensors = [x for x in pg.tree_leaves(example) if isinstance(x, torch.Tensor)]
    floats = {x.dtype for x in [*tensors, *module.parameters()] if x.is_floating_point()}
    casts_input = len(floats) == 1 and (True if pg.tree_leaves(example) else None)
    with _internal.eagerly():
        return Imported(copying.copied(module), casts_input)


def as_member(value: Any) -> Any:
    """A module or a parameter of PyTorch's is imported."""
    if isinstance(value, torch.nn.Module) and not isinstance(value, Module):
        return imported(value, ())
    if isinstance(value, torch.nn.Parameter):
        return value.inner if type(value) is Wrapped else copying.adopted(value).inner
    return value


def counterpart(module: Any) -> Any:
    """PyTorch's module for one of ours, or ours for one of PyTorch's."""
    if isinstance(module, Module):
        return module._source if type(module) is Imported else Guest(module)
    if type(module) is Guest:
        return module.ours
    found = _by_source.get(id(module))
    return pg.while_tracing(Imported, module, False) if found is None else found


class Guest(torch.nn.Module):
    """One of our modules, as a part of one of PyTorch's."""

    def __init__(self, ours: Module) -> None:
        super().__init__()
        self.__dict__.update(ours=ours, training=ours.training)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return crossing.call_back(self.ours, args, kwargs)

    def train(self, mode: bool = True) -> Self:
        self.ours.train(mode)
        return super().train(mode)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "ours":
            raise AttributeError(name)
        return crossing.call_back(getattr, (self.ours, name))


class Imported(Module):
    """Stands for `_source`, a PyTorch module whose tensors are ours. That has all the state.

    What `Module` does not define is looked up there, and `isinstance` accepts its class.
    """

    _source: torch.nn.Module
    _casts_input: bool | None  # None for float64 alone: without an example, others may be meant
    _parts: tuple[Module, ...] = ()  # it keeps them alive, so that each stays the same object

    def __init__(self, source: torch.nn.Module, casts_input: bool | None) -> None:
        _by_source[id(source)] = self
        vars(self).update(_source=source, _casts_input=casts_input)
        children = [x for x in source._modules.values() if x is not None and type(x) is not Guest]
        self._parts = tuple(
            _by_source[id(x)] if id(x) in _by_source else Imported(x, casts_input) for x in children
        )
        detours.take_backward_hooks(self)
        saving.take_state_hooks(self)

    # Running

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        _internal.guard(self)
        return crossing.call(self._source, args, kwargs, self, self._input_dtypes())

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        _internal.guard(self)
        forward = detours.plain_forward(self._source)
        return crossing.call(forward, args, kwargs, self, self._input_dtypes())

    def _input_dtypes(self) -> dict[Any, Any]:
        """As in our layers, floats take the dtype of the parameters."""

        def first() -> Any:
            weights = map(pg.asarray, self._source.parameters())
            return next((x.dtype for x in weights if x.dtype in _FLOATS), None)

        if self._casts_input is False or (dtype := _internal.unwatched(first)) is None:
            return {}
        return dict.fromkeys(_FLOATS if self._casts_input else [pg.float64], dtype)

    def _compile(self, fullgraph: bool, dynamic: bool | None) -> None:
        detours.of(self._source).compiled = Compiled(detours.forward_on_parts, fullgraph, dynamic)

    def register_forward_pre_hook(self, hook: Callable[..., Any], **options: Any) -> Any:
        return self._source.register_forward_pre_hook(detours.OurHook(hook), **options)

    def register_forward_hook(self, hook: Callable[..., Any], **options: Any) -> Any:
        return self._source.register_forward_hook(detours.OurHook(hook), **options)

    def register_full_backward_pre_hook(
        self, hook: Callable[..., Any], prepend: bool = False
    ) -> HookHandle:
        return Module.register_full_backward_pre_hook(detours.of(self._source), hook, prepend)

    def register_full_backward_hook(
        self, hook: Callable[..., Any], prepend: bool = False
    ) -> HookHandle:
        return Module.register_full_backward_hook(detours.of(self._source), hook, prepend)

    # Members

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(vars(self).get("_source", self))

    @property
    def training(self) -> bool:  # type: ignore[override]
        return bool(self._source.training)

    def train(self, mode: bool = True) -> Self:
        crossing.attribute(self, "train")(mode)
        return self

    def apply(self, fn: Callable[[Module], Any]) -> Self:
        """Off the tape, since the `no_grad` in `torch.nn.init` does not reach ours."""
        with pg.no_grad():
            return super().apply(fn)

    def __getattribute__(self, name: str) -> Any:
        """The names that only our `Module` has are the original's, if it has them too."""
        if name in _ONLY_OURS and hasattr(self._source, name):
            raise AttributeError(name)
        return object.__getattribute__(self, name)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "_source":  # while it is copied or unpickled
            raise AttributeError(name)
        _internal.guard(self)
        return crossing.attribute(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("_hooks", "_parts"):
            vars(self)[name] = value
        elif name == "forward":
            detours.of(self._source).forward = detours.OurHook(value)
        elif isinstance(value, Buffer):
            self.register_buffer(name, value, value.persistent)
        else:
            self._give(setattr, name, value)

    def __delattr__(self, name: str) -> None:
        delattr(self._source, name)

    def _give(self, put: Callable[..., Any], key: Any, value: Any) -> None:
        """`put(source, key, value)`."""
        if isinstance(value := as_member(value), Module | Tensor | torch.Tensor | tuple):
            crossing.call(put, (self, key, value), owner=self)
        else:
            crossing.call(lambda source: put(source, key, value), (self,), owner=self)
        self._own(Module)

    def _register(self, name: str, value: Any, kind: type) -> None:
        method = "add_module" if kind is Module else "register_parameter"
        self._give(getattr(type(self._source), method), name, value)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        register = type(self._source).register_buffer
        crossing.call(register, (self, name, tensor, persistent), owner=self)

    def _own(self, kind: type[T]) -> list[tuple[str, T]]:
        source = self._source
        if issubclass(kind, Module):
            parts = {name: counterpart(x) for name, x in source._modules.items() if x is not None}
            if list(map(id, parts.values())) != list(map(id, self._parts)):
                pg.while_tracing(setattr, self, "_parts", tuple(parts.values()))
            return [(name, x) for name, x in parts.items() if isinstance(x, kind)]
        return [
            (name, x)
            for name, x in _tensors(source._parameters, source._buffers)
            if isinstance(x, kind)
        ]

    def _own_buffers(self) -> list[tuple[str, Tensor]]:
        return _tensors(self._source._buffers)

    def _saved(self) -> list[tuple[str, Tensor]]:
        unsaved = self._source._non_persistent_buffers_set
        return [(name, x) for name, x in self._own(Tensor) if name not in unsaved]

    def _swap(self, name: str, tensor: Tensor) -> Callable[[], None]:
        source = self._source
        table = source._parameters if name in source._parameters else source._buffers
        old, table[name] = table[name], Wrapped(tensor)
        return lambda: table.__setitem__(name, old)

    def _computing(self, formulas: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        return self._source, {name: detours.OurHook(f) for name, f in formulas.items()}

    # What was a list or a dict of modules or parameters

    def __getitem__(self, key: Any) -> Any:
        return crossing.call(operator.getitem, (self, key), owner=self)

    def __setitem__(self, key: Any, value: Any) -> None:
        self._give(operator.setitem, key, value)

    def __delitem__(self, key: Any) -> None:
        crossing.call(operator.delitem, (self, key), owner=self)

    def __iter__(self) -> Iterator[Any]:
        return iter(crossing.call(list, (self,), owner=self))

    def __len__(self) -> int:
        return len(self._source)

    def __bool__(self) -> bool:
        return bool(self._source)

    # Leaving

    def torch_state_dict(self) -> dict[str, torch.Tensor]:
        """`state_dict` as PyTorch's tensors, for the original's `load_state_dict`."""
        state = self.state_dict()
        return {name: pg.tree_map(_as_theirs, x) for name, x in state.items()}

    def _overrides(self, method: str) -> bool:
        return getattr(type(self._source), method) is not getattr(torch.nn.Module, method)

    def get_extra_state(self) -> Any:
        return crossing.call(self._source.get_extra_state, (), owner=self)

    def set_extra_state(self, state: Any) -> None:
        crossing.call(self._source.set_extra_state, (state,), owner=self)

    def extra_repr(self) -> str:
        return ", ".join(filter(None, [type(self._source).__name__, self._source.extra_repr()]))

    def __dir__(self) -> list[str]:
        return sorted({*dir(Imported), *dir(self._source)})

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return _blank, (), vars(self).copy()

    def __copy__(self) -> Imported:
        return Imported(copy.copy(self._source), self._casts_input)

    def __setstate__(self, state: dict[str, Any]) -> None:
        versions.require_known_hooks()
        vars(self).update(state)
        _by_source[id(self._source)] = self


_ONLY_OURS = {name for name in vars(Module) if name[0] != "_"} - {"training", *dir(torch.nn.Module)}


def _as_theirs(x: Any) -> Any:
    return as_torch(x.numpy()) if isinstance(x, Tensor) else x


def _blank() -> Imported:
    return object.__new__(Imported)


def _tensors(*tables: dict[str, Any]) -> list[tuple[str, Tensor]]:
    found = [(name, x) for table in tables for name, x in table.items() if x is not None]
    if strangers := [name for name, x in found if type(x) is not Wrapped]:
        raise TypeError(
            f"{strangers[0]!r} is still PyTorch's, in a part that was added after the import. "
            "Pass that part through nn.from_torch first"
        )
    return [(name, x.inner) for name, x in found]
