"""Training in rounds. Each round has fresh labels and a full decay of the rate, and is several times the last.

One lane takes optimiser steps on the labels made so far while every other lane makes more. A round is planned
from a model of its cost, so a seed fixes the result, unless the budget is too short for the plan.
"""

import functools
from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar

import jax
import numpy as np

from ..._certify.planner import Planner, Validation
from ..._core.arrays import Document
from ..._core.budget import Clock
from ..._core.collectives import capacity, from_first
from ..._core.errors import Halt
from ..._core.evaluation import Network
from ..._core.lanes import submit
from ..._paths.simulator import NotFiniteError
from ..._paths.traced_model import Model
from ..._problem.equation import Problem
from ..._sampling.labels import Hierarchy
from .descent import STEPS
from .fitted import Fitted
from .optimisation import BATCH, Loss, TrainingState, take_steps
from .rounds import Costs, KeptLabels, LabelBuffer, Pacing, PassingLabels, Round, plan_round
from .training_data import Labeller, RowLayout, Rows

# The steps of the first round: few for a relative tolerance above `_LOOSE`, and else more.
_LOOSE = 4e-3
_FIRST_STEPS_IF_LOOSE = 640.0
_FIRST_STEPS = 1600.0
# The rounds at which the network moves to the next of `design.TIERS`, in steps.
_TIER_STEPS = (14_000, 200_000)
# A larger network learns more of the labels' noise. Where that is large, a step counts only with this many labels.
_NOISY_ROWS_FOR_STEP = 64
# A tolerance this tight needs the second tier in the end, and starting there saves a compilation.
_TIGHT = 2e-4
# Gradient labels of time-stepped paths are dear, and are given up if they deserve less weight than this.
_LEAST_GRADIENT_WEIGHT = 0.05
# A bias of this share of a network's error adds less than a tenth to it, as the two add in squares.
_HARMLESS_BIAS = 0.4
# Where conditions flip between levels, the corrections would add half to the error, and this share adds less.
_HARMLESS_BIAS_BESIDE_NOISE = 0.9
# Until this progress, a new network has not learnt what the earlier one knew, and is no guide for the source.
_CAUGHT_UP = 0.15
# Standardised labels beyond these have diverged.
_LARGEST_LABEL = 1e7
_LARGEST_WIDE_LABEL = 1e20
_BLOWS_UP = "; the solution may blow up before t = 0"
_NUMBERS_AT_ONCE = 2**21


