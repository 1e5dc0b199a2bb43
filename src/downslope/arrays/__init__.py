"""Rules on the user's own NumPy arrays and functions."""
