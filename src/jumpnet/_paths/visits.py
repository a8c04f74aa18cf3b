"""Where single paths are, for the checks that look at states and not at values."""

from typing import NamedTuple

import numpy as np


class Visits(NamedTuple):
    """Where paths are, (n, d, paths), with what they gathered on the way, (n, paths)."""

    position: np.ndarray
    displacement: np.ndarray
    log_discount: np.ndarray
    log_weight: np.ndarray

    @property
    def is_finite(self) -> np.ndarray:
        gathered = (self.log_discount < np.inf) & (self.log_weight < np.inf)
        return gathered & np.isfinite(self.position).all(1)

    def as_points(self, starts: np.ndarray, times: np.ndarray) -> np.ndarray:
        """As rows (t, x, parameters), with shape (n, paths, .), for visits that came from `starts` at `times`."""
        _, d, paths = self.position.shape
        points = np.repeat(starts[:, None], paths, 1)
        points[..., 0] = times[:, None]
        points[..., 1 : 1 + d] = self.position.swapaxes(1, 2)
        return points
