"""Figures, words and HTML from plain results. Import the module you need: plotting loads slowly."""
