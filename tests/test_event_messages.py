"""Memory and events in a problem file: what is read, and what is refused by its key."""

import contextlib
import datetime
import re

import numpy as np
import pytest

import jumpnet as jn

MARKET = """
dimension = 2
horizon = 1
[process]
kind = "geometric"
diffusion = 0.2
[equation]
terminal = "min(x)"
"""
MEMORY = "[memory]|hit = { start = 0, values = [0, 1] }|"
EVENT = MEMORY + "[[events]]|"
TWICE = "times = [0.25, 0.5]|"


@pytest.fixture
def written(saved):
    """A problem file with these lines, which have bars between them, after the market's."""
    return lambda lines: saved(MARKET + lines.replace("|", "\n"), "problem.toml")


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("times = [0.5, 2]|pay = 1", r"times: must lie within \[0, 1\].* 2"),
        ("times = [0.5, 0.25]|pay = 1", "times: must increase, but 0.25 follows 0.5"),
        ('times = "linspace(0, 1, 200000)"|pay = 1', "times: there may be 100,000 dates"),
        ('times = "Always"|when = "x1 < 80"|stop = true', 'times: .*"always"'),
        ('times = "daily"|pay = 1', "times: daily is no schedule"),
        ("times = [2027-03-15]|pay = 1", "times: must be numbers .* 2027-03-15"),
        ('times = "[15/11/2027]"|pay = 1', "times: must be numbers .*15/11/2027"),
        ('times = ["15/11/27"]|pay = 1', "times: must be numbers .*15/11/27"),
        ('times = ["3M", "6M"]|pay = 1', "times: must be numbers .* 3M"),
        ('times = "hit"|pay = 1', "times: may not depend on .* memory"),
        ("pay = 1", "give either times or intensity"),
        (TWICE, "does nothing"),
        (TWICE + 'choice = "holder"|stop = true', "choice: .* not supported yet"),
        (TWICE + 'stop = "x1 < 80"', "stop: .* belongs in when"),
        (TWICE + 'set = "hit = 1"', "set: must be a table"),
        (TWICE + "set = { hot = 1 }", "set.hot: .* did you mean 'hit'"),
        (TWICE + 'set = { x = "x", x1 = 1 }', "set.x1: is set twice"),
        (TWICE + 'when = "0 / 0"|pay = 1', "when: must be finite"),
        (TWICE + "when = 0.5|pay = 1", "when: must be a condition"),
        (TWICE + 'when = "min(x) - 80"|pay = 1', "when: must be a condition"),
        (TWICE + 'when = "x < 80"|pay = 1', "when: must be one number .*reduce"),
        (TWICE + "pay = nan", "pay: must be finite"),
        (TWICE + "pay = [1, 2]", "pay: .* belong in per_time"),
        (TWICE + 'per_time = { a = [1, 2, 3] }|pay = "a"', "per_time.a: .* each of the 2 times, not 3"),
        (TWICE + 'per_time = { hit = [1, 2] }|pay = "hit"', "per_time: the name 'hit' is defined twice"),
        ('times = 1|pay = "a"|[[events]]|times = 1|per_time = { a = 1 }|pay = "a"', "pay: may not depend on a"),
        ('times = "always"|stop = true', "when: is required"),
        ('times = "always"|when = "x1 < 80"|pay = 1', "pay: a barrier that pays must stop"),
    ],
)
def test_a_bad_event_is_refused_by_its_key(written, lines, message):
    with pytest.raises(jn.InputError, match=rf"^events\[0\](\.|: ){message}"):
        jn.load_problem(written(EVENT + lines))


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("[events]|times = 1|pay = 1", "events: .* double brackets"),
        ("[[process.events]]|times = 1|pay = 1", r"process.events: .* write \[\[events\]\]"),
        ("[memory]|hit = 0", "memory.hit: must be a table, such as"),
        ("[memory]|hit = { start = 0 }", "memory.hit: give either values, or low and high"),
        ("[memory]|hit = { start = 0, low = 1, high = 0 }", "memory.hit.low: must not exceed high"),
        ("[memory]|x1 = { start = 0, values = [0, 1] }", "memory: the name 'x1' is defined twice"),
        (MEMORY + '[region]|law = "uniform"|low = "hit"|high = 2', "region.low: may not depend on .* memory"),
    ],
)
def test_bad_memory_and_sections_are_refused_by_their_key(written, lines, message):
    with pytest.raises(jn.InputError, match=f"^{message}"):
        jn.load_problem(written(lines))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (lambda: {"memory": {"hit": 0}}, "memory.hit: must be a Memory"),
        (lambda: {"memory": [jn.Memory(0, values=[0, 1])]}, "memory: must be a dict"),
        (lambda: {"events": jn.Event(1, pay=1)}, "events: must be a list"),
        (lambda: {"events": [jn.Event(1, set="x")]}, "set must be a dict"),
        (lambda: {"events": [jn.Event("Always", when=1, stop=True)]}, 'times: must be numbers or "always"'),
        (lambda: {"events": [jn.Event([datetime.date(2027, 3, 15)], pay=1)]}, "times: must be numbers"),
        (lambda: {"events": [jn.Event(1, pay=lambda t, x: np.nan)]}, "pay: must be finite"),
    ],
)
def test_bad_python_contracts(given, message):
    with pytest.raises(jn.InputError, match=message):
        jn.Problem(1, 1, 0, **given())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["estimate", "--at", "0.3,100"], "give the memory hit, since t = 0.3 .* from t = 0.25 on; .* use --points"),
        (["estimate", "--points", "table.csv"], "table.csv: row 2: give the memory hit, .* from t = 0.25 on"),
        (["solve", "--method", "construct"], "memory: the method construct takes none"),
    ],
)
def test_the_command_exits_with_2(command, written, saved, arguments, message):
    saved("t,x1,x2\n0.25,90,90\n0.3,90,90\n")
    problem = written(EVENT + TWICE + 'set = { hit = 1 }|[region]|law = "uniform"|low = 80|high = 120')
    status, _, err = command(arguments[0], problem, *arguments[1:])
    assert status == 2
    assert re.search(message, err)


