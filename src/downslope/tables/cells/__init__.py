"""What cells mean: numbers, dates, labels and gaps, however they are written."""
