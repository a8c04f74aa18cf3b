"""Real processes: several devices, two workers, and a kill."""

import csv
import ipaddress
import json
import os
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
from formulas import MERTON_JUMPS, option

PROBLEM = option("max(max(x) - strike, 0)", MERTON_JUMPS + 'clock = "own"', head="dimension = 2")
PROBLEM += '[definitions]\nstrike = 100\n[region]\nlaw = "uniform"\nlow = 80\nhigh = 120'
ESTIMATE = ["estimate", "p.toml", "--points", "points.csv", "--tol", "3e-4"]


@pytest.fixture
def start(tmp_path):
    (tmp_path / "p.toml").write_text(PROBLEM)
    (tmp_path / "points.csv").write_text("t,x1,x2\n" + "".join(f"{i / 40},{80 + i},100\n" for i in range(40)))
    started = []

    def launch(*arguments, cores=None, **environment):
        environment = os.environ | {"JAX_PLATFORMS": "cpu"} | environment
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(
            subprocess.Popen([sys.executable, "-m", "jumpnet", *arguments], cwd=tmp_path, env=environment, **pipes)
        )
        if cores:
            # Long before the process has imported enough to count its cores.
            os.sched_setaffinity(started[-1].pid, sorted(os.sched_getaffinity(0))[:cores])
        return started[-1]

    yield launch
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture
def pair(start):
    # Gloo listens on whatever address the host's name has.
    if not all(ipaddress.ip_address(a[4][0]).is_loopback for a in socket.getaddrinfo(socket.gethostname(), None)):
        pytest.skip("this host's name is not a loopback address, so Gloo would listen on the network")
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        layout = ["--coordinator", f"127.0.0.1:{probe.getsockname()[1]}", "--processes", "2"]

    def launch(*arguments, second=(), cores=None):
        """`second` and `cores` are for the second process alone."""
        return start(*arguments, *layout, "--rank", "0"), start(
            *arguments, *second, *layout, "--rank", "1", cores=cores
        )

    return launch


def output(process, status=0):
    out, err = process.communicate(timeout=240)
    assert process.returncode == status, err
    return out


def values(text):
    return [float(row["u"]) for row in csv.DictReader(text.splitlines())]


def wait_for(path, process):
    while not path.exists():
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.05)


@pytest.mark.slow
def test_an_estimate_is_the_same_on_more_devices(start):
    one, three = start(*ESTIMATE), start(*ESTIMATE, JAX_NUM_CPU_DEVICES="3")
    np.testing.assert_allclose(values(output(one)), values(output(three)), rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--set strike=90", "different problems"),
        ("--seed 1", "different seeds"),
        ("--points lost.csv", "rank 1 refused"),
    ],
)
def test_processes_that_disagree_are_all_refused(pair, options, message):
    first, second = pair(*ESTIMATE, second=options.split())
    assert message in first.communicate(timeout=240)[1]
    assert (first.returncode, second.wait(timeout=240)) == (2, 2)


@pytest.mark.slow
def test_sigterm_writes_the_best_network_so_far(start, tmp_path):
    process = start("solve", "p.toml", "--checkpoint", "saved", "--json", "--tol", "1e-6")
    wait_for(tmp_path / "saved" / "checkpoint.safetensors", process)
    process.send_signal(signal.SIGTERM)
    process.send_signal(signal.SIGTERM)
    summary = json.loads(output(process, 3))
    assert (summary["met"], summary["file"], list(tmp_path.rglob("*.part"))) == (False, "p.jumpnet", [])
    assert summary["relative_bound"] > 0


@pytest.mark.slow
def test_sigterm_to_one_process_stops_all_and_the_first_writes(pair, tmp_path):
    first, second = pair(
        "solve", "p.toml", "--checkpoint", "saved", "--json", "--tol", "1e-6", second=["--budget", "99"]
    )
    wait_for(tmp_path / "saved" / "checkpoint.safetensors", first)
    second.send_signal(signal.SIGTERM)
    assert "interrupted" in json.loads(output(first, 3))["notes"][-1]
    assert (output(second, 3), (tmp_path / "p.jumpnet").exists()) == ("", True)


@pytest.mark.slow
def test_two_unequal_processes_give_what_one_gives(start, pair):
    first, second = pair(*ESTIMATE, cores=hasattr(os, "sched_setaffinity"))
    np.testing.assert_allclose(values(output(first)), values(output(start(*ESTIMATE))), rtol=1e-6)
    assert output(second) == ""


@pytest.mark.slow
def test_a_lost_worker_ends_the_run_and_the_checkpoint_survives(start, pair, tmp_path):
    solve = ["solve", "p.toml", "--checkpoint", "saved", "--json"]
    first, second = pair(*solve, "--tol", "1e-6")
    wait_for(tmp_path / "saved" / "checkpoint.safetensors", first)
    addresses = [c.laddr.ip for process in (first, second) for c in psutil.Process(process.pid).net_connections()]
    assert addresses
    assert all(ipaddress.ip_address(address.removeprefix("::ffff:")).is_loopback for address in addresses)
    second.kill()
    _, err = first.communicate(timeout=120)
    assert first.returncode == 1
    assert "another process of this run was lost" in err
    first, second = pair(*solve)
    summary = json.loads(output(first))
    assert (summary["met"], summary["resumed"], summary["devices"], output(second)) == (True, True, 2, "")


@pytest.mark.slow
def test_the_same_command_resumes_after_a_kill_and_uses_every_device(start, tmp_path):
    solve = ["solve", "p.toml", "--checkpoint", "saved", "--json", "--tol", "3e-3"]
    wait_for(tmp_path / "saved" / "checkpoint.safetensors", process := start(*solve))
    process.kill()
    summary = json.loads(output(start(*solve, JAX_NUM_CPU_DEVICES="2")))
    assert (summary["met"], summary["resumed"], summary["devices"]) == (True, True, 2)
