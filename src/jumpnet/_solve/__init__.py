"""The loop that improves a network until it is certified, and its result."""
