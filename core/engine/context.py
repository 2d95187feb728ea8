"""What is in force on this thread: the running transforms, the modes and the default device."""

from __future__ import annotations

import contextvars
import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

if TYPE_CHECKING:
    from plugrad.engine.autocast import Precisions
    from plugrad.engine.autodiff.node import Node
    from plugrad.engine.batching import BatchLevel
    from plugrad.engine.graph.ir import Graph
    from plugrad.engine.graph.trace import Trace
    from plugrad.engine.op import Op
    from plugrad.engine.plan import Params
    from plugrad.engine.spec import Device
    from plugrad.engine.value import Value

Result = TypeVar("Result")

_orders = itertools.count()


class Scope:
    """One run of a transform. Scopes that open later have a higher `order`."""

    __slots__ = ("order", "trace")

    def __init__(self, trace: Trace | None) -> None:
        self.order = next(_orders)
        self.trace = trace


ROOT = Scope(None)


class Watcher(Protocol):
    """Stands in for `bind` and for each backward step, to look at what they return."""

    def bind(self, op: Op, values: Sequence[Value], params: Params) -> list[Value]: ...

    def pull(
        self, node: Node, graph: Graph, cotangents: list[Value], saved: Sequence[Value]
    ) -> list[Value]: ...


class Context:
    """An immutable snapshot; `changed` swaps in another.

    `stopped` is the order of the scope in which `no_grad` was entered, or -1. That scope and those
    around it take no derivative, down to the tape, whose scope is `ROOT`. Those opened since do.

    `autocast` is what products round their operands to, or None where none does.
    """

    __slots__ = (
        "autocast",
        "device",
        "grad_enabled",
        "is_plain",
        "scope",
        "stopped",
        "trace",
        "vmaps",
        "watcher",
    )

    def __init__(
        self,
        scope: Scope = ROOT,
        trace: Trace | None = None,
        stopped: int = -1,
        device: Device | None = None,
        vmaps: tuple[BatchLevel, ...] = (),
        watcher: Watcher | None = None,  # set by detect_anomaly
        autocast: Precisions | None = None,
    ) -> None:
        self.scope, self.trace, self.stopped = scope, trace, stopped
        self.device, self.vmaps, self.watcher, self.autocast = device, vmaps, watcher, autocast
        self.grad_enabled = stopped < 0
        self.is_plain = scope is ROOT and watcher is None

    def replaced(self, grad_enabled: bool | None = None, **fields: Any) -> Context:
        get = fields.get
        scope, stopped = get("scope", self.scope), get("stopped", self.stopped)
        if grad_enabled is not None:
            stopped = -1 if grad_enabled else scope.order
        return Context(
            scope,
            get("trace", self.trace),
            stopped,
            get("device", self.device),
            get("vmaps", self.vmaps),
            get("watcher", self.watcher),
            get("autocast", self.autocast),
        )


_context = contextvars.ContextVar("plugrad", default=Context())  # noqa: B039 (immutable)
current = _context.get


def update(**fields: Any) -> None:
    """Change fields of the context until further notice."""
    _context.set(current().replaced(**fields))


class changed:
    """Change fields of the context for the length of a `with` block."""

    __slots__ = ("_fields", "_outer")

    def __init__(self, **fields: Any) -> None:
        self._fields = fields

    def __enter__(self) -> None:
        self._outer = current()
        _context.set(self._outer.replaced(**self._fields))

    def __exit__(self, *exception: object) -> None:
        _context.set(self._outer)


def run(function: Callable[[], Result], **fields: Any) -> Result:
    """`function()` with these fields. Ctrl-C can skip the end of a `with` block, but not this."""
    outer = current()
    try:
        _context.set(outer.replaced(**fields))
        return function()
    finally:
        _context.set(outer)


def eagerly() -> changed:
    """Step outside every running transform, for the length of a `with` block.

    Tensors made in the block are real. Use it to create state lazily inside a jitted function.
    """
    return changed(scope=ROOT, trace=None, vmaps=())


def hides_values() -> bool:
    """Whether a running transform keeps the values of tensors from being read."""
    now = current()
    return now.trace is not None or bool(now.vmaps)
