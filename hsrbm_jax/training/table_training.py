"""Training on a table with the defaults of `hsrbm train`."""

from jaxtyping import ArrayLike, PRNGKeyArray

from hsrbm_jax.cases import as_cases
from hsrbm_jax.models.column_encoding import ColumnEncoding
from hsrbm_jax.random_bits import derive_subkey
from hsrbm_jax.training.default_training import plan_layer
from hsrbm_jax.training.fit import Fitted, fit
from hsrbm_jax.training.table_defaults import compute_table_layer_size


def fit_table(key: PRNGKeyArray, rows: ArrayLike, encoding: ColumnEncoding, hidden: int | None = None) -> Fitted:
    """Initialises and trains an RBM on a table, with the defaults of `hsrbm train`. It works under `jit` and `vmap`.

    Args:
        key: The random key.
        rows: A matrix of numbers and category indices, with NaN for missing cells.
        encoding: The result of `fit_column_encoding`.
        hidden: The number of hidden units. By default it follows from the table's size.

    Returns:
        The result of `fit`. Its `model` suits `impute` and `score_outliers`, with the same `encoding`. Sample it with
        `sample(sampler="rpcd", base=(encoding.build_units(), model.layers[1]))`.

    Raises:
        InputError: If `rows` is not a matrix with the columns of `encoding`, or `hidden` is not a positive integer.
    """
    examples = as_cases(rows).append_transform(encoding)
    size = compute_table_layer_size(len(examples), examples.width) if hidden is None else hidden
    plan = plan_layer(examples, size, "mixed")
    model = plan.init_rbm(derive_subkey(key, 0), examples, encoding.build_units())
    return fit(derive_subkey(key, 1), model, examples, plan.recipe)
