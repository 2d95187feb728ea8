"""Tensors, values, ops and the one function that dispatches between them."""
