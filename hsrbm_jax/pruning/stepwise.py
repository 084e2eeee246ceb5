"""Forward selection of units with a stopping rule, in NumPy: each new width would recompile a JAX program."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import chdtri

type Matrix = Float[np.ndarray, "rows columns"]

# Relative to the mean variance of the units. A regularised read-out cannot use a smaller part of a unit.
_UNIT_RIDGE = 0.01
# Relative to the targets' covariance. Without it, log Λ falls without limit as the classes become separable.
_TARGET_RIDGE = 0.01
_MIN_EXPLAINED_FRACTION = 1e-3
_RANK_TOLERANCE = 1e-6


def _centre_columns(values: Matrix) -> Matrix:
    return values - values.mean(0, dtype=np.float64).astype(values.dtype)


def _compute_unit_covariance(centred: Matrix) -> Float[np.ndarray, "units units"]:
    covariance = (centred.T @ centred).astype(np.float64) / len(centred)
    covariance[np.diag_indices_from(covariance)] += _UNIT_RIDGE * covariance.diagonal().mean() + 1e-30
    return covariance


class _Regression:
    """The parts of the units and of the targets that the units added so far do not explain.

    Attributes:
        variances: Each unit's residual variance.
        cross: The residual covariance of each target with each unit.
    """

    def __init__(self, activities: Matrix, targets: Matrix) -> None:
        centred = _centre_columns(activities)
        self._covariance = _compute_unit_covariance(centred)
        self._factor, self._rank = np.empty_like(self._covariance), 0
        self.variances = self._covariance.diagonal().copy()
        self.cross = (targets.T @ centred).astype(np.float64) / len(centred)

    def find_best_unit(self, is_candidate: Bool[np.ndarray, "units"]) -> tuple[int, float]:
        """The candidate that explains the most variance of the targets, and that variance."""
        explained = np.einsum("tu,tu->u", self.cross, self.cross) / np.where(is_candidate, self.variances, np.inf)
        return int(explained.argmax()), float(explained.max())

    def add_unit(self, index: int) -> Float[np.ndarray, "targets"]:
        """One step of a pivoted Cholesky factorisation. Returns the targets' loadings on the unit's residual."""
        factor, scale = self._factor[: self._rank], self.variances[index] ** -0.5
        unit_loadings = (self._covariance[index] - factor[:, index] @ factor) * scale
        target_loadings = self.cross[:, index] * scale
        self._factor[self._rank], self._rank = unit_loadings, self._rank + 1
        self.variances -= np.square(unit_loadings)
        self.cross -= np.outer(target_loadings, unit_loadings)
        return target_loadings


def _whiten_targets(targets: Matrix) -> Matrix:
    """Uncorrelated columns of variance 1. Dependent ones, such as the last of a one-hot code, are dropped."""
    centred = _centre_columns(targets.astype(np.float64))
    centred /= np.maximum(np.abs(centred).max(0), 1e-300)
    vectors, singular_values, _ = np.linalg.svd(centred, full_matrices=False)
    return vectors[:, singular_values > _RANK_TOLERANCE * singular_values.max()] * len(targets) ** 0.5


def select_by_wilks_lambda(
    activities: Matrix, targets: Matrix, is_candidate: Bool[np.ndarray, "units"], cost_factor: float = 1.0
) -> list[int]:
    """Adds the unit that lowers Wilks' Λ the most, while its Bartlett statistic exceeds `cost_factor` × its BIC cost.

    Λ is the determinant of the residual covariance of `targets`, relative to that of their total covariance. The
    statistic must also exceed what the best of the candidates would reach by chance.
    """
    row_count, is_candidate = len(activities), is_candidate.copy()
    whitened = _whiten_targets(targets) / math.sqrt(1 + _TARGET_RIDGE)
    regression, selected = _Regression(activities, whitened.astype(activities.dtype)), list[int]()
    if not (target_count := whitened.shape[1]):
        return selected
    chance_level = chdtri(target_count, 1 / (1 + is_candidate.sum()))
    cost = max(cost_factor * target_count * math.log(row_count), chance_level)
    while is_candidate.any():
        index, explained = regression.find_best_unit(is_candidate)
        if -math.log1p(-explained) * (row_count - len(selected) - 2 - target_count / 2) <= cost:
            break
        loadings = regression.add_unit(index)
        # Whitens the residual targets again, so that a unit's explained variance is 1 − its partial Λ.
        regression.cross += np.outer(loadings, loadings @ regression.cross) * ((1 - explained) ** -0.5 - 1) / explained
        selected.append(index)
        is_candidate[index] = False
    return selected


def select_by_explained_variance(
    activities: Matrix, inputs: Matrix, is_candidate: Bool[np.ndarray, "units"], initial: Sequence[int] = ()
) -> list[int]:
    """Extends `initial` by the unit that explains the most variance of `inputs`, while that exceeds its cost.

    The cost is that of BIC for isotropic noise, and at least `_MIN_EXPLAINED_FRACTION` of the total variance.
    """
    row_count, is_candidate, centred = len(activities), is_candidate.copy(), _centre_columns(inputs)
    regression, selected = _Regression(activities, centred), list(initial)
    total = float(np.square(centred).sum(dtype=np.float64)) / row_count
    residual = total - sum(np.square(regression.add_unit(index)).sum() for index in selected)
    is_candidate[selected] = False
    while is_candidate.any():
        index, explained = regression.find_best_unit(is_candidate)
        if explained <= max(_MIN_EXPLAINED_FRACTION * total, residual * math.log(row_count) / row_count):
            break
        regression.add_unit(index)
        residual -= explained
        selected.append(index)
        is_candidate[index] = False
    return selected


@dataclasses.dataclass(frozen=True)
class LinearFit:
    """The ridge regression of some targets on the activities of units."""

    kernel: Float[np.ndarray, "units targets"]
    bias: Float[np.ndarray, "targets"]

    @classmethod
    def solve(cls, activities: Matrix, targets: Matrix) -> "LinearFit":
        centred = _centre_columns(activities)
        cross = centred.T @ _centre_columns(targets) / len(centred)
        kernel = np.linalg.solve(_compute_unit_covariance(centred), cross).astype(targets.dtype)
        return cls(kernel, targets.mean(0) - activities.mean(0) @ kernel)

    def predict_targets(self, activities: Matrix) -> Matrix:
        return activities @ self.kernel + self.bias
