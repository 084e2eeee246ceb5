"""The six tables, the removal of cells, and the errors of an imputation."""

from typing import NamedTuple

import numpy as np
import pandas as pd

REMOVED_FRACTION = 0.2
TABLE_FILES = {
    "titanic": "titanic.csv",
    "penguins": "penguins.csv",
    "mpg": "mpg.csv",
    "abalone": "abalone.csv",
    "horse-colic": "horse-colic.csv",
    "adult": "adult-train.csv.gz",
}
_TABLES_WITH_HEADER = ("titanic", "penguins", "mpg")


class Table(NamedTuple):
    """Numbers and category indices, with each text column's category names."""

    cells: np.ndarray
    categories: tuple[tuple[str, ...] | None, ...]

    @property
    def is_categorical(self) -> np.ndarray:
        """Text columns and two-valued ones, which are scored by their error rate."""
        is_binary = pd.DataFrame(self.cells).nunique().to_numpy() == 2
        return is_binary | [names is not None for names in self.categories]


def read_frame(path: str, has_header: bool = False) -> pd.DataFrame:
    return pd.read_csv(path, header=0 if has_header else None, na_values="?", skipinitialspace=True)


def encode_frame(frame: pd.DataFrame) -> Table:
    columns, categories = [], []
    for _, column in frame.items():
        codes, names = (column, None) if column.dtype.kind in "iuf" else pd.factorize(column, sort=True)
        columns.append(np.where(column.isna(), np.nan, codes))
        categories.append(None if names is None else tuple(map(str, names)))
    return Table(np.column_stack(columns), tuple(categories))


def build_frame(table: Table) -> pd.DataFrame:
    """The table as a user would hold it, with a categorical column for each text column."""
    columns = [
        cells if names is None else pd.Categorical.from_codes(np.nan_to_num(cells, nan=-1).astype(int), names)
        for cells, names in zip(table.cells.T, table.categories)
    ]
    return pd.DataFrame({f"column_{index}": column for index, column in enumerate(columns)})


def read_cells(frame: pd.DataFrame | np.ndarray) -> np.ndarray:
    """The inverse of `build_frame`, for a table without missing cells."""
    columns = [column for _, column in pd.DataFrame(frame).items()]
    return np.column_stack([column.cat.codes if column.dtype == "category" else column for column in columns])


def read_table(directory: str, name: str) -> Table:
    """Every column but the car's name in mpg, which identifies its row."""
    frame = read_frame(f"{directory}/tables/{TABLE_FILES[name]}", name in _TABLES_WITH_HEADER)
    return encode_frame(frame.drop(columns="name", errors="ignore"))


def remove_cells(table: Table, seed: int) -> Table:
    is_removed = np.random.default_rng(seed).random(table.cells.shape) < REMOVED_FRACTION
    return table._replace(cells=np.where(is_removed, np.nan, table.cells))


def find_removed_cells(table: Table, incomplete: Table) -> np.ndarray:
    return np.isnan(incomplete.cells) & ~np.isnan(table.cells)


def round_integer_columns(incomplete: Table, imputed: np.ndarray) -> np.ndarray:
    """Rounds where all known cells are integers, as `RBMImputer` does."""
    is_integer = (np.nan_to_num(incomplete.cells) % 1 == 0).all(0)
    return np.where(is_integer, imputed.round(), imputed)


def compute_errors(table: Table, incomplete: Table, imputed: np.ndarray) -> dict[str, float]:
    """Over the removed cells of `imputed`'s rows: the standardised RMSE of numbers, and categories' error rate."""
    is_removed, is_categorical = find_removed_cells(table, incomplete)[: len(imputed)], table.is_categorical
    deviations = (imputed - table.cells[: len(imputed)]) / np.nanstd(table.cells, axis=0)
    return {
        "rmse": float(np.sqrt(np.mean(deviations[is_removed & ~is_categorical] ** 2))),
        "error_rate": float(np.mean(deviations[is_removed & is_categorical] != 0)),
    }


def compute_marginal_errors(table: Table, samples: np.ndarray) -> dict[str, float]:
    """The largest error of a mean, in standard deviations, and of a category's frequency, in the complete columns."""
    is_complete = ~np.isnan(table.cells).any(0)
    mean_errors = abs(samples.mean(0) - table.cells.mean(0)) / table.cells.std(0)
    frequency_errors = [
        abs((samples[:, index] == value).mean() - (table.cells[:, index] == value).mean())
        for index in np.flatnonzero(is_complete & table.is_categorical)
        for value in np.unique(table.cells[:, index])
    ]
    return {
        "mean_error": float(mean_errors[is_complete & ~table.is_categorical].max()),
        "frequency_error": float(max(frequency_errors)),
    }
