"""Where jobs run, and how a workload gets there."""
