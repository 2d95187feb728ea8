"""The base class of layers and models."""

from __future__ import annotations

import functools
import itertools
import types
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, ParamSpec, Protocol, Self, TypeVar

import plugrad as pg
from plugrad import Tensor, _internal
from plugrad.nn import describe, state, state_dicts
from plugrad.nn.compiled import Compiled, call_forward
from plugrad.nn.hooks import Hook, Hookable, call_with_hooks
from plugrad.nn.parameter import Buffer, Parameter

T = TypeVar("T")
Arguments = ParamSpec("Arguments")
Result = TypeVar("Result", covariant=True)


class _HasForward(Protocol[Arguments, Result]):
    """Lends the signature of a subclass's `forward` to `__call__`."""

    _hooks: tuple[Hook, ...]
    _compiled: Compiled | None

    def forward(self, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result: ...


class Module(_internal.Guarded, Hookable):
    """A function with state. Subclass it, set attributes in `__init__` and write `forward`.

    Parameters and submodules are ordinary attributes, listed in the order they were first set.

    >>> class Scale(nn.Module):
    ...     def __init__(self):
    ...         super().__init__()
    ...         self.weight = nn.Parameter(pg.full(2, 3.0))
    ...     def forward(self, x):
    ...         return self.weight * x
    >>> Scale()(2.0).tolist(), list(Scale().state_dict())
    ([6.0, 6.0], ['weight'])
    """

    # `jit` checks every instance attribute on every call, so these stay on the class until used.
    training = True
    _compiled: Compiled | None = None
    _buffers: Mapping[str, bool] = types.MappingProxyType({})  # name -> whether it is saved

    def __init__(self) -> None:
        self.training = True

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """What the module computes. Call the module itself, so that its hooks run."""
        raise NotImplementedError(f"{type(self).__name__} does not define forward()")

    def __call__(
        self: _HasForward[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Result:
        _internal.guard(self)
        forward = (
            self.forward if self._compiled is None else functools.partial(self._compiled, self)
        )
        if not self._hooks:
            return forward(*args, **kwargs)
        return call_with_hooks(self, forward, args, kwargs)

    def compile(
        self,
        *,
        fullgraph: bool = False,
        dynamic: bool | None = None,
        backend: Any = None,
        mode: str | None = None,
        options: Mapping[str, Any] | None = None,
        disable: bool = False,
    ) -> None:
        """From now on, run `forward` under `jit` whenever the module is called.

        A `forward` that reads the values of tensors runs uncompiled, with a warning, or with
        `fullgraph` raises. `dynamic` says whether even the first trace leaves its sizes free; by
        default it does for a call with tokens. `backend`, `mode` and `options` have no effect.

        >>> layer = nn.Linear(2, 1)
        >>> layer.compile()
        >>> layer(pg.ones((3, 2))).shape
        (3, 1)
        """
        if not disable:
            self._compile(fullgraph, dynamic)

    def _compile(self, fullgraph: bool, dynamic: bool | None) -> None:
        self._compiled = Compiled(call_forward, fullgraph, dynamic)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return _internal.deep_copy(self, memo)

    # Members

    def __setattr__(self, name: str, value: Any) -> None:
        if isinstance(vars(self).get(name), Parameter) and not isinstance(value, Parameter | None):
            raise TypeError(
                f"{name!r} is a parameter, and would stop being trained if it became a "
                f"{type(value).__name__}. Assign an nn.Parameter, or set {name}.data"
            )
        if isinstance(value, Buffer):
            self._buffers = {**self._buffers, name: value.persistent}
        elif name in self._buffers and isinstance(value, Tensor):
            value = _as_buffer(value)
        super().__setattr__(name, value)

    def _register(self, name: str, value: Any, kind: type) -> None:
        if not isinstance(name, str) or not name or "." in name:
            raise KeyError(f"a member's name must be a non-empty string without '.', not {name!r}")
        if hasattr(type(self), name):
            raise KeyError(f"{name!r} is already an attribute of {type(self).__name__}")
        if value is not None and not isinstance(value, kind):
            raise TypeError(f"{name!r} must be a {kind.__name__}, not a {type(value).__name__}")
        setattr(self, name, value)

    def add_module(self, name: str, module: Module | None) -> None:
        """Set a submodule by name."""
        self._register(name, module, Module)

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Set a parameter by name."""
        self._register(name, param, Parameter)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Set a tensor that moves with the module and, if `persistent`, is saved with it."""
        self._register(name, _as_buffer(tensor) if isinstance(tensor, Tensor) else tensor, Tensor)
        self._buffers = {**self._buffers, name: persistent}

    def _own(self, kind: type[T]) -> list[tuple[str, T]]:
        return [(name, value) for name, value in vars(self).items() if isinstance(value, kind)]

    def _own_buffers(self) -> list[tuple[str, Tensor]]:
        tensors = self._own(Tensor)
        return [(n, t) for n, t in tensors if n in self._buffers and not isinstance(t, Parameter)]

    def _swap(self, name: str, tensor: Tensor) -> Callable[[], None]:
        """Put `tensor` in a member's place, with no checks. Returns what puts the member back."""
        attributes = vars(self)
        old, attributes[name] = attributes[name], tensor
        return functools.partial(attributes.__setitem__, name, old)

    def _computing(self, formulas: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        """Who is to have these computed attributes, and their formulas as functions of that."""
        return self, formulas

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """The direct submodules with their names, each once."""
        return _distinct(self._own(Module))

    def named_modules(
        self, prefix: str = "", remove_duplicate: bool = True, *, memo: set[Module] | None = None
    ) -> Iterator[tuple[str, Module]]:
        """This module and all below it, parents first, with dotted names.

        Those in `memo` are skipped, and with `remove_duplicate` the others are added to it.
        """
        _internal.guard(self)
        seen: set[int] = set()
        pending: list[tuple[str, Module, tuple[int, ...]]] = [(prefix, self, ())]
        while pending:
            path, module, ancestors = pending.pop()
            if id(module) in (seen if remove_duplicate else ancestors):
                continue
            if memo is not None:
                if module in memo:
                    continue
                if remove_duplicate:
                    memo.add(module)
            seen.add(id(module))
            yield path, module
            for name, child in reversed(module._own(Module)):
                pending.append((state.join(path, name), child, (*ancestors, id(module))))

    def _members(
        self,
        own: Callable[[Module], list[tuple[str, T]]],
        prefix: str,
        recurse: bool,
        remove_duplicate: bool,
    ) -> Iterator[tuple[str, T]]:
        modules = self.named_modules(prefix, remove_duplicate) if recurse else [(prefix, self)]
        members = ((state.join(path, name), x) for path, m in modules for name, x in own(m))
        return _distinct(members) if remove_duplicate else members

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """The parameters with their dotted names. A tied one comes once, under its first."""
        return self._members(lambda m: m._own(Parameter), prefix, recurse, remove_duplicate)

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """The buffers with their dotted names."""
        return self._members(lambda m: m._own_buffers(), prefix, recurse, remove_duplicate)

    def children(self) -> Iterator[Module]:
        """The direct submodules."""
        return (module for _, module in self.named_children())

    def modules(self, remove_duplicate: bool = True) -> Iterator[Module]:
        """This module and all below it."""
        return (module for _, module in self.named_modules(remove_duplicate=remove_duplicate))

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """The parameters, each once: what an optimizer takes."""
        found = [parameter for _, parameter in self.named_parameters(recurse=recurse)]
        if recurse and (name := _overlooked(self, set(map(id, found)))):
            raise TypeError(
                f"{name!r} is a plain container, so its parameters would be neither trained nor "
                "saved. Use nn.ModuleList, ModuleDict, ParameterList or ParameterDict. To leave "
                "them out, freeze them or keep them in a types.SimpleNamespace"
            )
        return iter(found)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """The buffers, each once."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def get_submodule(self, target: str) -> Module:
        """The module with this dotted name."""
        return _look_up(self.named_modules(remove_duplicate=False), target, "submodule")

    def get_parameter(self, target: str) -> Parameter:
        """The parameter with this dotted name."""
        return _look_up(self.named_parameters(remove_duplicate=False), target, "parameter")

    def get_buffer(self, target: str) -> Tensor:
        """The buffer with this dotted name."""
        return _look_up(self.named_buffers(remove_duplicate=False), target, "buffer")

    # Changes to the whole tree

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Call `fn` once on every module, children first."""
        seen: set[int] = set()

        def visit(module: Module) -> None:
            if id(module) not in seen:
                seen.add(id(module))
                for child in module.children():
                    visit(child)
                fn(module)

        visit(self)
        return self

    def train(self, mode: bool = True) -> Self:
        """Switch dropout, batch norm and the like to training, or with False to evaluation."""
        if not isinstance(mode, bool):
            raise TypeError(f"train() takes True or False, not a {type(mode).__name__}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """Switch to evaluation."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freeze every parameter with False, or thaw them."""
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Clear every parameter's gradient."""
        for parameter in self.parameters():
            _internal.clear_grad(parameter, set_to_none)

    def to(
        self,
        *targets: Tensor | pg.Device | pg.DTypeLike,
        backend: str | None = None,
        device: pg.Device | str | None = None,
        dtype: pg.DTypeLike = None,
        non_blocking: bool = False,
        memory_format: Any = None,
    ) -> Self:
        """Move or cast the parameters, their gradients and the buffers, as `Tensor.to` would.

        The tensors stay the same objects. Only floating ones change dtype.
        """
        tensors = [*self.parameters(), *self.buffers()]
        state.move(
            tensors,
            lambda x: x.to(
                *targets, backend=backend, device=device, dtype=dtype, memory_format=memory_format
            ),
        )
        return self

    def cpu(self) -> Self:
        """Move to the CPU, as `Tensor.cpu` would."""
        return self.to(device="cpu")

    def gpu(self, id: int = 0) -> Self:
        """Move to a GPU, as `Tensor.gpu` would."""
        return self.to(device=f"gpu:{id}")

    def cuda(self, device: int | None = None) -> Self:
        """The same as `gpu`."""
        return self.gpu(device or 0)

    def half(self) -> Self:
        """Cast to float16."""
        return self.to(pg.float16)

    def float(self) -> Self:
        """Cast to float32."""
        return self.to(pg.float32)

    def double(self) -> Self:
        """Cast to float64."""
        return self.to(pg.float64)

    # Saving and loading

    def _saved(self) -> list[tuple[str, Tensor]]:
        buffers = [(name, x) for name, x in self._own_buffers() if self._buffers[name]]
        return [*self._own(Parameter), *buffers]

    def state_dict(
        self,
        *,
        destination: dict[str, Any] | None = None,
        prefix: str = "",
        keep_vars: bool = False,
    ) -> dict[str, Any]:
        """A snapshot of the parameters, persistent buffers and extra state, under PyTorch's keys.

        It copies no memory, and later training does not change it. A write to one of its tensors
        reaches the module, unless the module has changed that tensor since. With `keep_vars` it
        holds the module's own tensors.
        """
        found = {} if destination is None else destination
        return _internal.at_one_moment(state_dicts.collect, self, found, prefix, keep_vars)

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> state.IncompatibleKeys:
        """Overwrite the parameters and buffers, each keeping its dtype and device.

        One RuntimeError lists every missing, unexpected and misshapen key, and then nothing has
        changed. Without `strict`, missing and unexpected keys are only returned.
        """
        if assign:
            raise ValueError("load_state_dict: assign=True is not supported; call .to() first")
        return state_dicts.load(self, state_dict, strict)

    def _overrides(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Module, method)

    def get_extra_state(self) -> Any:
        """Override it to have `state_dict` hold something more, under the key `_extra_state`."""
        raise NotImplementedError(f"{type(self).__name__} has no extra state")

    def set_extra_state(self, state: Any) -> None:
        """Override it to take back what `get_extra_state` gave."""
        raise NotImplementedError(f"{type(self).__name__} has no extra state")

    # Display

    def extra_repr(self) -> str:
        """The settings that `repr` shows: by default, the constructor's that are attributes."""
        return describe.settings(self)

    def summary(self, *inputs: Any) -> str:
        """A table of the modules and their parameter counts, and given inputs, output shapes.

        Args:
            inputs: Arguments for one call, which is made in evaluation mode.

        >>> print(nn.Sequential(nn.Linear(4, 2), nn.ReLU()).summary(pg.ones((8, 4))))
        Module  Type        Output  Parameters
        --------------------------------------
        (all)   Sequential  (8, 2)          10
          0     Linear      (8, 2)          10
          1     ReLU        (8, 2)           0
        --------------------------------------
        10 trainable, 0 frozen, 0.00 MB
        """
        return describe.table(self, inputs)

    def __repr__(self) -> str:
        return describe.tree(self)


def _as_buffer(x: Tensor) -> Tensor:
    """A buffer is written in place, which a scalar is not."""
    return _internal.as_array(x.clone()) if _internal.is_scalar(x) else x


def _distinct(members: Iterable[tuple[str, T]]) -> Iterator[tuple[str, T]]:
    first: dict[int, tuple[str, T]] = {}
    for name, member in members:
        first.setdefault(id(member), (name, member))
    return iter(first.values())


_CONTAINERS = (list, tuple, dict)
_LOOKED_AT = 16  # of a container's items: it may be a vocabulary, and every step lists parameters


def _overlooked(root: Module, listed: set[int]) -> str | None:
    """The name of a list, tuple or dict that holds something trainable and not listed."""
    for path, module in root.named_modules():
        for name, value in vars(module).items():
            if isinstance(value, _CONTAINERS) and any(
                p.requires_grad and id(p) not in listed for p in _held(value, root, depth=2)
            ):
                return state.join(path, name)
    return None


def _held(container: Any, root: Module, depth: int) -> Iterator[Parameter]:
    items = container.values() if isinstance(container, dict) else container
    for item in itertools.islice(items, _LOOKED_AT):
        if isinstance(item, Parameter):
            yield item
        elif isinstance(item, _CONTAINERS) and depth > 1:
            yield from _held(item, root, depth - 1)
        elif isinstance(item, Module) and not any(m is root for m in item.modules()):  # no parent
            yield from (p for _, p in item.named_parameters())


def _look_up(members: Iterable[tuple[str, T]], target: str, kind: str) -> T:
    for name, member in members:
        if name == target:
            return member
    raise AttributeError(f"there is no {kind} named {target!r}")
