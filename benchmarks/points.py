"""`estimate` against the Monte Carlo that a desk would write, at the same width of a 95% interval."""

import numpy as np

import jumpnet as jn

from .by_hand import MARKET, payoffs, plain, sobol_run
from .common import SCRATCH, command, header, problem_path, python, region_points, row, timed, write_points


def plain_seconds(tol):
    """Timed on 4 million paths, and scaled to the number that their variance calls for."""
    rng = np.random.default_rng(0)
    seconds, values = timed(lambda: np.concatenate([payoffs(100, plain(rng, 2**14)) for _ in range(256)]))
    return seconds * (1.96 * values.std() / (tol * values.mean())) ** 2 / len(values)


def reusing_seconds(x, tol):
    """Timed on a part of the points, for the paths that the noisiest point calls for."""
    rng = np.random.default_rng(0)
    pilot = np.array([payoffs(point, plain(rng, 4096)) for point in x[:300]])
    factors = plain(rng, int((1.96 * pilot.std(1).max() / (tol * np.sqrt((pilot.mean(1) ** 2).mean()))) ** 2))
    factors = np.asfortranarray(factors, np.float32)
    return timed(lambda: [payoffs(point, factors).mean() for point in x[:500].astype(np.float32)])[0] * len(x) / 500


def whole_commands():
    """The median of three, with start-up and compilation."""
    script = "from benchmarks.by_hand import sobol_run; sobol_run(1e-4)"
    ours = np.median(
        [command("estimate", problem_path("best_of_10d"), "--at", "0,100", "--tol", 1e-4).seconds for _ in range(3)]
    )
    others = {
        "NumPy with Sobol": np.median([python("-c", script).seconds for _ in range(3)]),
        "plain NumPy": plain_seconds(1e-4),
    }
    header("One point to 1e-4", "jumpnet, s", "Its time, s", "Ratio")
    for name, theirs in others.items():
        row(name, ours, theirs, theirs / ours)


def against_numpy():
    problem = jn.example("best_of_10d")
    x = region_points(problem, 10_000)[:, 1:]
    header("Task", "jumpnet, s", "Compilation, s", "Other", "Its time, s", "Ratio")
    for task, run, others in [
        (
            "one point to 1e-4",
            lambda: jn.estimate(problem, 0, 100, tol=1e-4),
            {"plain NumPy": lambda: plain_seconds(1e-4), "NumPy with Sobol": lambda: timed(lambda: sobol_run(1e-4))[0]},
        ),
        (
            "10,000 points to 1e-2",
            lambda: jn.estimate(problem, 0, x, tol=1e-2),
            {"NumPy, reusing paths": lambda: reusing_seconds(x, 1e-2)},
        ),
    ]:
        first, seconds = timed(run)[0], timed(run)[0]
        for name, other in others.items():
            row(task, seconds, first - seconds, name, theirs := other(), theirs / seconds)
    table = write_points(problem, region_points(problem, 100_000) * np.r_[0, np.ones(10)])
    run = command(
        "estimate", problem_path("best_of_10d"), "--points", table, "--tol", 1e-2, "--out", SCRATCH / "out.csv"
    )
    header("100,000 points through the command, s", "Peak memory, GB")
    row(run.seconds, run.gigabytes)


def against_libraries():
    """Each on what it can do. They are timed on a sample, and scaled to a 95% half-width of 1e-3."""
    import QuantLib as ql
    import sdepy

    def merton():
        process = sdepy.merton_jumpdiff_process(x0=100, mu=0.05, sigma=0.2, lam=1, a=-0.1, b=0.15, paths=10**6, steps=2)
        values = np.maximum(np.asarray(process([0.0, 1.0]))[-1] * np.exp(-np.expm1(-0.1 + 0.15**2 / 2)) - 100, 0)
        return values.mean(), values.std() / 1e3

    def basket():
        today = ql.Settings.instance().evaluationDate
        curve = ql.YieldTermStructureHandle(ql.FlatForward(today, 0.05, ql.Actual365Fixed()))
        surfaces = [
            ql.BlackVolTermStructureHandle(ql.BlackConstantVol(today, ql.NullCalendar(), v, ql.Actual365Fixed()))
            for v in MARKET.vol
        ]
        assets = [ql.BlackScholesProcess(ql.QuoteHandle(ql.SimpleQuote(100)), curve, surface) for surface in surfaces]
        process = ql.StochasticProcessArray(assets, ql.Matrix((0.3 + 0.7 * np.eye(10)).tolist()))
        option = ql.BasketOption(
            ql.MaxBasketPayoff(ql.PlainVanillaPayoff(ql.Option.Call, 130)), ql.EuropeanExercise(today + 365)
        )
        option.setPricingEngine(
            ql.MCEuropeanBasketEngine(process, "pseudorandom", timeSteps=1, requiredSamples=200_000, seed=1)
        )
        return option.NPV(), option.errorEstimate()

    market = {"kind": "geometric", "drift": 0.05, "discount": 0.05, "diffusion": MARKET.vol, "correlation": 0.3}
    call = jn.models.merton(jn.payoffs.call(100), 1, vol=0.2, rate=0.05, intensity=1, jump_mean=-0.1, jump_std=0.15)
    header("Task, to 1e-3", "jumpnet, s", "Other", "Its time, s", "Ratio")
    for task, problem, name, other in [
        ("Merton call", call, "sdepy", merton),
        ("best of 10, no jumps", jn.Problem(10, 1, jn.payoffs.call(130, "best"), **market), "QuantLib", basket),
    ]:
        seconds, (sample, (value, error)) = timed(lambda p=problem: jn.estimate(p, 0, 100), 2)[0], timed(other)
        row(task, seconds, name, theirs := sample * (1.96 * error / (1e-3 * value)) ** 2, theirs / seconds)


PARTS = {"whole_commands": whole_commands, "against_numpy": against_numpy, "against_libraries": against_libraries}
