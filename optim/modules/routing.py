"""Modules that decide which parameters, or which steps, go through a chain."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeAlias

import plugrad as pg
from plugrad import Tensor
from plugrad.optim import checks
from plugrad.optim.modules.base import Gate, Link, Module, Result, State, as_module, restrict
from plugrad.optim.step import Step
from plugrad.optim.vector import Vector

Selector: TypeAlias = Callable[[Tensor], bool] | Tensor | Iterable[Tensor]


class Split(Module):
    """A chain for each set of parameters.

    Args:
        routes: Pairs of a selector and a chain. A selector is tensors, a layer, or a test of a
            parameter's shape or dtype. A parameter takes the first route that selects it.
        default: The chain of the others.

    >>> import plugrad as pg
    >>> from plugrad.optim import modules as m
    >>> split = m.Split((lambda p: p.ndim == 1, m.LR(0.5)), default=m.Negate())
    >>> tree = [pg.ones(1), pg.ones(())]
    >>> [u.tolist() for u in split.update(tree, split.init(tree), tree)[0]]
    [[0.5], -1.0]
    """

    def __init__(self, *routes: tuple[Selector, Link], default: Link = ()) -> None:
        if not all(isinstance(route, tuple) and len(route) == 2 for route in routes):
            raise TypeError("Split takes pairs, as in Split((params, chain), default=chain)")
        self.selectors = tuple(_as_selector(selector) for selector, _ in routes)
        self.chains = tuple(map(as_module, [*(chain for _, chain in routes), default]))

    def children(self) -> Sequence[Module]:
        return self.chains

    def _route(self, step: Step, index: int) -> int:
        for route, selector in enumerate(self.selectors):
            if callable(selector):
                chosen = selector((step.owners or step.params.parts)[index])
            elif step.owners is None:
                raise TypeError(
                    "outside an optimizer each step has new tensors, so Split must select by a "
                    "test, such as lambda p: p.ndim == 2"
                )
            else:
                chosen = any(step.owners[index] is tensor for tensor in selector)
            if chosen:
                return route
        return len(self.selectors)

    def _branches(self, step: Step) -> Iterator[tuple[str, Module, Step]]:
        parts = step.params.parts
        routes = [None if p is None else self._route(step, i) for i, p in enumerate(parts)]
        for route, chain in enumerate(self.chains):
            params = Vector(p if r == route else None for p, r in zip(parts, routes, strict=True))
            yield str(route), chain, replace(step, params=params, grads=step.grads.only(params))

    def start(self, step: Step) -> State:
        return {key: chain.start(inner) for key, chain, inner in self._branches(step)}

    def apply(self, u: Vector, state: State, step: Step) -> Result:
        new = dict(state)
        for key, chain, inner in self._branches(step):
            if (members := inner.params).tensors:
                result, new[key] = chain.apply(
                    u.only(members), restrict(state[key], members), inner
                )
                u = result.filled(u)
        return u, new


def _as_selector(selector: Selector) -> Callable[[Tensor], bool] | tuple[Tensor, ...]:
    if isinstance(selector, Tensor):
        return (selector,)
    if hasattr(selector, "parameters"):
        return tuple(selector.parameters())
    if callable(selector):
        return selector
    tensors = tuple(selector)
    if not all(isinstance(tensor, Tensor) for tensor in tensors):
        raise TypeError("Split selects parameters by a function or by a list of tensors")
    return tensors


class Accumulate(Gate):
    """Gather updates, and run the rest of the chain once on them all. Until then the step is zero.

    Args:
        steps: How many to gather.
        mean: Whether to pass on their mean, or their sum.

    >>> from plugrad.optim import modules as m
    >>> module = m.Accumulate(2)
    >>> _, state = module.update(4.0, module.init(0.0), 0.0)
    >>> round(module.update(1.0, state, 0.0)[0].item(), 4)
    2.5
    """

    def __init__(self, steps: int, mean: bool = True) -> None:
        self.steps, self.mean = checks.count("steps", steps), mean

    def start(self, step: Step) -> State:
        return {"gathered": step.scalar(), "total": step.params.zeros()}

    def decide(self, u: Vector, state: State, step: Step) -> tuple[Tensor, Vector, State]:
        total, gathered = state["total"] + u, state["gathered"] + 1
        is_full = gathered >= self.steps
        new = {"gathered": pg.where(is_full, 0, gathered), "total": total.where(~is_full, 0)}
        return is_full, total / self.steps if self.mean else total, new


class SkipNonFinite(Gate):
    """Skip the rest of the chain if any element is NaN or infinite. Its state counts the skips.

    >>> from plugrad.optim import modules as m
    >>> module = m.SkipNonFinite()
    >>> u, state = module.update(float("nan"), module.init(0.0), 0.0)
    >>> u.item(), state["skipped"].item()
    (0.0, 1.0)
    """

    def start(self, step: Step) -> State:
        return {"skipped": step.scalar()}

    def decide(self, u: Vector, state: State, step: Step) -> tuple[Tensor, Vector, State]:
        is_finite = u.map(lambda x: pg.all(pg.isfinite(x))).fold(pg.logical_and)
        return is_finite, u, {"skipped": state["skipped"] + ~is_finite}
