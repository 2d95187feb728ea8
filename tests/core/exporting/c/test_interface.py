"""What the header promises, tried from C; and what `export` refuses."""

import os
import re
import shutil
import subprocess

import numpy as np
import pytest

import plugrad as pg
from plugrad import nn, optim
from tests.core.exporting.c.building import (
    TOOLCHAINS,
    Toolchain,
    assert_as_jit,
    run_exported,
    run_main,
)

PRELUDE = """
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#define CHECK(x) do if (!(x)) fprintf(stderr, "line %d: %s\\n", __LINE__, #x), exit(1); while (0)
"""


def walk(size=3, pace=1.0, combine=pg.add):
    """A random walk of one of the elements. It has a weight, a state, a generator and a check."""
    pg.random.seed(0)
    position, stride = pg.ones(size), pg.full(size, pace)

    def step(index):
        position.copy_(combine(position, stride * pg.random.uniform(size=(size,))))
        return position[index]

    return step


def export_walk(path, *args, **options):
    return pg.export(walk(*args), np.array(0), path, **options)


def test_states_are_copied_saved_and_kept_from_harm(tmp_path):
    export_walk(tmp_path / "walk.c")
    export_walk(tmp_path / "faster.c", 3, 2.0)
    export_walk(tmp_path / "other.c", 3, 1.0, pg.subtract)
    main = """
    #include "walk.h"
    #include "faster.h"
    #include "other.h"
    #include <unistd.h>
    static double next(walk_state *state) {
        double result;
        CHECK(walk_run(state, &(int64_t){1}, &result) == WALK_OK);
        return result;
    }
    int main(void) {
        static walk_state state, fresh;
        static faster_state faster;
        static other_state other;
        int64_t index = 3;
        double result;
        CHECK(walk_run(&state, &index, &result) == WALK_NOT_INITIALIZED);
        CHECK(walk_save(&state, "state") == WALK_NOT_INITIALIZED);
        CHECK(!walk_init(&state) && !faster_init(&faster) && !other_init(&other));
        printf("%a ", next(&state));

        const int code = walk_run(&state, &index, &result);
        CHECK(code > 0 && strstr(walk_error(code), "IndexError"));
        CHECK(walk_run(&state, &index, 0) == WALK_BAD_POINTER);
        CHECK(walk_run(&state, &index, (double *)&index) == WALK_BAD_POINTER);
        CHECK(walk_init(0) == WALK_BAD_POINTER && walk_load(&state, 0) == WALK_BAD_POINTER);
        CHECK(walk_load(&state, "absent") == WALK_FILE_ERROR);
        CHECK(walk_save(&state, "absent/state") == WALK_FILE_ERROR);
        CHECK(walk_save(&state, "folder") == WALK_FILE_ERROR);
        CHECK(!faster_save(&faster, "foreign") && walk_load(&state, "foreign") == WALK_WRONG_MODEL);
        CHECK(!other_save(&other, "foreign") && walk_load(&state, "foreign") == WALK_WRONG_MODEL);
        CHECK(!walk_init(&fresh) && !walk_save(&fresh, "cut"));
        FILE *file = fopen("cut", "ab");
        long size = (fputc(0, file), ftell(file));
        fclose(file);
        CHECK(walk_load(&state, "cut") == WALK_WRONG_SIZE);
        for (size -= 2; size >= 0; size--)
            CHECK(!truncate("cut", size) && walk_load(&state, "cut") == WALK_WRONG_SIZE);

        CHECK(!walk_save(&state, "state"));
        char *room = malloc(sizeof state + 16);
        walk_state *copies[] = {(void *)room, (void *)(room + 8)};
        const walk_state before = state;
        const double second = next(&state);
        for (int i = 0; i < 2; i++) CHECK((*copies[i] = before, next(copies[i])) == second);
        memset(&fresh, 0, sizeof fresh);
        CHECK(!walk_load(&fresh, "state") && next(&fresh) == second);
        printf("%a", second);
        free(room);
    }"""
    (tmp_path / "folder").mkdir()
    printed = run_main(tmp_path, PRELUDE + main, "walk.c", "faster.c", "other.c")
    step = pg.jit(walk())
    expected = [step(np.array(1)).item() for _ in range(2)]
    assert list(map(float.fromhex, printed.split())) == expected
    assert pg.load(tmp_path / "state")["state"]["position"][1] == expected[0]
    assert not list(tmp_path.glob("*.partial"))


