"""Putting frozen paths and data networks together. The paths work on the state y of `coefficients`."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ..._core.arrays import Float, Points, Seeds
from ..._core.programs import Program
from ..._paths.frozen import BLOCK, Jumps, freeze
from ..._paths.noise import seeds
from ..._paths.traced_model import Model, Term
from ..._sampling.pilot import Pilot, rms
from ..._sampling.region_sampler import RegionSampler
from ...relu import Network, affine, from_function, identity
from ...relu._circuit import Circuit
from ...relu._formulas import piecewise_linear
from .coefficients import Coefficient, DataNetwork, at_each, data_network, in_state
from .constructed import Constructed
from .gated_steps import compensator_name, size_name, sorted_events
from .path_constants import PathConstants, SummedJumps

# How many paths are evaluated at once.
_BATCH = 256
# Data networks are made for the states of this many paths, and of fewer where that would exceed `_SAMPLED_NUMBERS`.
_MOST_SAMPLES = 8192
_FEWEST_SAMPLES = 256
_SAMPLED_NUMBERS = 2**21
# The step of the payoffs' difference quotients, in standard deviations of the final state.
_DIFFERENCE_STEP = 0.01
# The product with the discount is accurate for means up to this many times the largest that the samples allow.
_HEADROOM = 1.5
# With knots at (i / K)^3, the square root's interpolant errs by about _ROOT_ERROR / K^2 of its range.
_ROOT_ERROR = 0.3
_MOST_ROOT_CELLS = 256
# The drift's integral has this many cells for each of the root's, and this many midpoints in each.
_DRIFT_CELLS = 4
_MIDPOINTS = 64


class _Samples(NamedTuple):
    """States of paths from the region, at the horizon and at random times. They replace Lemmas 4 and 5's moments."""

    end: Float[np.ndarray, "d n"]
    middle: Float[np.ndarray, "d n"]
    times: Float[np.ndarray, " n"]


class _Payoff(NamedTuple):
    """The terminal value or the source, with samples of its arguments and the length of time that weights it."""

    program: Program
    arguments: dict[str, np.ndarray]
    duration: float

    def values(self) -> np.ndarray:
        return at_each(self.program, **self.arguments)

    def change(self, shift: Float[np.ndarray, "d 1"]) -> float:
        """The root mean square of its change when the state is shifted."""
        shifted = self.arguments | {"x": self.arguments["x"] + shift}
        return rms(np.nan_to_num(at_each(self.program, **shifted) - self.values()))


