"""One of Dynamo's graphs as one node of PyTorch's tape, with derivatives of our own.

AOTAutograd would take seconds to derive them. But it knows what this does not: writes to inputs,
results that share memory, nested graphs, and how to leave some ops to PyTorch.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.fx import GraphModule, Node

import plugrad as pg
from plugrad import Tensor, _internal, extend
from plugrad._sizes import Resizable, resized
from plugrad.nn.torch_import import kernels, lending
from plugrad.nn.torch_import.arrays import as_torch
from plugrad.nn.torch_import.interception import inside, unwrapped, wrapped
from plugrad.nn.torch_import.lending import can_cross, given_back, lent, log

_ABOUT_MEMORY = ("as_strided", "resize", "set_", "storage", "hook", "requires_grad", "backward")
_VIEWS = ("broadcast_to", "identity", "reshape", "slice", "transpose")  # made again, not saved
_ENTER, _EXIT = torch.amp.autocast_mode._enter_autocast, torch.amp.autocast_mode._exit_autocast
_STATEMENTS = (operator.setitem, torch._C._set_grad_enabled, torch._C._log_api_usage_once)


def _example(node: Any) -> Any:
    return node.meta.get("example_value") if isinstance(node, Node) else None


def _only_computes(node: Node) -> bool:
    if node.op in ("placeholder", "output") or node.target in (*_STATEMENTS, _ENTER, _EXIT):
        return True
    options = [value for key, value in node.kwargs.items() if key.startswith("sparse")]
    if any(x is True for x in [*options, *node.args * ("embedding" in str(node.target))]):
        return False  # its gradient may be sparse
    name, home = (str(getattr(node.target, x, node.target)) for x in ("__name__", "__module__"))
    is_pytorchs = node.op == "call_method" or (
        node.op == "call_function"
        and home.startswith(("torch", "_operator", "builtins", "math"))
        and not home.startswith(("torch._dynamo", "torch.ops.higher_order", "torch._higher"))
    )
    return is_pytorchs and _example(node) is not None and not any(x in name for x in _ABOUT_MEMORY)


def suits(module: GraphModule, example_inputs: Sequence[Any]) -> bool:
    """Whether the graph may be a function from tensors to new ones. A trace tells the rest."""
    nodes = list(module.graph.nodes)
    inputs = [_example(x) for x in nodes if x.op == "placeholder"]
    outputs = list(map(_example, nodes[-1].args[0]))
    targets = [node.target for node in nodes]
    modes = [x.args[0] for x in nodes if x.target is torch._C._set_grad_enabled]
    kinds = {type(x) for x in example_inputs if isinstance(x, torch.Tensor)}
    if not (
        all(map(_only_computes, nodes))
        and targets.count(_ENTER) == targets.count(_EXIT)
        and modes[-1:] in ([], [torch.is_grad_enabled()])
        and kinds <= {torch.Tensor, torch.nn.Parameter}
        and not torch._C._are_functorch_transforms_active()
        and all(map(can_cross, inputs + outputs))
        and all(isinstance(x, torch.Tensor) and lending.is_dense(x) for x in outputs)
    ):
        return False
    theirs = {x.untyped_storage()._cdata for x in inputs if isinstance(x, torch.Tensor)}
    return len({x.untyped_storage()._cdata for x in outputs} - theirs) == len(outputs)


class _Passes(NamedTuple):
    """`backward` takes the `kept` of `forward`'s arguments, its extra results, and cotangents."""

    forward: Any
    backward: Any
    kept: list[int]
    reached: list[int]  # the inputs whose gradients it returns


