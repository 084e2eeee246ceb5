"""Scoring, selecting and removing hidden units."""

# Defined here so that the flags can use them without importing JAX.
METHODS_REQUIRING_LABELS = ("mdt", "fisher")
METHODS_WITH_LABELS = (*METHODS_REQUIRING_LABELS, "conditional")
METHODS = (*METHODS_WITH_LABELS, "variance", "laplacian", "random")
DEFAULT_METHOD = "conditional"
DEFAULT_GAMMA = 0.25
