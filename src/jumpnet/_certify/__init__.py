"""Bounds on the error of a network, or of any callable."""
