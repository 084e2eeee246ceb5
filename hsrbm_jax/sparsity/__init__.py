"""Sparsity penalties and the grouping of hidden units."""