class Whole(lending.Program):
    """A `module` that `suits`."""

    def __init__(self, module: GraphModule) -> None:
        inputs = [_example(x) for x in module.graph.nodes if x.op == "placeholder"]
        outputs = list(map(_example, module.graph.output_node().args[0]))
        super().__init__(inputs)
        self._module, self._records = module, torch.is_grad_enabled()
        self.result_orders = list(map(lending.order_of, outputs))
        self.tracked = [n for n, x in enumerate(outputs) if x.requires_grad]
        self._wanted = [n for n in self.orders if inputs[n].requires_grad and self.tracked]
        self._dtypes = [lending.our_dtype(x.dtype) for x in outputs]

    def __call__(self, *args: Any) -> Any:
        if (passes := self.compiled(args)) is not None:
            try:
                with torch.set_grad_enabled(bool(self.tracked)):
                    return _OnTheirTape.apply(self, passes, *args)
            except lending.FAILED_CHECKS as error:
                log.info("torch.compile: PyTorch's own kernels repeat a call, after %r", error)
        return self._module.forward(*args)

    def make(self, sizes: list[Any]) -> Any:
        try:
            joint = self.trace(sizes, self._both_passes)
        except Exception as error:
            log.debug("torch.compile: a graph cannot be taken whole, after %r", error)
            return None
        if kernels.names_in(joint):
            return None
        count, seeds = len(self.result_orders), len(self.tracked)
        results, cotangents = joint.outputs[:count], joint.outputs[count : count + seeds]
        first = _internal.prune(extend.Graph(joint.inputs, joint.equations, results)).equations
        done, active = {id(x) for x in first if x.op.name not in _VIEWS}, set(cotangents)
        second = [equation for equation in joint.equations if id(equation) not in done]
        for equation in second:
            active.update(() if active.isdisjoint(equation.inputs) else equation.outputs)
        pairs = zip(self._wanted, joint.outputs[count + seeds :], strict=True)
        gradients = {n: var for n, var in pairs if var in active}

        second = list(_internal.prune(extend.Graph([], second, [*gradients.values()])).equations)
        needed = _internal.subgraph(second, list(gradients.values())).inputs
        used, given = set(needed), {*joint.inputs, *cotangents}
        kept = [n for n, var in enumerate(joint.inputs) if var in used]
        notes = [var for var in needed if var not in given]
        inputs = [*(joint.inputs[n] for n in kept), *notes, *cotangents]
        forward = lending.executable(extend.Graph(joint.inputs, first, [*results, *notes]))
        backward = lending.executable(extend.Graph(inputs, second, list(gradients.values())))
        return Resizable(
            lambda at: _Passes(resized(forward, at), resized(backward, at), kept, list(gradients))
        )

    def _both_passes(self, args: list[Any]) -> list[Tensor]:
        """The results, new inputs for their cotangents, and the gradients."""

        def forward(*wanted: Tensor) -> tuple[list[Tensor], list[Tensor]]:
            results = self._forward(args, dict(zip(self._wanted, wanted, strict=True)))
            return [results[n] for n in self.tracked], results

        if not self.tracked:
            return list(map(pg.permute_dims, forward()[1], self.result_orders))
        tracked, pullback, results = pg.vjp(forward, *(args[n] for n in self._wanted), has_aux=True)
        trace: Any = _internal.current_context().trace
        cotangents = [_internal.wrap(trace.new_input(_internal.read(x).spec)) for x in tracked]
        gradients = map(
            pg.permute_dims, pullback(cotangents), [self.orders[n] for n in self._wanted]
        )
        return [*map(pg.permute_dims, results, self.result_orders), *cotangents, *gradients]

    def _forward(self, args: list[Any], replaced: dict[int, Tensor]) -> list[Tensor]:
        own = {
            n: _internal.laid_out(replaced.get(n, args[n]), order)
            for n, order in self.orders.items()
        }
        before = list(map(_internal.read, own.values()))
        given = [wrapped(own.get(n, x)) for n, x in enumerate(args)]
        run = functools.partial(self._module.forward, *given)
        results = list(map(unwrapped, inside(run, pg.asarray(False).device, self._records)))
        if not all(map(operator.is_, map(_internal.read, own.values()), before)):
            raise NotImplementedError("it writes to an input")
        if [x.dtype for x in results] != self._dtypes:
            raise NotImplementedError("a result has another dtype than PyTorch expects")
        return results


class _OnTheirTape(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, whole: Whole, passes: _Passes, *args: Any) -> Any:
        seed, count = whole.seed(), len(whole.result_orders)
        arrays = passes.forward(seed, *[lent(args[n], order) for n, order in whole.orders.items()])
        results = list(map(given_back, arrays, whole.result_orders))
        tensors = [as_torch(seed), *[args[n] for n in whole.orders]]
        ctx.save_for_backward(*[tensors[n] for n in passes.kept], *map(as_torch, arrays[count:]))
        ctx.mark_non_differentiable(*[x for n, x in enumerate(results) if n not in whole.tracked])
        ctx.whole, ctx.passes, ctx.count = whole, passes, len(args)
        return tuple(results)

    @staticmethod
    @torch.compiler.disable
    def backward(ctx: Any, *cotangents: torch.Tensor) -> Any:
        if torch.is_grad_enabled():
            raise RuntimeError("torch.compile does not support create_graph=True")
        whole, passes, saved = ctx.whole, ctx.passes, ctx.saved_tensors
        orders = [None, *whole.orders.values()]
        arrays = [lent(x, orders[n]) for x, n in zip(saved, passes.kept, strict=False)]
        arrays += map(lent, (*saved[len(arrays) :], *[cotangents[n] for n in whole.tracked]))
        found = zip(passes.reached, passes.backward(*arrays), strict=True)
        gradients = {n: given_back(array, whole.orders[n]) for n, array in found}
        return None, None, *map(gradients.get, range(ctx.count))
