"""Support vector machine probes on a model's features."""

import warnings
from typing import Any

import numpy as np
from jaxtyping import ArrayLike

from hsrbm_jax.batching import split_matrix

KERNELS = ("rbf", "linear")
_MAX_KERNEL_ROWS = 500
# On nearly binary features the solver may not terminate, and scikit-learn sets no iteration limit.
_MAX_ITERATIONS = 1_000_000


def _count_votes(classifier: Any, features: np.ndarray) -> np.ndarray:
    """One-against-one votes for each class. LIBSVM's prediction computes one dot product at a time."""
    import scipy.sparse
    from sklearn.metrics import pairwise_kernels

    kernel = pairwise_kernels(classifier.support_vectors_, features, classifier.kernel, filter_params=True)
    edges, class_count = np.cumsum([0, *classifier.n_support_]), len(classifier.classes_)
    intercepts = np.split(classifier.intercept_, np.cumsum(np.arange(class_count - 1, 1, -1)))
    sign = -1 if class_count == 2 else 1  # scikit-learn negates a two-class decision function
    votes = np.zeros((class_count, len(features)), np.int32)
    # Each class is compared with all later classes at once, so that memory is linear in the number of classes.
    for first, intercept in enumerate(intercepts):
        start, end = edges[first : first + 2]
        later_coefficients = scipy.sparse.csr_array(
            (classifier.dual_coef_[first, end:], np.arange(edges[-1] - end), edges[first + 1 :] - end),
            shape=(len(intercept), edges[-1] - end),
        )
        # BLAS would synchronise its threads for each of these many small products.
        first_coefficients = scipy.sparse.csr_array(classifier.dual_coef_[first:, start:end])
        decisions = first_coefficients @ kernel[start:end] + later_coefficients @ kernel[end:]
        wins = sign * (decisions + intercept[:, None]) > 0
        votes[first] += wins.sum(0)
        votes[first + 1 :] += ~wins
    return votes.T


def compute_svm_predictions(
    train_features: ArrayLike, train_labels: ArrayLike, features: ArrayLike
) -> dict[str, np.ndarray]:
    """The classes predicted by an SVM with each of `KERNELS`."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.svm import SVC
    from sklearn.utils.parallel import Parallel, delayed

    rows = np.asarray(features, float)
    blocks = [rows[block] for block in split_matrix(rows, _MAX_KERNEL_ROWS)]

    def fit_predict(kernel: str) -> np.ndarray:
        classifier = SVC(kernel=kernel, gamma="auto", max_iter=_MAX_ITERATIONS)
        classifier.fit(np.asarray(train_features), np.asarray(train_labels))
        return classifier.classes_[np.concatenate([_count_votes(classifier, block).argmax(1) for block in blocks])]

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return dict(zip(KERNELS, Parallel(len(KERNELS), prefer="threads")(map(delayed(fit_predict), KERNELS))))


def compute_svm_accuracies(
    train_features: ArrayLike, train_labels: ArrayLike, test_features: ArrayLike, test_labels: ArrayLike
) -> dict[str, float]:
    """Fits an RBF and a linear SVM, and measures their test accuracy.

    They use LIBSVM's defaults: C = 1, γ = 1 / features, one-against-one. Time is quadratic in the training rows.

    Args:
        train_features: A matrix of shape (training rows, features).
        train_labels: The class of each training row.
        test_features: A matrix of shape (test rows, features).
        test_labels: The class of each test row.

    Returns:
        The accuracies, under the keys "rbf_svm_accuracy" and "linear_svm_accuracy".
    """
    predictions = compute_svm_predictions(train_features, train_labels, test_features)
    return {
        f"{kernel}_svm_accuracy": float(np.mean(classes == np.asarray(test_labels)))
        for kernel, classes in predictions.items()
    }
