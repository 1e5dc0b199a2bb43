"""Matrix products from one register tile, and the panels of rows that they read."""
