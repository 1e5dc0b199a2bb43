"""The compiled forward and backward passes, and the memory that they work in."""
