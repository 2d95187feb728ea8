"""Training steps, scientific programs and single ops, beside peers: `python -m benchmarks -h`."""