class Assembler:
    """Holds the data networks for one accuracy: the absolute error that each of them may add to u."""

    def __init__(self, pilot: Pilot, region: RegionSampler, accuracy: float, rng: np.random.Generator) -> None:
        self.problem = pilot.simulator.problem
        self.model = pilot.double.model
        self.start = self.problem.domain.times[0]
        self.span = max(self.problem.horizon - self.start, 1e-12)
        self.has_steps = _needs_steps(self.model)
        samples = _sample_states(pilot, region, rng)
        with jax.enable_x64(True):
            self.rate = float(self.model.discount())
        # A negative rate magnifies every error.
        self._accuracy = accuracy / max(np.exp(-self.rate * self.span), 1)
        self.data: dict[str, DataNetwork] = {}

        terminal = _Payoff(in_state(self.problem, self.model.contract.terminal), {"x": samples.end}, 1.0)
        self.data["terminal"] = data_network("equation.terminal", terminal.program, self._accuracy, samples.end)
        payoffs = [terminal]
        self._largest_mean = np.abs(terminal.values()).max()
        if self.model.contract.source:
            arguments = {"x": samples.middle, "t": samples.times}
            source = _Payoff(in_state(self.problem, self.model.contract.source), arguments, self.span)
            self.data["source"] = data_network(
                "equation.source", source.program, self._accuracy / self.span, samples.middle, t=samples.times
            )
            payoffs.append(source)
            largest_weight = self.span * max(np.exp(self.rate * self.span), 1)
            self._largest_mean += largest_weight * np.abs(source.values()).max()

        # An error in the state counts by how much the payoffs move with it.
        sensitivity = _sensitivity(payoffs, samples.end, rng)
        self._state_accuracy = self._accuracy / sensitivity if sensitivity else 1.0
        if self.has_steps:
            self._add_dynamics(rng, samples)

    def _add_dynamics(self, rng: np.random.Generator, samples: _Samples) -> None:
        """Add the data networks of the drift, the jump sizes and the compensators that have no closed form."""
        y = samples.middle
        times = samples.times
        drift = in_state(self.problem, self.model.drift)
        self.data["drift"] = data_network("process.drift", drift, self._state_accuracy / self.span, y, t=times)
        frozen = freeze(self.model, seeds(rng), math.ceil(len(times) / BLOCK) * BLOCK, self.span, 0)
        for index, (term, jumps) in enumerate(zip(self.model.terms, frozen.jumps, strict=True)):
            key = f"process.jumps[{index}].size"
            accuracy_per_jump = self._state_accuracy / max(jumps.counts.mean(), 1)
            marks = jumps.marks[0, ..., : len(times)]
            functions: dict[str, Coefficient] = {size_name(index): term.size}
            if term.samples_compensator:
                functions[compensator_name(index)] = _compensator(self.model, term)
            for name, function in functions.items():
                program = in_state(self.problem, function, term.mark_shape)
                self.data[name] = data_network(key, program, accuracy_per_jump, y, t=times, z=marks)

    def assemble(self, seed: Seeds, paths: int, level: int, *, plain: bool = False) -> Constructed:
        """`paths` frozen paths, on 2^level cells where the sizes or the drift depend on x."""
        frozen = freeze(self.model, seed, paths, self.span, level if self.has_steps else 0, plain=plain)
        parts = {name: data.network for name, data in self.data.items()}
        parts["start"] = self._start_network()
        parts["discount"] = self._discount_network()

        source_time = self.start + self.span * frozen.source_time
        constants = PathConstants(source_time=source_time[None])
        if "source" in parts:
            constants["source_weight"] = self.span * np.exp(self.rate * (self.problem.horizon - source_time))[None]
            constants["source_fixed"] = self.data["source"].fixed(source_time)
        if self.has_steps:
            constants["events"], before_source = sorted_events(self.model, self.data, frozen, self.start, self.span)
            constants["starts_source"] = (before_source == 0)[None]
        else:
            parts |= self._time_networks(frozen.shocks)
            constants["shock"] = frozen.shocks[0]
            constants["source_drift"] = -parts["total_drift"].columns(source_time[None])
            constants["jumps"] = {
                str(index): self._summed_jumps(term, jumps, source_time)
                for index, (term, jumps) in enumerate(zip(self.model.terms, frozen.jumps, strict=True))
            }
        return Constructed(parts, _in_batches(constants, paths // min(paths, _BATCH)))

    def _start_network(self) -> Network:
        """From x to y."""
        geometric = self.problem.geometric
        if not geometric.any():
            return identity(self.problem.dimension)

        def state(x: Array) -> Array:
            return jnp.log(x * geometric + ~geometric) + x * ~geometric

        low, high = self.problem.domain.box[:, self.problem.domain.x_columns]
        return from_function(state, low, high, self._state_accuracy / geometric.sum() ** 0.5)

    def _discount_network(self) -> Network:
        """From t and the mean of the paths to u = exp(-r (T - t)) mean."""
        if not self.rate:
            return affine([[0.0, 1.0]])
        horizon = self.problem.horizon
        limit = _HEADROOM * self._largest_mean

        def discounted(inputs: Array) -> Array:
            return jnp.exp(self.rate * (inputs[0] - horizon)) * inputs[1]

        return from_function(discounted, [self.start, -limit], [horizon, limit], self._accuracy / 2)

    def _time_networks(self, shocks: np.ndarray) -> dict[str, Network]:
        """For paths without steps: s -> sqrt(s / span), the same at s = T - t, and the drift's integral from t to T."""
        needed = (_ROOT_ERROR * rms(shocks) * self.model.dimension**0.5 / self._state_accuracy) ** 0.5
        cells = int(np.clip(np.ceil(needed), 2, _MOST_ROOT_CELLS))
        knots = self.span * np.linspace(0, 1, cells + 1) ** 3
        heights = np.sqrt(knots / self.span)[:, None]
        return {
            "root": _interpolant(knots, heights),
            "last_root": _interpolant(knots, heights, shift=self.problem.horizon, sign=-1),
            "total_drift": self._drift_integral(_DRIFT_CELLS * cells if self.model.drift.uses else 1),
        }

    def _drift_integral(self, cells: int) -> Network:
        """By the midpoint rule, and linear within each cell."""
        grid = np.linspace(self.start, self.start + self.span, _MIDPOINTS * cells + 1)
        increments = at_each(self.model.drift, t=(grid[1:] + grid[:-1]) / 2) * (grid[1] - grid[0])
        to_horizon = np.pad(np.cumsum(increments[:, ::-1], 1)[:, ::-1], ((0, 0), (0, 1)))
        return _interpolant(grid[::_MIDPOINTS], to_horizon[:, ::_MIDPOINTS].T)

    def _summed_jumps(self, term: Term, jumps: Jumps[np.ndarray], source_time: np.ndarray) -> SummedJumps:
        times = self.start + self.span * jumps.times

        def sizes(clock: int) -> Float[np.ndarray, "slots d paths"]:
            return np.array([at_each(term.size, t=t[clock], z=z) for t, z in zip(times, jumps.marks, strict=True)])

        moves = sizes(0)
        if "t" in term.size.uses:
            # On own clocks, each coordinate jumps at its own time.
            for clock in range(1, term.clocks):
                moves[:, clock] = sizes(clock)[:, clock]
        return SummedJumps(time=times, move=np.where(jumps.is_real(), moves, 0), early=times <= source_time)


def _needs_steps(model: Model) -> bool:
    depends_on_x = any("x" in program.uses for program in (model.drift, *model.jump_programs))
    return depends_on_x or any(term.samples_compensator for term in model.terms)


def _sample_states(pilot: Pilot, region: RegionSampler, rng: np.random.Generator) -> _Samples:
    problem = pilot.simulator.problem
    count = max(min(_MOST_SAMPLES, _SAMPLED_NUMBERS // problem.dimension), _FEWEST_SAMPLES)
    points, _ = region.draw(rng, count)
    times = rng.uniform(points[:, 0], problem.horizon)
    end = _states(pilot, rng, points, None)
    middle = _states(pilot, rng, points, times)
    return _Samples(end, middle, times)


def _states(pilot: Pilot, rng: np.random.Generator, points: Points, until: np.ndarray | None) -> np.ndarray:
    """The state y of one path from each point, at the times `until`, by default the horizon."""
    visits = pilot.simulator.visit(points, seeds(rng, len(points)), 1, pilot.level + 3, until)
    x = visits.position[..., 0].T
    return np.where(pilot.simulator.problem.geometric[:, None], np.log(np.maximum(x, 1e-300)), x)


def _sensitivity(payoffs: list[_Payoff], end: Float[np.ndarray, "d n"], rng: np.random.Generator) -> float:
    """About how much u moves for a unit move of the state: along the diagonal or along random signs, the larger."""
    d = len(end)
    directions = np.stack([np.ones(d), rng.choice([-1.0, 1.0], d)])[..., None] / d**0.5
    spread = end.std(1).mean()
    step = _DIFFERENCE_STEP * spread if spread else _DIFFERENCE_STEP
    changes = [payoff.duration * max(payoff.change(shift) for shift in step * directions) for payoff in payoffs]
    return sum(changes) / step


def _compensator(model: Model, term: Term) -> Coefficient:
    """-lambda c(t, x, z) at one mark z: an unbiased estimate of the drift -lambda E c that compensates the jumps."""

    def estimate(**arguments: Array) -> Array:
        return -term.intensity() * model.relative_move(jnp.asarray(term.size(**arguments))[:, None])[:, 0]

    return estimate


def _interpolant(knots: np.ndarray, heights: np.ndarray, *, shift: float = 0, sign: float = 1) -> Network:
    """t -> the rows of `heights`, interpolated at shift + sign t."""
    circuit = Circuit(1)
    knots_of_each = knots[:, None] + 0 * heights
    return circuit.network(piecewise_linear(shift + sign * circuit.inputs, knots_of_each, heights))


def _in_batches(constants: PathConstants, batches: int) -> PathConstants:
    """With a first axis of batches. The factor turns masks into numbers."""
    return jax.tree.map(lambda array: np.stack(np.split(array * 1.0, batches, -1)), constants)
