"""Contracts with dates, against the Monte Carlo that a desk would use, and as the dates grow in number."""

import json

import numpy as np

import jumpnet as jn
from jumpnet._paths.noise import seeds
from jumpnet._paths.simulator import Simulator

from .common import SCRATCH, command, header, problem_path, row, timed

TOLERANCE = 1e-4
_CALL = """dimension = 1
horizon = 1
[process]
kind = "geometric"
drift = 0.05
diffusion = 0.25
[equation]
discount = 0.05
"""
_ASIAN = """terminal = "max(total / {dates} - 100, 0)"
[memory]
total = {{ start = 0, low = 0, high = 1 }}
[[events]]
times = "arange(1, {dates} + 1) / {dates}"
set = {{ total = "total + x[0]" }}
"""
_KNOCK_OUT = """terminal = "max(x[0] - 100, 0)"
[[events]]
times = "{times}"
when = "x[0] <= 85"
stop = true
"""


def _saved(contract):
    (path := SCRATCH / "contract.toml").write_text(_CALL + contract)
    return path


def _estimated(path, tol=TOLERANCE):
    """The whole command's run, and its value."""
    run = command("estimate", path, "--at", "0,100", "--tol", tol)
    assert run.status == 0
    return run, float(run.out.splitlines()[1].split(",")[-2])


def _seconds_for_tolerance(seconds, value, standard_error):
    return seconds * (1.96 * standard_error / (TOLERANCE * value)) ** 2


def _notes_by_hand(problem, rng, count):
    """The payoffs of worst_of_autocallable, a quarter at a time. Paths that have been called are dropped."""
    vol = np.asarray(problem.diffusion)
    loadings = np.linalg.cholesky(problem.correlation).T * vol / np.sqrt(252)
    trend = (np.asarray(problem.drift) - vol**2 / 2) / 252
    cash = np.zeros(count)
    alive = np.arange(count)
    logs, knocked, missed = np.zeros((count, 4)), np.zeros(count, bool), np.zeros(count)
    for quarter in range(1, 13):
        days = logs + (rng.standard_normal((63, len(alive), 4)) @ loadings + trend).cumsum(0)
        knocked |= days.min(0).min(1) < np.log(0.6)
        logs = days[-1]
        worst = 100 * np.exp(logs.min(1))
        discount = np.exp(-0.03 * quarter / 4)
        cash[alive] += discount * ((worst >= 70) * 2.5 * (1 + missed) + (worst >= 100) * 100)
        missed = np.where(worst >= 70, 0, missed + 1)
        alive, logs, knocked, missed, worst = (part[worst < 100] for part in (alive, logs, knocked, missed, worst))
    cash[alive] += discount * np.where(knocked, worst, 100)
    return cash


def against_numpy():
    """NumPy is timed on a sample, and scaled to the paths that its variance calls for."""
    path = problem_path("worst_of_autocallable")
    problem = jn.load_problem(path)
    run, value = _estimated(path)
    rng = np.random.default_rng(0)
    seconds, cash = timed(lambda: np.concatenate([_notes_by_hand(problem, rng, 1000) for _ in range(200)]))
    standard_error = cash.std() / len(cash) ** 0.5
    assert abs(cash.mean() - value) < 4 * standard_error
    theirs = _seconds_for_tolerance(seconds, value, standard_error)
    header("To 1e-4", "Value", "jumpnet, s", "Plain NumPy, s", "Ratio")
    row("worst_of_autocallable", f"{value:.3f}", run.seconds, theirs, theirs / run.seconds)


def against_quantlib():
    """Its engines have their variance reduction on. They are timed on a sample, and scaled as NumPy is."""
    import QuantLib as ql

    today = ql.Settings.instance().evaluationDate
    days = ql.Actual365Fixed()
    process = ql.BlackScholesProcess(
        ql.QuoteHandle(ql.SimpleQuote(100)),
        ql.YieldTermStructureHandle(ql.FlatForward(today, 0.05, days)),
        ql.BlackVolTermStructureHandle(ql.BlackConstantVol(today, ql.NullCalendar(), 0.25, days)),
    )
    call = ql.PlainVanillaPayoff(ql.Option.Call, 100), ql.EuropeanExercise(today + 365)
    options = {"antitheticVariate": True, "requiredSamples": 200_000, "seed": 1}

    def asian(control):
        fixings = [today + 5 * number for number in range(1, 74)]
        option = ql.DiscreteAveragingAsianOption(ql.Average.Arithmetic, 0.0, 0, fixings, *call)
        option.setPricingEngine(ql.MCDiscreteArithmeticAPEngine(process, "pr", controlVariate=control, **options))
        return option

    knock_out = ql.BarrierOption(ql.Barrier.DownOut, 85, 0, *call)
    knock_out.setPricingEngine(ql.MCBarrierEngine(process, "pr", timeSteps=1, **options))
    header("To 1e-4", "Value", "jumpnet, s", "Without start-up, s", "QuantLib, s", "Ratio")
    for name, contract, option in [
        ("Asian", _ASIAN.format(dates=73), asian(False)),
        ("Asian, against a control variate", _ASIAN.format(dates=73), asian(True)),
        ("Knock-out", _KNOCK_OUT.format(times="always"), knock_out),
    ]:
        run, value = _estimated(path := _saved(contract))
        problem = jn.load_problem(path)
        warm = timed(lambda problem=problem: jn.estimate(problem, 0, 100, tol=TOLERANCE), 2)[0]
        seconds, their_value = timed(option.NPV)
        assert abs(their_value - value) < 4 * option.errorEstimate() + 2 * TOLERANCE * value
        theirs = _seconds_for_tolerance(seconds, value, option.errorEstimate())
        row(name, f"{value:.4f}", run.seconds, warm, theirs, theirs / run.seconds)


def dates():
    """The time for one date of one path, and the peak memory of a whole command."""
    header("Contract", "Dates", "Nanoseconds", "Peak memory, GB")
    for name in ("Asian", "Knock-out"):
        for count in (250, 2500, 25_000):
            times = f"arange(1, {count} + 1) / {count}"
            path = _saved(_ASIAN.format(dates=count) if name == "Asian" else _KNOCK_OUT.format(times=times))
            problem = jn.load_problem(path)
            simulator = Simulator(problem)
            start = np.r_[0, 100, np.zeros(len(problem.memory))][None, None]
            words = seeds(np.random.default_rng(0), 1, 32)
            paths = 4096 * 25_000 // count // 256 * 256
            seconds = timed(lambda: simulator.run(start, words, paths), 2)[0]  # noqa: B023
            row(name, count, 1e9 * seconds / (32 * paths * count), _estimated(path, 3e-2)[0].gigabytes)


def network():
    header("Bundled contract", "Tolerance", "Met", "Seconds", "Bound", "Peak memory, GB")
    for name, tol in {"autocallable": 2e-3, "annuity_guarantee": 1e-2, "ruin": 1e-2}.items():
        out = SCRATCH / "contract.jumpnet"
        run = command("solve", problem_path(name), "--tol", tol, "--budget", 180, "--json", "--out", out)
        summary = json.loads(run.out)
        row(name, tol, str(summary["met"]), run.seconds, summary["relative_bound"] or np.inf, run.gigabytes)


PARTS = {"against_numpy": against_numpy, "against_quantlib": against_quantlib, "dates": dates, "network": network}
