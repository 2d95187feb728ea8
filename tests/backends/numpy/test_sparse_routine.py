import numpy as np
import pytest
import scipy.sparse

import plugrad as pg


@pytest.mark.parametrize(("size", "dtype"), [(3, "float32"), (300, "float64"), (30, "int64")])
def test_compiled_sparse_products_match_scipy(size, dtype):
    rng = np.random.default_rng(0)
    dense = rng.integers(-9, 9, (size, size + 2)) * (rng.random((size, size + 2)) < 0.3)
    dense[1] = 0
    theirs = scipy.sparse.csr_array(dense.astype(dtype))
    x = rng.integers(-9, 9, (size + 2, 5)).astype(dtype)

    def products(A, x):
        return A @ x, A @ x[:, 1], A.T @ (A @ x), A.T @ x[2:, 0]

    found = pg.jit(products)(pg.sparse.csr_array(theirs), x)
    for ours, expected in zip(found, products(theirs, x), strict=True):
        np.testing.assert_array_equal(ours.numpy(), expected, strict=True)
