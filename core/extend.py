"""What the author of a backend, an op, a graph pass or a file format builds on."""

from plugrad.engine.catalog import get_op, list_ops
from plugrad.engine.dtypes import DTYPES
from plugrad.engine.graph.builder import GraphBuilder
from plugrad.engine.graph.executable import straight_line
from plugrad.engine.graph.ir import Equation, Graph, Var
from plugrad.engine.graph.rewrite import simplify, to_kernels
from plugrad.engine.graph.trace import trace_pure
from plugrad.engine.kinds import Bilinear, Elementwise, Fused, Linear
from plugrad.engine.op import Op
from plugrad.engine.plan import Plan
from plugrad.engine.plugins.backend import Backend
from plugrad.engine.plugins.hooks import (
    CONTRACT,
    BackendOffer,
    FormatOffer,
    KernelOffer,
    PassOffer,
    hookimpl,
)
from plugrad.engine.pool import ArrayPool
from plugrad.engine.spec import Spec
from plugrad.exporting.formats import ExportedProgram
from plugrad.functions.inspection import widest_float
from plugrad.ops.checks import raise_if
from plugrad.ops.slicing import as_slices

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
    "KernelOffer",
    "Linear",
    "Op",
    "PassOffer",
    "Plan",
    "Spec",
    "Var",
    "as_slices",
    "get_op",
    "hookimpl",
    "list_ops",
    "raise_if",
    "simplify",
    "straight_line",
    "to_kernels",
    "trace_pure",
    "widest_float",
]
