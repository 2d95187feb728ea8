"""Compiled code for eager mode, where it pays: on loops, and on large float32 arrays.

Matrix products go this way too. BLAS would be as quick, but its threads and ours would spin
against each other for the same cores.
"""

from __future__ import annotations

from collections.abc import Sequence

from plugrad._internal import LOOPS
from plugrad.extend import Graph, Plan

_LARGE = 2**14  # elements
_LARGE_PRODUCT = 2**18  # multiplications: where BLAS starts to use its threads
_THIN = 8  # rows, columns or depth
# One op by itself gains threads, and for these the result rounds as NumPy's does.
_EXACT_OPS = frozenset(
    "add divide gather maximum multiply negative scatter_add subtract where".split()  # noqa: SIM905
)
_SLOW_OPS = frozenset(["erf", "log1p", "tanh"])  # NumPy's kernels take several times as long
_LAYERS = "attend attend_grad convolution convolution_input_grad convolution_weight_grad matmul"
_PRODUCTS = frozenset(f"{kind}{name}" for kind in ("", "rounded_") for name in _LAYERS.split())


def pays_for(plans: Sequence[Plan]) -> bool:
    """Whether these ops work on large arrays, all of them masks or floats of at most 32 bits."""
    specs = [spec for plan in plans for spec in (*plan.inputs, *plan.outputs)]
    large = [spec for spec in specs if spec.size >= _LARGE]
    for plan in plans:
        if (
            plan.op.name in ("matmul", "rounded_matmul")
            and _multiplications(plan) >= _LARGE_PRODUCT
        ):
            large += plan.outputs
    if any(plan.op.name.endswith("quantized_matmul") for plan in plans):
        return True  # NumPy's kernels would make the weight in floats
    numbers = [spec for spec in large if spec.kind != "b"]
    return bool(numbers) and all(s.kind == "f" and s.dtype.itemsize <= 4 for s in numbers)


def _multiplications(product: Plan) -> int:
    return product.outputs[0].size * product.inputs[0].shape[-1]


def _beats_blas(plan: Plan) -> bool:
    """Whether a float64 product fills our tiles, and repays the call.

    Eager mode leaves it to BLAS, whose threads spin against ours after each factorization.
    """
    if plan.outputs[0].dtype != "float64" or _multiplications(plan) < 4 * _LARGE_PRODUCT:
        return False
    return all(n >= _THIN for n in (*plan.inputs[0].shape[-2:], plan.outputs[0].shape[-1]))


def pays_alone(plan: Plan) -> bool:
    """Whether one op by itself is better compiled."""
    name = plan.op.name
    if name in LOOPS:
        return True
    if name in ("random_bits", "top_k"):
        return any(spec.size >= _LARGE for spec in plan.inputs)
    if name.endswith("quantized_matmul"):
        return True
    return (name in _PRODUCTS or name in _EXACT_OPS or name in _SLOW_OPS) and pays_for([plan])


def has_much_to_fuse(graph: Graph) -> bool:
    """For a single op, NumPy's kernel is as good and needs no compiling."""
    from plugrad.backends.fusion.lower import VIEW_OPS

    return sum(equation.op.name not in {*VIEW_OPS, "check"} for equation in graph.equations) > 1


def is_worth_compiling(graph: Graph) -> bool:
    """Under `jit`. Of single ops, those that NumPy is slow at or lacks are compiled too."""
    from plugrad.backends.fusion.expressions import TRANSCENDENTAL

    def is_slow(plan: Plan) -> bool:
        if plan.op.name == "matmul":
            return pays_alone(plan) or _beats_blas(plan)
        return plan.op.name in TRANSCENDENTAL and plan.outputs[0].size >= _LARGE

    plans = [equation.plan for equation in graph.equations]
    is_lacking = any(p.subgraphs or p.op.name.endswith("quantized_matmul") for p in plans)
    is_lacking |= any(p.op.name in _PRODUCTS and p.op.decomposition for p in plans)
    # Sizes come last, since a question about a free one splits its bucket.
    return is_lacking or has_much_to_fuse(graph) or any(map(is_slow, plans))
