"""Knots that cut time into pieces, in each of which every coefficient is smooth on the scale of the piece.

Levels of a uniform grid would agree, and all be wrong, where a spike is shorter than each of their steps. So every
scheme refines piece by piece, and the source's random time falls in each piece equally often.

Breakpoints are the times at which a program takes another branch, found by bisection. The sign of every intermediate
value is followed too: a spike of any width is centred where something like t - c passes zero, so the bisection
leaves samples on it. Pieces are then halved until a polynomial fits all the samples in each.
"""

import functools
import math
from collections.abc import Mapping
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial import chebyshev

from .._core import limits
from .._core.arrays import Float, Int
from .._core.errors import Unresolved
from .._core.kernels import kernel, power_of_two, precision
from .._core.primitives import Step
from .._core.programs import Program
from .._problem.curves import count_knots
from .._problem.equation import Problem

# A piece is smooth if a polynomial of this degree fits to this share of the coefficient's range in it.
_DEGREE = 4
_MISFIT = 0.05
# A misfit whose area is less than this share of the coefficient's is left to the levels.
_NEGLIGIBLE = 1e-6
# Shares of the horizon: how closely a breakpoint is found, and the shortest piece.
_PRECISION = 2.0**-50
_SHORTEST = 2.0**-40
# Where a feature moves with a parameter, equal pieces take the place of knots. Each is at most this many times as
# long as the feature, so that the third level resolves it.
_STRETCH = 8
_PARAMETER_SAMPLES = 8
# A value for x, z and u at which nothing special is likely to happen.
_GENERIC = 0.7310585
_NODES = chebyshev.chebpts1(16)


class Coefficient(NamedTuple):
    """A program to search, and the shape of the mark that it takes."""

    program: Program
    mark_shape: tuple[int, ...] = ()


class _Watched(NamedTuple):
    """A program, the piece of it that needs no state, and values for their arguments other than t."""

    whole: Program
    stateless: Program
    arguments: dict[str, object]


class _Samples(NamedTuple):
    """At each time: hashes of the programs' branches and of their intermediate signs, and rows of values."""

    times: Float[np.ndarray, " n"]
    branches: Int[np.ndarray, " n"]
    signs: Int[np.ndarray, " n"]
    values: Float[np.ndarray, "n values"]


class _Found(NamedTuple):
    knots: np.ndarray
    # The times at which a branch or a sign changes. A feature moves with a parameter only if one of these does.
    crossings: np.ndarray


def find_knots(problem: Problem, coefficients: list[Coefficient]) -> np.ndarray:
    """Knots from 0 to the horizon, for coefficients in double precision.

    The last knot is repeated until the pieces number a power of two, so that other numbers seldom compile again.
    """
    coefficients = [each for each in coefficients if "t" in each.program.uses]
    if not coefficients:
        return np.array([0.0, problem.horizon])
    samples = problem.scalar_samples
    has_parameters = any(program.uses & set(problem.domain.scalars) for program, _ in coefficients)
    chosen = np.unique(np.linspace(0, len(samples) - 1, _PARAMETER_SAMPLES if has_parameters else 1).astype(int))
    found = [_Scan(problem, coefficients, samples[index]).search() for index in chosen]
    knots = _distinct(np.concatenate([each.knots for each in found]), problem.horizon)
    crossings = [each.crossings for each in found]
    if len(found) > 1 and any(alone.any() for alone in _alone(crossings, problem.horizon)):
        knots = _for_moving_features([each.knots for each in found], problem.horizon)
    pieces = len(knots) - 1
    return np.pad(knots, (0, power_of_two(2 * pieces - 1) - pieces), "edge")


def _alone(times: list[np.ndarray], horizon: float) -> list[np.ndarray]:
    """For each of several lists of times, which of them are in no other list."""
    every = np.sort(np.concatenate(times))
    near = _SHORTEST * horizon
    return [np.searchsorted(every, own + near) - np.searchsorted(every, own - near) == 1 for own in times]


def _for_moving_features(knots: list[np.ndarray], horizon: float) -> np.ndarray:
    """From the knots at several values of the parameters: those that stay, and equal pieces for those that move."""
    count = 1
    fixed = []
    for own, moves in zip(knots, _alone(knots, horizon), strict=True):
        narrowest = np.diff(own)[1:-1][(moves[1:] | moves[:-1])[1:-1]].min(initial=horizon)
        count = max(count, math.ceil(horizon / narrowest / _STRETCH), moves.sum())
        fixed.append(own[~moves])
    _check_count(count)
    return _distinct(np.concatenate([*fixed, np.linspace(0, horizon, count + 1)]), horizon)


