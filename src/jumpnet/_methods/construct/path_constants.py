"""The numbers that frozen paths put into the network. The keys are part of the stored format.

Shapes are those of one batch of paths. `Constructed.batches` puts an axis of batches before them, and holds masks
as zeros and ones. Under JAX the same trees hold JAX arrays.
"""

from typing import Required, TypedDict

import numpy as np

from ..._core.arrays import Float


class SummedJumps(TypedDict):
    """One term's jumps, where their sizes do not depend on x."""

    time: Float[np.ndarray, "slots clocks paths"]
    # Zero in a slot that holds no jump.
    move: Float[np.ndarray, "slots d paths"]
    # Whether the jump comes before the source's time.
    early: Float[np.ndarray, "slots clocks paths"]


class Move(TypedDict):
    """What one data network adds to the state at each event: weight * network(y, fixed)."""

    fixed: Float[np.ndarray, "events constants paths"]
    # One row for all coordinates, or a row for each.
    weight: Float[np.ndarray, "events rows paths"]


class Events(TypedDict):
    """Cells and jumps, in the order of their gates."""

    time: Float[np.ndarray, "events 1 paths"]
    shock: Float[np.ndarray, "events d paths"]
    # Which coordinates the event moves: one row for all, or a row for each.
    reach: Float[np.ndarray, "events rows paths"]
    # By the name of the data network.
    moves: dict[str, Move]
    # Whether it is the last event before the source's time.
    is_source: Float[np.ndarray, "events 1 paths"]


class PathConstants(TypedDict, total=False):
    # The random time S at which a path reads the source b.
    source_time: Required[Float[np.ndarray, "1 paths"]]

    # With a source: the span times exp(r (T - S)), and the inputs of its network that depend on S alone.
    source_weight: Float[np.ndarray, "1 paths"]
    source_fixed: Float[np.ndarray, "constants paths"]

    # Without steps: sigma W over the whole span, minus the drift's integral from S to T, and the jumps of each term.
    shock: Float[np.ndarray, "d paths"]
    source_drift: Float[np.ndarray, "d paths"]
    jumps: dict[str, SummedJumps]

    # With steps: the events, and whether S comes before all of them.
    events: Events
    starts_source: Float[np.ndarray, "1 paths"]
