"""A user's work survives a second run, a full disk, another process and an upgrade."""

import contextlib
import json
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
from dataclasses import replace

import jax
import numpy as np
import pytest
from formulas import option

import jumpnet as jn
from jumpnet._app.destinations import save_solution
from jumpnet._core import lanes, signals
from jumpnet._io import disk
from jumpnet._io.bundled import example_path
from jumpnet._solve import checkpoint

CALL = option(
    "max(x[0] - strike, 0)", tail='[region]\nlaw = "uniform"\nlow = 80\nhigh = 120\n[definitions]\nstrike = 100'
)
needs_full_device = pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no device that is always full")


@pytest.fixture(scope="module")
def solved(tmp_path_factory):
    """A problem's file, its solution, and the checkpoint folder of that run."""
    folder = tmp_path_factory.mktemp("solved")
    (folder / "call.toml").write_text(CALL)
    return (
        folder / "call.toml",
        jn.solve(jn.load_problem(folder / "call.toml"), checkpoint=folder / "saved"),
        folder / "saved",
    )


def test_a_miss_goes_beside_a_certified_solution_under_a_name_that_is_printed(command, tmp_path, solved):
    path, solution, _ = solved
    solution.save(tmp_path / "call.jumpnet")
    before = (tmp_path / "call.jumpnet").read_bytes()
    status, out, err = command("solve", path, "--tol", 1e-7, "--budget", 1, "--json")
    assert (status, json.loads(out)["file"], (tmp_path / "call.jumpnet").read_bytes()) == (3, "call-2.jumpnet", before)
    assert "note: call.jumpnet holds other work" in err


@pytest.mark.filterwarnings("ignore::jumpnet.InputWarning")
def test_only_a_solution_of_the_same_problem_that_is_as_good_takes_the_default_name(tmp_path, saved, solved):
    path, solution, _ = solved

    def name(problem=solution.problem, **facts):
        new = replace(solution, certificate=replace(solution.certificate, **facts), _problem=problem)
        return save_solution(new, None, tmp_path / "call.jumpnet").stem

    looser = {"tolerance": replace(solution.certificate.tolerance, relative=0.5), "relative_bound": 0.4}
    assert [name(met=False), name(), name(), name(met=False), name(**looser)] == ["call"] * 3 + ["call-2"] * 2
    assert name(jn.load_problem(saved(f"# Reviewed\n{CALL}", "call.toml"))) == "call"
    assert [name(jn.load_problem(path, {"strike": strike})) for strike in (90, 80, 90)] == [
        "call-3",
        "call-4",
        "call-3",
    ]
    (tmp_path / "call.jumpnet").write_text("not a solution")
    assert name() == "call-2"


@pytest.mark.parametrize("arguments", ["solve", "estimate --at 0,0", "estimate --at 0,0 --set claims=[1,2]"])
def test_out_may_not_be_a_table_of_the_problem_under_any_name(command, saved, tmp_path, arguments):
    text = example_path("stop_loss").read_text().replace('{ file = "claims.csv" }', '"claims"')
    saved(text.replace("[definitions]", '[definitions]\nclaims = { file = "claims.csv" }'), "p.toml")
    os.link(saved("10.5\n20\n", "claims.csv"), tmp_path / "same.csv")
    verb, *options = arguments.split()
    status, _, err = command(verb, "p.toml", *options, "--out", "same.csv")
    assert (status, (tmp_path / "same.csv").read_text()) == (2, "10.5\n20\n")
    assert "would overwrite the input claims.csv" in err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("eval --points p.csv --out p.csv", "would overwrite"),
        ("report --out r.pdf", ".html"),
        ("export --out m.pt", ".onnx"),
    ],
)
def test_other_commands_check_their_out(command, saved, fitted, arguments, message):
    saved("t\n0\n", "p.csv")
    verb, *options = arguments.split()
    status, _, err = command(verb, fitted, *options)
    assert (status, message in err) == (2, True)


