"""Pytree helpers, Jacobians, control flow, custom derivatives and debugging."""

from plugrad.transforms.trees import tree_flatten, tree_leaves, tree_unflatten

__all__ = ["tree_flatten", "tree_leaves", "tree_unflatten"]
