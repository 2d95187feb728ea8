"""Views: tensors that hold a base and a path, and no elements of their own.

A read derives the elements from the base's current value, and a write rebinds the base. Values
stay immutable, so the tape, the transforms and the backends need to know nothing of this.
"""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from plugrad.engine import context
from plugrad.engine.autodiff.backprop import CrossesTrace
from plugrad.engine.autodiff.node import Node
from plugrad.engine.cell import Cell, Detour, read, read_own, require_writable, wrap, write
from plugrad.engine.dispatch import bind
from plugrad.engine.dtypes import Defaults
from plugrad.engine.mutation import after_update, assign, keep_history
from plugrad.engine.references import is_sole_holder
from plugrad.engine.value import Value
from plugrad.functions.tensor.places import CUTS, Place, Steps, place_of
from plugrad.ops.conversion import stop_gradient
from plugrad.ops.slicing import take_slice, update_slice

if TYPE_CHECKING:
    from plugrad import Tensor
    from plugrad.engine.op import Op
    from plugrad.engine.plan import Params

DETACH: Steps = ((stop_gradient, ()),)


def set_views(enabled: bool) -> None:
    """Choose whether slices, transposes and reshapes share their elements, for the whole process.

    Args:
        enabled: With True they do, as in NumPy and PyTorch. By default they are copies. A tensor
            stays what it was made as.

    >>> pg.set_views(True)
    >>> u = pg.zeros(3)
    >>> u[1:].fill_(7).shape
    (2,)
    >>> u.tolist()
    [0.0, 7.0, 7.0]
    >>> pg.set_views(False)
    """
    Defaults.views = bool(enabled)


@contextlib.contextmanager
def use_views(enabled: bool = True) -> Iterator[None]:
    """`set_views` for a block or a function, on this thread only.

    Args:
        enabled: Whether the slices, transposes and reshapes made in the block are views.

    >>> u = pg.ones((2, 2))
    >>> with pg.use_views():
    ...     for row in u:
    ...         row *= 2
    >>> u.tolist()
    [[2.0, 2.0], [2.0, 2.0]]
    """
    with context.changed(views=bool(enabled)):
        yield


def views_are_on() -> bool:
    chosen = context.current().views
    return Defaults.views if chosen is None else chosen


def cut(x: Tensor, steps: Steps, only_in_torch: bool = False) -> Tensor:
    """`steps` applied to `x`: a view, or with views off a copy that remembers where it is from."""
    value = read(x)
    for op, params in steps:
        (value,) = bind(op, (value,), params)
    result = wrap(value)
    place = result._place = Place(result, place_of(x), steps, only_in_torch)
    if views_are_on() and (only_in_torch or place.is_in_parent):
        View.attach(result, x, steps, follows=not only_in_torch)
    return result


def note_origin(part: Tensor, x: Tensor, steps: Steps) -> None:
    """Have writes to `part` warn. It lies somewhere in `x`, laid out as `steps` would give it."""
    place = part._place = Place(part, place_of(x), steps, only_in_torch=not part.shape)
    place.relatives.pop()  # whether other writes meet it is not known


def _take(value: Value, steps: Steps) -> Value:
    for op, params in steps:
        (value,) = bind(op, (value,), params)
    return value


def _put(whole: Value, part: Value, steps: Steps) -> Value:
    """`whole` with `part` in the place that `steps` lead to."""
    wholes = [whole]
    for step in steps[:-1]:
        wholes.append(_take(wholes[-1], (step,)))
    for outer, (op, params) in zip(reversed(wholes), reversed(steps), strict=False):
        part = read(CUTS[op.name].put(wrap(outer), wrap(part), **dict(params)))
    return part


def _is_tracked(value: Value) -> bool:
    return value.node is not None or value.level is not None


