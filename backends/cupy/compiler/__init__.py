"""`jit` on a GPU: `source` prints fused loops as CUDA, and `runtime` launches them."""
