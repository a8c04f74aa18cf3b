"""Random models whose exact answers owe nothing to the simulator.

Each family takes a generator, a horizon and a rate, and returns a `Case`. The rate is that of the reversion, of the
jumps or of the cycles in t. Starts lie up to 30 standard deviations from where the process settles.
"""

import numpy as np

from .common import log_uniform
from .diffusions import curved, factors, gaussian, square_root
from .jumps import chain, claims, hawkes, regimes, resets, shot_noise
from .spiked import spikes

FAMILIES = [gaussian, factors, curved, square_root, chain, regimes, shot_noise, claims, hawkes, resets, spikes]


def draw(number):
    """The family, the rate times the horizon, and the case with this number."""
    rng = np.random.default_rng([number, 1])
    family = FAMILIES[number % len(FAMILIES)]
    horizon = log_uniform(rng, 0.02, 50)
    stiffness = log_uniform(rng, 0.01, 1000)
    case = family(rng, horizon, stiffness / horizon)
    return family.__name__, stiffness, case._replace(terms=case.terms | {"horizon": horizon})
