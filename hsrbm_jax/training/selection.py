"""Selects the L1 decay and the length of training by the validation likelihood."""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

from jaxtyping import PRNGKeyArray

from hsrbm_jax.bounds import POSITIVE, POSITIVE_INTEGER, require_bounds
from hsrbm_jax.cases import Data
from hsrbm_jax.dispatch import is_eager
from hsrbm_jax.errors import DivergenceError, InputError
from hsrbm_jax.evaluation.likelihood import log_likelihood
from hsrbm_jax.evaluation.partition import Annealing
from hsrbm_jax.models.machine import Machine
from hsrbm_jax.models.stack import Stack

_DECAY_FACTOR = 2.5
_MAX_DECAY_STEPS = 3
_EPOCH_FACTORS = (1, 3, 9)
_CANDIDATE_BUDGET = Annealing(steps=4000, most_steps=4000, prefers_exact=True)
_PRIOR_RATE = 100.0
_MAX_INITIAL_DECAY = 0.05


@dataclasses.dataclass(frozen=True)
class Candidate:
    """A setting, and the interval of its validation log-likelihood."""

    l1_decay: float
    epochs: int
    lower: float
    upper: float

    @property
    def score(self) -> float:
        """The interval's midpoint. Forward AIS alone would favour the models in which it misses a mode."""
        midpoint = (self.lower + self.upper) / 2
        return midpoint if math.isfinite(midpoint) else -math.inf


class Selection(NamedTuple):
    """The result of `select_regularization`.

    Attributes:
        model: The model of the best candidate.
        best: That candidate, with its `l1_decay`, its `epochs`, and the `lower` and `upper` end of its interval.
        candidates: Every candidate, in the order of training.
    """

    model: Machine | Stack
    best: Candidate
    candidates: tuple[Candidate, ...]


def compute_initial_decay(row_count: int) -> float:
    """The L1 decay at which the search starts. A fixed Laplace prior makes it inversely proportional to the rows."""
    return float(f"{min(_PRIOR_RATE / row_count, _MAX_INITIAL_DECAY):.2g}")


def select_regularization(
    key: PRNGKeyArray,
    train: Callable[[float, int], Machine | Stack],
    validation: Data,
    l1_decay: float,
    epochs: int,
    budget: Annealing = _CANDIDATE_BUDGET,
) -> Selection:
    """Searches for the L1 decay and the epochs that maximise the validation likelihood. It cannot be traced.

    The decay moves by factors of 2.5, at most three times either way, while the midpoint of the likelihood's interval
    improves. Then the epochs are tripled, at most twice, while that improves it. Each candidate completes its own
    schedule, since a model that is stopped at a high learning rate has the wrong weights of its modes.

    Args:
        key: The random key of AIS, which all candidates share.
        train: Trains and returns an RBM, a DBM or a DBN, given an L1 decay and a number of epochs.
        validation: A matrix or `Cases` of visible states that `train` does not use.
        l1_decay: The first candidate's decay.
        epochs: The first candidate's epochs, and the minimum.
        budget: The AIS settings of each candidate; see `log_partition`.

    Returns:
        The best `model`, its candidate `best`, and all `candidates`.

    Raises:
        InputError: If `l1_decay` or `epochs` is not positive, or the call is traced.
        DivergenceError: If no candidate has a finite likelihood.

    Examples:
        >>> import jax, numpy as np, hsrbm_jax as hs
        >>> def train(l1_decay, epochs):  # a stand-in, whose probability of a 1 is the decay
        ...     return hs.rbm(np.zeros((4, 1)), np.full(4, np.log(l1_decay / (1 - l1_decay))), np.zeros(1))
        >>> hs.select_regularization(jax.random.key(0), train, np.eye(4), 0.04, 10).best.l1_decay
        0.25
    """
    require_bounds(POSITIVE, l1_decay=l1_decay)
    require_bounds(POSITIVE_INTEGER, epochs=epochs)
    if not is_eager():
        raise InputError("select_regularization compares values in Python, so it cannot be used under jit or vmap")
    results: dict[tuple[int, int], tuple[Machine | Stack, Candidate]] = {}

    def score_candidate(step: int, epoch_factor: int) -> float:
        if (step, epoch_factor) not in results:
            setting = float(f"{l1_decay * _DECAY_FACTOR**step:.6g}"), epochs * epoch_factor
            interval = log_likelihood(key, model := train(*setting), validation, budget).interval
            results[step, epoch_factor] = model, Candidate(*setting, *map(float, interval))
        return results[step, epoch_factor][1].score

    step, best_score = 0, -math.inf
    for epoch_factor in _EPOCH_FACTORS:
        # Longer training overfits more, so it only tries stronger decays.
        for direction in (1, -1) if epoch_factor == 1 else (1,):
            while abs(following := step + direction) <= _MAX_DECAY_STEPS:
                if score_candidate(step, epoch_factor) >= score_candidate(following, epoch_factor):
                    break
                step = following
        if score_candidate(step, epoch_factor) <= best_score:
            break
        best_score = score_candidate(step, epoch_factor)
    if best_score == -math.inf:
        raise DivergenceError("no candidate has a finite validation likelihood; the learning rate is probably too high")
    model, best = max(results.values(), key=lambda result: result[1].score)
    return Selection(model, best, tuple(candidate for _, candidate in results.values()))
