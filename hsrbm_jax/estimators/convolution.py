"""The convolutional RBM as a transformer."""

from typing import Any, Self

import numpy as np

from hsrbm_jax.errors import InputError
from hsrbm_jax.estimators.base import draw_seed
from hsrbm_jax.estimators.deep import _DeepEstimator
from hsrbm_jax.estimators.parameters import build_config, check_extra_settings
from hsrbm_jax.runs.config import Config
from hsrbm_jax.runs.convolution_flags import BATCH_SIZE, FILTER_COUNT


class ConvolutionalRBM(_DeepEstimator):
    """A convolutional RBM, or a stack of them, that transforms images or signals to pooled feature maps.

    `X` is an array of shape (rows, height, width) or (rows, height, width, channels), or a matrix of flattened images.
    Given such an array, `transform` also accepts images of another size than `fit` did.

    Args:
        hidden: The number of filters, or one number for each layer. Layers without a `filter_size` are dense.
        filter_size: The side of a filter, or one for each convolutional layer.
        pool_size: The side of each convolutional layer's pooling blocks. By default 2.
        image_shape: The shape of a matrix's rows: (height, width), (height, width, channels), or for signals (length,)
            or (1, length, channels). By default a matrix holds square grey images.
        penalty: The sparsity penalty, as for `hsrbm train --penalty`.
        epochs: The epochs of each layer. None derives them from the data.
        learning_rate: The first layer's peak learning rate. None derives it from the data.
        batch_size: The rows in each update.
        settings: Other flags of `hsrbm train` by name, such as `{"whiten": False}`.
        verbose: Nonzero shows progress bars.
        random_state: An integer seed, a `RandomState` or None.
        adapt_width: Whether to shrink or grow each layer from its width in `hidden`, to those of `model_.hidden`.
        warm_start: Whether `fit` continues `model_`, with its widths and scaling.

    Attributes:
        model_: The `TrainedModel`, for the functional API and for `hsrbm_jax.save`.
    """

    def __init__(
        self,
        hidden: int | tuple[int, ...] = FILTER_COUNT,
        filter_size: int | tuple[int, ...] = 5,
        *,
        pool_size: int | tuple[int, ...] = (),
        image_shape: tuple[int, ...] = (),
        penalty: str = "distinct",
        epochs: int | None = None,
        learning_rate: float | None = None,
        batch_size: int = BATCH_SIZE,
        settings: dict[str, Any] | None = None,
        verbose: int = 0,
        random_state: Any = None,
        adapt_width: bool = False,
        warm_start: bool = False,
    ) -> None:
        self.hidden, self.filter_size, self.pool_size = hidden, filter_size, pool_size  # type: ignore[assignment]
        self.image_shape, self.penalty, self.epochs, self.learning_rate = image_shape, penalty, epochs, learning_rate
        self.batch_size, self.settings, self.verbose, self.random_state = batch_size, settings, verbose, random_state
        self.adapt_width, self.warm_start = adapt_width, warm_start

    def _build_config(self, row_count: int) -> Config:
        arguments = {name: value for name, value in self.get_params().items() if name in Config.__dataclass_fields__}
        config = build_config(arguments | {"seed": draw_seed(self.random_state)} | check_extra_settings(self.settings))
        if not config.filter_size:
            raise InputError("--filter_size needs at least one layer")
        return config

    def fit(self, X: Any, y: Any = None) -> Self:
        """Trains the layers from the bottom up.

        Args:
            X: The images or signals.
            y: Ignored.

        Returns:
            The estimator.

        Raises:
            ValueError: If a parameter or the data are invalid.
            DivergenceError: If training diverges.
        """
        return self._fit_model(self._validate_training_data(X, np.zeros(np.shape(X)[:1]))[0], None)
