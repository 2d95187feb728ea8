"""Graphs of ops: capturing, rewriting and running them."""
