"""`jit`: capturing a stateful function as a graph, and knowing when that graph still holds."""
