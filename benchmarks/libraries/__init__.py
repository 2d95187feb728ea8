"""The contenders. Each turns a `Problem` into a step: forward, backward, Adam, read the loss."""

import importlib

from benchmarks.workloads import WORKLOADS

LEARNING_RATE = 1e-3

CONTENDERS = {
    "numpy-jit": ("with_plugrad", {"backend": "numpy", "compiled": True}),
    "numpy-eager": ("with_plugrad", {"backend": "numpy", "compiled": False}),
    "jax-jit": ("with_plugrad", {"backend": "jax", "compiled": True}),
    "jax-eager": ("with_plugrad", {"backend": "jax", "compiled": False}),
    "torch": ("with_torch", {"compiled": False}),
    "torch.compile": ("with_torch", {"compiled": True}),
    "jax.jit": ("with_jax", {"compiled": True}),
    "jax": ("with_jax", {"compiled": False}),
    "autograd": ("with_autograd", {}),
}
GPU_CONTENDERS = {
    "cupy-jit": ("with_plugrad", {"backend": "cupy", "compiled": True}),
    "cupy-graphs": ("with_plugrad", {"backend": "cupy", "compiled": True, "cuda_graphs": True}),
    "cupy-eager": ("with_plugrad", {"backend": "cupy", "compiled": False}),
    "torch-cuda": ("with_torch", {"compiled": False, "device": "cuda"}),
    "torch.compile-cuda": ("with_torch", {"compiled": True, "device": "cuda"}),
}


def supports(contender, workload):
    """autograd has no layers, so it runs only the workloads that need none."""
    if contender == "autograd":
        return workload in ("chain", "tiny", "mlp", "pinn", "pointwise")
    if contender.startswith("torch.compile"):
        return workload != "chain"  # it compiles that for longer than the time limit
    return contender in CONTENDERS | GPU_CONTENDERS


def load(contender):
    """Import a contender's library, and only that one."""
    module, options = (CONTENDERS | GPU_CONTENDERS)[contender]
    return importlib.import_module(f"{__name__}.{module}").Library(**options)


def build(contender, workload, odd=False, **sizes):
    """A function of no arguments that takes one training step and returns the loss."""
    return load(contender).make_step(WORKLOADS[workload](odd, **sizes))
