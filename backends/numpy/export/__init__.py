"""The `.c` format of `pg.export`: the program that `jit` would run, as source that stands alone.

| File | Job |
|---|---|
| `planning` | the traced graph through the compiler's passes, or a refusal |
| `layout` | where each array lies: with the caller, in the state, in the source or in a file |
| `interface` | the names and the signature in the header |
| `engine` | the runtime, the kernels and their tables in one translation unit |
| `units` | hand-written C, with its names kept apart from the rest |
| `spelling` | text and bytes as C |
| `writer` | all that into the templates in `c/` |
"""