def test_eval_may_not_write_over_a_table_of_its_solutions_problem(command, saved, solved):
    saved("100\n", "strike.csv")
    problem = jn.load_problem(saved(CALL.replace("strike = 100", 'strike = { file = "strike.csv" }'), "p.toml"))
    replace(solved[1], _problem=problem).save("s.jumpnet")
    status, _, err = command("eval", "s.jumpnet", "--points", saved("t,x1\n0,100\n"), "--out", "strike.csv")
    assert (status, "would overwrite the input strike.csv" in err) == (2, True)


def test_the_file_behind_standard_output_is_not_replaced(evaluation, saved):
    log = saved("earlier lines\n", "log.txt")
    with log.open("a") as appended:
        assert subprocess.run([*evaluation, "--out", log], stdout=appended, stderr=subprocess.DEVNULL).returncode == 2
    assert log.read_text() == "earlier lines\n"


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_a_replaced_file_keeps_its_mode_from_the_first_byte(saved, tmp_path, mode):
    (path := saved("old")).chmod(mode)
    with disk.replacing(path) as file:
        assert {entry.stat().st_mode & 0o777 for entry in tmp_path.iterdir()} == {mode}
        file.write(b"new")
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", mode)


def test_sigterm_in_the_middle_of_a_write_leaves_the_old_file_and_nothing_else(saved, tmp_path):
    path = saved("old")
    with pytest.raises(KeyboardInterrupt), disk.replacing(path) as file:
        file.write(b"new")
        signal.raise_signal(signal.SIGTERM)
    assert [entry.read_text() for entry in tmp_path.iterdir()] == ["old"]
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_a_sigterm_whose_exception_was_dropped_still_stops_the_run(solved):
    def progress(event):
        if event.stage == "measuring":
            with contextlib.suppress(KeyboardInterrupt):
                signal.raise_signal(signal.SIGTERM)

    with pytest.raises(jn.Interrupted) as caught:
        jn.solve(solved[1].problem, tol=1e-7, budget=60, progress=progress)
    assert caught.value.solution.certificate.relative_bound < 1


def test_a_programs_own_handler_stays():
    calls = []
    earlier = signal.signal(signal.SIGTERM, lambda *_: calls.append(1))
    with signals.interruptible():
        signal.raise_signal(signal.SIGTERM)
    signal.signal(signal.SIGTERM, earlier)
    assert calls == [1]


def test_a_checkpoint_folder_serves_one_run_at_a_time(tmp_path, solved):
    (tmp_path / ".0123456789ab.part").write_text("left by a kill")
    with checkpoint.claimed(tmp_path), pytest.raises(jn.InputError, match="another run is using"):
        jn.solve(solved[1].problem, checkpoint=tmp_path)
    with checkpoint.claimed(tmp_path):
        assert not list(tmp_path.glob("*.part"))


def test_a_checkpoint_resumes_under_a_jax_that_traces_differently(monkeypatch, solved):
    path, solution, folder = solved
    monkeypatch.setattr(jax, "__version__", "99.0")
    monkeypatch.setattr(checkpoint, "fingerprint", lambda *_: "other primitives")
    with pytest.raises(jn.InputError, match="another problem"):
        jn.solve(jn.load_problem(path, {"strike": 101}), checkpoint=folder)
    assert jn.solve(solution.problem, checkpoint=folder).run["resumed"]


