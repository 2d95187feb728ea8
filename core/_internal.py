"""What our own packages need from core, and no plugin does. None of it is public."""

from plugrad.engine.aliasing.copies import as_array, is_scalar, snapshot_of
from plugrad.engine.aliasing.views import root_of, settle
from plugrad.engine.aliasing.writes import add_changes, as_writer, assign
from plugrad.engine.autocast import without_autocast
from plugrad.engine.autodiff.tape import clear_grad
from plugrad.engine.catalog import LOOPS
from plugrad.engine.cell import Wrapper, read, wrap
from plugrad.engine.collector import collector_paused
from plugrad.engine.context import (
    changed as changed_context,
    current as current_context,
    eagerly,
    hides_values,
)
from plugrad.engine.deferred import lazily
from plugrad.engine.derived import Derived
from plugrad.engine.errors import CrossesTrace
from plugrad.engine.forking import unforked
from plugrad.engine.graph.executable import chain, for_backends, partition
from plugrad.engine.graph.rewrite import prune, subgraph
from plugrad.engine.host import lent
from plugrad.engine.plugins.backend import MissingDtypeError
from plugrad.engine.plugins.registry import plugin_samples
from plugrad.engine.profiling import unwatched
from plugrad.engine.turns import at_one_moment, deep_copy
from plugrad.functions.elementwise import MAX_UNROLLED_POWER
from plugrad.functions.pytorch.strides import (
    laid_out,
    odd_strides,
    offset_and_strides,
    read_only,
    reshaped_view,
    strided_view,
)
from plugrad.functions.quantized import QuantizedTensor
from plugrad.machine import cpu_quota, thread_limit, usable_cores
from plugrad.ops.quantized import GROUP
from plugrad.random.default import drawing_from
from plugrad.sparse.solving import sparse_solver
from plugrad.special.edges import nan_unless
from plugrad.transforms.jit.guards import Guarded, guard
from plugrad.transforms.jit.guards.effects import attempt
from plugrad.transforms.jit.guards.purity import VOUCHERS

__all__ = [
    "GROUP",
    "LOOPS",
    "MAX_UNROLLED_POWER",
    "VOUCHERS",
    "CrossesTrace",
    "Derived",
    "Guarded",
    "MissingDtypeError",
    "QuantizedTensor",
    "Wrapper",
    "add_changes",
    "as_array",
    "as_writer",
    "assign",
    "at_one_moment",
    "attempt",
    "chain",
    "changed_context",
    "clear_grad",
    "collector_paused",
    "cpu_quota",
    "current_context",
    "deep_copy",
    "drawing_from",
    "eagerly",
    "for_backends",
    "guard",
    "hides_values",
    "is_scalar",
    "laid_out",
    "lazily",
    "lent",
    "nan_unless",
    "odd_strides",
    "offset_and_strides",
    "partition",
    "plugin_samples",
    "prune",
    "read",
    "read_only",
    "reshaped_view",
    "root_of",
    "settle",
    "snapshot_of",
    "sparse_solver",
    "strided_view",
    "subgraph",
    "thread_limit",
    "unforked",
    "unwatched",
    "usable_cores",
    "without_autocast",
    "wrap",
]
