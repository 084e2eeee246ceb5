"""The verdicts on independence from the starting width, from trials with known final widths."""

import numpy as np
import pytest

from hsrbm_jax.reproductions import findings, pruning
from hsrbm_jax.reproductions.start_width import judge_independence
from hsrbm_jax.reproductions.study import Study, Trial
from hsrbm_jax.runs.config import Config


def run_known_trial(study, method, seed_count, with_probes):
    """MDT keeps a quarter of the units, and the adaptive method about 40."""
    (config := Config(**method.settings)).check()
    assert (config.prune == "mdt") != config.adapt_width
    width = 40 + config.hidden[0] // 400 if config.adapt_width else config.hidden[0] // 4
    return Trial(None, None, {seed: {"hidden": width + seed, "test_error": 2.0} for seed in range(seed_count)}, {})


def test_structure_has_a_verdict_for_each_method(tmp_path, monkeypatch):
    monkeypatch.setattr(Study, "run_trial", run_known_trial)
    monkeypatch.setattr(pruning, "_compare_layer_sizes", lambda _: findings.Findings("", [], [], {}))
    result = pruning.structure(Study(tmp_path))
    assert [row["final_width"] for row in result.table] == [26, 101, 401, 41, 42, 45]
    verdicts = {claim.claim.partition(":")[0]: claim.verdict for claim in result.claims}
    assert verdicts == {"MDT": findings.FAILS, "adaptive width": findings.HOLDS}
    assert result.claims[1].difference == pytest.approx(1.5 - np.mean([44 / 40, 45 / 41, 46 / 42]))


def test_one_common_seed_gives_no_verdict():
    assert judge_independence("MDT", [{0: 10, 1: 10}, {1: 90, 2: 90}]).verdict == findings.UNDECIDED