def test_a_checkpoint_that_cannot_be_written_does_not_end_the_run(monkeypatch, tmp_path, solved):
    def fail(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.warns(jn.InputWarning, match="No space left on device; the run goes on"):
        assert jn.solve(solved[1].problem, checkpoint=tmp_path).certificate.met


@pytest.fixture
def evaluation(tmp_path, fitted):
    """A command with more output than a pipe holds."""
    domain = jn.load(fitted).domain
    points = np.random.default_rng(0).uniform(*domain.box, (5000, len(domain.columns)))
    np.savetxt(tmp_path / "points.csv", points, delimiter=",", header=",".join(domain.columns), comments="")
    return [sys.executable, "-m", "jumpnet", "eval", fitted, "--points", tmp_path / "points.csv"]


def test_a_reader_that_stops_early_gets_no_traceback(evaluation):
    with subprocess.Popen(evaluation, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline().startswith(b"t,")
        process.stdout.close()
        assert process.stderr.read() == b""


@needs_full_device
def test_a_full_disk_under_standard_output_is_one_message(evaluation):
    for line in (evaluation, [*evaluation[:3], "example"]):
        with open("/dev/full", "wb") as full:
            run = subprocess.run(line, stdout=full, stderr=subprocess.PIPE, text=True)
        assert (run.returncode, run.stderr.count("\n"), "No space left" in run.stderr) == (2, 1, True)


@pytest.mark.parametrize("suffix", ["csv", "parquet", "xlsx"])
def test_a_full_disk_under_a_file_is_one_message_and_the_old_file_stays(evaluation, saved, tmp_path, suffix):
    resource = pytest.importorskip("resource")
    (out := tmp_path / f"out.{suffix}").write_text("old")
    script = f"import resource; resource.setrlimit({resource.RLIMIT_FSIZE}, (9999, 9999)); import jumpnet.__main__"
    run = subprocess.run([sys.executable, "-c", script, *evaluation[3:], "--out", out], capture_output=True, text=True)
    assert (run.returncode, run.stderr.count("\n"), out.read_text()) == (2, 1, "old")
    assert not list(tmp_path.glob("*.part"))


def value_and_payoff(solution, problem):
    return float(solution(0, 100)), float(problem.terminal(np.array([130.0])))


def test_solutions_and_problems_reach_another_process(tmp_path, solved):
    _, solution, _ = solved
    solution.save(tmp_path / "s.jumpnet")
    market = {"vol": 0.2, "intensity": 1, "jump_mean": -0.1, "jump_std": 0.15}
    problems = [
        solution.problem,
        jn.models.merton(jn.payoffs.call(100), 1, **market),
        jn.Problem(1, 1, lambda x: x[0] - 100),
    ]
    pairs = zip([solution, jn.load(tmp_path / "s.jumpnet"), solution], problems, strict=True)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.starmap(value_and_payoff, pairs) == [(solution(0, 100), 30)] * 3


def test_what_was_pickled_still_saves_its_problem_and_gives_the_same_estimate(tmp_path, solved, constructed):
    missed = pickle.loads(pickle.dumps(jn.ToleranceError("missed", solved[1])))
    missed.solution.save(tmp_path / "s.jumpnet")
    problems = (jn.load(tmp_path / "s.jumpnet").problem, missed.solution.problem, solved[1].problem)
    assert len({float(jn.estimate(problem, 0, 100).value) for problem in problems}) == 1
    assert pickle.loads(pickle.dumps(jn.load(constructed)))(0, 100) == jn.load(constructed)(0, 100)


def test_a_solution_keeps_each_part_of_a_table_that_its_problem_reads(saved, tmp_path, solved):
    saved("name,low,high\nx1,80,120\n", "box.csv")
    text = CALL.replace("low = 80", 'low = { file = "box.csv", columns = ["low"] }')
    problem = jn.load_problem(
        saved(text.replace("high = 120", 'high = { file = "box.csv", columns = ["high"] }'), "p.toml")
    )
    replace(solved[1], _problem=problem).save(tmp_path / "s.jumpnet")
    (tmp_path / "box.csv").unlink()
    assert jn.load(tmp_path / "s.jumpnet").problem.domain.box[:, 1].tolist() == [80, 120]


def test_a_quota_on_the_cores_is_heeded(monkeypatch):
    # The library takes the least of this, the affinity and the container's quota, which a test cannot set.
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    assert lanes.cores.__wrapped__() == 1
