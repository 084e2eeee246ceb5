"""Weights, clusters and splits, against the full matrix of distances."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse.csgraph import connected_components

import hsrbm_jax as hs
from hsrbm_jax import sequences
from hsrbm_jax.data.dataset import Dataset
from hsrbm_jax.runs.config import Config
from hsrbm_jax.runs.inputs import prepare_inputs


def make_family(mutation_rate):
    """150 descendants of 30 ancestors. The 70 sites span three words of the packed form."""
    generator = np.random.default_rng(0)
    codes = generator.integers(21, size=(30, 70))[generator.integers(30, size=150)]
    codes = np.where(generator.random(codes.shape) < mutation_rate, generator.integers(21, size=codes.shape), codes)
    return np.array(list("-ACDEFGHIKLMNPQRSTVWY"))[codes]


FAMILY = make_family(0.14)


def compute_distances(first, second):
    return (first[:, None] != second[None]).sum(-1)


def split_alignment(rows, **settings):
    dataset = Dataset(rows, row_names=np.arange(len(rows)).astype(str))
    inputs = prepare_inputs(Config(**settings), dataset)
    return inputs.datasets["training"], inputs.datasets["validation"], inputs.notes


def test_blocks_give_the_results_of_the_full_distance_matrix(monkeypatch):
    monkeypatch.setattr("hsrbm_jax.sequences.identity._BLOCK_PAIRS", 150 * 32)
    distances = compute_distances(FAMILY, FAMILY)
    is_similar = distances <= 14
    assert (distances == 14).any()  # exactly 80% is similar
    assert_allclose(sequences.compute_sequence_weights(FAMILY), 1 / is_similar.sum(1), rtol=1e-6)
    clusters = sequences.cluster_sequences(FAMILY)
    assert_array_equal(clusters, connected_components(is_similar)[1])
    assert ((clusters[:, None] == clusters[None]) & ~is_similar).any()  # joined only through a third sequence
    assert_array_equal(sequences.compute_nearest_distances(FAMILY[:50], FAMILY[50:]), distances[:50, 50:].min(1))


@pytest.mark.parametrize("validation_size", [1, 0.2, 37])
def test_similar_sequences_stay_on_one_side_and_the_stored_size_repeats_the_split(validation_size):
    rows = make_family(0.02)
    train, validation, _ = split_alignment(rows, validation_size=validation_size)
    assert compute_distances(validation.inputs, train.inputs).min() > 14
    assert len(train) + len(validation) == 150
    assert len(validation) == pytest.approx(30 if validation_size < 1 else validation_size, abs=2)
    assert_allclose(train.weights, 1 / (compute_distances(train.inputs, train.inputs) <= 14).sum(1), rtol=1e-6)
    assert_array_equal(split_alignment(rows, validation_size=len(validation))[1].row_names, validation.row_names)


def test_one_cluster_is_split_at_a_higher_identity_and_zero_disables_the_comparison():
    rows = np.where(np.arange(70)[None] < 10, make_family(0.0), "A")
    train, validation, notes = split_alignment(rows, validation_size=30)
    assert compute_distances(validation.inputs, train.inputs).min() > 7
    assert any("90% identity" in note for note in notes)
    train, validation, _ = split_alignment(rows, validation_size=30, sequence_identity=0.0)
    assert train.weights is None
    assert compute_distances(validation.inputs, train.inputs).min() == 0


def test_only_rare_unknown_residues_are_replaced_by_the_consensus():
    rows = FAMILY.copy()
    rows[20:, 3], rows[0, 3] = "W", ""
    assert prepare_inputs(Config(), Dataset(rows, row_names=rows[:, 0])).splits.train.inputs[0, 3] == 19
    rows[:20, 3] = ""
    assert np.isnan(prepare_inputs(Config(), Dataset(rows, row_names=rows[:, 0])).splits.train.inputs[:20, 3]).all()


def test_invalid_arguments_are_rejected():
    with pytest.raises(hs.InputError, match="identity must be in"):
        sequences.compute_sequence_weights(FAMILY, 80)
    with pytest.raises(hs.InputError, match="must be a matrix"):
        sequences.cluster_sequences(["ACD", "ACE"])
    with pytest.raises(hs.InputError, match="needs an alignment"):
        prepare_inputs(Config(sequence_identity=0.8), Dataset(np.eye(4)))
