"""The zero-sum gauge, effective couplings, contact scores and mutation scores of an RBM on one-hot sites."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int

from hsrbm_jax.bounds import make_integer_bounds, require_bounds
from hsrbm_jax.cases import Cases, require_weights
from hsrbm_jax.errors import InputError
from hsrbm_jax.evaluation.validation import require_energy
from hsrbm_jax.models.machine import Machine, require_dense
from hsrbm_jax.models.missing import fill_missing
from hsrbm_jax.models.units import Categorical
from hsrbm_jax.numerics import with_full_precision
from hsrbm_jax.subsampling import STATISTICS_ROW_COUNT, subsample_rows
from hsrbm_jax.transforms import OneHot


def get_alignment_shape(model: Machine) -> tuple[int, int]:
    """The numbers of sites and symbols of a dense RBM with categorical visible units. Rejects other models."""
    visible = model.layers[0]
    if not isinstance(visible, Categorical):
        raise InputError(f"a model of sequences needs categorical visible units, not {type(visible).__name__}")
    if len(model.layers) != 2:
        raise InputError(f"a model of sequences must be an RBM, but this one has {len(model.layers)} layers")
    require_dense(model, "a model of sequences")
    require_energy(model)
    return visible.size // visible.categories, visible.categories


def _check_codes(model: Machine, sequences: ArrayLike, name: str, axis_count: int) -> Int[np.ndarray, "... sites"]:
    (site_count, symbol_count), codes = get_alignment_shape(model), np.asarray(sequences)
    if codes.ndim != axis_count or codes.shape[-1] != site_count or not codes.size:
        expected = f"(sequences, {site_count})" if axis_count == 2 else f"({site_count},)"
        raise InputError(f"{name} must have shape {expected}, not {codes.shape}")
    if codes.dtype.kind not in "iuf" or not np.isin(codes, np.arange(symbol_count)).all():
        raise InputError(f"{name} must hold symbol indices from 0 to {symbol_count - 1}")
    return codes.astype(np.int32)


def apply_zero_sum_gauge(model: Machine) -> Machine:
    """Shifts the visible biases and each hidden unit's weights to sum to zero over the symbols of each site.

    The hidden biases absorb the shift, so the distribution of the sequences does not change.

    Args:
        model: An RBM with categorical visible units.

    Returns:
        The equivalent RBM.

    Raises:
        InputError: If `model` is not such an RBM.
    """
    (visible, hidden), shape = model.layers, get_alignment_shape(model)
    weights, fields = model.weights[0].reshape(*shape, -1), visible.bias.reshape(shape)
    site_means = weights.mean(1, keepdims=True)
    visible = visible.with_bias((fields - fields.mean(1, keepdims=True)).ravel())
    hidden = hidden.with_bias(hidden.bias + site_means.sum((0, 1)))
    return model.with_parameters(((visible, hidden), ((weights - site_means).reshape(model.sizes),)))


@jax.jit
@with_full_precision
def _compute_mean_variances(model: Machine, examples: Cases) -> Float[Array, "units"]:
    """The mean over rows of Var(state_scale · h | v), which is the derivative of that mean in its input."""
    hidden, inputs = model.layers[1], model.compute_input_from_below(1, fill_missing(model, examples.values()))
    slopes = jax.jvp(lambda inputs: hidden.scale_states(hidden.mean(inputs)), (inputs,), (jnp.ones_like(inputs),))[1]
    return slopes.mean(0)


def _compute_coupling_factors(
    model: Machine, sequences: ArrayLike, weights: ArrayLike | None
) -> Float[np.ndarray, "sites symbols units"]:
    """The array F for which J_ij(a, b) = Σ_μ F[i, a, μ] F[j, b, μ], in the zero-sum gauge."""
    codes, shape = np.asarray(sequences), get_alignment_shape(model)
    _check_codes(model, np.nan_to_num(codes), "sequences", 2)
    require_weights(weights)
    weights = None if weights is None else np.asarray(weights, np.float32)
    if weights is not None and np.size(weights) != len(codes):
        raise InputError(f"there are {len(codes)} sequences but {np.size(weights)} weights")
    examples = subsample_rows(Cases(codes, weights=weights, transforms=(OneHot(shape[1]),)), STATISTICS_ROW_COUNT)
    deviations = np.sqrt(np.maximum(np.asarray(_compute_mean_variances(model, examples), float), 0))
    return np.asarray(apply_zero_sum_gauge(jax.device_get(model)).weights[0]).reshape(*shape, -1) * deviations


def compute_effective_couplings(
    model: Machine, sequences: ArrayLike, weights: ArrayLike | None = None
) -> Float[np.ndarray, "sites symbols sites symbols"]:
    """Computes the pairwise couplings J_ij(a, b) = Σ_μ w_iμ(a) w_jμ(b) ⟨Var(h_μ | v)⟩, in the zero-sum gauge.

    This is the second-order expansion of log p(v) about `sequences` (Tubiana, Cocco and Monasson 2019). It is exact
    for Gaussian hidden units.

    Args:
        model: An RBM with categorical visible units.
        sequences: Symbol indices, of shape (sequences, sites), with NaN if unknown. At most 10,000 rows are used.
        weights: The weight of each sequence, or None for equal weights.

    Returns:
        `couplings[i, a, j, b]`, which is zero for i = j.

    Raises:
        InputError: If `model` is not such an RBM, or `sequences` or `weights` does not match it.
    """
    factors = _compute_coupling_factors(model, sequences, weights)
    couplings, sites = np.tensordot(factors, factors, (2, 2)), np.arange(len(factors))
    couplings[sites, :, sites] = 0
    return couplings


def apply_average_product_correction(norms: Float[np.ndarray, "sites sites"]) -> Float[np.ndarray, "sites sites"]:
    """Subtracts (row mean) × (column mean) / (overall mean), with means over distinct sites (Dunn et al. 2008)."""
    is_pair = ~np.eye(len(norms), dtype=bool)
    totals = np.sum(norms, 1, where=is_pair)
    if not totals.any():
        return np.zeros_like(norms)
    return is_pair * (norms - np.outer(totals, totals) / totals.sum() * len(norms) / (len(norms) - 1))


def compute_site_frequencies(
    codes: ArrayLike, weights: ArrayLike | None, symbol_count: int
) -> Float[np.ndarray, "sites symbols"]:
    """The weighted frequency of each symbol at each site. An unknown residue counts for no symbol."""
    codes = np.asarray(codes)
    weights = np.ones(len(codes)) if weights is None else np.ravel(weights)
    return np.stack([weights @ (codes == symbol) for symbol in range(symbol_count)], 1) / weights.sum()


def score_coupling_factors(
    factors: Float[np.ndarray, "sites symbols rank"], frequencies: Float[np.ndarray, "sites symbols"]
) -> Float[np.ndarray, "sites sites"]:
    """The corrected norms of J_ij(a, b) = Σ_μ F[i, a, μ] F[j, b, μ]. Each symbol has the weight √frequency."""
    roots = np.sqrt(frequencies)[..., None]
    totals = roots.sum(1, keepdims=True)
    symbol_weights = roots / np.where(totals > 0, totals, 1)
    factors = (factors - (symbol_weights * factors).sum(1, keepdims=True)) * np.sqrt(symbol_weights)
    rows = factors.reshape(-1, factors.shape[2])
    squared_norms = [np.square(rows @ site.T).reshape(len(factors), -1).sum(1) for site in factors]
    return apply_average_product_correction(np.sqrt(squared_norms))


def compute_contact_scores(
    model: Machine, sequences: ArrayLike, weights: ArrayLike | None = None, gap_index: int | None = None
) -> Float[np.ndarray, "sites sites"]:
    """Scores each pair of sites by the Frobenius norm of its effective couplings, with the average product correction.

    The norm and its gauge weight each symbol by the square root of its frequency at the site, since the data hardly
    determine the couplings of rare symbols.

    Args:
        model: An RBM with categorical visible units.
        sequences: Symbol indices, as in `compute_effective_couplings`.
        weights: The weight of each sequence, or None for equal weights.
        gap_index: The index of the gap symbol, whose couplings are excluded, or None.

    Returns:
        A symmetric matrix with a zero diagonal. A higher score makes a contact more probable.

    Raises:
        InputError: If `model` is not such an RBM, or another argument does not match it.
    """
    factors = _compute_coupling_factors(model, sequences, weights)
    frequencies = compute_site_frequencies(sequences, weights, factors.shape[1])
    if gap_index is not None:
        require_bounds(make_integer_bounds(0, factors.shape[1] - 1), gap_index=gap_index)
        frequencies[:, gap_index] = 0
    return score_coupling_factors(factors, frequencies)


@jax.jit
@with_full_precision
def _score_substitutions(model: Machine, codes: Int[Array, "rows sites"]) -> Float[Array, "rows sites symbols"]:
    shape, hidden = get_alignment_shape(model), model.layers[1]
    weights, fields = model.weights[0].reshape(*shape, -1), model.layers[0].bias.reshape(shape)
    sites = jnp.arange(shape[0])

    def score_sequence(sequence: Int[Array, "sites"]) -> Float[Array, "sites symbols"]:
        current = weights[sites, sequence]
        inputs = (current.sum(0, keepdims=True) - current)[:, None] + weights
        log_masses = fields + hidden.log_normalizer(inputs.reshape(model.sizes)).reshape(shape)
        return log_masses - log_masses[sites, sequence][:, None]

    return jax.lax.map(score_sequence, codes)


def compute_mutation_scores(
    model: Machine, wild_type: ArrayLike, backgrounds: ArrayLike | None = None
) -> Float[np.ndarray, "sites symbols"]:
    """Computes log p(mutant) − log p(wild type) for every single substitution, or its mean over `backgrounds`.

    Args:
        model: An RBM with categorical visible units.
        wild_type: The symbol index of each site.
        backgrounds: Sequences that supply the sites other than the substituted one, such as those of
            `select_backgrounds`; None for the wild type alone.

    Returns:
        `scores[i, a]` for symbol a at site i, which is zero for the wild type's symbol. Higher is fitter.

    Raises:
        InputError: If `model` is not such an RBM, or `wild_type` or `backgrounds` does not match it.
    """
    codes = _check_codes(model, wild_type, "wild_type", 1)
    backgrounds = codes[None] if backgrounds is None else _check_codes(model, backgrounds, "backgrounds", 2)
    scores = np.asarray(_score_substitutions(model, backgrounds)).mean(0)
    return scores - np.take_along_axis(scores, codes[:, None], 1)


def compute_pseudo_likelihoods(model: Machine, sequences: ArrayLike) -> Float[np.ndarray, "sequences"]:
    """Computes the log pseudo-likelihood Σ_i log p(v_i | the other sites), which needs no partition function.

    Args:
        model: An RBM with categorical visible units.
        sequences: Symbol indices, of shape (sequences, sites).

    Returns:
        The value of each sequence, in nats.

    Raises:
        InputError: If `model` is not such an RBM, or `sequences` does not match it.
    """
    scores = np.asarray(_score_substitutions(model, _check_codes(model, sequences, "sequences", 2)))
    return -np.logaddexp.reduce(scores, axis=-1).sum(1)
