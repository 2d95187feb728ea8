"""The default generator in child processes. As a script, this file starts the children."""

import copy
import json
import multiprocessing
import os
import pickle
import subprocess
import sys
import threading

import pytest

import plugrad as pg

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def draw(source=pg.random):
    return source.random(backend="numpy").item()


def forked(function=draw):
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        try:
            os.write(writing, json.dumps(function()).encode())
        finally:
            os._exit(0)
    os.close(writing)
    os.waitpid(child, 0)
    with open(reading) as pipe:
        return json.load(pipe)


def pooled(method):
    with multiprocessing.get_context(method).Pool(1) as pool:
        return pool.apply(draw)


def twice(start, seed=1):
    pg.manual_seed(seed)
    return [start(), start()]


def with_grandchildren():
    return [x for pair in twice(lambda: forked(lambda: [forked(), draw()])) for x in pair]


def from_threads():
    def work():
        found.extend(twice(forked))

    found, thread = [], threading.Thread(target=work)
    thread.start()
    thread.join()
    return found


def through_a_held_generator():
    generator = pg.manual_seed(1)
    return [forked(lambda: draw(generator)) for _ in range(2)]


def compiled():
    step = pg.jit(lambda: pg.rand(1))
    step()
    return twice(lambda: forked(lambda: step().item()))


def after_restoring():
    generator = pg.manual_seed(1)
    state = generator.state_dict()
    return [generator.load_state_dict(state) or forked() for _ in range(2)]


def reseeding():
    pg.manual_seed(7)
    return draw()


RUNS = {
    "fork": lambda: twice(forked),
    "fork, by multiprocessing": lambda: twice(lambda: pooled("fork")),
    "spawn": lambda: twice(lambda: pooled("spawn")),
    "forkserver": lambda: twice(lambda: pooled("forkserver")),
    "grandchildren": with_grandchildren,
    "threads": from_threads,
    "held generator": through_a_held_generator,
    "jit": compiled,
    "restored": after_restoring,
}


def report():
    found = {name: run() for name, run in RUNS.items()}
    found["other seed"] = twice(forked, seed=2)
    twice(forked)
    found["parent"] = [draw(), draw()]
    own = pg.random.Generator(7)
    found["explicit"] = [forked(reseeding), forked(lambda: draw(own))]
    return found


@pytest.fixture(scope="module")
def draws():
    """From a process of its own, since one in which JAX has run must not fork."""
    variables = os.environ | {"PLUGRAD_BACKEND": "numpy"}
    return json.loads(
        subprocess.check_output([sys.executable, __file__], env=variables, timeout=300)
    )


@pytest.mark.parametrize("name", RUNS)
def test_each_child_draws_afresh_and_the_seed_repeats_it(draws, name):
    together = draws[name] + draws["parent"] + draws["other seed"]
    assert len(set(together)) == len(together)
    assert set(draws["fork"]) <= set(draws[name])


def test_children_leave_the_parents_stream_alone(draws):
    assert draws["parent"] == pg.random.Generator(1).random(2).tolist()


def test_an_explicit_seed_or_generator_keeps_its_stream(draws):
    assert draws["explicit"] == [draw(pg.random.Generator(7))] * 2


@pytest.mark.filterwarnings("ignore:.*fork", "ignore:This DataLoader will create")
def test_the_workers_of_a_pytorch_loader(backend):
    torch = pytest.importorskip("torch")
    options = {"num_workers": 2, "multiprocessing_context": "fork", "timeout": 60}
    loader = torch.utils.data.DataLoader(range(4), collate_fn=lambda _: draw(), **options)

    def epochs():
        return [x for epoch in twice(lambda: list(loader)) for x in epoch]

    first = epochs()
    assert len(set(first)) == 8 and first == epochs()


def test_a_copy_of_the_default_generator_is_an_ordinary_one():
    generator = pg.manual_seed(1)
    copies = copy.deepcopy(generator), pickle.loads(pickle.dumps(generator))
    assert [(type(x), draw(x)) for x in copies] == [(pg.random.Generator, draw())] * 2


if __name__ in ("__main__", "__mp_main__"):
    pg.manual_seed(0)  # a spawned child runs this again
if __name__ == "__main__":
    print(json.dumps(report()))
