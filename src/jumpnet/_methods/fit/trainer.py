"""Training in rounds. Each round has fresh labels and a full decay of the rate, and is several times the last.

One lane takes optimiser steps on the labels made so far while every other lane makes more. A round is planned
from a model of its cost, so a seed fixes the result; the clock only ever shortens a round that would overrun.
"""

import functools
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from typing import Any

import jax
import numpy as np

from ..._certify.planner import Certifier, Reading
from ..._core.budget import Clock
from ..._core.collectives import capacity, from_first
from ..._core.errors import Halt
from ..._core.kernels import power_of_two
from ..._core.lanes import submit
from ..._paths.simulator import NotFiniteError
from ..._sampling.labels import Ladder
from . import soap
from .descent import STEPS, train
from .fitted import Fitted
from .training_data import FirstGuess, Labeller

_BATCH, _RATE = 256, 5e-3
# The most numbers that the labels of a round may fill. Longer rounds get more paths for each label instead.
_STORE = 2**25
# The rounds at which the network moves to the next of `design.TIERS`, in steps.
_TIER_STEPS = (14_000, 200_000)
# The share of a round's labels that is made before its first step, and the progress by which all are made.
_AHEAD, _DONE = 0.3, 0.85
# Gradient labels of time-stepped paths are dear, and are given up if they deserve less weight than this.
_LEAST_SLOPE_WEIGHT = 0.05


@dataclass
class _Round:
    """`steps` is the round's nominal size; `calls` of the compiled step make up its progress from 0 to 1."""

    steps: float
    calls: int
    rows: int
    paths: int
    is_timed: bool
    progress: float = 0
    made: int = 0
    taken: int = 0


