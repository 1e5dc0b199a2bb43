"""The user's own training loop as a workload."""
