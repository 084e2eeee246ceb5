"""Gibbs sampling, replica exchange, training samplers and sample generation."""
