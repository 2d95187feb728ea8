"""Parts of the top-level namespace."""
