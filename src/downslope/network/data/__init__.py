"""What is checked before compiled code sees any data."""
