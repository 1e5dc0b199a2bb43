"""A rule's formula as machine code, and one update of many arrays with it."""
