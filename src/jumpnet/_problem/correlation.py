"""Whether numbers are a correlation, and the nearest one where only rounding keeps them from it."""

import warnings
from typing import TypeVar

import numpy as np

from .._core.errors import InputError, InputWarning

_Given = TypeVar("_Given")

# It admits a singular matrix that was saved in single precision.
_SLACK = 1e-6
# Rounding to two decimals moves an entry by up to this much.
_MOST_MOVE = 0.005
# Limits the search for the nearest matrix, each iteration of which takes about size**3 operations.
_MOST_OPERATIONS = 1e10


def check_correlation(correlation: np.ndarray, size: int) -> None:
    """Refuse all but a valid matrix of this size, or one number that is valid for all of its pairs."""
    if correlation.shape not in ((), (size, size)):
        raise InputError(f"must be one number or a {size} x {size} matrix, not of shape {correlation.shape}")
    if np.abs(correlation).max() > 1 + 1e-9:
        largest = correlation.flat[np.abs(correlation).argmax()]
        raise InputError(f"must lie between -1 and 1, not {largest:g}")
    if correlation.ndim == 0:
        lowest = 1 + (size - 1) * correlation
    elif not _is_symmetric_with_unit_diagonal(correlation):
        raise InputError("must be symmetric, with ones on the diagonal")
    else:
        lowest = np.linalg.eigvalsh(correlation)[0]
    if lowest < -_SLACK:
        raise InputError(f"is not a correlation: it has the negative eigenvalue {lowest:.6g}")


def _is_symmetric_with_unit_diagonal(matrix: np.ndarray) -> bool:
    return np.abs(matrix - matrix.T).max() <= _SLACK and np.abs(np.diag(matrix) - 1).max() <= _SLACK


def without_rounding_fault(correlation: _Given, key: str) -> _Given | np.ndarray:
    """The nearest correlation matrix (Higham, 2002), if rounding could account for the difference.

    Anything else comes back as it is, for `check_correlation` to judge.
    """
    try:
        matrix = np.asarray(correlation, float)
    except (TypeError, ValueError):
        return correlation
    size = len(matrix) if matrix.ndim else 0
    if size < 2 or matrix.shape != (size, size):
        return correlation
    if not np.abs(matrix).max() <= 1 or not _is_symmetric_with_unit_diagonal(matrix):
        return correlation
    lowest = np.linalg.eigvalsh(matrix)[0]
    # Entries that move by e move no eigenvalue by more than e (size - 1).
    if not -_MOST_MOVE * (size - 1) <= lowest < -_SLACK:
        return correlation
    nearest = _nearest_correlation(matrix)
    move = np.abs(nearest - matrix).max()
    if move > _MOST_MOVE:
        return correlation
    cause = f"{key}: it has the negative eigenvalue {lowest:.2g}, as rounding can cause"
    cure = f"the nearest valid matrix is used, which moves no entry by more than {move:.2g}"
    warnings.warn(f"{cause}; {cure}", InputWarning, stacklevel=1)
    return (nearest + nearest.T) / 2


def _nearest_correlation(matrix: np.ndarray) -> np.ndarray:
    """Where the very nearest moves some entry too far, the search goes on among those that do not."""
    from statsmodels.stats.correlation_tools import corr_clipped, corr_nearest

    size = len(matrix)
    iterations = int(np.clip(_MOST_OPERATIONS / size**3, 20, 200))
    # The library always runs to its limit of iterations, and warns of that. The clipping makes the result valid.
    with warnings.catch_warnings(action="ignore"):
        nearest = corr_clipped(corr_nearest(matrix, n_fact=iterations / size))
    for _ in range(iterations):
        if np.abs(nearest - matrix).max() <= _MOST_MOVE:
            break
        # Alternating projections reach a set only in the limit, so they aim inside it.
        nearest = corr_clipped(nearest.clip(matrix - 0.98 * _MOST_MOVE, matrix + 0.98 * _MOST_MOVE))
    return nearest
