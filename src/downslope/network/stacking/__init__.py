"""The outputs of a whole ensemble in one compiled pass."""
