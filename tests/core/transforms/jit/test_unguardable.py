"""What guards cannot follow gives the plain call's answer too: uncompiled, with one warning."""

import concurrent.futures
import datetime
import functools
import itertools
import logging
import os
import queue
import random
import subprocess
import sys
import time
import types
import warnings

import numpy as np
import pytest

import plugrad as pg

SOURCES = {}


def source(function):
    """Note a function that gives a way to read a number, and a way to change it."""
    SOURCES[function.__name__] = function
    return function


def setter(container, key):
    return functools.partial(container.__setitem__, key)


@source
def a_file(folder):
    path = folder / "number"
    return lambda: int(path.read_text()), lambda n: path.write_text(str(n))


@source
def a_file_that_numpy_reads(folder):
    path = str(folder / "number.npy")
    return lambda: np.load(path), lambda n: np.save(path, n)


@source
def a_folder(folder):
    return lambda: len(os.listdir(folder)), lambda n: (folder / str(n)).touch()


@source
def a_queue(folder):
    waiting = queue.Queue()
    return lambda: waiting.get_nowait(), waiting.put


@source
def a_simple_queue(folder):
    waiting = queue.SimpleQueue()
    return lambda: waiting.get_nowait(), waiting.put


@source
def a_pandas_column(folder):
    frame = pytest.importorskip("pandas").DataFrame({"a": [0.0, 0.0]})

    def change(n):
        frame.loc[0, "a"] = n

    return lambda: float(frame["a"].sum()), change


@source
def a_pandas_column_as_an_operand(folder):
    column = pytest.importorskip("pandas").Series([0.0])
    return lambda: pg.tensor(column.to_numpy()), setter(column, 0)


@source
def a_torch_tensor(folder):
    tensor = pytest.importorskip("torch").zeros(1)
    return lambda: tensor.item(), tensor.fill_


@source
def a_torch_tensor_as_an_operand(folder):
    tensor = pytest.importorskip("torch").zeros(1)
    return lambda: pg.tensor(tensor), tensor.fill_


@source
def a_large_torch_tensor(folder):
    tensor = pytest.importorskip("torch").zeros(2**19)
    return lambda: float(tensor[-1]), tensor.fill_


@source
def a_jax_array(folder):
    make, box = pytest.importorskip("jax.numpy").asarray, {}
    return lambda: float(box["a"]), lambda n: box.update(a=make(n))


@source
def a_memory_map(folder):
    mapped = np.memmap(folder / "map", np.float32, "w+", shape=2**19)
    return lambda: float(mapped[-1]), setter(mapped, -1)


@source
def an_object_array(folder):
    array = np.array([0, None])
    return lambda: array[0], setter(array, 0)


@source
def a_list_of_1025(folder):
    numbers = [0] * 1025
    return lambda: sum(numbers), setter(numbers, 700)


@source
def a_long_list_as_an_operand(folder):
    numbers = [0.0] * 5000
    return lambda: pg.tensor(numbers).sum(), setter(numbers, 4000)


@source
def a_large_dict(folder):
    table = dict.fromkeys(range(5000), 0)
    return lambda: max(table.values()), setter(table, 4000)


@source
def a_deeply_nested_list(folder):
    nested = innermost = [0]
    for _ in range(20):
        nested = [nested]
    return lambda: int(str(nested).strip("[]")), setter(innermost, 0)


@source
def a_cache_that_is_cleared(folder):
    box = [0]
    cached = functools.cache(lambda: box[0])
    return lambda: cached(), lambda n: (box.__setitem__(0, n), cached.cache_clear(), cached())


@source
def an_iterator_in_a_container(folder):
    streams = {"train": itertools.count(1)}
    return lambda: next(streams["train"]), lambda n: None


@source
def a_generator_on_an_object(folder):
    holder = types.SimpleNamespace(stream=(n for n in range(1, 99)))
    return lambda: next(holder.stream), lambda n: None


@source
def the_level_of_a_logger(folder):
    logger = logging.Logger("levels")
    return lambda: logger.level, logger.setLevel


@source
def the_effective_level_of_a_logger(folder):
    logger = logging.Logger("levels")
    return lambda: logger.getEffectiveLevel(), logger.setLevel


@source
def a_setting_of_numpy(folder):
    return lambda: np.get_printoptions()["precision"], lambda n: np.set_printoptions(precision=n)


@source
def a_setting_of_python(folder):
    return lambda: sys.getrecursionlimit() - 2000, lambda n: sys.setrecursionlimit(2000 + n)


@source
def code_on_another_thread(folder):
    box = [0]

    def read():
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            return pool.submit(lambda: box[0]).result()

    return read, setter(box, 0)


@source
def a_class_that_is_replaced(folder):
    def change(n):
        obj.__class__ = type("Kind", (), {"get": lambda self: n})

    obj = type("Kind", (), {})()
    return lambda: obj.get(), change


