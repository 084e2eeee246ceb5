"""Linear operators between adjacent layers."""

from hsrbm_jax.models.couplings.base import Coupling, Weights
from hsrbm_jax.models.couplings.convolution import Convolution
from hsrbm_jax.models.couplings.dense import Dense

__all__ = ["Convolution", "Coupling", "Dense", "Weights"]
