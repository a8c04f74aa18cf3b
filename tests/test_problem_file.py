import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest
from formulas import MERTON_JUMPS, option, read

import jumpnet as jn
from jumpnet._io.bundled import example_path, titles

BEST_OF = example_path("best_of_10d").read_text()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("diffusion =", "difusion =", "process.difusion: unknown key; did you mean 'diffusion'"),
        ("drift =", "discount =", "process.discount: unknown key; it belongs in [equation]"),
        ("horizon = 1.0", "", "horizon: is required"),
        ("horizon = 1.0", "horizon = -1", "horizon: must be a positive number"),
        ("horizon = 1.0", "horizon = ", "not valid TOML"),
        ("dimension = 10", "dimension = 1000000000", "dimension: must be a whole number from 1 to 100,000"),
        ('"geometric"', '"geometrik"', "did you mean 'geometric'"),
        ("drift = 0.05", "drift = [1, 2]", "process.drift: must be one number or 10 of them"),
        ("drift = 0.05", "drift = true", "process.drift: must be a finite number"),
        ("drift = 0.05", "drift = nan", "process.drift: must be finite"),
        ("drift = 0.05", 'drift = "z"', "process.drift: may not depend on z"),
        ("drift = 0.05", 'drift = { file = "none.csv" }', "process.drift: cannot read"),
        ('diffusion = "linspace(0.15, 0.3, d)"', "", "process.diffusion: is required"),
        ("correlation = 0.3", "correlation = -0.5", "negative eigenvalue -3.5"),
        ("intensity = 1.0", "intensity = -1", "process.jumps[0].intensity: must not be negative"),
        ("intensity = 1.0", "intensity = 1e9", "may expect 1,000,000 jumps"),
        ('clock = "shared"', "", "process.jumps[0].clock: must be"),
        (", dimension = 1 }", " }", "process.jumps[0].marks: say whether"),
        ("std = 0.1 }", "std = 0.1, correlation = 0.2 }", "process.jumps[1].marks.correlation: on own clocks"),
        ("std = 0.15", "std = -1", "process.jumps[0].marks.std: must be 0 or more"),
        ("std = 0.15", 'std = "t"', "process.jumps[0].marks.std: may not depend on t"),
        ("std = 0.15", "sd = 0.15", "did you mean 'std'"),
        ("max(max(x) - 130, 0)", "max(x - 130, 0)", "equation.terminal: must be one number"),
        ("max(max(x) - 130, 0)", "x[10]", "equation.terminal: index 10 is out of range"),
        ("max(max(x) - 130, 0)", "x11", "equation.terminal: unknown name 'x11'; did you mean"),
        ("[process]", "[definitions]\nx1 = 2\n[process]", "'x1' is defined twice"),
        ("[process]", "[definitions]\nT = 2\n[process]", "'T' is reserved"),
        ("[process]", '[definitions]\na = "b"\nb = 1\n[process]', "definitions.a: unknown name 'b'"),
        ("[process]", "[parameters]\nk = [2, 1]\n[process]", "parameters.k: must be a range"),
        ("high = 130", "high = 60", "region.high: must be at least low"),
        ("high = 130", "high = 130\ntimes = [0, 2]", "region.times: must lie within"),
        ('law = "uniform"', 'law = "unifrom"', "did you mean 'uniform'"),
    ],
)
def test_a_mistake_gets_one_message_that_names_it(command, tmp_path, old, new, message):
    assert old in BEST_OF
    (tmp_path / "bad.toml").write_text(BEST_OF.replace(old, new, 1))
    status, out, err = command("solve", "bad.toml")
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err


def test_the_smallest_possible_correlation_is_accepted():
    assert read(option("mean(x)", "correlation = -0.25", head="dimension = 5")).dimension == 5
    with pytest.raises(jn.InputError, match="eigenvalue -1$"):
        read(option("mean(x)", "correlation = -0.5", head="dimension = 5"))


def test_a_parameter_is_checked_over_its_range():
    with pytest.raises(jn.InputError, match="must not be negative"):
        read(option(process=MERTON_JUMPS.replace("= 1", '= "k"'), tail="[parameters]\nk = [-1, 1]"))


def test_overrides():
    text = option("x[0] * a + b", tail='[parameters]\nk = [0, 1]\n[definitions]\na = 2\nb = "a * k + t"')
    problem = read(text, a="1 + 2", k=5)
    assert not problem.parameters
    assert problem.terminal(np.array([10.0])) == 46
    with pytest.raises(jn.InputError, match="cannot set 'aa'.*did you mean 'a'"):
        read(text, aa=1)


@pytest.mark.parametrize("name", titles())
def test_every_example_reads(name):
    assert jn.example(name).region is not None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"drift": lambda x: x}, r"process.drift: must take \(t, x\)"),
        ({"drift": lambda x, t: -x}, r"process.drift: must take \(t, x\)"),
        ({"drift": lambda t, x: np.exp(x)}, "process.drift: the function failed"),
        ({"source": lambda t, x: jnp.ones(3)}, "equation.source: must be one number"),
        ({"region": jn.Uniform(0, 1)}, "must be a Region"),
        ({"floor": {"v": 0}}, "unknown coordinate 'v'"),
    ],
)
def test_mistakes_in_python(options, message):
    with pytest.raises(jn.InputError, match=message):
        jn.Problem(2, 1, jnp.sum, **options)


@pytest.mark.parametrize(
    ("law", "inside", "outside"),
    [
        (jn.Normal(0, 1), [4, 0], [7, 0]),
        (jn.Normal(0, 1, 0.99), [3, 3], [1, -1]),
        (jn.LogNormal(100, 0.2), [60, 170], [-1, 100]),
        (jn.Exponential(1), [0, 9], [-0.1, 1]),
        (jn.Discrete([[0, 0], [1, 1]]), [1, 1], [0.5, 0.5]),
    ],
)
def test_what_lies_outside_a_region(law, inside, outside):
    domain = jn.Problem(2, 1, jnp.sum, region=jn.Region(law)).domain
    assert domain.outside(np.array([[0.5, *inside], [0.5, *outside]])).tolist() == [False, True]


def test_a_changed_copy_does_not_claim_the_file():
    assert dataclasses.replace(read(option()), discount=0.5).file is None


def test_every_corner_of_the_parameters_is_checked():
    ranges = "[parameters]\na = [0, 1]\nb = [0, 1]\nc = [0, 1]"
    with pytest.raises(jn.InputError, match="must not be negative"):
        read(option(process=MERTON_JUMPS.replace("= 1", '= "a + b - c + 0.5"'), tail=ranges))
