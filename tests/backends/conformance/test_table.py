"""What must hold of the op set as a whole. A fresh process sees only plugrad's own ops."""

import json
import subprocess
import sys

import pytest

SURVEY = """
import importlib, json, pkgutil
import plugrad as pg
from plugrad.backends.conformance.table import rows_of, sample_families

for package in (pg, pg.nn, pg.optim):
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
        formats = ("exporting.c.", "exporting.onnx")
        optional = ("backends", "cli", *formats, "optim.distributed", "nn.torch_import")
        if not module.name.removeprefix("plugrad.").startswith(optional):
            importlib.import_module(module.name)
rows = [row.op for family in sample_families() if family != "plugins" for row in rows_of(family)]
ops = pg.extend.list_ops()
optional = lambda op: op.decomposition or op.host_fallback or op.kernel or op.host
required = [op.name for op in ops if not optional(op) and op.forwards is None]
print(json.dumps({"ops": [op.name for op in ops], "rows": rows, "required": required}))
"""


@pytest.fixture(scope="module")
def survey():
    return json.loads(subprocess.check_output([sys.executable, "-c", SURVEY]))


def test_every_op_has_a_row(survey):
    assert sorted(set(survey["ops"]) ^ set(survey["rows"])) == []


def test_at_most_60_kernels_are_required(survey):
    assert len(survey["required"]) <= 60, survey["required"]


def test_the_docs_list_the_required_kernels(survey, pytestconfig):
    page = (pytestconfig.rootpath / "docs" / "backends.md").read_text()
    section = page.split("## Required kernels")[1].split("\n## ")[0]
    assert [name for name in survey["required"] if f"`{name}`" not in section] == []


def test_list_ops_includes_those_of_libraries_not_yet_used(survey):
    program = (
        "import sys, plugrad as pg; print(*(op.name for op in pg.extend.list_ops()));"
        "assert not {'jax', 'mpi4py', 'onnx', 'torch'} & {*sys.modules}"
    )
    listed = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert sorted(set(survey["ops"]) - set(listed)) == []
