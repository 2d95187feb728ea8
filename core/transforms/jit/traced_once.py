"""Pure functions whose graphs outlive the traces that call them."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, ParamSpec, TypeVar

import numpy as np

import plugrad as pg
from plugrad.engine import context
from plugrad.engine.dtypes import Defaults
from plugrad.engine.graph.ir import Graph
from plugrad.engine.graph.trace import trace_pure
from plugrad.engine.spec import Spec
from plugrad.functions.tensor.tensor import Tensor
from plugrad.transforms import trees
from plugrad.transforms.jit.call import call

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

MAX_GRAPHS = 16  # of each function


class _Fixed(NamedTuple):
    """A leaf that is no tensor. Its text tells 1 from 1.0, and 0.0 from -0.0."""

    value: Hashable
    text: str


def traced_once(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Have `jit` trace `function` once for each kind of arguments, whichever trace calls it.

    It suits a large part of a step whose shapes stay as they are while the batch's change, as an
    optimizer's update does. Outside a trace, it is simply called.

    Args:
        function: From pytrees of tensors and hashable values to a pytree of tensors. It must
            depend on nothing else, since nothing is guarded, and it must change nothing.

    >>> halved = pg.extend.traced_once(lambda w: print("tracing") or w / 2)
    >>> step = pg.jit(lambda w, x: halved(w) * x.sum())
    >>> [step(pg.ones(()), pg.ones(length)).item() for length in (2, 6)]
    tracing
    [1.0, 3.0]
    """

    @functools.lru_cache(maxsize=MAX_GRAPHS)
    def trace(
        settings: Hashable, structure: trees.TreeDef, *kinds: Spec | _Fixed
    ) -> tuple[Graph, trees.TreeDef]:
        structures = []

        def flat(*tensors: Tensor) -> list[Tensor]:
            remaining = iter(tensors)
            leaves = [kind.value if isinstance(kind, _Fixed) else next(remaining) for kind in kinds]
            args, kwargs = trees.tree_unflatten(structure, leaves)
            results, result_structure = trees.flatten(function(*args, **kwargs))
            if not all(isinstance(result, Tensor) for result in results):
                raise TypeError("traced_once: the function must return tensors only")
            structures.append(result_structure)
            return results

        specs = [kind for kind in kinds if isinstance(kind, Spec)]
        return trace_pure(flat, specs), structures[0]

    @functools.wraps(function)
    def apply(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Any:
        if context.current().trace is None:
            return function(*args, **kwargs)
        leaves, structure = trees.flatten((args, kwargs))
        leaves = [pg.asarray(leaf) if isinstance(leaf, np.ndarray) else leaf for leaf in leaves]
        tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        if not tensors:
            return function(*args, **kwargs)
        kinds = [x._spec if isinstance(x, Tensor) else _Fixed(x, repr(x)) for x in leaves]
        settings = Defaults.float_dtype, Defaults.check_indices
        graph, result_structure = trace(settings, structure, *kinds)
        passed_on = dict(zip(graph.inputs, tensors, strict=True))
        results = zip(graph.outputs, call.apply(*tensors, graph=graph), strict=True)
        return result_structure.unflatten(passed_on.get(var, result) for var, result in results)

    return apply
