import pytest

import plugrad as pg


@pytest.fixture(
    params=[
        "numpy",
        pytest.param("jax", marks=pytest.mark.slow),
        pytest.param("cupy", marks=pytest.mark.slow),
    ]
)
def any_backend(request):
    """Like `backend`, for the sweeps on which jax spends minutes compiling single ops."""
    try:
        pg.zeros(1, backend=request.param)
    except pg.BackendError as error:
        pytest.skip(str(error))
    with pg.use_backend(request.param):
        pg.random.seed(0)
        yield request.param
