"""State, counts, groups, clipping, averaging and saving, for whoever supplies the gradients."""
