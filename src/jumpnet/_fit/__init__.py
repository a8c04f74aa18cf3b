"""The fitted network."""
