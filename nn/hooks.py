"""Functions that run before or after a module's `forward`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Self

if TYPE_CHECKING:
    from plugrad.nn.module import Module

Args = tuple[Any, ...]
Kwargs = dict[str, Any]


class Hook(NamedTuple):
    function: Callable[..., Any]
    runs_before: bool
    with_kwargs: bool

    def before(self, module: Module, args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs]:
        if not self.runs_before:
            return args, kwargs
        if self.with_kwargs:
            return self.function(module, args, kwargs) or (args, kwargs)
        result = self.function(module, args)
        if result is not None:
            args = result if isinstance(result, tuple) else (result,)
        return args, kwargs

    def after(self, module: Module, args: Args, kwargs: Kwargs, output: Any) -> Any:
        if self.runs_before:
            return output
        result = self.function(module, args, *[kwargs] * self.with_kwargs, output)
        return output if result is None else result


def call_with_hooks(module: Any, args: Args, kwargs: Kwargs) -> Any:
    for hook in module._hooks:
        args, kwargs = hook.before(module, args, kwargs)
    output = module.forward(*args, **kwargs)
    for hook in module._hooks:
        output = hook.after(module, args, kwargs, output)
    return output


class HookHandle:
    """Keeps a hook on its module until `remove` is called or its `with` block ends."""

    def __init__(self, module: Module, hook: Hook, prepend: bool) -> None:
        self._module, self._hook = module, hook
        module._hooks = (hook, *module._hooks) if prepend else (*module._hooks, hook)

    def remove(self) -> None:
        """Stop calling the hook."""
        self._module._hooks = tuple(h for h in self._module._hooks if h is not self._hook)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()
