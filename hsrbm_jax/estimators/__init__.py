"""scikit-learn estimators that wrap the functional API."""

from hsrbm_jax.estimators.convolution import ConvolutionalRBM
from hsrbm_jax.estimators.deep import DBMClassifier, DBNClassifier, DBNRegressor
from hsrbm_jax.estimators.density import RBMDensity
from hsrbm_jax.estimators.device_memory import disable_preallocation
from hsrbm_jax.estimators.rbm import RBM
from hsrbm_jax.estimators.scores import fisher_score, laplacian_score
from hsrbm_jax.estimators.tables import RBMImputer, RBMOutlierDetector

__all__ = [
    "RBM",
    "ConvolutionalRBM",
    "DBMClassifier",
    "DBNClassifier",
    "DBNRegressor",
    "RBMDensity",
    "RBMImputer",
    "RBMOutlierDetector",
    "fisher_score",
    "laplacian_score",
]

# A worker imports this package to unpickle its estimator, before it computes anything.
disable_preallocation()
