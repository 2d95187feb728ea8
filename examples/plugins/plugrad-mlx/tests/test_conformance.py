from plugrad.backends.conformance import pytest_suite

test_conformance = pytest_suite("mlx")
