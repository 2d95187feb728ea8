"""What backends, plugins, layers and optimizers build on."""

from plugrad.engine.aliasing.writes import assign
from plugrad.engine.catalog import get_op, list_ops
from plugrad.engine.context import eagerly
from plugrad.engine.cores import cpu_quota, usable_cores
from plugrad.engine.deferred import lazily
from plugrad.engine.dtypes import DTYPES
from plugrad.engine.forking import unforked
from plugrad.engine.graph.builder import GraphBuilder
from plugrad.engine.graph.executable import straight_line
from plugrad.engine.graph.ir import Equation, Graph, Var
from plugrad.engine.graph.rewrite import simplify, to_kernels
from plugrad.engine.graph.trace import trace_pure
from plugrad.engine.kinds import Bilinear, Elementwise, Fused, Linear
from plugrad.engine.op import Op
from plugrad.engine.plan import Plan
from plugrad.engine.plugins.backend import Backend, MissingDtypeError
from plugrad.engine.plugins.formats import ExportedProgram, FormatOffer
from plugrad.engine.plugins.hooks import CONTRACT, BackendOffer, KernelOffer, PassOffer, hookimpl
from plugrad.engine.plugins.registry import plugin_samples
from plugrad.engine.pool import ArrayPool
from plugrad.engine.spec import Spec
from plugrad.functions.inspection import widest_float
from plugrad.ops.checks import raise_if
from plugrad.ops.slicing import as_slices
from plugrad.transforms.jit.guards import Guarded, guard

__all__ = [
    "CONTRACT",
    "DTYPES",
    "ArrayPool",
    "Backend",
    "BackendOffer",
    "Bilinear",
    "Elementwise",
    "Equation",
    "ExportedProgram",
    "FormatOffer",
    "Fused",
    "Graph",
    "GraphBuilder",
    "Guarded",
    "KernelOffer",
    "Linear",
    "MissingDtypeError",
    "Op",
    "PassOffer",
    "Plan",
    "Spec",
    "Var",
    "as_slices",
    "assign",
    "cpu_quota",
    "eagerly",
    "get_op",
    "guard",
    "hookimpl",
    "lazily",
    "list_ops",
    "plugin_samples",
    "raise_if",
    "simplify",
    "straight_line",
    "to_kernels",
    "trace_pure",
    "unforked",
    "usable_cores",
    "widest_float",
]
