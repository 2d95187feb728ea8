"""What `no_grad` and `autocast` share: each is a `with` block or a decorator."""

from __future__ import annotations

import functools
import inspect
import threading
from collections.abc import Callable, Generator
from typing import Any, ClassVar, TypeVar, cast

from plugrad.engine import context

Function = TypeVar("Function", bound=Callable[..., Any])


class Mode:
    """Changes one field of the context. Threads may share one, and its blocks may nest."""

    _field: ClassVar[str]

    def __init__(self) -> None:
        self._outer: dict[int, list[Any]] = {}  # by thread, the field before each open block

    def _change(self) -> dict[str, Any]:
        """What to replace in the present context."""
        raise NotImplementedError

    def __enter__(self) -> None:
        before = getattr(context.current(), self._field)
        self._outer.setdefault(threading.get_ident(), []).append(before)
        context.update(**self._change())

    def __exit__(self, *exception: object) -> None:
        thread = threading.get_ident()
        if thread not in self._outer:  # a generator's block may end on another than it began on
            thread = next(iter(self._outer))
        *rest, before = self._outer.pop(thread)
        if rest:
            self._outer[thread] = rest
        context.update(**{self._field: before})

    def __call__(self, function: Function) -> Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            return context.run(lambda: function(*args, **kwargs), **self._change())

        def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            generator = function(*args, **kwargs)
            resume = functools.partial(generator.send, None)
            while True:
                try:
                    item = context.run(resume, **self._change())
                except StopIteration as stop:
                    return stop.value
                try:
                    resume = functools.partial(generator.send, (yield item))
                except BaseException as error:
                    resume = functools.partial(generator.throw, error)

        in_mode = generate if inspect.isgeneratorfunction(function) else call
        return cast(Function, functools.wraps(function)(in_mode))
