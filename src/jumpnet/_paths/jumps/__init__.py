"""When jumps happen, and what they add to the state."""
