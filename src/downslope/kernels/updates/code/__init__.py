"""From a formula's stages to machine code, and the memory that it works in."""
