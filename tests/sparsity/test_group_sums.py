import re

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import make_random_machine

import hsrbm_jax as hs
from hsrbm_jax.sparsity.group_sums import sum_fixed_point


@pytest.mark.parametrize("group_count", [1, 7, 300])
def test_fixed_point_sums_match_float64_in_any_order(group_count):
    rng = np.random.default_rng(group_count)
    groups = rng.integers(group_count, size=300)
    values = (rng.random((300, 4)) ** 8 * np.array([0, 1e-20, 1, 1e20])).astype(np.float32)
    expected = np.zeros((300, 4))
    np.add.at(expected, groups, values)
    result, order = jax.jit(sum_fixed_point)(values, groups), rng.permutation(300)
    assert_allclose(result, expected, rtol=2e-6, atol=1e-36)
    assert_array_equal(jax.jit(sum_fixed_point)(values[order], groups[order]), result)


@pytest.mark.parametrize("penalty", [hs.GroupNorm(), hs.MixedNorm()], ids=["group", "mixed"])
def test_training_has_no_float_scatter_add_on_cuda(penalty):
    model, stage = make_random_machine(6, 5), hs.Stage(penalty, 0.1, grouping=hs.FixedGroups(2), epochs=1)
    train = jax.jit(lambda rows: hs.fit(jax.random.key(0), model, rows, stage).model.weights)

    def find_float_scatter_adds(platform):
        module = jax.export.export(train, platforms=[platform])(np.eye(6, dtype=np.float32)).mlir_module()
        return re.findall(r"stablehlo\.scatter.*\n.*\n.*stablehlo\.add .*tensor<f32>", module)

    assert find_float_scatter_adds("cpu")
    assert not find_float_scatter_adds("cuda")
