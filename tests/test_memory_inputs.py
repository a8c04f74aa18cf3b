"""Giving memory to a solution and to `estimate`, and getting it back from files, models and pictures."""

import io
import json
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import polars as pl
import pytest

import jumpnet as jn
from jumpnet._methods import figures
from jumpnet._paths.building import build
from jumpnet._paths.fingerprint import fingerprint
from jumpnet._problem.inputs import as_points
from jumpnet._problem.signature import differences, signature

# Its memory is `hit`, in {0, 1}, which can change at 0.7, and `total`, which changes at 0.3 and 0.7. Both dates pay
# the parameter `coupon`. Single precision rounds 0.3 and the horizon, 1.1, up, and 0.7 down.
NOTE = Path(__file__).parent / "stored" / "v3-fitted.jumpnet"
MEMORY = {"hit": 1, "total": 20}


@pytest.fixture(scope="module")
def note():
    return jn.load(NOTE)


def test_files_of_format_3_give_the_values_that_they_gave(note):
    assert note([0.3, 0.5, 0.9], 100, [5], memory=MEMORY) == pytest.approx([149.9, 134.94746, 109.95151], rel=1e-5)
    assert note.domain.memory == note.problem.domain.memory
    assert note.domain.dates.tolist() == [0.3, 0.7]
    assert not differences(note.run["equation"], signature(note.problem))


def test_memory_is_a_dict_an_array_or_columns_of_a_frame(note):
    expected = note(0.5, 100, [5], memory=MEMORY)
    columns = {"Total": [20], "coupon": [5], "x1": [100], "hit": [1], "t": [0.5]}
    frame = pd.DataFrame(columns)
    assert note(0.5, 100, [5], memory=[1, 20]) == note(0.5, 100, [5], memory=frame.iloc[0]) == expected
    assert note(frame)[0] == note(pl.DataFrame(columns))[0] == note(0.5, 100, [5], memory=frame)[0] == expected
    assert note(0.5, 100, [5], memory={"hit": [[0], [1]], "total": [10, 20, 30]}).shape == (2, 3)


@pytest.mark.parametrize(
    ("t", "memory", "message"),
    [
        ([0.3, 0.31], None, "row 2: give the memory total, since t = 0.31 and an event can change it from t = 0.3 on"),
        (0.8, {"total": 20}, "row 1: give the memory hit, .* from t = 0.7 on"),
        (0, {"totl": 20}, "unknown memory 'totl'; did you mean 'total'"),
        (0, [1], "the memory must have 2 entries"),
        (0, {"hit": "yes"}, "must be numbers"),
        (0, {"hit": 0.5}, r"outside the region: hit = 0.5 is not one of \{0, 1\}"),
        (0, {"total": 60}, r"outside the region: total = 60 is not within \[0, 50\]"),
    ],
)
def test_bad_memory_is_refused(note, t, memory, message):
    with pytest.raises(jn.InputError, match=message):
        note(t, 100, [5], memory=memory)


def test_memory_that_nothing_can_have_changed_may_be_left_out(note, fitted):
    assert note(0.3 + 1e-12, 100, [5]) == pytest.approx(note(0.3, 100, [5], memory=[0, 0]))
    assert note(0.7, 100, [5], memory={"total": 20}) == note(0.7, 100, [5], memory=[0, 20])
    with pytest.raises(jn.InputError, match="this problem has no memory"):
        jn.load(fitted)(0, 100, [100], memory=[0])


@pytest.mark.parametrize("convert", [np.float32, jax.numpy.float32, lambda times: pd.Series(times, dtype="float32")])
def test_a_time_in_single_precision_that_rounds_to_a_date_is_that_date(note, convert):
    points, _ = as_points(note.domain, convert(np.array([0.3, 0.7, 1.1, 0.4])), 100, [5], MEMORY)
    assert points[:, 0].tolist() == [0.3, 0.7, 1.1, float(np.float32(0.4))]


@pytest.mark.parametrize("x64", [False, True])
def test_traced_calls_give_nan_where_they_cannot_refuse(note, x64):
    with jax.enable_x64(x64):
        values = jax.jit(lambda t, hit: note(t, 100, [5], memory={"hit": hit}))(
            np.float32([0.3, 0.3, 0.31]), np.float32([1, 0.5, 1])
        )
    np.testing.assert_allclose(values, [note(0.3, 100, [5], memory=[1, 0]), np.nan, np.nan], rtol=1e-5)


def test_derivatives_have_a_column_for_each_memory(note):
    gradient = note.gradient(0.9, 100, [5], memory=MEMORY)
    np.testing.assert_allclose(gradient, [1, np.nan, 1, 0], atol=0.2)
    assert np.isnan(note.hessian(0.9, 100, [5], memory=MEMORY)).all(0).tolist() == [False, True, False, False]
    assert np.isfinite(note.time_derivative(0.9, 100, [5], memory=MEMORY))


def test_monte_carlo_takes_memory_outside_the_region(note):
    memory = {"hit": [1, 0.5], "total": [70, 20]}
    assert note(0.9, 100, [5], memory=memory, outside="estimate") == pytest.approx([160, 115], rel=3e-3)


