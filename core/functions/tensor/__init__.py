"""The Tensor class: its state, its methods, and the names that other libraries call."""
