"""Where single paths are, for the checks that look at states and not at values."""

from typing import NamedTuple

import numpy as np

from .._core.arrays import Bool, Float, Points


class Visits(NamedTuple):
    """Where paths are, after any events there, with what they gathered on the way. See `Account` for the last two."""

    position: Float[np.ndarray, "n d paths"]
    displacement: Float[np.ndarray, "n d paths"]
    memory: Float[np.ndarray, "n memory paths"]
    log_discount: Float[np.ndarray, "n paths"]
    log_weight: Float[np.ndarray, "n paths"]
    cash: Float[np.ndarray, "n paths"]
    survival: Float[np.ndarray, "n paths"]

    @property
    def is_finite(self) -> Bool[np.ndarray, "n paths"]:
        gathered = (self.log_discount < np.inf) & (self.log_weight < np.inf)
        return gathered & np.isfinite(self.position).all(1) & np.isfinite(self.cash)

    def discounted(self, values: Float[np.ndarray, "n paths"]) -> Float[np.ndarray, "n paths"]:
        """What values are worth at the start. They need not exist where the contract has ended."""
        with np.errstate(all="ignore"):
            return np.where(self.survival > 0, self.survival * np.exp(self.log_discount) * values, 0)

    def as_points(self, starts: Points, times: Float[np.ndarray, " n"]) -> Float[np.ndarray, "n paths columns"]:
        """As rows (t, x, scalars), for visits that came from `starts` at `times`."""
        changed = np.concatenate([self.position, self.memory], 1)
        _, columns, paths = changed.shape
        points = np.repeat(starts[:, None], paths, 1)
        points[..., 0] = times[:, None]
        points[..., 1 : 1 + columns] = changed.swapaxes(1, 2)
        return points
