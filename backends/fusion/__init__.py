"""Lowering a graph to fused loops over strided views, for the C and the CUDA compilers.

    program = fuse_loops(lower(graph))    # if `can_lower` accepts every op

| File | Job |
|---|---|
| `strided` | buffers, and strided views of them |
| `tasks`, `listing` | the lowered program, and its text |
| `lower` | one task per op; reshapes, transposes, slices and windows become views |
| `block`, `padding`, `products` | the steps that lowerings share, and the two long ones |
| `cluster` | grouping the nodes of a DAG without making a cycle |
| `fuse` | merging loops, so that intermediate arrays become registers |
| `verify` | checks on types, bounds and aliasing |
| `expressions` | each elementwise op as an expression that is valid C and CUDA |
"""

from plugrad.backends.fusion.fuse import fuse_loops
from plugrad.backends.fusion.lower import can_lower, lower

__all__ = ["can_lower", "fuse_loops", "lower"]
