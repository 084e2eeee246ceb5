import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.svm import SVC

import hsrbm_jax as hs
from hsrbm_jax.evaluation.probes import compute_svm_predictions


def test_memory_is_linear_in_the_class_count():
    generator, labels = np.random.default_rng(0), np.arange(800) % 200
    centres = 3 * generator.normal(size=(200, 4))
    train, test = (centres[labels[:count]] + generator.normal(size=(count, 4)) for count in (800, 500))
    tracemalloc.start()
    try:
        predictions, peak_bytes = compute_svm_predictions(train, labels, test), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 50e6  # a value for each row and pair of class_count takes 160 MB
    for kernel, predicted in predictions.items():
        assert_array_equal(predicted, SVC(kernel=kernel, gamma="auto").fit(train, labels).predict(test))


@pytest.mark.parametrize("class_count", [2, 3, 10])
def test_predictions_match_libsvm(class_count, digits):
    rows, labels = digits[0][:, 20:36], 5 + digits[1] % class_count
    accuracies = hs.compute_svm_accuracies(rows[:400], labels[:400], rows[400:], labels[400:])
    for kernel, predicted in compute_svm_predictions(rows[:400], labels[:400], rows[400:]).items():
        assert accuracies[f"{kernel}_svm_accuracy"] == np.mean(predicted == labels[400:])
        assert_array_equal(
            predicted, SVC(kernel=kernel, gamma="auto").fit(rows[:400], labels[:400]).predict(rows[400:])
        )
