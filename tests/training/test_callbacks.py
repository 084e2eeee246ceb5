"""`fit(callback=)`."""

import functools

import jax
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from oracles import make_random_machine

import hsrbm_jax as hs
from hsrbm_jax.runs.checkpoints import WatchedLoop

ROWS = np.random.default_rng(0).integers(0, 2, (50, 6)).astype(np.float32)
RECIPE = hs.Stage(sampler=hs.PCD(), epochs=2), hs.Stage(sampler=hs.PCD(), epochs=2)

run_fit = functools.partial(hs.fit, jax.random.key(0), make_random_machine(6, 4), ROWS, RECIPE, 20)


def test_callback_receives_every_epoch_and_does_not_change_the_result():
    reports, expected = [], run_fit()
    fitted = run_fit(callback=reports.append)
    jax.tree.map(functools.partial(assert_array_equal, strict=True), fitted, expected)
    assert [report[:3] for report in reports] == [(f"rbm stage {1 + epoch // 2}", epoch, 4) for epoch in range(4)]
    for name, values in expected.history.items():
        assert [report.metrics[name] for report in reports] == values.tolist()
    assert reports[-1].state is fitted.state


@pytest.mark.parametrize("last_epoch", [0, 1, 2], ids=["within a stage", "between stages", "in the last stage"])
def test_callback_stops_all_stages(last_epoch):
    reports = []
    run_fit(callback=reports.append)
    fitted = run_fit(callback=lambda report: report.epoch == last_epoch)
    assert len(fitted.history["diverged"]) == last_epoch + 1
    jax.tree.map(assert_array_equal, fitted.state, reports[last_epoch].state)


def test_callback_is_rejected_under_jit_and_with_a_loop():
    with pytest.raises(hs.InputError, match=r"callback .* under jit"):
        jax.jit(lambda: run_fit(callback=print))()
    with pytest.raises(hs.InputError, match="callback and loop"):
        run_fit(callback=print, loop=WatchedLoop())
