import json
from pathlib import Path

import pytest

from hsrbm_jax.reporting.console import format_summary
from hsrbm_jax.runs.sample_diagnostics import METRIC_NAMES

FORMAT_1_METRICS = json.loads((Path(__file__).parents[1] / "stored/format_1/finished/spin/metrics.json").read_text())


def test_summary_shows_unit_diagnostics_only_if_the_run_has_them(tmp_path):
    assert format_summary(tmp_path, FORMAT_1_METRICS).splitlines()[0].endswith("always on")
    summary = format_summary(tmp_path, FORMAT_1_METRICS | {"idle_units": [2], "duplicate_units": [1]})
    assert summary.splitlines()[0].endswith("always on, 2 idle, 1 duplicate")


@pytest.mark.parametrize(
    ("values", "expected"),
    [((0.25, None, None, 0.5), "mean error 0.250, adversarial accuracy 0.500"), ((None,) * 4, "the chains diverged")],
)
def test_summary_omits_undefined_sample_metrics(tmp_path, values, expected):
    metrics = FORMAT_1_METRICS | dict(zip(METRIC_NAMES, values)) | {"sample_reference_split": "test"}
    assert f"samples against test rows: {expected}" in format_summary(tmp_path, metrics).splitlines()


def test_summary_shows_the_starting_width_of_an_adapted_layer(tmp_path):
    assert format_summary(tmp_path, FORMAT_1_METRICS | {"initial_hidden": [200]}).startswith(
        "layer 1: 3 units (from 200)"
    )
