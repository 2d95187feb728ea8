"""Whole training steps, timed beside PyTorch, JAX and autograd: `python -m benchmarks -h`."""
