"""Putting frozen paths and data networks together."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..._paths.frozen import Frozen, freeze
from ..._paths.noise import seeds
from ..._sampling.pilot import Pilot, rms
from ..._sampling.region_sampler import RegionSampler
from ...relu import Network, affine, from_function, identity
from ...relu._circuit import Circuit
from ...relu._formulas import piecewise_linear
from .coefficients import DataNetwork, at_each, data_network, in_state
from .constructed import Arrays, Constructed

_BATCH = 256


def _interpolant(knots: np.ndarray, heights: np.ndarray, shift: float = 0, sign: float = 1) -> Network:
    """t -> the rows of `heights`, interpolated at shift + sign t."""
    circuit = Circuit(1)
    return circuit.network(piecewise_linear(shift + sign * circuit.inputs, knots[:, None] + 0 * heights, heights))


class Assembler:
    """Holds the data networks for one accuracy: the absolute error that each of them may add to u."""

    def __init__(self, pilot: Pilot, region: RegionSampler, accuracy: float, rng: np.random.Generator) -> None:
        self.problem = problem = pilot.simulator.problem
        self.model = model = pilot.double.model
        self.start, self.span = problem.domain.times[0], max(problem.horizon - problem.domain.times[0], 1e-12)
        self.has_steps = any("x" in p.uses for p in (model.drift, *model.jump_programs)) or any(
            term.needs_spare for term in model.terms
        )
        points, _ = region.draw(rng, max(min(8192, 2**21 // problem.dimension), 256))
        times = rng.uniform(points[:, 0], problem.horizon)
        end, middle = (self._states(pilot, rng, points, until) for until in (None, times))
        with jax.enable_x64(True):
            self.rate = float(model.discount())
        accuracy /= max(np.exp(-self.rate * self.span), 1)
        terminal, self.data = in_state(problem, model.terminal), dict[str, DataNetwork]()
        self.data["terminal"] = data_network("equation.terminal", terminal, accuracy, end)
        payoffs, self._largest = [(terminal, 1.0, {"x": end})], np.abs(at_each(terminal, x=end)).max()
        if model.source:
            source, weight = in_state(problem, model.source), self.span * max(np.exp(self.rate * self.span), 1)
            self.data["source"] = data_network("equation.source", source, accuracy / self.span, middle, t=times)
            payoffs.append((source, self.span, {"x": middle, "t": times}))
            self._largest += weight * np.abs(at_each(source, x=middle, t=times)).max()
        # An error in the state counts by how much the payoffs move with it.
        directions = np.stack([np.ones(len(end)), rng.choice([-1.0, 1.0], len(end))])[..., None] / len(end) ** 0.5
        step = 0.01 * (end.std(1).mean() or 1)

        def change(program: Any, at: dict[str, np.ndarray], direction: np.ndarray) -> float:
            moved = at | {"x": at["x"] + step * direction}
            return rms(np.nan_to_num(at_each(program, **moved) - at_each(program, **at)))

        slope = sum(span * max(change(program, at, v) for v in directions) for program, span, at in payoffs) / step
        self._state_accuracy, self._accuracy = accuracy / (slope or accuracy), accuracy
        if self.has_steps:
            self._add_moves(rng, middle, times)

    def _states(self, pilot: Pilot, rng: np.random.Generator, points: np.ndarray, until: Any) -> np.ndarray:
        x = pilot.simulator.visit(points, seeds(rng, len(points)), 1, pilot.level + 3, until).position[..., 0].T
        return np.where(self.problem.geometric[:, None], np.log(np.maximum(x, 1e-300)), x)

    def _add_moves(self, rng: np.random.Generator, y: np.ndarray, times: np.ndarray) -> None:
        problem, model, accuracy = self.problem, self.model, self._state_accuracy
        self.data["drift"] = data_network(
            "process.drift", in_state(problem, model.drift), accuracy / self.span, y, t=times
        )
        sample = freeze(model, seeds(rng), -(-len(times) // 64) * 64, self.span, 0)
        for index, (term, jumps) in enumerate(zip(model.terms, sample.jumps, strict=True)):
            share, key = accuracy / max(jumps.counts.mean(), 1), f"process.jumps[{index}].size"

            def spare(term: Any = term, **values: Any) -> Any:
                return -term.intensity() * model.relative_move(jnp.asarray(term.size(**values))[:, None])[:, 0]

            functions: dict[str, Any] = {f"size{index}": term.size, f"spare{index}": spare}
            for name, function in functions.items():
                if term.needs_spare or function is term.size:
                    program = in_state(problem, function, term.mark_shape)
                    self.data[name] = data_network(key, program, share, y, t=times, z=jumps.marks[0, ..., : len(times)])

    def assemble(self, seed: np.ndarray, paths: int, level: int, *, plain: bool = False) -> Constructed:
        """`paths` frozen paths, on 2^level cells where the sizes or the drift depend on x."""
        frozen = freeze(self.model, seed, paths, self.span, level * self.has_steps, plain=plain)
        source_time = self.start + self.span * frozen.source_time
        parts = {name: data.network for name, data in self.data.items()} | self._ends()
        arrays: Arrays = {"source_time": source_time[None]}
        if "source" in parts:
            arrays["source_weight"] = self.span * np.exp(self.rate * (self.problem.horizon - source_time))[None]
            arrays["source_fixed"] = self.data["source"].fixed(source_time)
        arrays |= self._events(frozen) if self.has_steps else self._sums(frozen, parts)
        batch = min(paths, _BATCH)
        return Constructed(parts, jax.tree.map(lambda a: np.stack(np.split(a * 1.0, paths // batch, -1)), arrays))

    def _ends(self) -> dict[str, Network]:
        """From x to y, and from t and the mean of the paths to u."""
        problem, geometric, (low, high) = self.problem, self.problem.geometric, self.problem.domain.box[:, 1:]
        start, discount = identity(problem.dimension), affine([[0.0, 1.0]])
        if geometric.any():
            accuracy = self._state_accuracy / geometric.sum() ** 0.5
            start = from_function(lambda x: jnp.log(x * geometric + ~geometric) + x * ~geometric, low, high, accuracy)
        if self.rate:
            box = [self.start, -1.5 * self._largest], [problem.horizon, 1.5 * self._largest]
            discount = from_function(
                lambda v: jnp.exp(self.rate * (v[0] - problem.horizon)) * v[1], *box, self._accuracy / 2
            )
        return {"start": start, "discount": discount}

    def _sums(self, frozen: Frozen, parts: dict[str, Network]) -> Arrays:
        """The constants of a path whose moves do not depend on x. Adds the networks of t to `parts`."""
        model, horizon, times = self.model, self.problem.horizon, self.start + self.span * frozen.source_time
        # With knots at (i / K)^3, the root's interpolant errs by about 0.3 / K^2 of its range.
        count = int(
            np.clip(np.ceil((0.3 * rms(frozen.shocks) * model.dimension**0.5 / self._state_accuracy) ** 0.5), 2, 256)
        )
        knots = self.span * np.linspace(0, 1, count + 1) ** 3
        heights = np.sqrt(knots / self.span)[:, None]
        parts |= {"root": _interpolant(knots, heights), "last_root": _interpolant(knots, heights, horizon, -1)}
        cells = 4 * count if model.drift.uses else 1
        grid = np.linspace(self.start, self.start + self.span, 64 * cells + 1)
        drifts = at_each(model.drift, t=(grid[1:] + grid[:-1]) / 2) * (grid[1] - grid[0])
        ahead = np.pad(np.cumsum(drifts[:, ::-1], 1)[:, ::-1], ((0, 0), (0, 1)))
        parts["total_drift"] = _interpolant(grid[::64], ahead[:, ::64].T)
        arrays = {"shock": frozen.shocks[0], "source_drift": -parts["total_drift"].columns(times[None]), "jumps": {}}
        for index, (term, jumps) in enumerate(zip(model.terms, frozen.jumps, strict=True)):
            when = self.start + self.span * jumps.times
            is_real = np.arange(len(jumps.times))[:, None, None] < jumps.counts
            moves = np.array([at_each(term.size, t=t[0], z=z) for t, z in zip(when, jumps.marks, strict=True)])
            for clock in range(1, term.clocks if "t" in term.size.uses else 0):
                moves[:, clock] = [
                    at_each(term.size, t=t[clock], z=z)[clock] for t, z in zip(when, jumps.marks, strict=True)
                ]
            arrays["jumps"][str(index)] = {"time": when, "move": np.where(is_real, moves, 0), "early": when <= times}
        return arrays

    def _events(self, frozen: Frozen) -> Arrays:
        """Each path's cells and jumps, sorted by the time of their gates. Shorter paths end in empty events."""
        (cells, _, paths), everyone = frozen.shocks.shape, np.arange(frozen.shocks.shape[2])
        real = [
            np.where(np.arange(len(j.times))[:, None, None] < j.counts, j.times, 2).reshape(-1, paths)
            for j in frozen.jumps
        ]
        shares = np.vstack([frozen.gate_times, *real])
        order = np.argsort(shares, 0)[: (shares < 2).sum(0).max()]
        shares = shares[order, everyone]
        times = self.start + self.span * np.minimum(shares, 1)
        is_cell, cell = order < cells, np.minimum(order, cells - 1)
        length, reach, first = (is_cell * self.span / cells)[:, None], is_cell[:, None], cells
        moves = {"drift": {"fixed": self.data["drift"].fixed(times), "weight": length}}

        def picked(array: np.ndarray, slots: np.ndarray) -> np.ndarray:
            return np.moveaxis(array[slots, ..., everyone], 1, -1)

        for index, (term, jumps) in enumerate(zip(self.model.terms, frozen.jumps, strict=True)):
            place, first = order - first, first + len(real[index])
            is_mine = (place >= 0) & (place < len(real[index])) & (shares < 2)
            slot, clock = np.divmod(np.where(is_mine, place, 0), term.clocks)
            weight = is_mine[:, None] & (clock[:, None] == np.arange(term.clocks)[:, None])
            moves[f"size{index}"] = {
                "fixed": self.data[f"size{index}"].fixed(times, picked(jumps.marks, slot)),
                "weight": weight,
            }
            reach = reach | weight
            if term.needs_spare:
                moves[f"spare{index}"] = {
                    "fixed": self.data[f"spare{index}"].fixed(times, picked(jumps.spares, cell)),
                    "weight": length,
                }
        before = (shares <= frozen.source_time).sum(0)
        events = {"time": times[:, None], "shock": picked(frozen.shocks, cell) * is_cell[:, None], "reach": reach}
        events |= {"moves": moves, "is_source": (np.arange(1, len(order) + 1)[:, None] == before)[:, None]}
        return {"events": events, "starts_source": (before == 0)[None]}
