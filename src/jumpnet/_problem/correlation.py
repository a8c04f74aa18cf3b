"""Whether numbers are a correlation, and the nearest one where only rounding keeps them from it."""

import warnings
from typing import Any

import numpy as np

from .._core.errors import InputError, InputWarning

# It admits a singular matrix that was saved in single precision.
_SLACK = 1e-6
# Rounding to two decimals moves an entry by up to this much.
_MOST_MOVE = 0.005


def check_correlation(correlation: np.ndarray, size: int) -> None:
    if correlation.shape not in ((), (size, size)):
        raise InputError(f"must be one number or a {size} x {size} matrix, not of shape {correlation.shape}")
    if np.abs(correlation).max() > 1 + 1e-9:
        raise InputError(f"must lie between -1 and 1, not {correlation.flat[np.abs(correlation).argmax()]:g}")
    if correlation.ndim == 0:
        lowest = 1 + (size - 1) * correlation
    elif not _has_the_form(correlation):
        raise InputError("must be symmetric, with ones on the diagonal")
    else:
        lowest = np.linalg.eigvalsh(correlation)[0]
    if lowest < -_SLACK:
        raise InputError(f"is not a correlation: it has the negative eigenvalue {lowest:.6g}")


def _has_the_form(matrix: np.ndarray) -> bool:
    return np.abs(matrix - matrix.T).max() <= _SLACK and np.abs(np.diag(matrix) - 1).max() <= _SLACK


def without_rounding_fault(correlation: Any, key: str) -> Any:
    """The nearest correlation matrix (Higham, 2002), if rounding could account for the difference.

    Anything else comes back as it is, for `check_correlation` to judge.
    """
    try:
        matrix = np.asarray(correlation, float)
    except (TypeError, ValueError):
        return correlation
    size = len(matrix) if matrix.ndim else 0
    if size < 2 or matrix.shape != (size, size) or not np.abs(matrix).max() <= 1 or not _has_the_form(matrix):
        return correlation
    lowest = np.linalg.eigvalsh(matrix)[0]
    # Entries that move by e move no eigenvalue by more than e (size - 1).
    if not -_MOST_MOVE * (size - 1) <= lowest < -_SLACK:
        return correlation
    from statsmodels.stats.correlation_tools import corr_clipped, corr_nearest

    # The library always runs to its limit of iterations, and warns of that. The clipping makes the result valid.
    iterations = np.clip(1e10 / size**3, 5, 200)
    with warnings.catch_warnings(action="ignore"):
        nearest = corr_clipped(corr_nearest(matrix, n_fact=iterations / size))
    move = np.abs(nearest - matrix).max()
    if move > _MOST_MOVE:
        return correlation
    cause = f"{key}: it has the negative eigenvalue {lowest:.2g}, as rounding can cause"
    warnings.warn(
        f"{cause}; the nearest valid matrix is used, which moves no entry by more than {move:.2g}",
        InputWarning,
        stacklevel=5,
    )
    return (nearest + nearest.T) / 2
