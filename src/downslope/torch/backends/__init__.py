"""The ways to run a formula on tensors: our CPU kernels, CUDA source, or torch's own operations."""
