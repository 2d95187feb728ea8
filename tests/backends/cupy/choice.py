"""A pytest plugin that chooses where the tests that need cupy run, if anywhere."""

import os
from pathlib import Path

import pytest

import plugrad as pg


def pytest_addoption(parser):
    parser.addoption(
        "--cupy",
        choices=["gpu", "simulator"],
        help="run only the tests that need the cupy backend, and fail if they cannot run there",
    )


def pytest_configure(config):
    config.addinivalue_line("markers", "cupy: needs a GPU, or --cupy=simulator")
    place = config.getoption("cupy")
    if place == "simulator":
        from tests.backends.cupy import simulator

        simulator.install()
        site = Path(__file__).with_name("simulated_site")
        folders = site, config.rootpath, os.getenv("PYTHONPATH")
        os.environ["PYTHONPATH"] = os.pathsep.join(map(str, filter(None, folders)))
    if place and (reason := pg.backend_info("cupy").unavailable):
        raise pytest.UsageError(f"--cupy={place}: {reason}")


def needs_cupy(item):
    backend = item.callspec.params.get("backend") if hasattr(item, "callspec") else None
    return backend == "cupy" or item.get_closest_marker("cupy") is not None


def pytest_collection_modifyitems(config, items):
    is_asked_for = config.getoption("cupy") is not None
    others = [item for item in items if needs_cupy(item) != is_asked_for]
    if others and (is_asked_for or pg.backend_info("cupy").unavailable):  # a GPU takes them all
        config.hook.pytest_deselected(items=others)
        items[:] = [item for item in items if needs_cupy(item) == is_asked_for]