@source
def a_dict_that_is_replaced(folder):
    def change(n):
        obj.__dict__ = {"number": n}

    obj = type("Kind", (), {})()
    return lambda: obj.number, change


@source
def a_module_with_a_computed_name(folder):
    module = sys.modules["computed_name"] = types.ModuleType("computed_name")
    words = ["computed", "name"]
    return lambda: __import__("_".join(words)).number, setter(vars(module), "number")


@source
def the_rule_of_a_custom_derivative(folder):
    box = [0]

    class Scale(pg.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 1

        @staticmethod
        def backward(ctx, g):
            return g * box[0]

    return lambda: pg.grad(Scale.apply)(pg.ones(())), setter(box, 0)


@pytest.fixture
def settings_kept():
    limit = sys.getrecursionlimit()
    with np.printoptions():
        yield
    sys.setrecursionlimit(limit)
    sys.modules.pop("computed_name", None)


@pytest.mark.parametrize("name", SOURCES)
def test_a_change_between_calls_gives_the_new_answer(name, tmp_path, settings_kept):
    read, change = SOURCES[name](tmp_path)
    step, results = pg.jit(lambda x: x * read()), []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for n in range(1, 7):
            change(n)
            results.append(step(pg.ones(())).item())
    assert results == [1, 2, 3, 4, 5, 6]
    assert sum("runs uncompiled" in str(warning.message) for warning in caught) <= 1


def torch_draw():
    torch = pytest.importorskip("torch")
    return lambda x: x * pg.tensor(torch.randn(3))[0]


def scipy_draw():
    stats = pytest.importorskip("scipy.stats")
    return lambda x: x * stats.norm.rvs()


FRESH = {
    "perf_counter": lambda: lambda x: x * time.perf_counter_ns(),
    "datetime": lambda: lambda x: x * (datetime.datetime.now().timestamp() % 1000),
    "urandom": lambda: lambda x: x * int.from_bytes(os.urandom(6)),
    "random": lambda: lambda x: x * random.random(),
    "numpy": lambda: lambda x: x * np.random.randn(),
    "new_generator": lambda: lambda x: x * np.random.default_rng().random(),
    "torch": torch_draw,
    "scipy": scipy_draw,
}


@pytest.mark.parametrize("name", FRESH)
def test_clocks_and_draws_are_fresh_and_one_warning_names_the_line(name):
    function = FRESH[name]()
    step = pg.jit(function)
    with pytest.warns(UserWarning, match="runs uncompiled") as caught:
        assert len({step(pg.ones((), dtype=pg.float64)).item() for _ in range(6)}) == 6
    (warning,) = caught
    assert f"test_unguardable.py:{function.__code__.co_firstlineno}" in str(warning.message)


@pytest.mark.parametrize("how", ["write", "print"])
def test_a_line_is_written_to_a_file_by_every_call(how, tmp_path):
    def writes(x):
        file.write("step\n")
        return x + 1

    def prints(x):
        print("step", file=file)
        return x + 1

    with (tmp_path / "log").open("w") as file:
        step = pg.jit(writes if how == "write" else prints)
        with pytest.warns(UserWarning, match="runs uncompiled"):
            assert [step(1.0).item() for _ in range(4)] == [2] * 4
    assert (tmp_path / "log").read_text() == "step\n" * 4


def test_a_file_that_is_read_once_settles(tmp_path, counted):
    (path := tmp_path / "scale").write_text("3")
    cache = {}

    @counted
    def step(x):
        if "scale" not in cache:
            cache["scale"] = int(path.read_text())
        return x * cache["scale"]

    assert ([step(1.0).item() for _ in range(6)], step.traces) == ([3] * 6, 2)


AT_THE_PROMPT = """
import plugrad as pg
SCALE, traces = 2, []
def helper(x):
    return x * SCALE
@pg.jit
def step(x):
    pg.while_tracing(traces.append, 1)
    return helper(x)
breakpoint()
SCALE = 5
print("after", [step(1.0).item() for _ in range(9)][::8], len(traces) <= 4)
"""


def test_a_first_call_at_the_prompt_of_pdb(tmp_path):
    (script := tmp_path / "script.py").write_text(AT_THE_PROMPT)
    typed = "p 'first', step(1.0).item()\n!SCALE = 3\np 'second', step(1.0).item()\ncontinue\n"
    environment = os.environ | {"PYTHONBREAKPOINT": "pdb.set_trace"}
    done = subprocess.run(
        [sys.executable, script],
        input=typed,
        env=environment,
        capture_output=True,
        text=True,
        timeout=60,
    )
    for expected in ("('first', 2.0)", "('second', 3.0)", "after [5.0, 5.0] True"):
        assert expected in done.stdout, done.stderr