def inside(time: Array, begin: Array | np.ndarray, end: Array | np.ndarray) -> Array:
    """The time, kept far enough inside its piece that rounding cannot read the next piece's coefficients."""
    margin = jnp.minimum(4 * jnp.finfo(time.dtype).eps * end, (end - begin) / 2)
    return jnp.clip(time, begin + margin, end - margin)


def offsets(knots: np.ndarray, t: Array, span: Array) -> Array:
    """The time from t to each knot, held to an interval whose span is one number."""
    return jnp.where(knots < knots[-1], jnp.clip(knots - t, 0, span), span)


def _check_count(pieces: int) -> None:
    if pieces > limits.TIME_PIECES:
        raise Unresolved(f"the coefficients change too often in t: they need over {limits.TIME_PIECES:,} pieces")


def _distinct(times: np.ndarray, horizon: float) -> np.ndarray:
    times = np.sort(times)
    inner = times[(np.diff(times, prepend=0) > _SHORTEST * horizon) & (times < (1 - _SHORTEST) * horizon)]
    return np.concatenate([[0], inner, [horizon]])


def _branch(step: Step, inputs: tuple[Array, ...], outputs: list[Array]) -> list[Array]:
    """Whole numbers that change where the step's result has a jump or a kink."""
    match step.name:
        case "max" | "min":
            return [inputs[0] < inputs[1]]
        case "clamp":
            return [inputs[0] < inputs[1], inputs[1] < inputs[2]]
        case "abs":
            return [inputs[0] < 0]
        case "rem":
            return [jnp.trunc(inputs[0] / inputs[1])]
        case "floor" | "ceil" | "round" | "sign":
            return outputs
        case "reduce_max" | "reduce_min":
            return [inputs[0] == jnp.expand_dims(outputs[0], dict(step.settings)["axes"])]
    return [output for output in outputs if not jnp.issubdtype(output.dtype, jnp.floating)]


def _pieces_in_time(stateless: Program, step: Step, inputs: tuple[Array, ...]) -> list[Array]:
    """Between which knots a curve or a surface is read, along each axis whose point needs no state."""
    axes = {"interp": 1, "surface": 2}.get(step.name, 0)
    return [
        jnp.asarray(count_knots(inputs[axis], inputs[axes + axis]))
        for axis in range(axes)
        if step.inputs[axis] in stateless.code.outputs or step in stateless.code.steps
    ]


def _hash(arrays: list[Array]) -> Array:
    rng = np.random.default_rng(0)
    words = (array.astype(jnp.int32) * (rng.integers(0, 2**31, array.shape, np.int32) | 1) for array in arrays)
    return sum((word.sum(dtype=jnp.int32) for word in words), jnp.int32(0))


@kernel()
def _read(parts: list[_Watched], times: Array) -> tuple[Array, Array, Array]:
    """The branches, signs and values of `_Samples`."""

    def at(time: Array) -> tuple[Array, Array, Array]:
        branches: list[Array] = []
        signs: list[Array] = []

        def watch(step: Step, *inputs: Array) -> list[Array]:
            outputs = step.bind(*inputs)
            branches.extend(map(jnp.asarray, _branch(step, inputs, outputs)))
            signs.extend(output < 0 for output in outputs)
            return outputs

        def watch_curves(stateless: Program, step: Step, *inputs: Array) -> list[Array]:
            branches.extend(_pieces_in_time(stateless, step, inputs))
            return step.bind(*inputs)

        values = []
        for whole, stateless, arguments in parts:
            values.append(whole.run(functools.partial(watch_curves, stateless), arguments | {"t": time}))
            values += stateless.run(watch, arguments | {"t": time})
        # Unequal weights keep the entries of a vector from cancelling.
        sums = [jnp.ravel(value) @ np.linspace(1, 2, jnp.size(value)) ** 0.5 for value in values]
        return _hash(branches), _hash(signs), jnp.stack(sums)

    return jax.vmap(at)(times)


