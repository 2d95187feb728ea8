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


def prose(page):
    return re.sub(r"(?ms)^```.*?^```", "", page.read_text(encoding="utf-8"))


def anchors(page):
    """What GitHub makes of the page's headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda p: p.name)
def test_local_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!\w+:)([^)]+)", re.sub(r"`[^`]*`", "", prose(page)))
    assert [link for link in links if not leads_somewhere(link, page)] == []


def installs_by_name(line):
    """Whether the line asks an index for plugrad, which `plugrad @ url` and paths do not."""
    with_extras = r"(?<![\w./-])plugrad\\?\[[\w, ]+\\?\](?! @)"
    other_argument = r"(?!in )[^\s#`\\]+ +"  # "in a clone of plugrad" ends the command
    command = rf"\b(pip[3x]?|uv|conda|poetry) (install|add) +({other_argument})*"
    return bool(re.search(rf"""{with_extras}|{command}["']?plugrad(?![\w/\[-]| @)""", line))


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("pip install plugrad", True),
        ("run `uv pip install -U mpich 'plugrad>=0.2'` first", True),
        ('test = ["plugrad[check]", "pytest>=8"]', True),
        ('pip install ".[mpi]" in a clone of plugrad', False),
        ("pip install ./plugrad[jax] plugrad-mylib", False),
        ('pip install "plugrad[demo] @ file:///clone"', False),
    ],
)
def test_an_installation_by_name_is_recognised(line, expected):
    assert installs_by_name(line) == expected


@pytest.mark.skipif(not (ROOT / ".git").exists(), reason="needs a clone, to list its files")
def test_nothing_installs_plugrad_by_name():
    """It is not on PyPI, so the name would fail or fetch a stranger's package."""
    exempt = [":!pyproject.toml", ":!tests/test_docs.py"]  # its own extras; the samples above
    search = ["git", "grep", "-nI", "plugrad", "--", *exempt]
    lines = subprocess.check_output(search, cwd=ROOT, encoding="utf-8").splitlines()
    assert [line for line in lines if installs_by_name(line)] == []
