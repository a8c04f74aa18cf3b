"""Random models whose exact answers owe nothing to the simulator.

Each family takes a generator, a horizon and a rate, and returns a `Case`. The rate is that of the reversion, of the
jumps or of the cycles in t. Starts lie up to 30 standard deviations from where the process settles.
"""

import numpy as np

from .barriers import corridors, no_touch, overshoots, reverting_barriers, single_barriers
from .common import log_uniform
from .dated import asians, autocallables, caplets, dividends
from .diffusions import curved, factors, gaussian, square_root
from .jumps import chain, claims, hawkes, regimes, resets, shot_noise
from .monitored import daily_barriers
from .spiked import spikes
from .switching import deaths, switches

FAMILIES = [gaussian, factors, curved, square_root, chain, regimes, shot_noise, claims, hawkes, resets, spikes]
# The families with memory or events.
CONTRACTS = [
    *(asians, autocallables, dividends, caplets, daily_barriers),
    *(single_barriers, corridors, no_touch, reverting_barriers, overshoots),
    *(switches, deaths),
]


def draw(number, families=FAMILIES):
    """The family, the rate times the horizon, and the case with this number."""
    rng = np.random.default_rng([number, 1])
    family = families[number % len(families)]
    horizon = log_uniform(rng, 0.02, 50)
    stiffness = log_uniform(rng, 0.01, 1000)
    case = family(rng, horizon, stiffness / horizon)
    return family.__name__, stiffness, case._replace(terms=case.terms | {"horizon": horizon})
