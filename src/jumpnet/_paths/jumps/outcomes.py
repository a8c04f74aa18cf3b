"""Rare outcomes of discrete marks as terms of their own, so that they too are forced."""

from dataclasses import replace
from typing import Any

import numpy as np
from jax import Array

from ..._core import limits
from ..._problem.equation import Jump, Problem
from ..._problem.laws import Discrete

# Outcomes whose weights lie within this factor of each other stay together.
_BAND = 1000
_MOST_PARTS = 8


def with_rare_outcomes_apart(problem: Problem) -> tuple[Problem, list[int]]:
    """The same equation, and for each of its terms the index of the term that it came from."""
    parts = [_parts(problem, index) for index in range(len(problem.jumps))]
    origins = [index for index, jumps in enumerate(parts) for _ in jumps]
    if len(origins) == len(parts) or len(origins) > limits.JUMP_TERMS:
        return problem, list(range(len(parts)))
    return replace(problem, jumps=[jump for jumps in parts for jump in jumps]), origins


def _parts(problem: Problem, index: int) -> list[Jump]:
    jump = problem.jumps[index]
    if not isinstance(jump.marks, Discrete) or jump.marks.weights is None:
        return [jump]
    samples = problem.scalar_samples if callable(jump.marks.weights) else problem.scalar_samples[:1]
    laws: list[Any] = [problem.marks(index, **values) for values in samples]
    if laws[0].values.shape[1] < laws[0].dimension and jump.clock == "shared":
        # Each component draws an outcome of its own.
        return [jump]
    groups = _groups(np.array([law.weights for law in laws]))
    return [_part(problem, jump, groups == group) for group in np.unique(groups)] if groups.any() else [jump]


def _groups(weights: np.ndarray) -> np.ndarray:
    """A number for each outcome, from its weights at each sample of the parameters."""
    relative = np.maximum(weights / weights.max(1, keepdims=True), 1e-300)
    bands = np.floor(-np.log(relative) / np.log(_BAND)) * weights.any(0)
    patterns, groups = np.unique(bands, axis=1, return_inverse=True)
    if patterns.shape[1] > _MOST_PARTS:
        groups = np.unique(bands.max(0), return_inverse=True)[1]
    return groups.ravel()


def _part(problem: Problem, jump: Jump, members: np.ndarray) -> Jump:
    rate = problem.function(jump.intensity, "t", "x")
    weights = problem.function(jump.marks.fields()["weights"])

    def intensity(t: Array, x: Array, /, **values: Array) -> Array:
        every = weights(**values).ravel()
        return (every * members).sum() / every.sum() * rate(t=t, x=x, **values)

    def own_weights(**values: Array) -> Array:
        # Where the part has no weight it never fires, but must still be a law.
        own = weights(**values).ravel() * members
        return own + members * (own.sum() == 0)

    is_constant = not callable(jump.marks.fields()["weights"])
    changes: Any = {"weights": own_weights() if is_constant else own_weights}
    return replace(jump, intensity=intensity, marks=replace(jump.marks, **changes))
