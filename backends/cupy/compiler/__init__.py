"""`jit` on a GPU: a graph becomes generated kernels and cuBLAS calls, on memory planned once.

| File | Job |
|---|---|
| `lowering` | the graph as tasks, with one flag for each check |
| `products` | putting matrix products in a form that cuBLAS takes |
| `source` | a kernel's text, and the module of them all |
| `loops`, `rows` | the kernels for fused loops, and for gathers and scatters |
| `memory` | placing the temporaries in one arena |
| `cublas` | the calls into cuBLAS |
| `schedule` | compiling the steps, and issuing them to a stream |
| `runtime` | calling a program: step by step, or as one CUDA graph |

Only the last three need CuPy.
"""
