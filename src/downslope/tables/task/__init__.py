"""A table as a learning problem: its target, its splits and its scores."""
