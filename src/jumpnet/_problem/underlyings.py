"""What an option may be written on."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array
from numpy.typing import ArrayLike

from .._core.errors import InputError, suggestion

_UNDERLYINGS: dict[str, Callable[[Array], Array]] = {
    "first": lambda x: x[0],
    "mean": jnp.mean,
    "geometric_mean": lambda x: jnp.exp(jnp.mean(jnp.log(x))),
    "best": jnp.max,
    "worst": jnp.min,
    "spread": lambda x: x[0] - x[1:].sum(),
}


def underlying(on: str | ArrayLike) -> Callable[[Array], Array]:
    if not isinstance(on, str):
        return lambda x: jnp.asarray(on, float) @ x
    if on not in _UNDERLYINGS:
        raise InputError(f"unknown underlying '{on}'{suggestion(on, _UNDERLYINGS)}")
    return _UNDERLYINGS[on]
