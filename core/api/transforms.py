"""Pytree helpers, Jacobians, control flow, custom derivatives and debugging."""

from plugrad.debug.anomaly import detect_anomaly
from plugrad.debug.gradcheck import gradcheck
from plugrad.debug.views import to_dot, to_text
from plugrad.transforms.checkpoint import checkpoint
from plugrad.transforms.control.functions import cond, scan, while_loop
from plugrad.transforms.custom.callback import pure_callback
from plugrad.transforms.custom.function import custom_jvp, custom_vjp
from plugrad.transforms.jacobians import hessian, hvp, jacfwd, jacrev
from plugrad.transforms.trees import tree_flatten, tree_leaves, tree_unflatten

__all__ = [
    "checkpoint",
    "cond",
    "custom_jvp",
    "custom_vjp",
    "detect_anomaly",
    "gradcheck",
    "hessian",
    "hvp",
    "jacfwd",
    "jacrev",
    "pure_callback",
    "scan",
    "to_dot",
    "to_text",
    "tree_flatten",
    "tree_leaves",
    "tree_unflatten",
    "while_loop",
]