class _Scan:
    """The search at one value of the parameters."""

    def __init__(self, problem: Problem, coefficients: list[Coefficient], parameters: Mapping[str, float]) -> None:
        self.horizon = problem.horizon
        generic = {"x": np.full(problem.dimension, _GENERIC), "u": np.float64(_GENERIC), **parameters}
        self._parts = [
            _Watched(program, program.split("x")[0], generic | {"z": np.full(mark_shape, _GENERIC)})
            for program, mark_shape in coefficients
        ]
        width = max((math.prod(step.shape) for program, _ in coefficients for step in program.code.steps), default=1)
        self._chunk = int(np.clip(power_of_two(2**20 / width), 16, 2048))

    def read(self, times: np.ndarray) -> _Samples:
        chunks = np.pad(times, (0, -len(times) % self._chunk), "edge").reshape(-1, self._chunk)
        with precision(np.float64):
            results = [_read(self._parts, chunk) for chunk in chunks]
        branches, signs, values = (np.concatenate(column)[: len(times)] for column in zip(*results, strict=True))
        return _Samples(times, branches, signs, np.nan_to_num(values, posinf=0, neginf=0))

    def search(self) -> _Found:
        samples = self._bisected()
        switches = np.diff(samples.branches) != 0
        crossings = _distinct(samples.times[1:][switches | (np.diff(samples.signs) != 0)], self.horizon)
        knots = _distinct(samples.times[1:][switches], self.horizon)
        areas = np.gradient(samples.times) @ np.abs(samples.values)
        begins = knots[:-1]
        ends = knots[1:]
        while len(begins):
            _check_count(len(knots) - 1)
            is_rough = self._is_rough(begins, ends, samples, areas) & (ends - begins > 4 * _SHORTEST * self.horizon)
            middles = (begins + ends)[is_rough] / 2
            knots = np.union1d(knots, middles)
            begins = np.union1d(begins[is_rough], middles)
            ends = np.union1d(ends[is_rough], middles)
        return _Found(knots, crossings)

    def _bisected(self) -> _Samples:
        """An even scan, and more samples wherever two neighbours differ in a branch or a sign."""
        shares = np.linspace(_SHORTEST, 1 - _SHORTEST, 16 * self._chunk)
        left = self.read(self.horizon * shares)
        found = [left]
        right = _select(left, np.s_[1:])
        left = _select(left, np.s_[:-1])
        while True:
            differs = (left.branches != right.branches) | (left.signs != right.signs)
            is_open = differs & (right.times - left.times > _PRECISION * self.horizon)
            if not is_open.any():
                samples = _concatenate(*found)
                return _select(samples, np.argsort(samples.times))
            _check_count(is_open.sum() // 4)
            middle = self.read((left.times + right.times)[is_open] / 2)
            found.append(middle)
            left = _concatenate(_select(left, is_open), middle)
            right = _concatenate(middle, _select(right, is_open))

    def _is_rough(self, begins: np.ndarray, ends: np.ndarray, samples: _Samples, areas: np.ndarray) -> np.ndarray:
        """Whether a polynomial through each piece misses a sample in it by enough to matter."""
        lengths = ends - begins
        nodes = self.read((begins[:, None] + lengths[:, None] * (_NODES + 1) / 2).ravel())
        heights = nodes.values.reshape(len(begins), len(_NODES), -1)
        polynomials = np.linalg.pinv(chebyshev.chebvander(_NODES, _DEGREE)) @ heights
        samples = _concatenate(nodes, samples)
        pieces = np.maximum(np.searchsorted(begins, samples.times) - 1, 0)
        is_within = np.minimum(samples.times - begins[pieces], ends[pieces] - samples.times) > _SHORTEST * self.horizon
        pieces = pieces[is_within]
        places = 2 * (samples.times[is_within] - begins[pieces]) / lengths[pieces] - 1
        fitted = np.einsum("nk,nkf->nf", chebyshev.chebvander(places, _DEGREE), polynomials[pieces])
        misfits = np.zeros((len(begins), heights.shape[2]))
        for column, errors in zip(misfits.T, np.abs(samples.values[is_within] - fitted).T, strict=True):
            np.maximum.at(column, pieces, errors)
        is_poor = misfits > _MISFIT * np.ptp(heights, axis=1) + 1e-10 * np.abs(heights).max(1)
        return (is_poor & (misfits * lengths[:, None] > _NEGLIGIBLE * areas)).any(1)


def _select(samples: _Samples, rows: slice | np.ndarray) -> _Samples:
    return _Samples(*(column[rows] for column in samples))


def _concatenate(*samples: _Samples) -> _Samples:
    return _Samples(*map(np.concatenate, zip(*samples, strict=True)))
