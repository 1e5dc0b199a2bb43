"""Finding each contender's best setting, on an equal budget."""
