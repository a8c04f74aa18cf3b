"""The loop: improve the network, read its error, certify when the reading says that it will pass, and stop."""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from .._certify.any_function import measured, new_certifier
from .._certify.certificate import Certificate
from .._certify.planner import Reading
from .._core import signals
from .._core.budget import Budget, Clock
from .._core.collectives import capacity, running, together
from .._core.errors import Halt, InputError, Interrupted, ToleranceError, Unresolved, suggestion
from .._core.evaluation import Network
from .._methods.construct.coefficients import check_supported
from .._methods.construct.sizing import Builder
from .._methods.fit.trainer import Trainer
from .._methods.fit.training_data import FirstGuess
from .._paths.fingerprint import check_shared
from .._paths.simulator import NotFiniteError, Simulator
from .._problem.equation import Problem
from .._problem.signature import signature
from .._sampling.tails import TOO_HEAVY
from .._sampling.tolerance import Tolerance, check_positive, check_seed
from .checkpoint import Checkpoint, Saved, claimed
from .solution import Solution

# The share of the budget that is kept for the last certificate.
_RESERVE = 0.12
# And the further share, when the tolerance is within reach.
_PROOF = 0.15


class Progress(NamedTuple):
    """`error` is the latest relative error read on validation points, or None before the first."""

    stage: str
    seconds: float
    error: float | None


class _Method(Protocol):
    """A way to get ever better networks. `work` is the modelled cost so far.

    `advance` makes the next one. It yields whenever its state can be saved: the absolute misfit of training, or None.
    """

    network: Any

    @property
    def work(self) -> float: ...

    @property
    def is_busy(self) -> bool: ...

    def growth(self, shortfall: float) -> float: ...

    def seconds(self, growth: float) -> float: ...

    def advance(self, growth: float | None, reading: Reading | None, clock: Clock) -> Iterator[float | None]: ...

    def state(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]: ...

    def restore(self, network: Any, facts: dict[str, Any], arrays: dict[str, np.ndarray]) -> None: ...


def solve(
    problem: Problem,
    *,
    method: str = "fit",
    tol: float | None = None,
    abs_tol: float | None = None,
    budget: float = 600,
    seed: int = 0,
    checkpoint: str | Path | None = None,
    progress: Callable[[Progress], None] | None = None,
) -> Solution:
    """A network for the problem's whole region, whose error is within the tolerance with 95% confidence.

    `method` is "fit", which trains a small network, or "construct", which builds the paper's ReLU network. `tol`
    (default 1e-2) is relative; given `abs_tol` too, either is enough. If the tolerance is not met in `budget`
    seconds, `ToleranceError` carries the best solution, or None if there is none. With a `checkpoint` folder, the
    same call resumes.
    """
    with running(), contextlib.ExitStack() as stack:
        with together():
            if method not in ("fit", "construct"):
                raise InputError(f"unknown method '{method}'{suggestion(method, ['fit', 'construct'])}")
            if problem.region is None:
                raise InputError("region: is required by solve, to say where the network must be right")
            check_positive("the budget", budget)
            check_seed(seed)
            tolerance = Tolerance.of(tol, abs_tol, 1e-2)
        check_shared(problem, "solve", methods=method, tolerances=tolerance, seeds=seed, checkpoints=not checkpoint)
        clock = Budget(budget)
        folder = None if checkpoint is None else stack.enter_context(claimed(Path(checkpoint)))
        try:
            run = _Run(problem, method, tolerance, clock, seed, folder, progress)
        except Unresolved as unresolved:
            raise ToleranceError(f"the tolerance {tolerance} was missed: unresolved: {unresolved}") from None
        return _finish(run)


