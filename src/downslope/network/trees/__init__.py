"""Boosted trees, on the same panels and losses as the networks."""
