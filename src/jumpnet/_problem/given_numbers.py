"""What a user gives as numbers, turned into arrays or refused."""

from collections.abc import Sequence

import numpy as np

from .._core.arrays import EitherArray, is_traced, jnp
from .._core.errors import InputError, about

Shape = tuple[int, ...]


def as_array(value: object) -> EitherArray:
    """Doubles in NumPy, unless the value is being traced."""
    if is_traced(value):
        return jnp.asarray(value, float)
    try:
        return np.array(value, np.float64)
    except (TypeError, ValueError):
        raise InputError(f"must be numbers, not {type(value).__name__}") from None


def as_finite(value: object) -> np.ndarray:
    array = np.asarray(as_array(value))
    is_finite = np.isfinite(array)
    if not is_finite.all():
        raise InputError(f"must be finite, not {array[~is_finite].flat[0]}")
    return array


def check_shape(shape: Shape, allowed: Sequence[Shape], wanted: str) -> None:
    """`wanted` puts the allowed shapes in words."""
    if shape not in allowed:
        raise InputError(f"must be {wanted}, not of shape {shape}")


def as_range(key: str, ends: object) -> tuple[float, float]:
    with about(key):
        array = as_finite(ends)
        check_shape(array.shape, [(2,)], "a range [low, high]")
        low, high = array
        if low > high:
            raise InputError(f"must be a range [low, high], not [{low:g}, {high:g}]")
    return float(low), float(high)
