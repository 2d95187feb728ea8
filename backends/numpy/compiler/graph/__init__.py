"""Passes on the graph, before it is lowered."""
