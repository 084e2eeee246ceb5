"""The data set container: rows keep their stored dtype, and are converted to floats one batch at a time."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.sharding import Mesh
from jaxtyping import Array, ArrayLike, Bool, Float

from hsrbm_jax.errors import InputError
from hsrbm_jax.host import get_device_dtype, is_on_disk
from hsrbm_jax.numerics import as_pytree, is_traced, static_field
from hsrbm_jax.transforms import Scaling, Transform, needs_row_indices

UNLABELLED = -1


class Cases(struct.PyTreeNode):
    """A data set, as a pytree.

    Attributes:
        inputs: A matrix of any dtype, with one row per example and NaN for missing values. A `numpy.memmap` or a CSR
            matrix is streamed.
        targets: Class indices, with −1 for an unlabelled row, or a matrix of real targets, with NaN for missing ones.
        weights: The sampling weight of each row in training.
        transforms: Row-wise functions that are applied in order to each batch of inputs.
        mesh: The devices over which each training batch is sharded; see `device_mesh`.
        row_indices: Each row's index in the full data set. It is set only for transforms that take it.

    >>> import hsrbm_jax as hs
    >>> examples = hs.Cases(np.uint8([[0, 2], [1, 0]])).append_transform(hs.OneHot(3))
    >>> len(examples), examples.width
    (2, 6)
    """

    inputs: Any
    targets: Any = None
    weights: Any = None
    transforms: tuple[Transform, ...] = ()
    mesh: Mesh | None = static_field(default=None)
    row_indices: Any = None

    def __len__(self) -> int:
        return self.inputs.shape[0]

    @property
    def is_streamed(self) -> bool:
        """Whether the rows are transferred to the device one chunk at a time."""
        return is_on_disk(self.inputs) or hasattr(self.inputs, "toarray")

    @property
    def width(self) -> int:
        """The number of columns after the transforms."""
        if all(isinstance(transform, Scaling) for transform in self.transforms):
            return self.inputs.shape[1]
        row = jax.ShapeDtypeStruct((1, self.inputs.shape[1]), jnp.float32)
        return jax.eval_shape(Cases.values, Cases(row, transforms=self.transforms)).size

    def values(self) -> Float[Array, "rows width"]:
        """Converts all rows to float32 and applies the transforms.

        Returns:
            A matrix of shape (rows, `width`).
        """
        values = jnp.asarray(self.inputs, jnp.float32)
        for transform in self.transforms:
            options = {"row_indices": self._get_row_indices()} if needs_row_indices(transform) else {}
            values = transform(values, **options)
        return values

    def _get_row_indices(self, rows: Any = None) -> Any:
        """The indices in the full data set of `rows`, or of all rows. None if no transform takes them."""
        if not any(map(needs_row_indices, self.transforms)):
            return None
        if self.row_indices is not None:
            return self.row_indices if rows is None else _take_rows(self.row_indices, rows)
        if rows is None or isinstance(rows, slice):
            return np.arange(*(rows or slice(None)).indices(len(self)), dtype=np.int32)
        return _take_rows(np.arange(len(self), dtype=np.int32), rows)

    def take(self, rows: Any) -> "Cases":
        """Selects rows, with their targets and weights.

        Args:
            rows: An index array or a slice.

        Returns:
            The selected examples. Streamed rows are read into memory.
        """
        targets, weights = jax.tree.map(lambda array: _take_rows(array, rows), (self.targets, self.weights))
        inputs, row_indices = get_dense_rows(self.inputs, rows), self._get_row_indices(rows)
        return dataclasses.replace(self, inputs=inputs, targets=targets, weights=weights, row_indices=row_indices)

    def append_transform(self, transform: Transform) -> "Cases":
        """Adds a transform without evaluating it.

        Args:
            transform: A row-wise function, applied after the existing transforms.

        Returns:
            A copy that references the same arrays.
        """
        return dataclasses.replace(self, transforms=(*self.transforms, as_pytree(transform)))


type Data = Cases | ArrayLike


def has_target(targets: Array) -> Bool[Array, "rows"]:
    """Whether each row has a class index or real targets."""
    return targets != UNLABELLED if targets.ndim == 1 else ~jnp.isnan(targets).any(1)


def require_classes(labels: Any, count: int) -> None:
    """Rejects labels that `one_hot` would map to all zeros. Traced labels are not checked."""
    if labels is not None and not is_traced(labels) and not np.isin(labels, np.arange(UNLABELLED, count)).all():
        raise InputError(f"labels must be class indices from 0 to {count - 1}, or -1 for none")


def require_weights(weights: ArrayLike | None) -> None:
    """Rejects row weights that do not define a distribution over the rows. Traced weights are not checked."""
    if weights is None or is_traced(weights):
        return
    with np.errstate(over="ignore", invalid="ignore"):
        values = np.asarray(weights, np.float32)
        total = values.sum()
    if values.ndim != 1:
        raise InputError(f"weights must be a vector with an entry for each row, not of shape {values.shape}")
    for index in np.flatnonzero(~np.isfinite(values) | (values < 0))[:1]:
        raise InputError(f"weights must be finite and non-negative, but weights[{index}] is {values[index]}")
    if not np.finfo(np.float32).tiny * len(values) <= total < np.inf:
        raise InputError(f"weights must have a positive, finite sum in float32, not {total}")


def _is_in_host_memory(array: Any) -> bool:
    return isinstance(array, jax.Array) and array.is_fully_addressable and next(iter(array.devices())).platform == "cpu"


def has_concrete_nan(array: Any) -> bool:
    """Whether a dense, sparse or streamed array has a NaN. A traced array counts as having none."""
    values = array.data if hasattr(array, "toarray") else array
    if is_traced(values) or not values.size or not jnp.issubdtype(values.dtype, jnp.floating):
        return False
    if isinstance(values, jax.Array) and not _is_in_host_memory(values):
        with jax.ensure_compile_time_eval():
            return bool(jnp.isnan(values).any())
    return bool(np.isnan(np.asarray(values).min()))


def _take_rows(array: Any, rows: Any) -> Any:
    if not is_traced((array, rows)) and _is_in_host_memory(array):
        array = np.asarray(array)  # a view, which is indexed without compiling anything
    if isinstance(rows, jax.Array):
        array, rows = (jnp.asarray(array), rows) if is_traced(rows) else (array, np.asarray(rows))
    taken = array[rows].toarray() if hasattr(array, "toarray") else array[rows]
    return np.asarray(taken) if isinstance(taken, np.ndarray) else taken


def get_dense_rows(inputs: Any, rows: Any) -> Any:
    """Rows of a dense, sparse or streamed matrix, in a dtype that JAX accepts."""
    taken = _take_rows(inputs, rows)
    return taken.astype(get_device_dtype(taken.dtype), copy=False) if isinstance(taken, np.ndarray) else taken


def as_cases(data: Data) -> Cases:
    """Wraps a matrix in `Cases`, and validates shapes and weights."""
    examples = data if isinstance(data, Cases) else Cases(data if hasattr(data, "dtype") else np.asarray(data))
    if examples.inputs.ndim != 2 or len(examples) == 0:
        raise InputError(f"data must be a matrix with one row per example, not of shape {examples.inputs.shape}")
    for name, column in (("targets", examples.targets), ("weights", examples.weights)):
        if column is not None and len(column) != len(examples):
            raise InputError(f"there are {len(examples)} rows but {len(column)} {name}")
    require_weights(examples.weights)
    return examples
