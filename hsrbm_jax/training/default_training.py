"""Training with the defaults of `hsrbm train`, from the data and a layer size alone."""

import dataclasses

from jaxtyping import PRNGKeyArray

from hsrbm_jax.bounds import POSITIVE_INTEGER, require_bounds
from hsrbm_jax.cases import Data, as_cases
from hsrbm_jax.models.machine import Machine
from hsrbm_jax.placement import put_on_device
from hsrbm_jax.random_bits import derive_subkey
from hsrbm_jax.sampling.conditional import ConditionalCD
from hsrbm_jax.sampling.generation import Samples, sample
from hsrbm_jax.sampling.restarts import RestartedPCD
from hsrbm_jax.sampling.samplers import CD, PCD
from hsrbm_jax.sparsity.grouping import SimilarityGroups
from hsrbm_jax.sparsity.penalties import CrossEntropy
from hsrbm_jax.subsampling import STATISTICS_ROW_COUNT, draw_statistics_sample
from hsrbm_jax.training.adaptive_width import NOMINAL_LAYER_SIZE, fit_adaptive_width
from hsrbm_jax.training.defaults import DataSummary, Defaults, Request, compute_defaults, needs_restarts
from hsrbm_jax.training.fit import Fitted, fit
from hsrbm_jax.training.initialization import fit_base_layers
from hsrbm_jax.training.optimizer import SCHEDULES
from hsrbm_jax.training.pretraining import LayerPlan
from hsrbm_jax.training.recipes import DEFAULT_OPTIMIZER, Stage, add_constraints, hybrid_stages, with_cosine_penalty
from hsrbm_jax.training.step import require_width


def build_layer_plan(hidden: int, defaults: Defaults) -> LayerPlan:
    """The plan of `--penalty=distinct` with these values."""
    optimizer = dataclasses.replace(
        DEFAULT_OPTIMIZER,
        learning_rate=defaults.learning_rate,
        options={"b1": defaults.momentum, **DEFAULT_OPTIMIZER.options},
        schedule=SCHEDULES[defaults.schedule],
        weight_decay=defaults.weight_decay,
        l1_decay=defaults.l1_decay or None,
    )
    sampler = {"cd": CD, "pcd": PCD, "rpcd": RestartedPCD, "ccd": ConditionalCD}[defaults.sampler](defaults.gibbs_steps)
    first = Stage(CrossEntropy(defaults.target), defaults.penalty_weight, optimizer, sampler, epochs=defaults.epochs)
    recipe = hybrid_stages(first, defaults.group_weight, SimilarityGroups(0.5, quantile=True))
    recipe = with_cosine_penalty(recipe, defaults.cosine_weight)
    if not (defaults.penalty_weight or defaults.group_weight or defaults.cosine_weight):
        recipe = (dataclasses.replace(first, penalty=None, weight=1.0),)
    recipe = add_constraints(recipe, defaults.collapse_weight or None, defaults.saturation_weight or None)
    return LayerPlan(hidden, recipe, defaults.hidden_units, defaults.hidden_bias, trials=defaults.hidden_trials)


def plan_layer(
    data: Data, hidden: int, visible: str = "bernoulli", hidden_units: str | None = None, *, adapt_width: bool = False
) -> LayerPlan:
    """Chooses the units, initial bias and recipe that `hsrbm train` uses for one layer. Only shapes are read.

    Args:
        data: A matrix with one row for each example, or `Cases`.
        hidden: The number of hidden units.
        visible: The name of the visible units' type.
        hidden_units: The name of the hidden units' type. By default, "binomial" for a dense layer with at least four
            Bernoulli inputs, two binomial inputs or one Gaussian input for each unit, and otherwise "bernoulli".
        adapt_width: Whether the plan is for `pretrain(adapt_width=True)`. Then no default depends on `hidden`.

    Returns:
        A plan for `pretrain`. Its `recipe` also suits `fit`.

    Raises:
        InputError: If `hidden` is not a positive integer, or `data` is not a matrix.
    """
    examples = as_cases(data)
    require_bounds(POSITIVE_INTEGER, hidden=hidden)
    summary = DataSummary(len(examples), examples.width, visible)
    request = Request(
        (NOMINAL_LAYER_SIZE if adapt_width else hidden,), hidden_units=hidden_units, adapt_width=adapt_width
    )
    return build_layer_plan(hidden, compute_defaults(summary, request))


def fit_rbm(
    key: PRNGKeyArray,
    data: Data,
    hidden: int,
    visible: str = "bernoulli",
    hidden_units: str | None = None,
    *,
    adapt_width: bool = False,
) -> Fitted:
    """Initialises and trains an RBM with the defaults of `hsrbm train`. It works under `jit` and `vmap`.

    Args:
        key: The random key.
        data: A matrix with one row for each example, or `Cases`, in the range of the visible units.
        hidden: The number of hidden units.
        visible: "bernoulli" for nearly binary values in [0, 1], "binomial" for grey ones, "gaussian" for standardised
            columns, or "spin".
        hidden_units: The name of the hidden units' type; see `plan_layer`.
        adapt_width: Whether `hidden` is only a starting width, as in `pretrain`. This excludes `jit` and `vmap`.

    Returns:
        The result of `fit`.

    Raises:
        InputError: If an argument is out of range, or `adapt_width` is set under `jit` or `vmap`.

    Examples:
        >>> import jax, numpy as np, hsrbm_jax as hs
        >>> hs.fit_rbm(jax.random.key(0), np.eye(4), 3).model.sizes
        (4, 3)
    """
    plan = plan_layer(data, hidden, visible, hidden_units, adapt_width=adapt_width)
    model = plan.init_rbm(derive_subkey(key, 0), data, visible)
    if adapt_width:
        examples = put_on_device(as_cases(data))
        return fit_adaptive_width(
            derive_subkey(key, 1), model, examples, plan.recipe, build_units=plan.build_initial_units
        )
    return fit(derive_subkey(key, 1), model, data, plan.recipe)


def sample_rbm(key: PRNGKeyArray, model: Machine, data: Data, count: int = 100) -> Samples:
    """Samples a model of `fit_rbm` with the defaults of `hsrbm sample`.

    Args:
        key: The random key.
        model: The trained RBM.
        data: Its training data. Chains start from independent units with the same means, never from a row.
        count: The number of samples.

    Returns:
        The result of `sample`, with the sampler that matches the training.

    Raises:
        InputError: If `count` is not a positive integer, or `data` is not a matrix of the model's width.
    """
    examples = as_cases(data)
    require_width(model, examples.width)
    base = fit_base_layers(key, (model,), draw_statistics_sample(examples, STATISTICS_ROW_COUNT))
    return sample(key, model, count, sampler="rpcd" if needs_restarts(examples.width) else "gibbs", base=base)
