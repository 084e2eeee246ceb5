"""The default regularisation and duration of supervised training.

The weights have a Gaussian prior. Its term in the mean loss is proportional to 1 / rows, so it keeps a model of a small
table close to linear, and vanishes for large data.
"""

from hsrbm_jax.training.loop import compute_batch_shape

READOUT_BATCH_SIZE = 200
READOUT_WEIGHT_DECAY = 0.1
"""Takes effect over thousands of updates, so on large data, where the fitted penalty alone is too weak."""
MAX_INITIAL_HEAD_NORM = 10.0
"""Limits the read-out that fine-tuning starts from, whose weights are huge if the features are nearly constant."""
_REGRESSION_PRECISION = 2.5
_READOUT_UPDATES = 6000
_MIN_READOUT_EPOCHS = 5
_MAX_READOUT_EPOCHS = 100


def compute_default_prior_precision(class_count: int | None) -> float:
    """The prior's precision in fine-tuning, and its minimum in a logistic read-out.

    `class_count` is None for regression.

    Separating more classes takes larger logits from fewer rows per class, so the prior is wider.
    """
    return _REGRESSION_PRECISION if class_count is None else 1 / max(class_count - 1, 1)


def compute_readout_epochs(row_count: int) -> int:
    """Small data need few updates, because the read-out starts from a closed-form fit to all their rows."""
    epochs = _READOUT_UPDATES // compute_batch_shape(row_count, READOUT_BATCH_SIZE)[0]
    return min(max(epochs, _MIN_READOUT_EPOCHS), _MAX_READOUT_EPOCHS)
