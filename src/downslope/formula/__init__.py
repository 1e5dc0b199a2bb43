"""A rule's arithmetic as data: recorded once, for every back end to follow."""
