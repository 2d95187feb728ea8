"""Each page's ```python blocks run top to bottom, in a process of their own. ```py is not run."""

import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
OPTIONAL = ["array_api_strict", "jax", "mpi4py", "onnxruntime", "sklearn", "torch"]


def program(page):
    """The page with its prose blanked out, so that tracebacks give the page's line numbers."""
    parts = re.split(r"(?ms)(?<=^```python\n)(.*?)(?=^```)", page.read_text(encoding="utf-8"))
    return "".join(part if i % 2 else "\n" * part.count("\n") for i, part in enumerate(parts))


@pytest.mark.parametrize("page", [p for p in PAGES if program(p).strip()], ids=lambda p: p.name)
@pytest.mark.extended
def test_the_code_runs(page, tmp_path):
    code = program(page)
    for name in OPTIONAL:
        if re.search(rf'(import |from |"){name}\b', code) and not importlib.util.find_spec(name):
            pytest.skip(f"the page uses {name}, which is not installed")
    script = tmp_path / f"{page.stem}_page.py"
    script.write_text(code, encoding="utf-8")
    result = subprocess.run(
        [sys.executable, script], cwd=tmp_path, capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_local_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`[^`]*`", "", page.read_text(encoding="utf-8"))
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
