import pytest

pytest.importorskip("sklearn")
pytest.importorskip("tqdm")

import binary_classification
import digits_cnn
import regression


def test_the_cnn_reads_digits():
    assert digits_cnn.main(epochs=4) > 0.95


def test_the_regression_is_as_good_as_least_squares():
    assert regression.main() > 0.35  # which scores 0.36 on this split


def test_the_classifier_tells_tumours_apart():
    assert binary_classification.main() > 0.95