class View(Detour):
    """The scope of a view.

    The cell's own value matters only for its history, if it has one apart from the base's: as a
    detached view that is then written to has, or one that is told to require a gradient. A view
    that does not `follow` its base is a copy that passes some writes on; see `Place`.
    """

    __slots__ = ("_base", "_cached", "_home", "_is_taped", "_shape", "_traced", "follows", "steps")

    def __init__(self, tensor: Tensor, base: Tensor, steps: Steps, follows: bool) -> None:
        super().__init__(tensor._scope)
        self._base, self._home, self.steps, self.follows = base, place_of(base), steps, follows
        self._is_taped = context.current().grad_enabled
        source = read(base)
        self._shape = source.spec.shape
        self._cached: tuple[Value, Value] | None = (source, tensor._value) if follows else None
        self._traced: tuple[Value, Value] | None = None  # the same, for a trace that closes over it

    @property
    def base(self) -> Tensor:
        # What a trace does to a link is not replayed, so that holds only for its own views.
        while (heir := self._home.heir) is not None and heir._scope.trace is self.made_in.trace:
            self._base, self._home = heir, place_of(heir)
        return self._base

    @staticmethod
    def attach(tensor: Tensor, parent: Tensor, steps: Steps, follows: bool) -> None:
        """Make a fresh `tensor` a view. Paths are joined where they can be, to keep reads short."""
        while type(outer := parent._scope) is View and outer.follows:
            is_detached = outer.steps[-1:] == DETACH
            if steps[-1:] != DETACH:  # then the history of `parent` matters
                is_cut_off = not outer._is_taped and context.current().grad_enabled
                if is_detached or is_cut_off or _is_tracked(read_own(parent)):
                    break
            parent, steps = outer.base, (outer.steps[:-1] if is_detached else outer.steps) + steps
        tensor._scope = View(tensor, parent, steps, follows)
        if follows:
            tensor._value = Value(None, tensor._value.spec)

    def read(self, cell: Cell) -> Value:
        own = read_own(cell)
        if not self.follows:
            return own
        trace = context.current().trace
        if trace is None or trace is self.made_in.trace:
            _, value = self._cached = self._refreshed(self._cached)
        else:
            # The trace takes the view again, past the node that its hooks are on.
            if self.hooks_on_a_view():
                raise CrossesTrace(
                    "a traced function closes over a view that has hooks or retains its gradient; "
                    "pass that view as an argument, or make it with .clone()"
                )
            trace.probes[self.hooks_on_a_view] = False
            _, value = self._traced = self._refreshed(self._traced)
        return keep_history(own, value) if _is_tracked(own) else value

    def _refreshed(self, cached: tuple[Value, Value] | None) -> tuple[Value, Value]:
        """The base's present value, and the view of that."""
        source = read(self.base)
        if cached is not None and cached[0] is source and not _is_spent(cached[1]):
            return cached
        if source.spec.shape != self._shape:
            raise RuntimeError(
                f"this view's base had shape {self._shape}, but was given data of shape "
                f"{source.spec.shape}; take the view again"
            )
        with context.changed(grad_enabled=self._is_taped):
            return source, _take(source, self.steps)

    def hooks_on_a_view(self) -> bool:
        """Whether a backward pass has something to do at the view itself."""
        if self._cached is None or _is_spent(value := self._cached[1]):
            return False
        is_own = isinstance(value.node, Node) and value.node is not self._cached[0].node
        return is_own and bool(value.node.hooks or value.node.keeper)

    def assign(self, cell: Any, value: Value) -> bool:
        old = read(cell).spec
        if not self.follows or (value.spec.like() is not old.like()):
            separate(cell)  # its base could not hold that
            return False
        self.store(cell, value, recorded=False, as_torch=True)
        return True

    def store(self, tensor: Tensor, new: Value, recorded: bool, as_torch: bool) -> None:
        """Write `new` to the base."""
        is_apart = self.steps[-1:] == DETACH or (self.follows and _is_tracked(read_own(tensor)))
        own = _written(tensor, new, recorded) if is_apart or not self.follows else None
        if own is not None:
            require_writable(tensor, own)
        if is_apart:
            new, recorded = _take(new, DETACH), False
        self._cached = None  # it holds the base's array, which could then not change in place
        (op, params), rest = self.steps[0], self.steps[1:]
        if op is take_slice and recorded:
            part = _put(_take(read(self.base), self.steps[:1]), new, rest) if rest else new
            if not overwrite(self.base, update_slice, [part], params):
                whole = bind(update_slice, (read(self.base), part), params)[0]
                store(self.base, whole, True, as_torch)
        else:
            store(self.base, _put(read(self.base), new, self.steps), recorded, as_torch)
        if own is not None and (
            not self.follows or _is_tracked(own) or _is_tracked(read_own(tensor))
        ):
            write(tensor, own)


def _is_spent(value: Value) -> bool:
    return isinstance(value.node, Node) and value.node.freed


def _written(tensor: Tensor, new: Value, recorded: bool) -> Value:
    return after_update(tensor, new) if recorded else keep_history(read(tensor), new)


def store(tensor: Tensor, new: Value, recorded: bool, as_torch: bool) -> None:
    """Give `tensor` the elements of `new`. `as_torch` says that the write is PyTorch's kind."""
    view = tensor._scope
    if type(view) is View and (view.follows or as_torch):
        view.store(tensor, new, recorded, as_torch)
    else:
        write(tensor, _written(tensor, new, recorded))


def overwrite(x: Tensor, op: Op, operands: list[Value], params: Params) -> bool:
    """Apply `op` to the array of `x` in place, if nobody could tell, and say whether it did."""
    is_plain = context.current().scope is context.ROOT and x._scope is context.ROOT
    if not is_plain or any(map(_is_tracked, [x._value, *operands])) or not is_sole_holder(x):
        return False
    plan = op.plan([x._value.spec, *(value.spec for value in operands)], params)
    arrays = [x._value.data, *(value.data for value in operands)]
    return plan.targets is None and plan.device.backend.overwrite(plan, *arrays)


def separate(tensor: Tensor) -> None:
    """Let `tensor` keep its present elements as its own."""
    view = tensor._scope
    if isinstance(view, Detour):
        value = read(tensor)
        tensor._scope = view.made_in
        write(tensor, value)
    tensor._place = None


def rebind(tensor: Tensor, source: Tensor) -> None:
    """Give `tensor` the elements of `source`. Its base and its views keep the present ones."""
    place, from_place = tensor._place, source._place
    is_own = from_place is not None and (from_place.parent, from_place.steps) == (place, DETACH)
    if place is not None and not is_own:  # as it is after `x.data += 1`
        heir = wrap(read(tensor))
        if is_view(tensor) and tensor._scope.trace is context.current().trace:
            separate(tensor)
        place.heir, tensor._place = heir, None
    assign([(tensor, stop_gradient(source))])


def separate_if_alone(tensor: Tensor) -> None:
    """`separate` a copy, and a view of a base that nothing else can reach."""
    view = tensor._scope
    if type(view) is View and view.follows:
        value, base = read(tensor), weakref.ref(view.base)
        del view._base
        if (survivor := base()) is not None:
            view._base = survivor
            return
        tensor._scope = view.made_in
        write(tensor, value)
    if tensor._place is not None and tensor._place.parent is not None:
        separate(tensor)


def base_of(tensor: Cell) -> Cell:
    """The tensor that holds the elements."""
    while type(view := tensor._scope) is View:
        tensor = view.base
    return tensor


def is_view(tensor: Cell) -> bool:
    """Whether every write to `tensor` reaches another."""
    return type(tensor._scope) is View and tensor._scope.follows
