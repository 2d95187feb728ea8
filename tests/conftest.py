import pytest

import plugrad as pg


@pytest.fixture(params=["numpy", "jax", "cupy"])
def backend(request):
    """Run the test once on each built-in backend, as the default one."""
    try:
        pg.zeros(1, backend=request.param)
    except pg.BackendError as error:
        pytest.skip(str(error))
    with pg.use_backend(request.param):
        pg.random.seed(0)
        yield request.param


@pytest.fixture(params=["eager", "jit"])
def maybe_jit(request):
    """Run the test once as it is and once with `pg.jit`."""
    return pg.jit if request.param == "jit" else lambda function: function