def test_large_weights_go_to_a_data_file(tmp_path):
    files = export_walk(tmp_path / "walk.c", 100_000)
    assert [file.name for file in files] == ["walk.c", "walk.data", "walk.h"]
    assert files[0].stat().st_size < 200_000
    export_walk(tmp_path / "small.c", data_file=True)
    main = """
    #include "walk.h"
    int main(void) {
        static walk_state state;
        double first, again;
        CHECK(walk_init(&state, "small.data") == WALK_WRONG_MODEL);
        CHECK(walk_init(&state, "absent") == WALK_FILE_ERROR);
        CHECK(walk_load(&state, "walk.data") == WALK_NOT_INITIALIZED);
        CHECK(!walk_init(&state, "walk.data") && !walk_save(&state, "state"));
        CHECK(!walk_run(&state, &(int64_t){-1}, &first) && !walk_load(&state, "state"));
        CHECK(!walk_run(&state, &(int64_t){-1}, &again) && first == again);
        printf("%a", first);
    }"""
    printed = run_main(tmp_path, PRELUDE + main, "walk.c")
    assert float.fromhex(printed) == walk(100_000)(-1).item()
    assert (tmp_path / "state").stat().st_size < 0.51 * files[1].stat().st_size  # no weights


def regression_step():
    pg.random.seed(0)
    model = nn.Sequential(nn.Linear(64, 96), nn.Tanh(), nn.Dropout(0.1), nn.Linear(96, 1))
    optimizer = optim.Adam(model.parameters())

    def step(x):
        optimizer.zero_grad()
        loss = ((model(x) - 1) ** 2).mean()
        loss.backward()
        optimizer.step()
        return loss

    return step, np.zeros((256, 64), np.float32)


AT_ONCE = """
#include "model.h"
typedef struct { model_state state; float losses[20]; } Learner;
static float x[MODEL_IN_X_LENGTH];
static void *train(void *given) {
    Learner *learner = given;
    for (int i = 0; i < 20; i++) CHECK(!model_run(&learner->state, x, learner->losses + i));
    return 0;
}
int main(void) {
    static Learner learners[3];
    pthread_t thread;
    for (int i = 0; i < MODEL_IN_X_LENGTH; i++) x[i] = i % 7 * 0.1f;
    for (int i = 0; i < 3; i++) CHECK(!model_init(&learners[i].state));
    train(learners);
    CHECK(!pthread_create(&thread, 0, train, learners + 1));
    train(learners + 2);
    pthread_join(thread, 0);
    for (int i = 1; i < 3; i++)
        CHECK(!memcmp(learners[0].losses, learners[i].losses, sizeof learners[0].losses));
    CHECK(learners[0].losses[19] < learners[0].losses[0]);
    printf("%a", learners[0].losses[19]);
}"""


@pytest.mark.extended
def test_two_states_run_at_once_with_or_without_threads_of_their_own(tmp_path):
    pg.export(*regression_step(), tmp_path / "model.c", threads=3)
    threaded, alone = (
        run_main(tmp_path, PRELUDE + AT_ONCE, "model.c", *flags)
        for flags in ([], ["-DPG_NO_THREADS"])
    )
    assert threaded == alone


@pytest.mark.extended
@pytest.mark.parametrize("threads", [1, 3])
def test_two_states_do_not_race(threads, tmp_path):
    pg.export(*regression_step(), tmp_path / "model.c", threads=threads)
    run_main(tmp_path, PRELUDE + AT_ONCE, "model.c", toolchain=TOOLCHAINS["thread"])


@pytest.mark.extended
@pytest.mark.skipif("CS_GNU_LIBC_VERSION" not in os.confstr_names, reason="it needs glibc")
def test_running_allocates_nothing(tmp_path):
    pg.export(*regression_step(), tmp_path / "model.c", threads=2)
    main = """
    #include "model.h"
    static _Atomic int allocations;  // these take the place of glibc's, inside it too
    void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_memalign(size_t, size_t);
    void *malloc(size_t size) { allocations++; return __libc_malloc(size); }
    void *calloc(size_t n, size_t size) { allocations++; return __libc_calloc(n, size); }
    void *aligned_alloc(size_t to, size_t size) { allocations++; return __libc_memalign(to, size); }
    int main(void) {
        static model_state state;
        static float x[MODEL_IN_X_LENGTH], loss;
        CHECK(!model_init(&state));
        const int before = allocations;
        CHECK(before > 0);  // for the worker
        for (int i = 0; i < 3; i++) CHECK(!model_run(&state, x, &loss));
        CHECK(allocations == before);
    }"""
    run_main(tmp_path, PRELUDE + main, "model.c")


