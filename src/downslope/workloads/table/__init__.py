"""A table as a workload: small networks on its splits, then a final model beside some baselines."""
