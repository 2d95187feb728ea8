"""Looking at the tape, or at a graph that `jit` has captured."""

from __future__ import annotations

from plugrad.engine.autodiff.node import Node, Output
from plugrad.engine.autodiff.tape import innermost_node
from plugrad.engine.graph import render
from plugrad.engine.graph.ir import Equation, Graph, Var
from plugrad.engine.spec import Spec
from plugrad.functions.tensor.tensor import Tensor


def to_text(x: Tensor | Graph) -> str:
    """The history of a tensor, or a graph from `jit(f).graph(*args)`, with a line per op.

    >>> x = pg.ones(3, requires_grad=True)
    >>> print(pg.to_text(pg.sin(x) * x))
    graph(v0: float64[3]):
      v1: float64[3] = sin(v0)
      v2: float64[3] = multiply(v1, v0)
      return v2
    """
    return render.as_text(_as_graph(x, "to_text"))


def to_dot(x: Tensor | Graph) -> str:
    """The history of a tensor, or a graph from `jit(f).graph(*args)`, as Graphviz DOT.

    >>> pg.to_dot(pg.jit(pg.sin).graph(pg.ones(3))).split()[0]
    'digraph'
    """
    return render.as_dot(_as_graph(x, "to_dot"))


def _as_graph(x: Tensor | Graph, caller: str) -> Graph:
    if isinstance(x, Graph):
        return x
    if not isinstance(x, Tensor):
        raise TypeError(
            f"{caller}: expected a tensor or jit(f).graph(*args), got {type(x).__name__}"
        )
    return _history(innermost_node(x, caller), x._spec)


def _history(root: Node, spec: Spec) -> Graph:
    """What led to `root`. Its inputs are the leaves, and the operands that are off the tape."""
    reached, stack = {root}, [root]
    while stack:
        parents = {parent for parent in stack.pop().parents if parent is not None} - reached
        reached |= parents
        stack += parents

    inputs: list[Var] = []
    equations: list[Equation] = []
    results: dict[Node, tuple[Var, ...]] = {}

    def variable(node: Node | None, spec: Spec) -> Var:
        if isinstance(node, Output):
            return results[node.source][node.index]
        if node in results:
            return results[node][0]
        inputs.append(Var(spec))
        if node is not None:
            results[node] = (inputs[-1],)
        return inputs[-1]

    for node in sorted(reached, key=lambda node: -node.rank):
        if (pullback := node.pullback) is None:
            continue
        plan = pullback.plan
        saved = dict(zip(pullback.saved_inputs, node.saved or (), strict=False))
        operands = tuple(
            Var(spec, saved[i])
            if parent is None
            and i in saved
            and saved[i].level is None
            and type(saved[i].data) is not Var
            else variable(parent, spec)
            for i, (parent, spec) in enumerate(zip(node.parents, plan.inputs, strict=True))
        )
        results[node] = tuple(map(Var, plan.outputs))
        equations.append(Equation(plan, operands, results[node]))
    output = variable(root, spec)
    return Graph(inputs, equations, [output])
