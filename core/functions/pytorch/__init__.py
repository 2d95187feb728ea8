"""PyTorch's spellings, as a thin layer over the array functions. NumPy's meaning always wins."""
