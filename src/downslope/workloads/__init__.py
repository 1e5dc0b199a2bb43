"""The things that optimizers can be compared on: a table, or the user's own training loop."""
