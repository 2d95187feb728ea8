"""Results as Markdown tables."""

import inspect
import statistics

from benchmarks import headline
from benchmarks.pretrained import section as pretrained
from benchmarks.sections import SECTIONS

CPU_PEERS = ["torch", "torch.compile", "jax.jit", "jax", "autograd"]
GPU_PEERS = ["torch-cuda", "torch.compile-cuda"]

CAPTIONS = {name: inspect.getdoc(x.run) for name, x in SECTIONS.items()} | pretrained.CAPTIONS

# For each table: a column, and the columns whose best it is divided by.
RATIOS = {
    "jobs": {
        "plugrad / torch": ("plugrad", ["torch"]),
        "empty cache / torch": ("empty cache", ["torch"]),
        "memory / torch's": ("plugrad MB", ["torch MB"]),
    },
    "steps": {
        "numpy-jit / best peer": ("numpy-jit", CPU_PEERS),
        "numpy-eager / torch": ("numpy-eager", ["torch"]),
        "numpy-eager / autograd": ("numpy-eager", ["autograd"]),
        "jax-jit / jax.jit": ("jax-jit", ["jax.jit"]),
        "jax-eager / jax": ("jax-eager", ["jax"]),
        "cupy-jit / best peer": ("cupy-jit", GPU_PEERS),
        "cupy-graphs / best peer": ("cupy-graphs", GPU_PEERS),
        "cupy-eager / torch-cuda": ("cupy-eager", ["torch-cuda"]),
    },
    "first_call": {
        "empty cache / jax.jit": ("numpy-jit", ["jax.jit"]),
        "warm / torch.compile": ("numpy-jit warm", ["torch.compile"]),
    },
    "memory": {
        "numpy-jit / torch": ("numpy-jit", ["torch"]),
        "numpy-eager / torch": ("numpy-eager", ["torch"]),
    },
    "imports": {"plugrad / numpy": ("plugrad and one gradient", ["numpy"])},
    "scaling": {"10x / 1x": ("10x", ["1x"])},
    "ranks": {"with / without overlap": ("with overlap", ["without overlap"])},
    "scientific": {
        "numpy-jit / jax.jit": ("numpy-jit", ["jax.jit"]),
        "first call / jax.jit's, empty caches": ("numpy-jit first", ["jax.jit first"]),
        "numpy-jit / C": ("numpy-jit", ["C"]),
        "numpy-jit / by component": ("numpy-jit", ["by component"]),
    },
    "growth": {"10x / 1x": ("10x", ["1x"])},
    "ops": {
        f"{dtype} jit / eager": (f"{dtype} jit", [f"{dtype} eager"])
        for dtype in ("float32", "float64")
    },
    "small_ops": {"plugrad / torch": ("plugrad", ["torch"])},
    "ode": {"plugrad / diffrax": ("plugrad", ["diffrax"])},
    "export_c": {"C / jit": ("C", ["jit"])},
    "export_onnx": {"plugrad / torch": ("plugrad", ["torch"])},
    "torch_backend": {
        "our-backend / torch": ("our-backend", ["torch"]),
        "our-backend / torch.compile": ("our-backend", ["torch.compile"]),
        "from_torch / by hand": ("from_torch", ["numpy-jit"]),
    },
    **pretrained.RATIOS,
}


def ratios(kind, rows):
    """The ratios that the measured columns allow, row by row."""
    table = {name: {} for name in rows}
    for name, row in rows.items():
        numbers = headline.numbers(row)
        for title, (ours, theirs) in RATIOS.get(kind, {}).items():
            rivals = [numbers[column] for column in theirs if column in numbers]
            if ours in numbers and rivals:
                table[name][title] = numbers[ours] / min(rivals)
    return table


def _columns(rows):
    return list(dict.fromkeys(column for row in rows.values() for column in row))


def cell(value):
    if isinstance(value, str):
        return value
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _table(rows):
    columns = _columns(rows)
    lines = [["", *columns], ["---", *["--:"] * len(columns)]]
    lines += [[name, *(cell(row.get(c, "")) for c in columns)] for name, row in rows.items()]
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


def _headline(results):
    jobs = {
        job.title: {
            "Time": f"{job.time:.2f}",
            "With an empty cache of kernels": f"{job.empty_cache:.2f}",
            "Peak memory": f"{job.memory:.2f}",
        }
        for job in headline.jobs(results)
    }
    families = {
        family.title: {
            "Peers": family.peers,
            "Ratios": f"{min(family.ratios):.2f} to {max(family.ratios):.2f}",
            "Geometric mean": f"{family.mean:.2f}",
        }
        for family in headline.families(results)
    }
    captions = "Whole jobs, over PyTorch eager.", "Repeated steps under jit, over the fastest peer."
    tables = [f"{c}\n\n{_table(x)}" for c, x in zip(captions, (jobs, families), strict=True) if x]
    if gaps := headline.gaps(results):
        tables.append(f"Without a result: {'; '.join(gaps)}.")
    return ["## Headline", *tables] if tables else []


def _provenance(results):
    minutes = results["minutes"]
    runs = "One run" if len(minutes) == 1 else f"Merged from {len(minutes)} runs"
    return f"{results['machine']}; {results['software']}. {runs}, of {sum(minutes):.0f} minutes."


def markdown(results):
    """The headline, and every table measured so far."""
    tables = [section(name, rows) for name, rows in results.items() if CAPTIONS.get(name)]
    return "\n\n".join([_provenance(results), *_headline(results), *tables]) + "\n"
