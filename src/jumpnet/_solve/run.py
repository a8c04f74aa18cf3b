"""The loop: improve the network, validate it, certify when the validation says that it will pass, and stop."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from .._certify.certificate import Certificate
from .._certify.planner import Planner, Validation
from .._certify.residuals import Candidate
from .._certify.task import prepare
from .._core.budget import Budget, Clock, work_in
from .._core.errors import Halt
from .._core.evaluation import Network
from .._methods.registry import method_named
from .._paths.simulator import NotFiniteError, Simulator
from .._problem.equation import Problem
from .._problem.signature import signature
from .._sampling.tails import TOO_HEAVY
from .._sampling.tolerance import Tolerance
from .checkpoint import Checkpoint, Saved
from .record import Record
from .schedule import SHORTEST_ROUND, NextRound, free_seconds, next_round
from .solution import Solution

_NO_BOUND = ", or df/du is too large for any bound on the error"
# An iteration has diverged once its error is this many times the size of u.
_DIVERGED = 10


class Progress(NamedTuple):
    """`error` is the latest relative error on validation points, or None before the first."""

    stage: str
    seconds: float
    error: float | None


@dataclass(frozen=True)
class Options:
    method: str
    tolerance: Tolerance
    seed: int
    folder: Path | None
    progress: Callable[[Progress], None] | None


class Run:
    def __init__(self, problem: Problem, options: Options, clock: Budget) -> None:
        self._problem = problem
        self._options = options
        self._clock = clock
        double = Simulator(problem, np.float64, clock)
        self._signature = signature(problem)
        self._checkpoint: Checkpoint | None = None
        if options.folder:
            self._checkpoint = Checkpoint(options.folder, problem, double.model, options.method, self._signature)
        saved = self._checkpoint.load() if self._checkpoint else None
        self._record = saved.record if saved else Record()
        self._record.starts += 1
        self._earlier_seconds = self._record.seconds
        # The best network that has been measured, and its validation.
        self._best = saved.best if saved else None
        self._validation: Validation | None = None
        self._report("compiling")
        # The method has a stream of its own, so that no network owes anything to a certificate's draws.
        self._rng, method_rng = np.random.default_rng([self._record.starts, options.seed, 2]).spawn(2)
        kind = method_named(options.method)
        kind.check(problem, double.model)
        self._planner = Planner(prepare(double, options.tolerance, self._rng))
        self.method = kind(self._planner, method_rng)
        if saved:
            self.method.restore(saved.network, saved.method)

    def until_met(self) -> Certificate:
        """Or until the time is up. It raises `Halt` if no network could do better."""
        if self._best is None or self.method.is_busy:
            self._advance(NextRound(1, self._free_seconds()))
        is_last = False
        while True:
            is_last = is_last or self._free_seconds() < SHORTEST_ROUND * self._clock.budget
            # A certificate may cost a few times the work behind it; past that, a better network is the better buy.
            validation = self._keep_best(math.inf if is_last else max(3 * self.method.work, work_in(1.5)))
            allowed = self._options.tolerance.allows(validation.norm)
            if self._planner.task.pilot.missed.always > allowed > 0:
                raise Halt(TOO_HEAVY)
            if is_last or validation.forecast <= allowed:
                certificate = self._certify()
                if certificate.met or validation.forecast > allowed or self._free_seconds() < 0:
                    return certificate
            if not allowed:
                raise Halt("u is zero on every path, so no relative tolerance can be met")
            wanted = next_round(self.method, validation, allowed, self._free_seconds(), self._clock.budget)
            is_last = wanted is None
            if wanted:
                self._advance(wanted)

    def give_up(self, note: str) -> Certificate:
        """A quick certificate of the best network so far, which is never marked as met."""
        # The method was stopped in the middle of a step, and the last checkpoint is the one to resume from.
        self._checkpoint = None
        try:
            self._keep_best(0)
            certificate = self._certify()
        except (Halt, NotFiniteError, KeyboardInterrupt):
            return Certificate.unknown(self._options.tolerance, note)
        return replace(certificate, met=False, notes=(*certificate.notes, note))

    def solution(self, certificate: Certificate) -> Solution:
        network = self._best or self.method.network
        assert network is not None
        facts = {
            "method": self._options.method,
            "seed": int(self._options.seed),
            "seconds": self._clock.own_elapsed(),
            "devices": jax.device_count(),
            "resumed": self._record.starts > 1,
            "history": self._record.history,
            "losses": self._record.losses,
            "equation": self._signature,
        }
        return Solution(network, self._problem.domain, certificate, facts, self._problem)

    def _advance(self, wanted: NextRound) -> None:
        norm = self._planner.task.pilot.norm or 1
        for misfit in self.method.advance(wanted.growth, self._validation, Clock(wanted.seconds)):
            self._report(self.method.activity)
            if misfit is not None:
                self._record.note_misfit(self._seconds(), misfit / norm)
            if self._checkpoint and self._checkpoint.is_due:
                self._save()
        self._save()

    def _validate(self, network: Network, work: float) -> Validation:
        alpha = self._record.failure_budget.next_alpha
        return self._planner.validate(Candidate.of(network), self._rng, alpha, work, self._clock)

    def _keep_best(self, work: float) -> Validation:
        """Validate the method's network, and keep it unless it is clearly worse than the best."""
        self._report("measuring")
        target = self._planner.task.target
        network = self.method.network
        assert network is not None
        earlier = self._validation
        try:
            validation = self._validate(network, work)
            if self._best is not None and self._best is not network:
                earlier = earlier or self._validate(self._best, work)
                if not validation.error <= earlier.forecast:
                    network = self._best
                    # The planner must end on the network that it will certify.
                    validation = self._validate(network, work)
        except NotFiniteError:
            target.on_divergence(_NO_BOUND)
            raise
        if not validation.error < (_DIVERGED * validation.norm if earlier else math.inf):
            target.on_divergence(_NO_BOUND)
        self._best = network
        self._validation = validation
        if math.isfinite(validation.forecast):
            norm = validation.norm or 1
            self._record.history.append([self._seconds(), validation.error / norm, validation.forecast / norm])
        return validation

    def _certify(self) -> Certificate:
        assert self._best is not None
        alpha = self._record.failure_budget.spend()
        self._save()
        self._report("certifying")
        return self._planner.certify(Candidate.of(self._best), self._rng, alpha)

    def _free_seconds(self) -> float:
        return free_seconds(self._planner, self._clock)

    def _seconds(self) -> float:
        """Of all starts."""
        return self._earlier_seconds + self._clock.elapsed()

    def _save(self) -> None:
        if self._checkpoint:
            assert self.method.network is not None
            self._record.seconds = self._seconds()
            self._checkpoint.save(Saved(self._record, self.method.pack(), self.method.network, self._best))

    def _report(self, stage: str) -> None:
        # Every process reads the clock, whether or not it reports.
        seconds = self._clock.elapsed()
        if self._options.progress:
            error = self._validation.error / (self._validation.norm or 1) if self._validation else None
            self._options.progress(Progress(stage, seconds, error))
