"""Gradient-descent optimizers, written once and compiled, and a fair way to compare them."""