def test_construct_refuses_events_without_memory():
    problem = jn.Problem(1, 1, 0, events=[jn.Event(0.5, pay=1)], region=jn.Region(jn.Uniform(0, 1)))
    with pytest.raises(jn.InputError, match="events: the method construct takes none"):
        jn.solve(problem, method="construct")


def test_the_rows_of_a_schedule_are_times_and_its_columns_are_coordinates(written, saved):
    # There are as many times as coordinates, and the columns are out of order.
    days = datetime.date(2027, 4, 1), datetime.date(2027, 7, 1)
    saved([["day", "time", "x2", "x1"], [days[0], 0.25, 1, 2], [days[1], 0.5, 3, 4]], "dividends.xlsx")
    times = 'times = { file = "dividends.xlsx", columns = ["time"] }|'
    cash = 'per_time = { cash = { file = "dividends.xlsx", columns = ["x2", "x1"] } }|'
    problem = jn.load_problem(written(EVENT + times + cash + 'set = { x = "x - cash" }'))
    assert problem.domain.dates.tolist() == [0.25, 0.5]
    assert problem.per_time(problem.events[0])["cash"].tolist() == [[2, 1], [4, 3]]


def test_a_time_that_is_the_sum_of_those_before_is_no_total(written, saved):
    saved("time\n0.25\n0.5\n0.75\n")
    problem = jn.load_problem(written(EVENT + 'times = { file = "table.csv" }|pay = 1'))
    assert problem.domain.dates.tolist() == [0.25, 0.5, 0.75]


@pytest.mark.parametrize("value", ['{ file = "table.csv" }', '"table"'])
@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("stock,first,second\nx1,1,2\nx2,3,4\n", "a row for each coordinate"),
        ("x1,x2\n1.5,2.5\n", "each of the 2 times, not 1"),
        ("time,cash\n0.25,1.5\n0.5,2.5\n", "the column time beside others"),
    ],
)
def test_a_schedule_that_would_be_misread_is_refused(written, saved, value, text, message):
    saved(text)
    event = f'per_time = {{ cash = {value} }}|set = {{ x = "x - cash" }}|'
    with pytest.raises(jn.InputError, match=message):
        jn.load_problem(written(EVENT + TWICE + event + '[definitions]|table = { file = "table.csv" }'))


@pytest.mark.parametrize(
    ("memory", "message"),
    [
        ("values = [0, 1, 2]", None),
        ("values = [0, 1, 2, 3]", "where regime = 3: .*out of range for a length of 3"),
        ("values = [0.5, 1]", "where regime = 0.5: .*whole"),
        ("low = 0, high = 2", "an index may depend only on memory that has values, not on regime"),
    ],
)
def test_an_index_is_memory_whose_values_fit_the_table(written, memory, message):
    definitions = '[definitions]|coupons = [1, 2, 3]|place = "regime"|coupon = "coupons[place]"|'
    path = written(definitions + f'[memory]|regime = {{ start = 0, {memory} }}|[[events]]|times = 1|pay = "coupon"')
    with pytest.raises(jn.InputError, match=rf"^events\[0\].pay: {message}") if message else contextlib.nullcontext():
        jn.load_problem(path)


def test_a_definition_may_use_values_for_each_time(written):
    event = 'per_time = { cash = [1, 2] }|set = { x1 = "after" }|[definitions]|after = "x1 - cash"'
    problem = jn.load_problem(written(EVENT + TWICE + event))
    [event] = problem.events
    assert (
        problem.event_function(event, event.set["x1"])(t=0.5, x=np.array([10.0, 20.0]), hit=0, cash=np.float64(2)) == 8
    )
