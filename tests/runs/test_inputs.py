import numpy as np

import hsrbm_jax as hs
from hsrbm_jax.data.dataset import Dataset
from hsrbm_jax.runs import inputs
from hsrbm_jax.runs.config import Config

TABLE = np.column_stack([np.random.default_rng(0).normal(size=(40, 4)), np.arange(40) % 2])


def test_held_out_rows_do_not_affect_the_unit_type_or_the_scaling():
    bits, labels = np.random.default_rng(0).integers(2, size=(40, 4)).astype(float), np.arange(40) % 2
    config = Config(validation_size=4)
    expected = inputs.prepare_inputs(config, Dataset(bits, labels))
    indices = inputs.prepare_inputs(config, Dataset(np.arange(40)[:, None], labels)).datasets
    for name in ("validation", "test"):
        changed = bits.copy()
        changed[indices[name].inputs[0, 0], 0] = 5
        result = inputs.prepare_inputs(config, Dataset(changed, labels))
        assert (result.visible, result.schema) == ("bernoulli", expected.schema)
        np.testing.assert_equal(hs.to_numpy(result.preprocessing), hs.to_numpy(expected.preprocessing))


def test_labelled_rows_are_held_out_if_the_test_split_has_no_labels():
    dataset = Dataset(TABLE[8:, :4], TABLE[8:, 4], test=Dataset(TABLE[:8, :4]))
    splits = inputs.prepare_inputs(Config(test_size=4), dataset).splits
    assert (len(splits.train), sorted(splits.test.targets)) == (28, [0, 0, 1, 1])