def test_tables_come_back_with_their_own_columns(command, note, saved):
    status, out, _ = command("eval", NOTE, "--points", saved("t,x1,total,coupon\n0.5,100,20,5\n"), "--gradient")
    [row] = pl.read_csv(io.StringIO(out)).to_dicts()
    assert status == 0
    assert list(row) == ["t", "x1", "total", "coupon", "u", "du_dx1", "du_dhit", "du_dtotal", "du_dcoupon"]
    assert (row["u"], row["du_dhit"]) == (pytest.approx(note(0.5, 100, [5], memory=[0, 20])), None)
    pl.DataFrame({"t": np.float32([0.3]), "x1": [100], "coupon": [5]}).write_parquet("points.parquet")
    out = command("eval", NOTE, "--points", "points.parquet").out
    assert pl.read_csv(io.StringIO(out))["u"][0] == pytest.approx(note(0.3, 100, [5]))


def test_info_shows_the_memory_and_the_dates(command):
    summary = json.loads(command("info", NOTE, "--json").out)
    assert (summary["memory"]["hit"]["values"], summary["dates"]) == ([0, 1], [0.3, 0.7])
    assert "hit in {0, 1}; total in [0, 50]; coupon in [4, 6]" in command("info", NOTE).out


def test_a_users_function_gets_the_memory_before_the_parameters(note):
    with pytest.raises(jn.InputError, match=r"x \(2, 1\), memory \(2, 2\), parameters \(2, 1\)"):
        jn.certify(note.problem, lambda t, x, parameters: t)


def second_event(**changes):
    return lambda problem: {"events": [problem.events[0], replace(problem.events[1], **changes)]}


@pytest.mark.parametrize(
    ("change", "part"),
    [
        (second_event(times=0.71), r"events\[1\].times"),
        (second_event(when=lambda t, x: x[0] <= 80.01), r"events\[1\].when"),
        (second_event(set={"total": 1}), r"events\[1\].set.hit"),
        (second_event(pay=1), r"events\[1\].pay"),
        (second_event(stop=True), r"events\[1\].stop"),
        (lambda p: {"events": [replace(p.events[0], per_time={"weight": [0.2, 0.1]}), p.events[1]]}, "per_time.weight"),
        (lambda p: {"memory": p.memory | {"hit": jn.Memory(1, values=[0, 1])}}, "memory.hit"),
        (lambda p: {"events": []}, "events:"),
    ],
)
def test_a_certificate_is_not_attached_to_another_contract(note, change, part):
    with pytest.raises(jn.InputError, match=part):
        jn.load(NOTE, problem=replace(note.problem, **change(note.problem)))


def test_checkpoints_tell_contracts_apart():
    def hashed(event, values=(0, 1, 2)):
        memory = {"a": jn.Memory(0, values=values), "b": jn.Memory(0, low=0, high=1)}
        problem = jn.Problem(1, 1, lambda x, a, b: x[0] + a + b, memory=memory, events=[event])
        return fingerprint(build(problem, np.float64), problem.domain)

    def is_low(t, x):
        return x[0] < 0

    events = [
        jn.Event(0.5, set={"a": 1}),
        jn.Event(0.6, set={"a": 1}),
        jn.Event(0.5, set={"b": 1}),
        jn.Event(0.5, pay=1),
        jn.Event(0.5, pay=1, stop=True),
        jn.Event(0.5, pay=is_low, stop=True),
        jn.Event(0.5, when=is_low, stop=True),
        jn.Event("always", when=is_low, stop=True),
    ]
    hashes = [*map(hashed, events), hashed(events[0], values=(0, 1.5, 2))]
    assert len(set(hashes)) == len(hashes)
    assert hashed(jn.Event(0.5, set={"a": 1})) == hashes[0]


def test_a_contract_is_known_however_it_is_spelt(note):
    respelt = second_event(when=lambda t, x: jax.numpy.less_equal(x.min(), 80))(note.problem)
    assert jn.load(NOTE, problem=replace(note.problem, **respelt)).certificate.met


def test_events_added_to_a_problem_make_it_another(constructed):
    problem = replace(jn.load(constructed).problem, events=[jn.Event(intensity=1, stop=True)])
    with pytest.raises(jn.InputError, match="events: is not that of the problem"):
        jn.load(constructed, problem=problem)


def test_an_exported_model_takes_memory(note, tmp_path):
    note.export(tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    points = np.float32([[t, 100, 1, 20, 5] for t in (0, 0.3, 0.300001, 0.7, 0.700001, 1.1)])
    inputs = note.domain.arguments(points)
    assert [each.name for each in session.get_inputs()] == ["t", "x", "memory", "parameters"]
    np.testing.assert_allclose(session.run(None, inputs)[0], note(**inputs), rtol=1e-4)
    metadata = {entry.key: json.loads(entry.value) for entry in onnx.load(tmp_path / "model.onnx").metadata_props}
    assert (list(metadata["region"]["memory"]), metadata["region"]["dates"]) == (["hit", "total"], [0.3, 0.7])


def test_pictures_respect_dates_and_discrete_memory(note):
    # Without its problem, a solution draws no paths.
    alone = replace(note, _problem=None)
    in_time, *others = figures.slices(alone)
    assert in_time.places[in_time.breaks - 1].tolist() == [0.3, 0.7]
    assert (in_time.values[in_time.breaks - 1] - in_time.values[in_time.breaks] > 10).all()
    assert {line.name for line in others} == {"x1", "total"}
    assert np.isnan(jn.plots.slices(alone).axes[0].lines[0].get_ydata()).sum() == 2
    assert dict(zip(*figures.sensitivities(alone), strict=True))["hit"] == pytest.approx(5, abs=1)


def test_the_report_says_that_there_are_events(note, tmp_path):
    replace(note, _problem=None).report(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "This holds between events" in page
    assert "hit starts at 0" in page
