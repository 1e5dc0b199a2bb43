"""The networks behind an estimator: their recipes, rows, training and blend."""
