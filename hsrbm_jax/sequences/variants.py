"""Variants of a wild type by name, such as H24A or H24A:K30R, and their scores."""

import dataclasses
import functools
import re
from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Float, Int

from hsrbm_jax.batching import map_rows_to_host
from hsrbm_jax.cases import Cases
from hsrbm_jax.errors import InputError
from hsrbm_jax.models.machine import Machine
from hsrbm_jax.numerics import with_full_precision
from hsrbm_jax.sequences.scores import compute_mutation_scores

GAP = "-"
_SUBSTITUTION = re.compile(r"([A-Z])(\d{1,9})([A-Z*-])")
_SEPARATOR = re.compile(r"[:;,/+\s]+")

type Backgrounds = Int[np.ndarray, "backgrounds sites"]


@dataclasses.dataclass(frozen=True)
class WildType:
    """An aligned sequence.

    Attributes:
        codes: The index of each site's symbol in `symbols`.
        residue_numbers: The number of each site's residue, or None for a gap.
        residues: Every residue by its number, including those of insert states.
        symbols: The alphabet.
    """

    codes: Int[np.ndarray, "sites"]
    residue_numbers: Sequence[int | None]
    residues: Mapping[int, str]
    symbols: Sequence[str]

    @functools.cached_property
    def site_indices(self) -> dict[int, int]:
        """The site of each aligned residue, by its number."""
        return {number: site for site, number in enumerate(self.residue_numbers) if number is not None}

    def apply_variant(self, name: str) -> Int[np.ndarray, "sites"] | None:
        """The variant's symbol indices, or None if it changes an unaligned residue or to an unknown symbol."""
        codes, numbers, is_modelled = self.codes.copy(), set(), True
        for text in () if name.upper() == "WT" else _SEPARATOR.split(name.upper()):
            if not (match := _SUBSTITUTION.fullmatch(text)):
                raise InputError(f"the variant {name[:40]!r} must have the form H24A or H24A:K30R")
            original, number, replacement = match[1], int(match[2]), match[3]
            if number in numbers:
                raise InputError(f"the variant {name[:40]!r} changes residue {number} twice")
            numbers.add(number)
            if (actual := self.residues.get(number, "absent")) != original:
                raise InputError(
                    f"the variant {text} does not match residue {number} of the wild type, which is {actual}; "
                    "a header such as >name/24-286 sets the first residue's number"
                )
            if (site := self.site_indices.get(number)) is None or replacement not in self.symbols:
                is_modelled = False
            else:
                codes[site] = self.symbols.index(replacement)
        return codes if is_modelled else None


def scan_single_mutants(model: Machine, wild_type: WildType, backgrounds: Backgrounds) -> dict[str, float]:
    """The score of each substitution of an aligned residue by another residue."""
    scores, symbols = compute_mutation_scores(model, wild_type.codes, backgrounds).tolist(), wild_type.symbols
    return {
        f"{symbols[wild_type.codes[site]]}{number}{symbol}": score
        for number, site in wild_type.site_indices.items()
        for code, (symbol, score) in enumerate(zip(symbols, scores[site]))
        if symbol != GAP and code != wild_type.codes[site]
    }


@with_full_precision
def _compute_mean_log_ratios(
    model: Machine, reference: Int[Array, "sites"], backgrounds: Backgrounds, variants: Array
) -> Float[Array, "variants"]:
    """Compares each background with a variant's residues, and with those of `reference` at the same sites."""
    (visible, hidden), sites = model.layers, jnp.arange(len(reference))
    weights = model.weights[0].reshape(len(sites), -1, hidden.size)
    variant_codes, symbol_count = variants.astype(jnp.int32), weights.shape[1]
    changes = jax.nn.one_hot(variant_codes, symbol_count) - jax.nn.one_hot(reference[None], symbol_count)
    changes = changes.reshape(len(variants), -1)
    input_changes, is_changed = changes @ model.weights[0], (variant_codes != reference[None]).astype(weights.dtype)

    def score_background(background: Int[Array, "sites"]) -> Float[Array, "variants"]:
        current = weights[sites, background]
        inputs = current.sum(0, keepdims=True) + is_changed @ (weights[sites, reference] - current)
        return hidden.log_normalizer(inputs + input_changes) - hidden.log_normalizer(inputs)

    return changes @ visible.bias + jax.lax.map(score_background, backgrounds).mean(0)


def score_variants(
    model: Machine, wild_type: WildType, backgrounds: Backgrounds, names: Sequence[str]
) -> Float[np.ndarray, "variants"]:
    """The mean over `backgrounds` of log p(variant) − log p(wild type), or NaN where `apply_variant` gives None."""
    variants = list(map(wild_type.apply_variant, names))
    examples = Cases(np.array([wild_type.codes if variant is None else variant for variant in variants]))
    score_rows = Partial(_compute_mean_log_ratios, model, wild_type.codes, backgrounds)
    scores = map_rows_to_host(score_rows, examples, max(model.sizes))
    return np.where([variant is None for variant in variants], np.nan, scores)
