"""scikit-learn's imputers, adapted to tables with categories."""

import warnings
from typing import Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.ensemble import ExtraTreesClassifier, ExtraTreesRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import IterativeImputer, KNNImputer
from table_sets import Table

# `IterativeImputer` does not say which column it fits, so categories are shifted beyond all standardised numbers.
_CATEGORY_OFFSET = 1000
# Imputing is quadratic in the rows, so of a larger table `KNNImputer` fills only these first rows, from all rows.
_MAX_NEIGHBOR_ROWS = 5000


class _ExtraTrees(BaseEstimator):
    """As in missForest, a classifier for a categorical column and a regressor for a numeric one."""

    def __init__(self, tree_count: int, seed: int) -> None:
        self.tree_count, self.seed = tree_count, seed

    def fit(self, inputs: np.ndarray, targets: np.ndarray) -> Self:
        forest_type = ExtraTreesClassifier if targets.min() >= _CATEGORY_OFFSET else ExtraTreesRegressor
        self.forest_ = forest_type(self.tree_count, random_state=self.seed).fit(inputs, targets)
        return self

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        predictions = self.forest_.predict(inputs)
        del self.forest_  # the imputer would keep every round's forests, which take gigabytes on adult
        return predictions


def _index_categories(table: Table) -> tuple[np.ndarray, dict[int, np.ndarray], np.ndarray, np.ndarray]:
    """Standardised numbers and category indices, with each categorical column's values and the standardisation."""
    means, deviations = np.nanmean(table.cells, axis=0), np.nanstd(table.cells, axis=0)
    cells, values = (table.cells - means) / np.where(deviations > 0, deviations, 1), {}
    for index in np.flatnonzero(table.is_categorical):
        is_known = ~np.isnan(table.cells[:, index])
        values[index], cells[is_known, index] = np.unique(table.cells[is_known, index], return_inverse=True)
    return cells, values, means, deviations


def impute_by_forests(table: Table, seed: int, tree_count: int = 100) -> np.ndarray:
    """Five rounds over the columns."""
    cells, values, means, deviations = _index_categories(table)
    imputer = IterativeImputer(_ExtraTrees(tree_count, seed), max_iter=5, tol=0, skip_complete=True, random_state=seed)
    with warnings.catch_warnings(category=ConvergenceWarning, action="ignore"):
        imputed = imputer.fit_transform(cells + _CATEGORY_OFFSET * table.is_categorical)
    restored = imputed * deviations + means
    for index, column_values in values.items():
        restored[:, index] = column_values[imputed[:, index].astype(int) - _CATEGORY_OFFSET]
    return restored


def impute_by_neighbors(table: Table, seed: int) -> np.ndarray:
    """Five neighbours, on standardised numbers and one-hot categories."""
    cells, values, means, deviations = _index_categories(table)
    blocks = [
        np.where(np.isnan(column), np.nan, column == np.arange(len(values[index]))) if index in values else column
        for index, column in enumerate(cells.T[..., None])
    ]
    rows = np.hstack(blocks, dtype=np.float32)
    imputed = KNNImputer().fit(rows).transform(rows[:_MAX_NEIGHBOR_ROWS])
    blocks = np.hsplit(imputed, np.cumsum([block.shape[1] for block in blocks])[:-1])
    return np.column_stack(
        [
            values[index][block.argmax(1)] if index in values else block[:, 0] * deviations[index] + means[index]
            for index, block in enumerate(blocks)
        ]
    )


IMPUTERS = {"missforest": impute_by_forests, "knn": impute_by_neighbors}