def _finish(run: "_Run") -> Solution:
    missed = f"the tolerance {run.tolerance} was missed"
    try:
        certificate, cause = run.until_met(), "the budget ran out"
    except Halt as halt:
        cause = str(halt)
        if run.method.network is None:
            raise ToleranceError(f"{missed}: {cause} before there was a network") from None
        certificate = run.give_up(cause)
    except KeyboardInterrupt:
        if run.method.network is None:
            raise
        signals.acknowledge()
        raise Interrupted(run.solution(run.give_up("interrupted before the tolerance was met"))) from None
    solution = run.solution(certificate)
    if not certificate.met:
        bound = f"the relative error is at most {certificate.relative_bound:.2g}"
        raise ToleranceError(f"{missed}: {cause}; {bound}", solution)
    return solution


class _Run:
    def __init__(
        self,
        problem: Problem,
        method: str,
        tolerance: Tolerance,
        clock: Budget,
        seed: int,
        folder: Path | None,
        progress: Callable[[Progress], None] | None,
    ) -> None:
        self.problem, self.tolerance, self.clock, self._progress = problem, tolerance, clock, progress
        double = Simulator(problem, np.float64, clock)
        self.signature = signature(problem)
        self.checkpoint = folder and Checkpoint(folder, problem, double.model, method, self.signature)
        saved = self.checkpoint.load() if self.checkpoint else None
        # `starts` makes a resumed run's randomness fresh, and `looks` counts every attempt to certify.
        self.facts: dict[str, Any] = (
            saved.facts if saved else {"starts": 0, "looks": 0, "history": [], "losses": [], "seconds": 0}
        )
        self.facts["starts"] += 1
        self._earlier_seconds, self._about = self.facts["seconds"], {"method": method, "seed": int(seed)}
        self.best: Network | None = saved.best if saved else None
        self.reading: Reading | None = None
        self._report("compiling")
        self.rng, training = np.random.default_rng([self.facts["starts"], seed, 2]).spawn(2)
        if method == "construct":
            check_supported(problem, double.model)
        guess = FirstGuess.of(double, self.rng) if problem.is_semilinear else None
        self.certifier = new_certifier(double, tolerance, self.rng, guess)
        self.method: _Method = (
            Trainer(self.certifier, training, guess) if method == "fit" else Builder(self.certifier, training)
        )
        if saved:
            self.method.restore(saved.network, self.facts["method"], saved.arrays)

    def _report(self, stage: str) -> None:
        seconds = self.clock.elapsed()
        if self._progress:
            self._progress(Progress(stage, seconds, self.reading and self.reading.error / (self.reading.norm or 1)))

    def _save(self, now: bool = True) -> None:
        if self.checkpoint and (now or self.checkpoint.is_due):
            self.facts["method"], arrays = self.method.state()
            self.facts["seconds"] = self._earlier_seconds + self.clock.elapsed()
            self.checkpoint.save(Saved(self.facts, arrays, self.method.network, self.best))

    @property
    def _share(self) -> float:
        """The part of the allowed failure rate that the next attempt spends. The parts sum to one."""
        return 1 / (self.facts["looks"] + 1) / (self.facts["looks"] + 2)

    def _read(self, network: Network, work: float, clock: Clock) -> Reading:
        return self.certifier.read(measured(self.problem, network), self.rng, self._share, work, clock)

    def _consider(self, work: float, clock: Clock) -> Reading:
        """Read the method's network, and keep it unless it is clearly worse than the best."""
        self._report("measuring")
        network, earlier = self.method.network, self.reading
        try:
            reading = self._read(network, work, clock)
            if self.best is not None and self.best is not network:
                earlier = earlier or self._read(self.best, work, clock)
                if not reading.error <= earlier.forecast:
                    network, reading = self.best, self._read(self.best, work, clock)
        except NotFiniteError:
            if not self.problem.is_semilinear:
                raise
            reading = Reading(math.inf, math.inf, math.inf, 1)
        if self.problem.is_semilinear and not reading.error < (math.inf if earlier is None else 10 * reading.norm):
            raise Halt("the iteration for the source diverged, or df/du is too large for any bound on the error")
        self.best, self.reading = network, reading
        seconds = self._earlier_seconds + self.clock.elapsed()
        if math.isfinite(reading.forecast):
            self.facts["history"].append([seconds, *(value / (reading.norm or 1) for value in reading[:2])])
        return reading

    def _certify(self) -> Certificate:
        assert self.best is not None
        share, self.facts["looks"] = self._share, self.facts["looks"] + 1
        self._save()
        self._report("certifying")
        return self.certifier.certify(measured(self.problem, self.best), self.rng, share)

    def _advance(self, growth: float | None, seconds: float) -> None:
        losses, norm = self.facts["losses"], self.certifier.pilot.norm or 1
        for misfit in self.method.advance(growth, self.reading, Clock(seconds)):
            self._report("training" if self._about["method"] == "fit" else "building")
            now = self._earlier_seconds + self.clock.elapsed()
            if misfit is not None and (not losses or now > 1.01 * losses[-1][0]):
                losses.append([now, misfit / norm])
            self._save(now=False)
        self._save()

    def _spare(self) -> float:
        """The time left, beyond what the last certificate needs."""
        planned = min(2 * self.certifier.work / self.certifier.speed, self.clock.budget / 3)
        return self.clock.left() - max(_RESERVE * self.clock.budget, planned)

    def until_met(self) -> Certificate:
        if self.best is None or self.method.is_busy:
            self._advance(1, self._spare())
        is_last = False
        while True:
            is_last = is_last or self._spare() < 0.04 * self.clock.budget
            # A certificate may cost a few times the work behind it; past that, a better network is the better buy.
            work = math.inf if is_last else max(3 * self.method.work, 1.5e9 * capacity())
            reading = self._consider(work, self.clock)
            target = self.tolerance.allows(reading.norm)
            if self.certifier.pilot.missed.always > target > 0:
                raise Halt(TOO_HEAVY)
            if is_last or reading.forecast <= target:
                certificate = self._certify()
                if certificate.met or reading.forecast > target or self._spare() < 0:
                    return certificate
            if not target:
                raise Halt("u is zero on every path, so no relative tolerance can be met")
            is_last = not self._improve(reading, target)

    def _improve(self, reading: Reading, target: float) -> bool:
        """Run the next round, unless the time that is left would do more for the certificate."""
        shortfall, spare, seconds = max(reading.forecast / target, 1), self._spare(), self.method.seconds
        growth = self.method.growth(shortfall)
        # A tolerance that no run of this length could reach gets one long round.
        if seconds(min(reading.error / target, 1e9) ** 0.9) > 10 * spare:
            growth, least = 0, 0.04 * self.clock.budget
        else:
            # One that is within reach needs time to be proved. Time for little more than the next round is best
            # spent on one round too, if that is larger than the last, and no larger than the shortfall calls for.
            spare, least = spare - _PROOF * self.clock.budget, seconds(1.3)
            if 2.5 * seconds(growth) > spare:
                growth, spare = 0, min(spare, 1.5 * seconds(max(growth, min(shortfall, 1e9) ** 2)))
        if spare > least:
            self._advance(growth or None, spare)
        return spare > least

    def give_up(self, note: str) -> Certificate:
        """A quick certificate of the best network so far, which is never marked as met."""
        # The method was stopped in the middle of a step, and the last checkpoint is the one to resume from.
        self.checkpoint = None
        try:
            self._consider(0, self.clock)
            certificate = self._certify()
        except (Halt, NotFiniteError, KeyboardInterrupt):
            return Certificate.unknown(self.tolerance, note)
        return replace(certificate, met=False, notes=(*certificate.notes, note))

    def solution(self, certificate: Certificate) -> Solution:
        facts = {
            "seconds": self.clock.own_elapsed(),
            "devices": jax.device_count(),
            "resumed": self.facts["starts"] > 1,
        }
        run = self._about | facts | {name: self.facts[name] for name in ("history", "losses")}
        run["equation"] = self.signature
        return Solution(self.best or self.method.network, self.problem.domain, certificate, run, self.problem)
