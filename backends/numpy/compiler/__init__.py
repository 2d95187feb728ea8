"""The numpy backend's `jit`: a whole graph, loops included, as one native call.

| Pass | Where | Job |
|---|---|---|
| prepare | `graph/` | narrow loops, hoist what repeats, split complex numbers, widen halves |
| lower | `lowering/`, `backends.fusion` | ops to loops, products, calls, routines and regions |
| fuse | `backends.fusion` | merge loops over the same elements |
| overwrite | `overwriting` | results into the inputs that they replace |
| steady | `steady`, `ahead` | the packing of weights, out of the call |
| kernels | `kernels/` | each task as a C function; a small region as one, on registers |
| schedule | `schedule` | kernels into stages that run chunk by chunk, in cache |
| memory | `memory` | every temporary to a reused place in one arena |
| tables | `tables` | what `c/runtime.c` walks. `blueprint` runs the passes up to here |
| sizes | `formulas` | the tables' free sizes, as code that `c/sizes.c` evaluates for each call |
| build | `libraries`, `toolchain` | C to shared libraries, cached on disk |
| call | `executable` | the call into `c/runtime.c` |

`shared` has the numbers that Python and C agree on, and `scipy_functions` finds LAPACK.

`PLUGRAD_DEBUG=graph,lower,fuse,overwrite,schedule,source` prints the program after any of them, and
`PLUGRAD_VERIFY=1` checks it after each.
"""
