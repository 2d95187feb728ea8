"""The immutable values that tensors point at, and the transform levels that box them."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from plugrad.engine import context
from plugrad.engine.errors import TraceError

if TYPE_CHECKING:
    from plugrad.engine.op import Op
    from plugrad.engine.plan import Params, Plan
    from plugrad.engine.spec import Spec


class Value:
    """An array that never changes.

    With no `level`, `data` is a backend's array (or a graph variable while `jit` traces) and
    `node` is its place on the tape. With one, this is a box: `data` is the value one level
    down and `node` is whatever that transform keeps beside it.
    """

    __slots__ = ("__weakref__", "data", "level", "node", "spec")

    def __init__(self, data: Any, spec: Spec, node: Any = None, level: Level | None = None) -> None:
        self.data = data
        self.spec = spec
        self.node = node
        self.level = level

    def with_node(self, node: Any) -> Value:
        """The same elements at another place on the tape."""
        return Value(self.data, self.spec, node)

    def layers(self) -> Iterator[Value]:
        """This value, then each one inside it, down to the array."""
        value = self
        while value.level is not None:
            yield value
            value = value.data
        yield value


class Implicit(Value):
    """A value that is held in another form, and makes its array anew for each reader.

    `bind` leaves it the ops that it takes part in, so that it may do without the array.
    """

    __slots__ = ()

    def explicit(self) -> Value:
        raise NotImplementedError

    def apply(self, op: Op, values: Sequence[Value], params: Params) -> list[Value] | None:
        """The results of `op` on `values`, of which this is one, or None if it needs the array."""
        raise NotImplementedError

    def __getattr__(self, name: str) -> Any:
        if name != "data":
            raise AttributeError(name)
        return self.explicit().data

    def with_node(self, node: Any) -> Value:
        return self if node is None else super().with_node(node)


class Level(context.Scope):
    """One call of `grad`, `jvp` or `vmap`. It handles every op that meets one of its boxes."""

    __slots__ = ("closed",)
    name: str

    def __init__(self) -> None:
        super().__init__(context.current().trace)
        self.closed = False

    def process(self, plan: Plan, values: Sequence[Value]) -> list[Value]:
        """Apply an op to operands whose innermost level is this one."""
        raise NotImplementedError

    def unbox(self, values: Sequence[Value]) -> list[Value]:
        """Peel this level, and no other, off `values`."""
        return [value.data if value.level is self else value for value in values]

    @contextlib.contextmanager
    def running(self, **fields: Any) -> Iterator[None]:
        """Run a block at this level. Its boxes are dead afterwards."""
        try:
            with context.changed(scope=self, **fields):
                yield
        finally:
            self.closed = True

    def leak_error(self) -> TraceError:
        return TraceError(
            f"a tensor made inside {self.name} was used after {self.name} returned. "
            "Return it from the function (has_aux=True for grad) instead of storing it outside"
        )
