"""Ways to move the state between jumps."""
