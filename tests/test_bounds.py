"""Arguments outside their range are rejected with a message that names them."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import make_random_machine

import hsrbm_jax as hs
from hsrbm_jax.models.encoder import Encoder

KEY = jax.random.key(0)
ROWS = np.eye(6, dtype=np.float32)
LABELS = np.arange(6) % 3
EXAMPLES = hs.Cases(ROWS, LABELS)
MODEL = make_random_machine(6, 4)
LABELLED_MODEL = make_random_machine(6, 4, ("categorical", 3, 3), has_labels=True)
CATEGORICAL_MODEL = make_random_machine(("categorical", 6, 3), 4)
NETWORK = hs.unroll(MODEL, 3)


def fit_stage(*arguments, **options):
    return hs.fit(KEY, MODEL, ROWS, hs.Stage(*arguments, **options))


def finetune_with(**settings):
    return hs.finetune(KEY, NETWORK, EXAMPLES, hs.FineTuning(**settings))


def prune_with(**settings):
    return hs.prune(KEY, MODEL, EXAMPLES, hs.Pruning(**settings))


def pretrain_with(**settings):
    return hs.pretrain(KEY, ROWS, [hs.LayerPlan(**{"size": 4, "recipe": hs.Stage(), **settings})])


# The argument's name, a call that takes its value, and values to reject.
INVALID_ARGUMENTS = [
    ("target", lambda x: fit_stage(hs.CrossEntropy(x), 1.0), [2.0, 0.0, 1.0, np.nan, jnp.float32(2), "0.1"]),
    ("target", lambda x: fit_stage(hs.SquaredError(x)), [-0.1]),
    ("target", lambda x: fit_stage((hs.Combined(((1.0, hs.RunningCrossEntropy(x)),)),)), [1.5]),
    ("target", lambda x: jax.jit(lambda key: fit_stage(hs.CrossEntropy(x)))(KEY), [2.0]),
    ("order", lambda x: fit_stage(hs.MixedNorm(x)), [0.5, np.inf]),
    ("probes", lambda x: fit_stage(hs.CosinePenalty(x)), [0, 2.5]),
    ("terms", lambda x: fit_stage(hs.Combined(x)), [()]),
    ("penalty", fit_stage, [(None, hs.GroupNorm())]),
    ("weight", lambda x: fit_stage(hs.GroupNorm(), x), [-1.0, np.inf, hs.CD()]),
    ("weight", lambda x: fit_stage(hs.Combined(((x, hs.GroupNorm()),))), [-1.0]),
    ("weight", lambda x: hs.with_cosine_penalty((hs.Stage(),), x), [-1.0]),
    ("epochs", lambda x: hs.fit(KEY, MODEL, ROWS, (hs.Stage(), hs.Stage(epochs=x))), [-1, 1.5, 10**12]),
    ("regroup_every", lambda x: fit_stage(regroup_every=x), [0]),
    ("threshold", lambda x: fit_stage(grouping=hs.RandomGroups(hs.SimilarityGroups(x))), [1.5, -1.5]),
    ("threshold", lambda x: hs.SimilarityGroups(x, quantile=True)(KEY, ROWS), [-0.5, 50.0]),
    ("size", lambda x: hs.FixedGroups(x)(KEY, ROWS), [0]),
    ("groups", lambda x: hs.fit(KEY, MODEL, ROWS, hs.Stage(), groups=(np.array(x),)), [[0, 1, 2, 4], [0, 1]]),
    ("groups", lambda x: hs.count_groups(np.array(x)), [[0, 2]]),
    ("learning_rate", lambda x: fit_stage(optimizer=hs.Optimizer(x)), [-0.1, np.nan]),
    ("learning_rate", lambda x: finetune_with(optimizer=hs.Optimizer(x)), [-0.1]),
    ("weight_decay", lambda x: fit_stage(optimizer=hs.Optimizer(weight_decay=x)), [-0.1]),
    ("l1_decay", lambda x: fit_stage(optimizer=hs.Optimizer(l1_decay=x)), [-0.1]),
    ("options['b1']", lambda x: fit_stage(optimizer=hs.Optimizer(options={"b1": x})), [1.0]),
    ("steps", lambda x: fit_stage(sampler=hs.CD(x)), [0]),
    ("steps", lambda x: fit_stage(sampler=hs.ParallelTempering(x)), [0]),
    ("chains", lambda x: fit_stage(sampler=hs.PCD(chains=x)), [0]),
    ("replicas", lambda x: fit_stage(sampler=hs.TrajectoryTempering(replicas=x)), [1]),
    ("batch_size", lambda x: hs.fit(KEY, MODEL, ROWS, hs.Stage(), x), [0]),
    ("batch_size", lambda x: hs.finetune(KEY, NETWORK, EXAMPLES, hs.FineTuning(), x), [-1]),
    ("snapshots", lambda x: hs.fit(KEY, MODEL, ROWS, hs.Stage(), snapshots=x), [-1]),
    ("mean_field_rounds", lambda x: hs.fit(KEY, MODEL, ROWS, hs.Stage(), mean_field_rounds=x), [-1]),
    ("share", lambda x: hs.hybrid_stages(hs.Stage(), 0.1, hs.FixedGroups(), x), [0.0, 50]),
    ("group_weight", lambda x: hs.hybrid_recipe(group_weight=x), [-1.0]),
    ("penalty_weight", lambda x: hs.hybrid_recipe(penalty_weight=x), [-1.0]),
    ("dropout", lambda x: finetune_with(dropout=x), [1.0, -0.1]),
    ("input_dropout", lambda x: finetune_with(input_dropout=x), [1.0]),
    ("dropconnect", lambda x: finetune_with(dropconnect=x), [1.0]),
    ("input_noise", lambda x: finetune_with(input_noise=x), [-1.0]),
    ("adversarial", lambda x: finetune_with(adversarial=x), [-1.0]),
    ("consistency", lambda x: finetune_with(consistency=x), [-1.0]),
    ("patience", lambda x: finetune_with(patience=x), [0]),
    ("epochs", lambda x: finetune_with(epochs=x), [-1]),
    ("keep", lambda x: prune_with(keep=x), [0, 2.5, np.nan]),
    ("tolerance", lambda x: prune_with(tolerance=x), [-0.1]),
    ("gamma", lambda x: prune_with(gamma=x), [-0.1]),
    ("curve_cases", lambda x: prune_with(curve_cases=x), [0]),
    ("layer", lambda x: hs.prune(KEY, MODEL, EXAMPLES, hs.Pruning(), x), [-1, 1]),
    ("layer", lambda x: Encoder((MODEL,), x)(ROWS), [-1, 1]),
    ("layer", lambda x: Encoder(NETWORK, x)(ROWS), [1]),
    ("neighbours", lambda x: hs.laplacian_scores(ROWS, x), [0, 6]),
    ("size", lambda x: pretrain_with(size=x), [0]),
    ("bias", lambda x: pretrain_with(bias=x), [np.nan]),
    ("weight_scale", lambda x: pretrain_with(weight_scale=x), [-1.0]),
    ("layers", lambda x: hs.pretrain(KEY, ROWS, x), [[]]),
    ("classes", lambda x: hs.attach_labels(MODEL, x), [0]),
    ("hidden", lambda x: hs.init_rbm(KEY, ROWS, x), [0]),
    ("visible", lambda x: hs.init_rbm(KEY, ROWS, 4, hs.make_units("bernoulli", x), match_visible=False), [5]),
    ("categories", lambda x: hs.init_rbm(KEY, ROWS, 4, x), ["categorical", hs.Categorical(np.zeros(6), 0)]),
    ("categories", lambda x: hs.make_units("categorical", 6, x), [0, 4, -2]),
    ("unit type", lambda x: hs.make_units(x, 6), ["binary"]),
    ("variance", lambda x: hs.gaussian(np.zeros(2), x), [0.0, np.array([1.0, -1.0])]),
    ("outputs", lambda x: hs.unroll(MODEL, x), [0]),
    ("outputs", lambda x: hs.init_network(KEY, 6, [], x), [0]),
    ("states", lambda x: hs.energy(MODEL, x), [(ROWS, ROWS[:, :4], ROWS)]),
    ("rounds", lambda x: hs.mean_field(MODEL, ROWS, rounds=x), [-1]),
    ("labels", lambda x: hs.mean_field(MODEL, ROWS, x), [LABELS]),
    ("labels", lambda x: hs.mean_field(LABELLED_MODEL, ROWS, x), [LABELS + 1, LABELS[:, None], LABELS / 2]),
    ("labels", lambda x: hs.sample(KEY, LABELLED_MODEL, 2, labels=x), [99, -1, 0.5, [0, 3], [0, 1, 2]]),
    ("count", lambda x: hs.sample(KEY, MODEL, x), [0]),
    ("steps", lambda x: hs.sample(KEY, MODEL, steps=x), [-1, 2**32]),
    ("steps", lambda x: hs.gibbs_chain(KEY, MODEL, ROWS, x), [-1]),
    ("replicas", lambda x: hs.sample(KEY, MODEL, sampler="pt", replicas=x), [1]),
    ("start", lambda x: hs.sample(KEY, MODEL, start=x), [ROWS[0], ROWS[:, :5]]),
    ("clamped", lambda x: hs.sample(KEY, MODEL, start=ROWS, clamped=x), [ROWS[:, :1], ROWS[:2], ROWS + np.inf]),
    ("clamped", lambda x: hs.sample(KEY, CATEGORICAL_MODEL, clamped=x), [[[1, np.nan, np.nan, 0, 0, 1]]]),
]


@pytest.mark.parametrize(("name", "call", "values"), INVALID_ARGUMENTS, ids=[entry[0] for entry in INVALID_ARGUMENTS])
def test_invalid_argument_is_rejected_by_name(name, call, values):
    for value in values:
        with pytest.raises(hs.InputError, match=rf"(?<![\w-]){re.escape(name)}(?!\w)") as raised:
            call(value)
        assert "\n" not in str(raised.value)


def test_messages_give_the_range_and_the_value():
    with pytest.raises(hs.InputError, match=re.escape("target must be in (0, 1), not 2.0")):
        fit_stage(hs.CrossEntropy(2.0), 1.0)
    with pytest.raises(hs.InputError, match="labels must be from 0 to 2, not 99"):
        hs.sample(KEY, (LABELLED_MODEL,), labels=99)


def test_traced_values_and_pytree_placeholders_are_not_checked():
    stage = hs.Stage(hs.CrossEntropy(0.2), grouping=hs.SimilarityGroups(0.5), epochs=1)
    in_axes, stages = jax.tree.map(lambda _: 0, stage), jax.tree.map(lambda leaf: np.full(2, leaf), stage)
    fit_stages = jax.vmap(lambda stage: hs.fit(KEY, MODEL, ROWS, stage).model, (in_axes,))
    assert jax.eval_shape(fit_stages, stages).weights[0].shape == (2, 6, 4)
