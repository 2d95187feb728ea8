"""Functions that run around a module's `forward`, and keeping them on the module."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self, TypeAlias

from plugrad.nn.backward_hooks import BackwardHooks

if TYPE_CHECKING:
    from plugrad.nn.module import Module

Moment: TypeAlias = Literal[
    "before forward",
    "after forward",
    "before backward",
    "after backward",
    "before saving",
    "after saving",
    "before loading",
    "after loading",
]


class Hook(NamedTuple):
    function: Callable[..., Any]
    moment: Moment
    with_kwargs: bool = False


def hooks_at(module: Any, moment: Moment) -> Iterator[Hook]:
    return (hook for hook in module._hooks if hook.moment == moment)


def call_with_hooks(
    module: Any, forward: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    for function, _, with_kwargs in hooks_at(module, "before forward"):
        if with_kwargs:
            args, kwargs = function(module, args, kwargs) or (args, kwargs)
        elif (result := function(module, args)) is not None:
            args = result if isinstance(result, tuple) else (result,)
    backward = BackwardHooks(
        module,
        before=[hook.function for hook in hooks_at(module, "before backward")],
        after=[hook.function for hook in hooks_at(module, "after backward")],
    )
    args = backward.watch_arguments(args)
    output = forward(*args, **kwargs)
    for function, _, with_kwargs in hooks_at(module, "after forward"):
        if (result := function(module, args, *[kwargs] * with_kwargs, output)) is not None:
            output = result
    return backward.watch_output(output)


class HookHandle:
    """Keeps a hook on its module until `remove` is called or its `with` block ends."""

    def __init__(self, module: Module, hook: Hook, prepend: bool = False) -> None:
        self._module, self._hook = module, hook
        module._hooks = (hook, *module._hooks) if prepend else (*module._hooks, hook)

    def remove(self) -> None:
        """Stop calling the hook."""
        self._module._hooks = tuple(h for h in self._module._hooks if h is not self._hook)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


class Hookable:
    """The part of Module that takes hooks."""

    _hooks: tuple[Hook, ...] = ()

    def register_forward_pre_hook(
        self: Any, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> HookHandle:
        """Call `hook(module, args)` before `forward`. A result other than None replaces `args`.

        `with_kwargs` makes it `hook(module, args, kwargs)`, which may return `(args, kwargs)`.
        """
        return HookHandle(self, Hook(hook, "before forward", with_kwargs), prepend)

    def register_forward_hook(
        self: Any, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> HookHandle:
        """Call `hook(module, args, output)` after `forward`. It may return another output.

        `with_kwargs` makes it `hook(module, args, kwargs, output)`.
        """
        return HookHandle(self, Hook(hook, "after forward", with_kwargs), prepend)

    def register_full_backward_pre_hook(
        self: Any, hook: Callable[..., Any], prepend: bool = False
    ) -> HookHandle:
        """Call `hook(module, grad_output)` in the backward pass. It may return other gradients."""
        return HookHandle(self, Hook(hook, "before backward"), prepend)

    def register_full_backward_hook(
        self: Any, hook: Callable[..., Any], prepend: bool = False
    ) -> HookHandle:
        """Call `hook(module, grad_input, grad_output)`. It may return another `grad_input`.

        Both are tuples, for the positional arguments and the outputs.
        """
        return HookHandle(self, Hook(hook, "after backward"), prepend)

    def register_state_dict_pre_hook(self: Any, hook: Callable[..., Any]) -> HookHandle:
        """Call `hook(module, prefix, keep_vars)` before `state_dict` reads this module."""
        return HookHandle(self, Hook(hook, "before saving"))

    def register_state_dict_post_hook(self: Any, hook: Callable[..., Any]) -> HookHandle:
        """Call `hook(module, state_dict, prefix, local_metadata)`, which may change the dict."""
        return HookHandle(self, Hook(hook, "after saving"))

    def register_load_state_dict_pre_hook(self: Any, hook: Callable[..., Any]) -> HookHandle:
        """Call `hook` before anything is loaded. It may change its copy of the state dict.

        It takes `(module, state_dict, prefix, local_metadata, strict, missing_keys,
        unexpected_keys, error_msgs)`.
        """
        return HookHandle(self, Hook(hook, "before loading"))

    def register_load_state_dict_post_hook(self: Any, hook: Callable[..., Any]) -> HookHandle:
        """Call `hook(module, incompatible_keys)` after loading. It may change the two lists."""
        return HookHandle(self, Hook(hook, "after loading"))
