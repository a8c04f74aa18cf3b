"""Where single paths are, for the checks that look at states and not at values."""

from typing import NamedTuple

import numpy as np

from .._core.arrays import Bool, Float, Points


class Visits(NamedTuple):
    """Where paths are, with what they gathered on the way."""

    position: Float[np.ndarray, "n d paths"]
    displacement: Float[np.ndarray, "n d paths"]
    log_discount: Float[np.ndarray, "n paths"]
    log_weight: Float[np.ndarray, "n paths"]

    @property
    def is_finite(self) -> Bool[np.ndarray, "n paths"]:
        gathered = (self.log_discount < np.inf) & (self.log_weight < np.inf)
        return gathered & np.isfinite(self.position).all(1)

    def as_points(self, starts: Points, times: Float[np.ndarray, " n"]) -> Float[np.ndarray, "n paths columns"]:
        """As rows (t, x, parameters), for visits that came from `starts` at `times`."""
        _, d, paths = self.position.shape
        points = np.repeat(starts[:, None], paths, 1)
        points[..., 0] = times[:, None]
        points[..., 1 : 1 + d] = self.position.swapaxes(1, 2)
        return points
