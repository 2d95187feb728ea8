"""The `.c` format of `pg.export`: the program that `jit` would run, as source that stands alone.

| File | Job |
|---|---|
| `planning` | the traced graph through the compiler's passes, or a refusal |
| `layout` | where each array lies: with the caller, in the state, in the source or in a file |
| `interface` | the names and the signature in the header |
| `engine` | the runtime, the kernels and their tables in one translation unit |
| `units` | hand-written C, with its names kept apart from the rest |
| `spelling` | text and bytes as C |
| `writer` | all that into the templates in `text/` |

It writes out what the numpy backend's compiler builds, so it is the one part of core that imports
a backend. Only `export` loads it, as a plugin.
"""

from plugrad.engine.plugins.hooks import FormatOffer, hookimpl

PLUGRAD_CONTRACT = 1


@hookimpl
def plugrad_formats() -> list[FormatOffer]:
    from plugrad.exporting.c.writer import write

    return [FormatOffer(".c", write)]