class Trainer:
    def __init__(self, certifier: Certifier, rng: np.random.Generator, guess: FirstGuess | None) -> None:
        self.certifier, self.rng, pilot = certifier, rng, certifier.pilot
        self.labeller = Labeller(pilot, certifier, rng, guess)
        self.network: Fitted | None = None
        self.work = 0.0
        self._relative = certifier.tolerance.allows(pilot.norm) / (pilot.norm or 1)
        self._guess: Any = guess
        self._round: _Round | None = None
        self._tier, self._step, self._seconds_per_step = 0, 0, 0.0
        self._slope_weight = self._balance = 1.0
        self._moments: Any = None
        self._store = np.zeros((0, 0), np.float32)

    @property
    def is_busy(self) -> bool:
        """Whether a round, restored from a checkpoint, waits to be finished."""
        return self._round is not None and self._round.progress < 1

    def growth(self, shortfall: float) -> float:
        """How much larger the next round should be, for an error `shortfall` times smaller."""
        # Without gradient labels the noise soon limits the error, which then falls only as the root of the work.
        return float(np.clip(1.5 * min(shortfall, 8) ** (1.5 if self.labeller.slopes else 2), 2.5, 8))

    def seconds(self, growth: float) -> float:
        return growth * self._round.steps * self._seconds_per_step if self._round else 0

    def advance(self, growth: float | None, reading: Reading | None, clock: Clock) -> Iterator[float | None]:
        """Run one round, which fills the clock's time if `growth` is None. Yields whenever the state can be saved."""
        if self._round is None:
            steps = 640.0 if self._relative > 4e-3 else 1600.0
        elif self.is_busy or growth:
            steps = self._round.steps * (1 if self.is_busy else growth or 1)
        else:
            steps = max(clock.left() / self._seconds_per_step, STEPS)
        earlier = self.network
        # A tolerance this tight needs the second tier in the end, and starting there saves a compilation.
        tier = max(int(np.searchsorted(_TIER_STEPS, steps)), self._tier, self._relative < 2e-4)
        if earlier is None or (tier > self._tier and not self.is_busy):
            self.network, self._tier = self.labeller.new_network(self.rng, tier, self._solution(earlier), earlier), tier
            self._moments, self._step = {name: soap.start(w) for name, w in self.network.weights.items()}, 0
        assert self.network is not None
        expected = 0 if reading is None or self._round is None else reading.error * (self._round.steps / steps) ** 0.5
        target = max(self.certifier.tolerance.allows(self.certifier.pilot.norm), expected)
        work = steps * self._step_cost * capacity()
        ladder = self.certifier.ladder(self.rng, target, work / 8, self._solution(earlier))
        self._weigh_slopes(ladder, self._solution(earlier))
        self.labeller.favour_tails(self.rng, self.network)
        if not self.is_busy:
            self._round = self._plan(steps, ladder, growth is None and reading is not None)
        try:
            yield from self._run(ladder, clock, earlier)
        except NotFiniteError:
            if self._guess is None:
                raise
            raise Halt("the iteration for the source diverged; the solution may blow up before t = 0") from None
        self.work += work

    def _weigh_slopes(self, ladder: Ladder, solution: Any) -> None:
        assert self.network is not None
        if self.labeller.slopes:
            self._slope_weight = self.labeller.slope_weight(self.rng, ladder, self.network.scaling, solution)
            if self._round is None and ladder.shares and self._slope_weight < _LEAST_SLOPE_WEIGHT:
                self.labeller.slopes = ()

    def _solution(self, network: Fitted | None) -> Any:
        return self._guess and (network or self._guess)

    @property
    def _step_cost(self) -> float:
        assert self.network is not None
        return 1e5 + _BATCH * self.network.cost * (5 if self.labeller.slopes else 3)

    def _plan(self, steps: float, ladder: Ladder, is_timed: bool) -> _Round:
        """Labels get the larger share of the work, since their noise is what limits the error."""
        assert self.network is not None
        labeller, block = self.labeller, ladder.pilot.simulator.block
        cost = ladder.cost(labeller.group) * (1.5 if labeller.slopes else 1) + bool(self._guess) * self.network.cost / 4
        paths = 0.75 * capacity() * steps * self._step_cost / cost
        columns, epochs = len(self.network.scaling.gain) + 3 + len(labeller.columns), 8 if labeller.slopes else 3
        # A semilinear label goes stale, so those pass through a short ring and need no room for all.
        most = min(steps * _BATCH / epochs, np.inf if self._guess else _STORE / columns)
        # Sobol paths gain more than in proportion to their number, so even where labels are dear, some of a larger
        # budget goes to each label.
        each = max(2 * power_of_two(paths / most), block * power_of_two((paths / block / 10_000) ** 0.5))
        rows = max(int(paths / each), 4 * _BATCH) // labeller.group * labeller.group
        room = min(max(rows // 12, 2 * _BATCH), _STORE // columns) if self._guess else rows
        self._store = np.zeros((room, columns), np.float32)
        return _Round(steps, max(round(min(steps, 40 * rows / _BATCH) / STEPS), 8), rows, each, is_timed)

    def _label(self, count: int, ladder: Ladder, solution: Any) -> np.ndarray:
        assert self.network is not None and self._round is not None
        count = max(-(-count // self.labeller.group), 1) * self.labeller.group
        rows = self.labeller.rows(self.rng, count, self._round.paths, ladder, self.network, solution)
        diverged = 1e20 if self.network.layout.is_wide else 1e7
        if self._guess and not np.abs(rows[:, len(self.network.scaling.gain) + 1]).max() < diverged:
            raise NotFiniteError
        return rows

    def _keep(self, rows: np.ndarray) -> None:
        assert self._round is not None
        self._store[(self._round.made + np.arange(len(rows))) % len(self._store)] = rows
        self._round.made += len(rows)

    def _steps(self, picks: np.ndarray, schedules: np.ndarray) -> tuple[Any, Any, float]:
        assert self.network is not None
        weights, moments, slopes = self.network.weights, self._moments, tuple((self.labeller.columns - 1).tolist())
        for pick, schedule in zip(picks, schedules, strict=True):
            batches, balance = self._store.take(pick, axis=0), np.float32(self._balance)
            weights, moments, loss = train(weights, moments, batches, schedule, balance, self.network.layout, slopes)
            loss = float(loss)
        return *jax.device_get((weights, moments)), loss

    def _run(self, ladder: Ladder, clock: Clock, earlier: Fitted | None) -> Iterator[float | None]:
        plan, device, is_new = self._round, jax.local_devices()[0], self._step == 0
        assert plan is not None and self.network is not None
        # A chunk takes a fraction of a second, or longer if a ladder's upper rungs would get too few paths to fill
        # the lanes. A semilinear iteration needs many chunks in a round.
        size = 1e9 if ladder.shares else 3e8
        chunks = int(np.ceil(max(plan.steps * self._step_cost / size, 40 if self._guess else 4)))
        chunks, allowed = min(chunks, plan.calls), clock.left()
        calls, batch = -(-plan.calls // chunks), min(-(-plan.rows // chunks), 2**21 // self._store.shape[1])
        ahead, done = (len(self._store) / plan.rows / 2, 1) if self._guess else (_AHEAD, _DONE)
        if is_new:
            # Compile the step while the first labels are made.
            submit(lambda: self._steps(np.zeros((1, STEPS, _BATCH), int), np.ones((1, STEPS, 2), "f")), device=device)
        while plan.made < ahead * plan.rows and (plan.made < _BATCH or clock.left() > 0.6 * allowed):
            self._keep(self._label(min(batch, len(self._store)), ladder, self._solution(earlier)))
            yield None
        gradients = self._store[: plan.made, len(self.network.scaling.gain) + 3 :]
        self._balance = self._slope_weight / (float((gradients[:4096] ** 2).sum(1).mean()) or 1)
        durations: list[float] = []
        while plan.progress < 1:
            left, stride = clock.left(), min(1 / chunks, 1 - plan.progress)
            if len(durations) > 1:
                timed = (1 - plan.progress) * min(np.median(durations[1:][-9:]) / max(left, 1e-9), 1)
                stride = timed if plan.is_timed else max(stride, timed)
            shares = plan.progress + stride * (np.arange(calls * STEPS) + 0.5) / (calls * STEPS)
            numbers = np.arange(1, calls * STEPS + 1)
            rates = _RATE * np.minimum((plan.taken + numbers) / 60, 1) * (1 - shares)
            schedules = np.stack([self._step + numbers, rates], 1).astype(np.float32).reshape(calls, STEPS, 2)
            picks = self.rng.integers(0, min(plan.made, len(self._store)), (calls, STEPS, _BATCH))
            job = submit(functools.partial(self._steps, picks, schedules), device=device)
            # A new network is no guide for the source until it has learnt what the earlier one knew.
            solution = self._solution(earlier if is_new and earlier and plan.progress < 0.15 else self.network)
            count = int((1 - ahead) * plan.rows / done / chunks) if plan.progress < done else 0
            rows = [self._label(min(batch, count - n), ladder, solution) for n in range(0, count, batch)]
            weights, moments, loss = job.result()
            if not np.isfinite(loss):
                raise Halt("training diverged: it gave NaN")
            self.network, self._moments = replace(self.network, weights=weights), moments
            for part in rows:
                self._keep(part)
            self._step, plan.taken = self._step + calls * STEPS, plan.taken + calls * STEPS
            plan.progress = 1 if plan.progress + stride > 1 - 1e-9 else plan.progress + stride
            durations.append(left - clock.left())
            yield loss**0.5 * float(self.network.scaling.output[1])
        self._seconds_per_step = float(np.median(durations[1:] or durations)) * chunks / plan.steps * (1 + ahead / 1.3)
        self._store = self._store[:0].copy()
        # Machines of different kinds round differently, and all must certify the network that the first one saves.
        shared = {k: from_first(w.ravel()).reshape(w.shape).astype(w.dtype) for k, w in self.network.weights.items()}
        self.network = replace(self.network, weights=shared)

    def state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        assert self._round is not None
        numbers = {"tier": self._tier, "step": self._step, "pace": self._seconds_per_step, "work": self.work}
        arrays = {f"moment.{i}": leaf for i, leaf in enumerate(jax.tree.leaves(self._moments))}
        sizes = {"round": asdict(self._round), "room": len(self._store), "slopes": self.labeller.slopes}
        return numbers | sizes, arrays | {"labels": self._store[: self._round.made]}

    def restore(self, network: Any, facts: dict[str, Any], arrays: dict[str, np.ndarray]) -> None:
        self.network, self._round, labels = network, _Round(**facts["round"]), arrays["labels"]
        self._tier, self._step, self._seconds_per_step, self.work = (facts[k] for k in ("tier", "step", "pace", "work"))
        tree: Any = jax.tree.structure({name: soap.start(w) for name, w in network.weights.items()})
        self._moments = tree.unflatten([arrays[f"moment.{i}"] for i in range(tree.num_leaves)])
        self._round.paths = max(self._round.paths, self.certifier.pilot.simulator.block)
        self._store = np.pad(labels, ((0, facts["room"] - len(labels)), (0, 0)))
        self.labeller.slopes = tuple(facts["slopes"])
