"""What the rows held out show of a trained model: its scores, which columns matter, and how far to trust it."""
