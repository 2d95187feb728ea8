"""The numpy backend's `jit`: a whole graph as one native call on one thread pool.

| Pass | File | Job |
|---|---|---|
| lower, fuse | `plugrad.backends.fusion` | ops to fused loops and matrix products |
| kernels | `loops`, `products`, `rows` | each task as a C function over a range of its outer axis |
| schedule | `schedule` | kernels into stages that run chunk by chunk, in cache |
| memory | `memory` | every temporary to a reused place in one arena |
| build | `toolchain` | C to shared libraries, cached on disk |
| link | `executable` | the tables that `c/runtime.c` walks |

`PLUGRAD_DEBUG=graph,lower,fuse,source,schedule` prints the program after any of them.
"""
