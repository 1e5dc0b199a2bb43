"""From a file to a frame: formats, layout, and each column's type."""
