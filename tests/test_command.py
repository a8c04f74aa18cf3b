import csv
import json
import subprocess
import sys

import numpy as np
import pytest
from formulas import merton, option

import jumpnet as jn

REGION = '[region]\nlaw = "uniform"\nlow = 80\nhigh = 120\n[definitions]\nstrike = 90'


def rows(text):
    return list(csv.DictReader(text.splitlines()))


@pytest.fixture
def files(tmp_path):
    (tmp_path / "call.toml").write_text(option("max(x[0] - strike, 0)", tail=REGION))
    (tmp_path / "points.csv").write_text("id,x1,t\na,100,0\nb,110,0.5\n")
    return tmp_path


def test_solve_info_eval_and_certify(command, files):
    solved = command("solve", "call.toml", "--set", "strike=100", "--json")
    summary = json.loads(solved.out)
    assert (solved.status, summary["met"], summary["resumed"], summary["confidence"]) == (0, True, False, 0.95)
    assert {"seconds", "size", "relative_error", "absolute_error", "absolute_bound", "devices"} <= summary.keys()
    assert "training" in solved.err
    assert json.loads(command("info", "call.jumpnet", "--json").out)["relative_bound"] == summary["relative_bound"]
    first, _ = rows(command("eval", "call.jumpnet", "--points", "points.csv", "--gradient").out)
    assert list(first) == ["id", "x1", "t", "u", "du_dx1"]
    assert float(first["u"]) == pytest.approx(merton(100, intensity=0), rel=0.02)
    (files / "call.toml").unlink()
    seeded, again, fresh = (
        command("certify", "call.jumpnet", "--json", *more).out for more in (["--seed", 1], ["--seed", 1], [])
    )
    assert seeded == again != fresh


def test_a_missed_tolerance_exits_3_and_writes_the_network(command, files):
    status, out, err = command("solve", "call.toml", "--tol", 1e-7, "--budget", 1, "--json", "--out", "best")
    assert (status, json.loads(out)["met"]) == (3, False)
    assert "was missed" in err
    assert "NOT met" in command("info", "best").out


def test_estimate(command, files):
    [row] = rows(command("estimate", "call.toml", "--at", "0,100", "--gradient").out)
    assert list(row) == ["t", "x1", "u", "error", "du_dx1", "error_du_dx1"]
    assert abs(float(row["u"]) - merton(100, strike=90, intensity=0)) <= 1.6 * float(row["error"])
    assert command("estimate", "call.toml", "--points", "points.csv", "--out", "out.csv")[:2] == (0, "")
    assert [row["id"] for row in rows((files / "out.csv").read_text())] == ["a", "b"]
    missed = command("estimate", "call.toml", "--at", "0,1e-3")
    assert (missed.status, rows(missed.out)[0]["u"]) == (3, "0.0")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("solve none.toml", "cannot read none.toml"),
        ("solve call.toml --out no/folder/file", "cannot write"),
        ("solve call.toml --out call.toml", "would overwrite"),
        ("estimate call.toml --points points.csv --out ./points.csv", "would overwrite the input"),
        ("estimate call.toml --at 0,100 --out u.json", "must end in .csv"),
        ("estimate call.toml --points points.csv --sheet Base", "is not an .xlsx workbook"),
        ("solve call.toml --out points.csv", "a solution is no .csv file"),
        ("solve call.toml --tol 0", "positive"),
        ("solve call.toml --budget -1", "positive"),
        ("solve call.toml --set strike", "NAME=VALUE"),
        ("solve call.toml --rank 0", "together"),
        ("estimate call.toml", "either --points or --at"),
        ("estimate call.toml --at 2,100", "t = 2 is not within"),
        ("estimate call.toml --at 0,1,2", "one number"),
        ("info call.toml", "is damaged, or is not"),
        ("example best_of", "did you mean 'best_of_10d'"),
    ],
)
def test_bad_input_exits_2(command, files, arguments, message):
    status, out, err = command(*arguments.split())
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err


@pytest.mark.parametrize(
    ("table", "message"), [("t,A,B,U\n0,90,90,1\n", "rename it"), ("t,A,B\n0,90,90\n0,200,90\n", "row 2 is outside")]
)
def test_eval_refuses(command, tmp_path, constructed, table, message):
    (tmp_path / "points.csv").write_text(table)
    status, out, err = command("eval", constructed, "--points", "points.csv")
    assert (status, out) == (2, "")
    assert message in err


def test_examples(command):
    assert "best_of_10d" in command("example").out
    assert "dimension = 10" in command("example", "best_of_10d").out


def test_help_does_not_import_jax_and_importing_sets_no_flag():
    help_run = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "jumpnet", "--help"], capture_output=True, text=True
    )
    assert "solve" in help_run.stdout
    assert "jax" not in help_run.stderr
    script = "import jax; a = dict(jax.config.values); from jumpnet import *; assert a == dict(jax.config.values)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_a_fitted_network_is_evaluated_without_jax(command, tmp_path, fitted):
    domain = jn.load(fitted).domain
    points = np.random.default_rng(0).uniform(*domain.box, (30_000, len(domain.columns)))
    np.savetxt(tmp_path / "points.csv", points, delimiter=",", header=",".join(domain.columns), comments="")
    line = [sys.executable, "-X", "importtime", "-m", "jumpnet", "eval", fitted, "--points", "points.csv"]
    run = subprocess.run(line, capture_output=True, text=True)
    assert "jax" not in run.stderr
    compiled = jn.load(fitted).at_points(points)
    assert np.allclose([float(row["u"]) for row in rows(run.stdout)], compiled, 0, 1e-5 * compiled.std())
    # JAX then arrives after the network's classes, which it must still accept.
    assert subprocess.run([*line, "--gradient"], capture_output=True).returncode == 0
