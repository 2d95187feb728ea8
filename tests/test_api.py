"""The API reference is also the snapshot of the public names and their signatures."""

import runpy
from pathlib import Path


def test_the_reference_matches_the_code():
    builder = runpy.run_path(str(Path(__file__).parents[1] / "docs" / "build_api.py"))
    recorded = builder["PAGE"].read_text(encoding="utf-8").splitlines()
    assert builder["render"]().splitlines() == recorded, (
        "Released names and arguments must keep working. If this change only adds to them, "
        "run python docs/build_api.py"
    )
