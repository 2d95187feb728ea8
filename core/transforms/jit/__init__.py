"""`jit`: capturing a stateful function as a graph, and knowing when that graph still holds.

| File | Job |
|---|---|
| `function` | the choice between replaying a trace, making one, and a `plain` call |
| `shortcut` | the commonest call, written out |
| `cache`, `tracer` | keeping traces, and making them |
| `arguments` | sorting a call's arguments into inputs and a key |
| `free_axes` | which sizes a trace leaves free, and which calls it then serves |
| `stray_sizes` | free sizes that a trace has left where no call could replace them |
| `capture` | one trace, and when it may be replayed |
| `journal` | from what a trace did to tensors, to a graph and its wiring |
| `outcome` | the result and the stores into Python's objects, made anew for each call |
| `runner`, `replay`, `donation` | running the graph and committing its writes |
| `obstacles` | the calls that a graph would get wrong |
| `guards/` | the Python state that a trace depends on |
"""
