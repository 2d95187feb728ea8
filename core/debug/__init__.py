"""Finding out why a gradient is wrong."""
