"""The bound on a network's error. `attempt` is the part that must be right, and `planner` the part that is tuned."""
