"""From paths to means with honest errors: the pilot, labels for many points, and intervals at given ones."""
