"""PyTorch's spellings, as a thin layer over the array functions. A shared one is NumPy's."""
