"""The update module, and the chain that runs several in a row."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import plugrad as pg
from plugrad import Tensor, _internal
from plugrad.optim.objective import Evaluation, PureObjective
from plugrad.optim.step import Step, narrow, widen
from plugrad.optim.vector import Vector

State: TypeAlias = dict[str, Any]
"""Each value is a Vector, a tensor that belongs to no one parameter, or an inner State."""
Result: TypeAlias = tuple[Vector, State]
Link: TypeAlias = "Module | Sequence[Link]"


def map_state(function: Callable[..., Any], state: State, *others: State) -> State:
    """Apply `function` to the matching slots of states."""
    return {
        name: map_state(function, slot, *(other[name] for other in others))
        if isinstance(slot, dict)
        else function(slot, *(other[name] for other in others))
        for name, slot in state.items()
    }


def restrict(state: State, members: Vector) -> State:
    """The state of the parameters that are not holes in `members`."""
    return map_state(lambda slot: slot.only(members) if isinstance(slot, Vector) else slot, state)


def to_tree(state: State) -> State:
    """`state` as a pytree, with a list for each Vector."""
    return map_state(lambda slot: slot.parts if isinstance(slot, Vector) else slot, state)


def from_tree(tree: State) -> State:
    """The inverse of `to_tree`."""
    return map_state(lambda slot: Vector(slot) if isinstance(slot, list) else slot, tree)


class Module(_internal.Guarded):
    """A pure function from an update and a state to a new update and a new state.

    A subclass defines `apply` and, if it has state, `start`. Both work on Vectors and change
    nothing. `init` and `update` are the same pair for any pytree.

    >>> from plugrad.optim import modules as m
    >>> class Change(m.Module):
    ...     def start(self, step):
    ...         return {"last": step.params.zeros()}
    ...
    ...     def apply(self, u, state, step):
    ...         return u - state["last"], {"last": u}
    >>> _, state = Change().update(4.0, Change().init(0.0), 0.0)
    >>> Change().update(1.0, state, 0.0)[0].item()
    -3.0
    """

    needs_gradient = True
    """False if the module ignores the update that it is given."""
    needs_residuals = False
    """True if the loss function must return residuals."""

    def start(self, step: Step) -> State:
        """The state before the first step."""
        return {}

    def apply(self, u: Vector, state: State, step: Step) -> Result:
        """The new update and the new state."""
        raise NotImplementedError(f"{type(self).__name__} must define apply(u, state, step)")

    def children(self) -> Sequence[Module]:
        """The modules that this one runs."""
        return ()

    def modules(self) -> Iterator[Module]:
        """This module and all those inside it."""
        yield self
        for child in self.children():
            yield from child.modules()

    def init(self, params: Any) -> State:
        """The state for a pytree of parameters. It is a pytree too."""
        point = Vector(_flatten(params)[0]).map(widen)
        return to_tree(self.start(Step(point, point, point.parts[0].device)))

    def update(
        self, grads: Any, state: State, params: Any, loss_fn: Callable[[Any], Any] | None = None
    ) -> tuple[Any, State]:
        """What to subtract from `params`, and the next state.

        A gradient of None gives an update of zeros and leaves that parameter's state alone.
        Given `loss_fn`, a function of the parameters, `grads` may be None as a whole.
        """
        leaves, structure = _flatten(params)
        point, objective = Vector(leaves).map(widen), None
        if loss_fn is not None:
            residuals = any(module.needs_residuals for module in self.modules())
            objective = PureObjective(lambda x: loss_fn(structure.unflatten(x)), leaves, residuals)
            objective.start = (
                objective.evaluate(point)
                if self.needs_gradient
                else Evaluation(point, objective.loss(point), point.zeros())
            )
        if grads is None and objective is not None:
            u = objective.start.grads
        else:
            u = Vector(structure.flatten_up_to(grads)).map(_as_gradient, Vector(leaves))
        if u.tensors:
            old = from_tree(state)
            u, new = self.apply(
                u, restrict(old, u), Step(point.only(u), u, leaves[0].device, objective)
            )
            state = map_state(_merge, old, new)
        updates = u.map(narrow, Vector(leaves)).parts
        pairs = zip(updates, leaves, strict=True)
        return structure.unflatten(pg.zeros_like(p) if x is None else x for x, p in pairs), state

    def __repr__(self) -> str:
        fields = (f"{name}={value!r}" for name, value in vars(self).items() if name[0] != "_")
        return f"{type(self).__name__}({', '.join(fields)})"


def _flatten(params: Any) -> tuple[list[Tensor], Any]:
    leaves, structure = pg.tree_flatten(params)
    if not leaves:
        raise ValueError("there are no parameters to optimize")
    # The state may keep them, while the caller writes to its own.
    return [pg.asarray(leaf).clone() for leaf in leaves], structure


def _as_gradient(grad: Any, param: Tensor) -> Tensor:
    tensor = pg.asarray(grad, dtype=param.dtype, device=param.device)
    if tensor.shape != param.shape:
        raise ValueError(f"a gradient has shape {tensor.shape}, its parameter {param.shape}")
    return widen(tensor.clone())


def _merge(old: Any, new: Any) -> Any:
    return new.filled(old).parts if isinstance(old, Vector) else new


class Gate(Module):
    """A module that can call off the rest of its chain, whose state then stays as it is.

    A subclass defines `decide`.

    >>> from plugrad.optim import modules as m
    >>> class SkipLarge(m.Gate):
    ...     def decide(self, u, state, step):
    ...         return u.norm() < 10, u, state
    >>> SkipLarge().update(40.0, {}, 0.0)[0].item()
    0.0
    """

    def decide(self, u: Vector, state: State, step: Step) -> tuple[Tensor, Vector, State]:
        """Whether to go on, as a boolean scalar, then the new update and the new state."""
        raise NotImplementedError(f"{type(self).__name__} must define decide(u, state, step)")

    def apply(self, u: Vector, state: State, step: Step) -> Result:
        is_open, u, state = self.decide(u, state, step)
        return u.where(is_open, 0), state


class Chain(Module):
    """Modules applied in order.

    Args:
        modules: Each gets the result of the one before. A list is a chain of its own.

    >>> from plugrad.optim import modules as m
    >>> module = m.Chain(m.Sign(), m.LR(0.1))
    >>> round(module.update(-40.0, module.init(0.0), 0.0)[0].item(), 4)
    -0.1
    """

    def __init__(self, *modules: Link) -> None:
        self.links = tuple(map(as_module, modules))

    @property
    def needs_gradient(self) -> bool:  # type: ignore[override]
        """Whether the first link reads the update that it is given."""
        return not self.links or self.links[0].needs_gradient

    def children(self) -> Sequence[Module]:
        return self.links

    def start(self, step: Step) -> State:
        return {str(i): link.start(step) for i, link in enumerate(self.links)}

    def apply(self, u: Vector, state: State, step: Step) -> Result:
        return self._apply_from(0, u, state, step)

    def _apply_from(self, first: int, u: Vector, state: State, step: Step) -> Result:
        new: State = {}
        for i, link in enumerate(self.links[first:], first):
            if isinstance(link, Gate):
                is_open, u, new[str(i)] = link.decide(u, state[str(i)], step)
                u, rest = self._apply_from(i + 1, u.where(is_open, 0), state, step)
                return u.where(is_open, 0), new | choose(is_open, rest, state)
            u, new[str(i)] = link.apply(u, state[str(i)], step)
        return u, new

    def __repr__(self) -> str:
        return f"Chain({', '.join(map(repr, self.links))})"


def choose(condition: Tensor, new: State, old: State) -> State:
    """The slots of `new` if the scalar `condition` holds, else those of `old`."""

    def slot(a: Any, b: Any) -> Any:
        if isinstance(a, Vector):
            return a.where(condition, b)
        return pg.where(condition.to(device=a.device), a, b)

    return map_state(slot, new, old)


def as_module(link: Any) -> Module:
    """A module as it is, or a list of them as a chain."""
    if isinstance(link, list | tuple):
        return Chain(*link)
    if isinstance(link, type) and issubclass(link, Module):
        raise TypeError(f"expected an update module, not its class: write {link.__name__}()")
    if not isinstance(link, Module):
        raise TypeError(f"expected an update module or a list of them, not {link!r}")
    return link
