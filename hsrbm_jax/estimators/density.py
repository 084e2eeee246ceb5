"""A density estimator, with the settings of `--preset=density`."""

from typing import Any, Self

import jax
import numpy as np
from sklearn.base import BaseEstimator, DensityMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from hsrbm_jax.data.dataset import Dataset, require_finite
from hsrbm_jax.estimators.base import choose_loop, draw_seed
from hsrbm_jax.estimators.parameters import build_config, check_extra_settings, translate_flags
from hsrbm_jax.evaluation.likelihood import log_likelihood
from hsrbm_jax.runs.inputs import prepare_inputs
from hsrbm_jax.runs.memory import put_splits_on_device
from hsrbm_jax.runs.pipeline import train_generative
from hsrbm_jax.runs.plans import build_training_plan
from hsrbm_jax.runs.presets import PRESETS
from hsrbm_jax.runs.resolution import resolve_config
from hsrbm_jax.runs.selection import compute_selection_metrics
from hsrbm_jax.sampling.generation import sample


class RBMDensity(DensityMixin, BaseEstimator):
    """Estimates the distribution of rows. A tenth of them is held out to select the L1 decay and the epochs.

    Mutually exclusive 0/1 columns are modelled as categorical.

    Args:
        n_components: The number of hidden units.
        settings: Flags of `hsrbm train` by name, which override the preset. `{"hidden": (100, 100),
            "up_down_epochs": 20}` gives a DBN, whose scores are lower bounds.
        verbose: Nonzero shows a progress bar.
        random_state: An integer seed, a `RandomState` or None.

    Attributes:
        model_: The `TrainedModel`, for the functional API and for `hsrbm_jax.save`.
        partition_: Its log Z. Every score has the uncertainty from `partition_.lower` to `partition_.upper`.
        selection_: The `selected_l1_decay` and the `selected_epochs`.
    """

    def __init__(
        self,
        n_components: int = 100,
        *,
        settings: dict[str, Any] | None = None,
        verbose: int = 0,
        random_state: Any = None,
    ) -> None:
        self.n_components, self.settings, self.verbose, self.random_state = (
            n_components,
            settings,
            verbose,
            random_state,
        )

    def _read_rows(self, X: Any, reset: bool) -> Dataset:
        dataset = Dataset(validate_data(self, X, reset=reset, dtype=(np.float64, np.float32, np.uint8, bool)))
        require_finite(dataset)
        return dataset

    def fit(self, X: Any, y: Any = None) -> Self:
        """Trains the candidates, and estimates log Z of the best.

        Args:
            X: A dense matrix with one row for each sample.
            y: Ignored.

        Returns:
            The estimator.

        Raises:
            ValueError: If a parameter or the data are invalid.
            DivergenceError: If training diverges.
        """
        dataset = self._read_rows(X, reset=True)
        with translate_flags({"hidden": "n_components"}):
            arguments = {"hidden": self.n_components, "seed": draw_seed(self.random_state)}
            config = build_config(PRESETS["density"] | arguments | check_extra_settings(self.settings))
            inputs = prepare_inputs(config, dataset)
            plan, splits = build_training_plan(resolve_config(config, inputs)), put_splits_on_device(inputs.splits)
            model, histories = train_generative(plan, splits, inputs.schema, choose_loop(self.verbose))
        self.model_, self.selection_, self._seed = model, compute_selection_metrics(histories), np.uint32(config.seed)
        states = model.quantize_examples(None, splits.validation or splits.train)
        key = jax.random.key(self._seed)
        self.partition_ = log_likelihood(key, model.stack, states, plan.likelihood_budget, model.base).partition
        return self

    def score_samples(self, X: Any) -> np.ndarray:
        """Computes each row's log-likelihood. For discrete units, a value is first rounded to the nearest state.

        Args:
            X: A dense matrix with the training data's columns.

        Returns:
            Log probabilities in nats, or log densities for Gaussian units.

        Raises:
            ValueError: If `X` is not finite, or has other columns or another scale than the training data.
        """
        check_is_fitted(self)
        states = self.model_.quantize_examples(None, self.model_.prepare_examples(self._read_rows(X, reset=False)))
        result = log_likelihood(jax.random.key(self._seed), self.model_.stack, states, partition=self.partition_)
        return np.asarray(result.per_case, np.float64)

    def score(self, X: Any, y: Any = None) -> float:
        """Computes the mean of `score_samples`.

        Args:
            X: A dense matrix with the training data's columns.
            y: Ignored.

        Returns:
            The mean log-likelihood in nats.
        """
        return float(self.score_samples(X).mean())

    def sample(self, n_samples: int = 1, random_state: Any = None) -> np.ndarray:
        """Draws rows from the model, each from its own chain.

        Args:
            n_samples: The number of rows.
            random_state: An integer seed, a `RandomState` or None.

        Returns:
            Rows with the columns and the scale of the training data.

        Raises:
            ValueError: If `n_samples` is not a positive integer.
        """
        check_is_fitted(self)
        key, model = jax.random.key(np.uint32(draw_seed(random_state))), self.model_
        samples = sample(key, model.stack, n_samples, sampler=model.sampler or "gibbs", base=model.base)
        return model.restore_inputs(samples.visible, key)
