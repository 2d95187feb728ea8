"""What `Module.compile` puts in place of `forward`."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import plugrad as pg
from plugrad import _internal


def call_forward(module: Any, /, *args: Any, **kwargs: Any) -> Any:
    return module.forward(*args, **kwargs)


def _has_tokens(inputs: Sequence[Any]) -> bool:
    """Or other rows of integers, such as a graph's edges. Their lengths nearly always change."""
    return any(getattr(x, "ndim", 0) > 1 and x.dtype.kind == "i" for x in inputs)


class Compiled:
    """`function(module, ...)` under `jit`. As in PyTorch, it may read values unless `fullgraph`."""

    def __init__(self, function: Callable[..., Any], fullgraph: bool, dynamic: bool | None) -> None:
        self._function, self._fullgraph, self._dynamic = function, fullgraph, dynamic
        self._jitted = pg.jit(function)
        self._jitted._cache.expects_change = _has_tokens if dynamic is None else lambda _: dynamic
        self._reads_values: set[bool] = set()  # in training, or in evaluation

    def __call__(self, module: Any, /, *args: Any, **kwargs: Any) -> Any:
        is_traced = _internal.current_context().trace is not None
        if is_traced or module.training in self._reads_values:
            return self._function(module, *args, **kwargs)
        name = self._jitted.__dict__["__qualname__"] = f"{type(module).__name__}.forward"
        try:
            return self._jitted(module, *args, **kwargs)
        except pg.TraceError as error:
            if self._fullgraph:
                raise
            reason = str(error)
        result = self._function(module, *args, **kwargs)
        self._reads_values.add(module.training)
        warnings.warn(f"jit: {name} runs uncompiled, because {reason}", stacklevel=3)
        return result

    def __reduce__(self) -> tuple[Any, ...]:
        return Compiled, (self._function, self._fullgraph, self._dynamic)
