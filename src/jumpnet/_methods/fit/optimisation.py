"""Training as a state and a step."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import numpy as np

from ..._core.arrays import Document, EitherArray, Int
from . import soap
from .descent import STEPS, Moments, train
from .fitted import Fitted
from .training_data import Rows

BATCH = 256
_LEARNING_RATE = 5e-3
_WARM_UP_STEPS = 60


class Loss(NamedTuple):
    """The inputs, counted from x's first, whose derivatives are labelled, and the weight of those beside the values."""

    derivatives: tuple[int, ...]
    balance: float


@dataclass(frozen=True)
class TrainingState:
    """`tier` is the network's size among `design.TIERS`, and `step` counts all of its optimiser steps.

    Within the present round, `round_step` counts them again, and `progress` goes from 0 to 1.
    """

    network: Fitted
    moments: Moments
    tier: int
    step: int = 0
    round_step: int = 0
    progress: float = 0

    @classmethod
    def start(cls, network: Fitted, tier: int) -> "TrainingState":
        return cls(network, {name: soap.start(weights) for name, weights in network.weights.items()}, tier)

    def pack(self) -> Document:
        """All but the network."""
        counts = {"tier": self.tier, "step": self.step, "round_step": self.round_step, "progress": self.progress}
        return counts | {"moments": jax.tree.leaves(self.moments)}

    @classmethod
    def unpack(cls, network: Fitted, packed: Document) -> "TrainingState":
        structure = jax.tree.structure(cls.start(network, 0).moments)
        return cls(network, **packed | {"moments": jax.tree.unflatten(structure, packed["moments"])})


def take_steps(
    state: TrainingState, labels: Rows, picks: Int[np.ndarray, "calls steps batch"], stride: float, loss: Loss
) -> tuple[TrainingState, float]:
    """Steps on batches of the labels that are picked, which together add `stride` to the round's progress.

    The learning rate warms up, and then falls linearly to 0 at the round's end. Returns the mean squared misfit too.
    """
    count = len(picks) * STEPS
    numbers = np.arange(1, count + 1)
    progress = state.progress + stride * (np.arange(count) + 0.5) / count
    rates = _LEARNING_RATE * np.minimum((state.round_step + numbers) / _WARM_UP_STEPS, 1) * (1 - progress)
    schedules = np.stack([state.step + numbers, rates], 1).astype(np.float32).reshape(len(picks), STEPS, 2)
    weights: Mapping[str, EitherArray] = state.network.weights
    moments = state.moments
    balance = np.float32(loss.balance)
    for pick, schedule in zip(picks, schedules, strict=True):
        rows = labels.take(pick, axis=0)
        weights, moments, squares = train(
            weights, moments, rows, schedule, balance, state.network.layout, loss.derivatives
        )
        # Waiting here keeps the calls from piling up, each with its batches.
        misfit = float(squares)
    reached = state.progress + stride
    return replace(
        state,
        network=replace(state.network, weights=jax.device_get(weights)),
        moments=jax.device_get(moments),
        step=state.step + count,
        round_step=state.round_step + count,
        progress=1 if reached > 1 - 1e-9 else reached,
    ), misfit