def test_the_linker_sees_five_names_and_no_threads_by_default(tmp_path):
    pg.export(*regression_step(), tmp_path / "model.c")
    subprocess.run(["cc", "-c", "model.c"], cwd=tmp_path, check=True)
    listed = subprocess.check_output(["nm", "-g", "model.o"], cwd=tmp_path, text=True)
    defined = re.findall(r"^\w+ \w _?(\w+)", listed, re.MULTILINE)
    assert defined == [f"model_{name}" for name in ("error", "init", "load", "run", "save")]
    assert not re.search("pthread|alloc|clock", listed)


def test_the_header_serves_cpp(tmp_path):
    if not shutil.which("c++"):
        pytest.skip("there is no C++ compiler")
    export_walk(tmp_path / "walk.c")
    (tmp_path / "main.cc").write_text('#include "walk.h"\nint main() { return !walk_error(0); }')
    Toolchain(["cc"]).build(tmp_path, "main.cc", "walk.c")


def test_the_source_does_not_depend_on_the_exporting_machine(tmp_path, monkeypatch):
    def exported():
        return [file.read_bytes() for file in pg.export(*regression_step(), tmp_path / "model.c")]

    first = exported()
    monkeypatch.setenv("PLUGRAD_NUM_THREADS", "7")
    monkeypatch.setattr("platform.machine", lambda: "riscv64")
    monkeypatch.setattr(subprocess, "Popen", None)  # nothing can ask a compiler
    assert exported() == first


NAMES = [
    'a"*/b',
    "x\n#error\n",
    "trailing\\",
    "??/",
    "int",
    "$prefix",
    "größe",
    "A",
    "a",
    "%n",
]


def test_names_stay_text(tmp_path):
    model = nn.Module()
    for name in NAMES:
        model.register_buffer(name, pg.ones(()))

    def function(*inputs):
        for buffer, x in zip(model.buffers(), inputs, strict=True):
            buffer.add_(x)
        pg.extend.raise_if(inputs[0] < 0, ValueError, "".join(NAMES[::2]))
        return [buffer * 2 for buffer in model.buffers()]

    function.__name__ = "".join(NAMES)
    call = [np.array(float(i)) for i in range(len(NAMES))]
    names = {"input_names": NAMES, "output_names": [f"{name} " for name in NAMES]}
    trigraphs = Toolchain(["cc", "-std=c11"])
    assert_as_jit(tmp_path, function, [call], trigraphs, **names)
    assert list(pg.load(tmp_path / "last.state")["state"]) == [f"model.{name}" for name in NAMES]
    [message] = run_exported(tmp_path, [[np.array(-1.0), *call[1:]]], call)
    assert message.endswith("".join(NAMES[::2]))


def test_a_file_name_need_not_be_an_identifier(tmp_path):
    export_walk(tmp_path / "2nd walk.v1.c")
    main = '#include "2nd walk.v1.h"\nint main(void) { return !model_2nd_walk_v1_error(0); }'
    run_main(tmp_path, main, "2nd walk.v1.c")


def test_each_op_that_ends_a_native_call_is_named_with_its_line(tmp_path):
    def function(x):
        def step(x, _):
            return pg.pure_callback(np.cbrt, x, x), None  # in a loop

        return pg.nextafter(pg.scan(step, x, length=3)[0], 0)  # at the end

    (tmp_path / "model.h").write_text("earlier")
    with pytest.raises(pg.ExportError) as caught:
        pg.export(function, pg.ones(3), tmp_path / "model.c")
    assert re.search(r"pure_callback: it calls Python\n.*py:\d+.*# in a loop", str(caught.value))
    assert re.search(r"nextafter: .*\n.*# at the end", str(caught.value))
    assert [(x.name, x.read_text()) for x in tmp_path.iterdir()] == [("model.h", "earlier")]


@pytest.mark.parametrize(
    ("name", "options", "error", "words"),
    [
        ('a"b.c', {}, ValueError, "cannot #include"),
        ("pg.c", {}, ValueError, "has a pg_run of its own"),
        ("model.c", {"threads": 0}, ValueError, "threads must be from 1"),
        ("model.c", {"data_file": "weights"}, TypeError, "True, False or None"),
        ("model.c", {"batch_axes": 0}, ValueError, "fixed shapes"),
    ],
)
def test_a_mistake_leaves_no_file(name, options, error, words, tmp_path):
    with pytest.raises(error, match=words):
        pg.export(pg.sin, pg.ones(2), tmp_path / name, **options)
    assert not list(tmp_path.iterdir())


def test_a_model_on_another_backend_is_refused(tmp_path):
    pytest.importorskip("jax")
    with pytest.raises(pg.ExportError, match=r"'x' is on jax.*to\("):
        pg.export(lambda x: x + 1, pg.ones(2, backend="jax"), tmp_path / "model.c")
