"""Sequence families: weights, clusters, contact and mutation scores, and sampling at a temperature."""

from hsrbm_jax.sequences.backgrounds import select_backgrounds
from hsrbm_jax.sequences.identity import cluster_sequences, compute_nearest_distances, compute_sequence_weights
from hsrbm_jax.sequences.penalty import SquaredL1
from hsrbm_jax.sequences.scores import (
    apply_zero_sum_gauge,
    compute_contact_scores,
    compute_effective_couplings,
    compute_mutation_scores,
    compute_pseudo_likelihoods,
)
from hsrbm_jax.sequences.temperature import apply_temperature

__all__ = [
    "SquaredL1",
    "apply_temperature",
    "apply_zero_sum_gauge",
    "cluster_sequences",
    "compute_contact_scores",
    "compute_effective_couplings",
    "compute_mutation_scores",
    "compute_nearest_distances",
    "compute_pseudo_likelihoods",
    "compute_sequence_weights",
    "select_backgrounds",
]
