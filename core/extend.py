"""What backends, plugins, layers and optimizers build on."""

from plugrad.engine.context import eagerly
from plugrad.engine.kinds import Bilinear, Elementwise, Fused, Linear
from plugrad.engine.lost_writes import in_place
from plugrad.engine.mutation import assign
from plugrad.engine.op import Op, get_op, list_ops
from plugrad.engine.plan import Plan
from plugrad.engine.spec import Spec
from plugrad.graph.executable import straight_line
from plugrad.graph.ir import Equation, Graph, Var
from plugrad.ops.checks import raise_if
from plugrad.ops.slicing import as_slices
from plugrad.plugins.backend import Backend
from plugrad.plugins.hooks import CONTRACT, BackendOffer, KernelOffer, PassOffer, hookimpl
from plugrad.transforms.jit.guards import Guarded, guard

__all__ = [
    "CONTRACT",
    "Backend",
    "BackendOffer",
    "Bilinear",
    "Elementwise",
    "Equation",
    "Fused",
    "Graph",
    "Guarded",
    "KernelOffer",
    "Linear",
    "Op",
    "PassOffer",
    "Plan",
    "Spec",
    "Var",
    "as_slices",
    "assign",
    "eagerly",
    "get_op",
    "guard",
    "hookimpl",
    "in_place",
    "list_ops",
    "raise_if",
    "straight_line",
]
