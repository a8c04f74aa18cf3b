"""Monte Carlo with error bars: the pilot, levels, labels, and values at points."""
