"""Fair trials, repeats and intervals."""
