"""NumPy utilities: row access for dense, sparse and memory-mapped matrices, and a thread pool."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from jaxtyping import Int, Shaped

type Shift = tuple[float, ...]
"""A float64 value for each column, which is subtracted on the host before the cast to float32."""


@dataclasses.dataclass(frozen=True, eq=False)
class RowView:
    """The rows of a streamed matrix at `indices`, minus `shift`. Only indexing reads them."""

    source: Any
    indices: Int[np.ndarray, "rows"]
    shift: Shift | None = None
    ndim = 2

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.indices), self.source.shape[1]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def dtype(self) -> np.dtype:
        return self.source.dtype if self.shift is None else np.dtype(np.float32)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, rows: Any) -> Shaped[np.ndarray, "rows columns"]:
        return subtract_shift(read_rows(self.source, self.indices[rows]), self.shift)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Shaped[np.ndarray, "rows columns"]:
        return np.asarray(self[:], dtype)


def is_on_disk(matrix: Any) -> bool:
    return isinstance(matrix, np.memmap | RowView)


def read_rows(matrix: Any, rows: Any) -> Shaped[np.ndarray, "rows columns"]:
    """Rows of a dense, sparse or streamed matrix, as an in-memory array of the same dtype."""
    return np.asarray(matrix[rows].toarray() if hasattr(matrix, "toarray") else matrix[rows])


def select_rows(matrix: Any, rows: Any) -> Any:
    """`matrix[rows]`, as a lazy view if `matrix` is on disk."""
    return RowView(matrix, np.arange(len(matrix))[rows]) if is_on_disk(matrix) else matrix[rows]


def choose_row_indices(row_count: int, count: int) -> Int[np.ndarray, "indices"]:
    """A fixed random choice of at most `count` row indices, in increasing order."""
    if count >= row_count:
        return np.arange(row_count)
    return np.sort(np.random.default_rng(0).choice(row_count, count, replace=False))


def subtract_shift(matrix: Any, shift: Shift | None) -> Any:
    """`matrix − shift`, computed in float64 and stored as float32. Sparse and on-disk storage is preserved."""
    if shift is None:
        return matrix
    if is_on_disk(matrix):
        return RowView(matrix, np.arange(len(matrix)), shift)
    row = np.array([shift], np.float64)
    if hasattr(matrix, "toarray"):
        return (matrix - type(matrix)(row)[np.zeros(matrix.shape[0], int)]).astype(np.float32)
    return np.subtract(matrix, row, out=np.empty(matrix.shape, np.float32))


@functools.cache
def get_core_count() -> int:
    """The number of cores available to this process, respecting container quotas."""
    import joblib

    return joblib.cpu_count()


def map_on_cores[Result](function: Callable[[Any], Result], items: Iterable[Any]) -> list[Result]:
    """Maps over a thread pool: for NumPy loops, and for programs too small for XLA to parallelise."""
    items = list(items)
    if len(items) < 2:
        return list(map(function, items))
    with ThreadPoolExecutor(get_core_count()) as pool:
        return list(pool.map(function, items))


def get_device_dtype(dtype: np.dtype) -> np.dtype:
    """JAX would wrap 64-bit integers that do not fit in 32 bits, and it takes only native byte order."""
    return np.dtype(np.float32) if dtype.itemsize > 4 or not dtype.isnative else dtype
