"""Calibrate Merton's volatility and jump rate to a strip of prices, by gradients through one network."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy.optimize import least_squares

import jumpnet as jn

problem = jn.example("merton_surface")
network = jn.solve(problem, tol=3e-3)

# These quotes stand in for a market whose parameters are vol = 0.22 and rate = 0.8.
t, strikes = (grid.ravel() for grid in np.meshgrid([0, 0.5, 0.8], np.linspace(80, 120, 9)))
quotes = jn.estimate(problem, t, 100, {"strike": strikes, "vol": 0.22, "rate": 0.8}).value


def misfit(guess):
    return network(t, 100, {"strike": strikes, "vol": guess[0], "rate": guess[1]}) - jnp.asarray(quotes)


vol, rate = least_squares(jax.jit(misfit), [0.3, 1.5], jax.jit(jax.jacfwd(misfit)), ([0.1, 0], [0.4, 2])).x
print(f"vol {vol:.3f}, rate {rate:.2f}")