class Trainer:
    """The method "fit". Its state is a `TrainingState`, the present `Round`, and that round's labels."""

    activity: ClassVar[str] = "training"

    def __init__(self, planner: Planner, rng: np.random.Generator) -> None:
        task = planner.task
        self._planner = planner
        self._task = task
        self._rng = rng
        self._labeller = Labeller(task, rng)
        self._pacing: Pacing = PassingLabels() if task.target.labels_go_stale else KeptLabels()
        self._state: TrainingState | None = None
        self._round: Round | None = None
        self._buffer = LabelBuffer(np.zeros((0, 0), np.float32))
        self._seconds_per_step = 0.0
        self.work = 0.0

    @staticmethod
    def check(problem: Problem, model: Model) -> None:
        """It takes every problem."""

    @property
    def network(self) -> Fitted | None:
        return self._state.network if self._state else None

    @property
    def is_busy(self) -> bool:
        return self._round is not None and self._state is not None and self._state.progress < 1

    def growth(self, shortfall: float) -> float:
        # Without gradient labels the noise soon limits the error, which then falls only as the root of the work.
        power = 1.5 if self._labeller.wrt else 2
        return float(np.clip(1.5 * min(shortfall, 8) ** power, 2.5, 8))

    def seconds(self, growth: float) -> float:
        return growth * self._round.steps * self._seconds_per_step if self._round else 0

    def advance(self, growth: float | None, validation: Validation | None, clock: Clock) -> Iterator[float | None]:
        unfinished = self._round if self.is_busy else None
        steps = unfinished.steps if unfinished else self._steps(growth, clock)
        earlier = self.network
        state = self._state if self._state and unfinished else self._starting_state(steps)
        self._state = state
        simulator = self._task.target.simulator(earlier)
        error = self._task.tolerance.allows(self._task.pilot.norm)
        if validation and self._round:
            error = validation.error * (self._round.steps / steps) ** 0.5
        work = steps * self._step_cost(state.network) * capacity()
        harmless = error * (_HARMLESS_BIAS_BESIDE_NOISE if self._has_conditions else _HARMLESS_BIAS)
        hierarchy = self._planner.hierarchy(simulator, self._rng, error, harmless, work / 8)
        gradient_weight = self._labeller.gradient_weight(self._rng, simulator, hierarchy, state.network.scaling)
        if self._round is None and self._task.pilot.has_levels and gradient_weight < _LEAST_GRADIENT_WEIGHT:
            self._labeller.wrt = ()
        self._labeller.favour_tails(self._rng, state.network)
        is_timed = growth is None and validation is not None
        plan = unfinished if unfinished else self._new_round(steps, state.network, hierarchy, is_timed)
        self._round = plan
        try:
            yield from self._run(state, plan, hierarchy, earlier, gradient_weight, clock)
        except NotFiniteError:
            self._task.target.on_divergence(_BLOWS_UP)
            raise
        self.work += work

    @property
    def _relative_tolerance(self) -> float:
        norm = self._task.pilot.norm
        return self._task.tolerance.allows(norm) / (norm or 1)

    @property
    def _has_conditions(self) -> bool:
        actions = self._task.pilot.simulator.model.contract.actions
        return not all(program.is_continuous("x") for action in actions for program in action.programs)

    def _steps(self, growth: float | None, clock: Clock) -> float:
        if self._round is None:
            return _FIRST_STEPS_IF_LOOSE if self._relative_tolerance > _LOOSE else _FIRST_STEPS
        if growth is None:
            return max(clock.left() / self._seconds_per_step, STEPS)
        return self._round.steps * growth

    def _starting_state(self, steps: float) -> TrainingState:
        """The last round's network goes on, unless a round of this size deserves a larger one."""
        if self._round and self._has_conditions:
            steps *= min(self._round.rows / self._round.steps / _NOISY_ROWS_FOR_STEP, 1)
        tier = max(int(np.searchsorted(_TIER_STEPS, steps)), 1 if self._relative_tolerance < _TIGHT else 0)
        if self._state and tier <= self._state.tier:
            return replace(self._state, round_step=0, progress=0)
        return TrainingState.start(self._labeller.new_network(self._rng, tier, self.network), tier)

    def _step_cost(self, network: Fitted) -> float:
        passes = 5 if self._labeller.wrt else 3
        return 1e5 + BATCH * network.cost * passes

    def _new_round(self, steps: float, network: Fitted, hierarchy: Hierarchy, is_timed: bool) -> Round:
        labeller = self._labeller
        simulator = self._task.pilot.simulator
        path = hierarchy.cost(simulator, labeller.group) * (1.5 if labeller.wrt else 1)
        # A call of the network in the source comes with its derivative.
        path += 2 * self._task.target.network_calls * network.cost
        epochs = 8 if labeller.wrt else 3
        costs = Costs(self._step_cost(network), path, simulator.block, labeller.group, epochs, self._has_conditions)
        columns = RowLayout.of(network).derivatives.start + len(labeller.columns)
        plan = plan_round(steps, costs, self._pacing.most_rows(columns), is_timed)
        self._buffer = LabelBuffer(np.zeros((self._pacing.room(plan.rows, columns), columns), np.float32))
        return plan

    def _run(
        self,
        state: TrainingState,
        plan: Round,
        hierarchy: Hierarchy,
        earlier: Fitted | None,
        gradient_weight: float,
        clock: Clock,
    ) -> Iterator[float | None]:
        buffer = self._buffer
        network = state.network
        is_new = state.step == 0
        # A chunk takes a fraction of a second, or longer if the finer levels would get too few paths to fill the lanes.
        chunk_work = 1e9 if hierarchy.fractions else 3e8
        chunks = int(np.ceil(max(plan.steps * self._step_cost(network) / chunk_work, self._pacing.fewest_chunks)))
        chunks = min(chunks, plan.calls)
        height = min(-(-plan.rows // chunks), _NUMBERS_AT_ONCE // buffer.rows.shape[1])
        ahead = self._pacing.ahead(plan.rows, len(buffer.rows))
        derivatives = tuple((self._labeller.columns - 1).tolist())
        submit_steps = functools.partial(submit, device=jax.local_devices()[0])
        if is_new:
            # Compile the step while the first labels are made.
            nothing = np.zeros((1, STEPS, BATCH), int)
            submit_steps(functools.partial(take_steps, state, buffer.rows, nothing, 0, Loss(derivatives, 1)))
        seconds = clock.left()
        while buffer.made < ahead * plan.rows and (buffer.made < BATCH or clock.left() > 0.6 * seconds):
            buffer.add(self._labels(min(height, len(buffer.rows)), plan, hierarchy, network, earlier))
            yield None
        gradients = buffer.filled[:4096, RowLayout.of(network).derivatives]
        loss = Loss(derivatives, gradient_weight / (float((gradients**2).sum(1).mean()) or 1))
        rows_in_chunk = int((1 - ahead) * plan.rows / self._pacing.done / chunks)
        durations: list[float] = []
        while state.progress < 1:
            left = clock.left()
            stride = _stride(plan, state.progress, chunks, durations, left)
            picks = self._rng.integers(0, len(buffer.filled), (-(-plan.calls // chunks), STEPS, BATCH))
            job = submit_steps(functools.partial(take_steps, state, buffer.rows, picks, stride, loss))
            guide = earlier if is_new and earlier and state.progress < _CAUGHT_UP else state.network
            count = rows_in_chunk if state.progress < self._pacing.done else 0
            sizes = [min(height, count - first) for first in range(0, count, height)]
            fresh = [self._labels(size, plan, hierarchy, network, guide) for size in sizes]
            state, misfit = job.result()
            if not np.isfinite(misfit):
                raise Halt("training diverged: it gave NaN")
            self._state = state
            for rows in fresh:
                buffer.add(rows)
            durations.append(left - clock.left())
            yield misfit**0.5 * float(network.scaling.output[1])
        # The first chunk also waits for compilation. The labels that are made ahead take time beside the chunks.
        self._seconds_per_step = float(np.median(durations[1:] or durations)) * chunks / plan.steps * (1 + ahead / 1.3)
        self._buffer = LabelBuffer(buffer.rows[:0].copy())
        self._state = replace(state, network=_as_on_first_process(state.network))

    def _labels(self, count: int, plan: Round, hierarchy: Hierarchy, network: Fitted, guide: Fitted | None) -> Rows:
        """For `network`, from paths whose source sees the `guide`."""
        simulator = self._task.target.simulator(guide)
        rows = self._labeller.rows(self._rng, simulator, hierarchy, count, plan.paths, network)
        largest = _LARGEST_WIDE_LABEL if network.layout.is_wide else _LARGEST_LABEL
        if not np.abs(rows[:, RowLayout.of(network).value]).max() < largest:
            self._task.target.on_divergence(_BLOWS_UP)
        return rows

    def pack(self) -> Document:
        assert self._state is not None and self._round is not None
        buffer = self._buffer
        return {
            "state": self._state.pack(),
            "round": self._round._asdict(),
            "labels": {"rows": buffer.filled, "made": buffer.made, "room": len(buffer.rows)},
            "wrt": self._labeller.wrt,
            "seconds_per_step": self._seconds_per_step,
            "work": self.work,
        }

    def restore(self, network: Network, packed: Document) -> None:
        assert isinstance(network, Fitted)
        self._state = TrainingState.unpack(network, packed["state"])
        # Other hardware may have larger blocks.
        plan = Round(**packed["round"])
        self._round = plan._replace(paths=max(plan.paths, self._task.pilot.simulator.block))
        labels = packed["labels"]
        unfilled = labels["room"] - len(labels["rows"])
        self._buffer = LabelBuffer(np.pad(labels["rows"], ((0, unfilled), (0, 0))), labels["made"])
        self._labeller.wrt = tuple(packed["wrt"])
        self._seconds_per_step = packed["seconds_per_step"]
        self.work = packed["work"]


def _stride(plan: Round, progress: float, chunks: int, durations: list[float], seconds_left: float) -> float:
    """The progress of the next chunk. It is longer than planned if the round would not end in time."""
    planned = min(1 / chunks, 1 - progress)
    if len(durations) < 2:
        return planned
    timed = (1 - progress) * min(np.median(durations[1:][-9:]) / max(seconds_left, 1e-9), 1)
    return timed if plan.is_timed else max(planned, timed)


def _as_on_first_process(network: Fitted) -> Fitted:
    """Machines of different kinds round differently, and all must certify the network that the first one saves."""
    weights = {name: from_first(w.ravel()).reshape(w.shape).astype(w.dtype) for name, w in network.weights.items()}
    return replace(network, weights=weights)
