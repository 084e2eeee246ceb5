"""The hybrid paper's Figure 2: the gradient of the group penalty for one unit."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from hsrbm_jax.models.units import Bernoulli
from hsrbm_jax.reproductions.findings import Findings, make_exact_claim
from hsrbm_jax.reproductions.study import Study
from hsrbm_jax.runs import plots
from hsrbm_jax.sparsity.penalties import Activity, GroupNorm


def _compute_tau(activity: Float[Array, ""], other_activity: Float[Array, ""]) -> Float[Array, ""]:
    """The derivative of the group penalty with respect to one unit's input, in a group of two."""

    def compute_penalty(logits: Float[Array, "1 2"]) -> Float[Array, ""]:
        zeros = jnp.zeros(2)
        return GroupNorm()(Activity(logits, Bernoulli(zeros), zeros, zeros.astype(int), zeros, jax.random.key(0)))

    return jax.grad(compute_penalty)(jax.scipy.special.logit(jnp.array([[activity, other_activity]])))[0, 0]


def tau(study: Study) -> Findings:
    activity, other_activities = np.linspace(0, 1, 101), np.array([0.0, 0.1, 0.3, 0.6, 1.0])
    curves = np.asarray(jax.jit(jax.vmap(jax.vmap(_compute_tau, (0, None)), (None, 0)))(activity, other_activities))
    table = [
        {"activity": float(activity[index])}
        | {
            f"τ, mate at {other_activity:g}": float(curve[index])
            for other_activity, curve in zip(other_activities, curves)
        }
        for index in range(0, len(activity), 10)
    ]
    lines = {
        f"other member at {other_activity:g}": (activity, curve, None)
        for other_activity, curve in zip(other_activities, curves)
    }
    return Findings(
        "τ is the group penalty's derivative with respect to a unit's input. "
        "A column 'mate at x' is for other group members whose activities have the joint norm x.",
        table,
        [make_exact_claim("a more active group member raises τ", (np.diff(curves, axis=0) > 0).any())],
        {"curves": plots.plot_series(lines, "the unit's activity", "τ")},
    )
