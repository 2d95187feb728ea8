"""Results as Markdown tables and a chart."""

import inspect
import statistics

from benchmarks.pretrained import section as pretrained
from benchmarks.sections import SECTIONS

CPU_PEERS = ["torch", "torch.compile", "jax.jit", "jax", "autograd"]
GPU_PEERS = ["torch-cuda", "torch.compile-cuda"]

CAPTIONS = {name: inspect.getdoc(run) for name, run in SECTIONS.items()} | pretrained.CAPTIONS

# For each table: a column, and the columns whose best it is divided by.
RATIOS = {
    "steps": {
        "numpy-jit / best peer": ("numpy-jit", CPU_PEERS),
        "numpy-eager / best of torch, autograd": ("numpy-eager", ["torch", "autograd"]),
        "jax-jit / jax.jit": ("jax-jit", ["jax.jit"]),
        "jax-eager / jax": ("jax-eager", ["jax"]),
        "cupy-jit / best peer": ("cupy-jit", GPU_PEERS),
        "cupy-graphs / best peer": ("cupy-graphs", GPU_PEERS),
        "cupy-eager / torch-cuda": ("cupy-eager", ["torch-cuda"]),
    },
    "first_call": {
        "cold / jax.jit": ("numpy-jit", ["jax.jit"]),
        "warm / torch.compile": ("numpy-jit warm", ["torch.compile"]),
    },
    "memory": {
        "numpy-jit / torch": ("numpy-jit", ["torch"]),
        "numpy-eager / torch": ("numpy-eager", ["torch"]),
    },
    "imports": {"plugrad / numpy": ("plugrad and one gradient", ["numpy"])},
    "scaling": {"10x / 1x": ("10x", ["1x"])},
    "ranks": {"2 ranks / 1 rank": ("2 ranks", ["1 rank"])},
    "scientific": {
        "numpy-jit / jax.jit": ("numpy-jit", ["jax.jit"]),
        "first call / jax.jit's": ("numpy-jit first", ["jax.jit first"]),
        "numpy-jit / C": ("numpy-jit", ["C"]),
        "numpy-jit / by component": ("numpy-jit", ["by component"]),
    },
    "growth": {"10x / 1x": ("10x", ["1x"])},
    "ops": {
        f"{dtype} jit / eager": (f"{dtype} jit", [f"{dtype} eager"])
        for dtype in ("float32", "float64")
    },
    "small_ops": {"plugrad / torch": ("plugrad", ["torch"])},
    **pretrained.RATIOS,
}


def ratios(kind, rows):
    """The ratios that the measured columns allow, row by row."""
    table = {name: {} for name in rows}
    for name, row in rows.items():
        numbers = {column: x for column, x in row.items() if not isinstance(x, str)}
        for title, (ours, theirs) in RATIOS[kind].items():
            rivals = [numbers[column] for column in theirs if column in numbers]
            if ours in numbers and rivals:
                table[name][title] = numbers[ours] / min(rivals)
    return table


def _columns(rows):
    return list(dict.fromkeys(column for row in rows.values() for column in row))


def _cell(value):
    if isinstance(value, str):
        return value
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _table(rows):
    columns = _columns(rows)
    lines = [["", *columns], ["---", *["--:"] * len(columns)]]
    lines += [[name, *(_cell(row.get(c, "")) for c in columns)] for name, row in rows.items()]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def section(name, rows):
    """A table of measurements, followed by one of their ratios."""
    table = ratios(name, rows)
    columns = {c: [row[c] for row in table.values() if c in row] for c in _columns(table)}
    if len(rows) > 1:
        for title, summary in (("geometric mean", statistics.geometric_mean), ("worst", max)):
            table[title] = {c: summary(values) for c, values in columns.items()}
    tables = [rows, table] if columns else [rows]
    return "\n\n".join([f"## {name}", CAPTIONS[name], *map(_table, tables)])


def markdown(results):
    """Every section measured so far."""
    sections = [section(name, results[name]) for name in CAPTIONS if results.get(name)]
    return "\n\n".join([results["machine"], *sections]) + "\n"


def chart(rows, path):
    """One panel of bars for each workload, plugrad's in colour."""
    from matplotlib.figure import Figure

    height = -(-len(rows) // 3)
    figure = Figure(figsize=(12, 0.4 + 2.4 * height), layout="constrained")
    figure.suptitle("Milliseconds per training step (plugrad in blue; shorter is better)")
    for index, (workload, row) in enumerate(rows.items(), 1):
        times = {name: x for name, x in row.items() if not isinstance(x, str)}
        names = sorted(times, key=times.get, reverse=True)
        colours = ["silver" if name in CPU_PEERS + GPU_PEERS else "tab:blue" for name in names]
        axes = figure.add_subplot(height, 3, index, title=workload, xticks=[], frame_on=False)
        bars = axes.barh(names, [times[name] for name in names], color=colours)
        axes.bar_label(bars, [_cell(times[name]) for name in names], padding=3)
        axes.margins(x=0.15)
    figure.savefig(path, dpi=110)
