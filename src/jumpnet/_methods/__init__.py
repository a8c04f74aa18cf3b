"""The ways to get a network, and what can be asked of one."""
