"""Fair comparison of optimizers on any workload: one search, one ranking, one journal and one report."""
