"""Hyperparameter sweeps over the pipeline."""
