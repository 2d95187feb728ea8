"""Sizes that are left free, so that one trace and one compilation serve many.

| File | Job |
|---|---|
| `polynomials` | the algebra, on plain tuples |
| `size` | `FreeSize`, which passes for an int, and `FreeNumber`, for a float made from one |
| `symbols` | the unknowns of one trace, and the conditions that comparisons have put on them |
| `asking` | what code that knows of free sizes can ask without adding a condition |
| `formulas` | sizes and conditions as Python that a call can evaluate |
"""
