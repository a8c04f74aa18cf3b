"""Messages say what is so, in the user's own terms."""

import numpy as np
import pytest

import jumpnet as jn

BOX = jn.Region(jn.Uniform(0, 1))


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["U", "a"], "'U' and 'u' .* ignore case"),
        (["S", "s"], "'s' and 'S' .* ignore case"),
        (["S", "S"], "defined twice"),
    ],
)
def test_names_that_differ_only_in_case(names, message):
    with pytest.raises(jn.InputError, match=message):
        jn.Problem(2, 1, 0, names=names)


@pytest.mark.parametrize(
    ("law", "names", "text"),
    [
        (
            jn.Uniform([99, 0.01], [101, 0.1]),
            ["S", "v"],
            "S uniform (low 99, high 101); v uniform (low 0.01, high 0.1)",
        ),
        (jn.Normal(0, 1, 0.5), "abc", "x normal (mean 0, std 1, correlation 0.5) in 3 dimensions"),
        (jn.Uniform(0, [1, 2, 1]), "abc", "a, c uniform (low 0, high 1); b uniform (low 0, high 2)"),
        (
            jn.Discrete([[1, 5], [2, 7]]),
            "ab",
            "a discrete (2 outcomes from 1 to 2); b discrete (2 outcomes from 5 to 7)",
        ),
    ],
)
def test_a_region_is_described_by_coordinate(law, names, text):
    assert (
        jn.Problem(len(names), 1, 0, names=list(names), region=jn.Region(law)).domain.describe()
        == f"t in [0, 1]; {text}"
    )


def test_a_region_with_many_laws_is_described_briefly():
    text = jn.Problem(1000, 1, 0, region=jn.Region(jn.Uniform(0, np.arange(1, 1001)))).domain.describe()
    assert text.endswith("x6 uniform (low 0, high 6); x7, x8, x9 and 991 more uniform")


def test_a_network_is_described_in_plain_counts(fitted):
    network = jn.load(fitted).network
    small = type(network)(
        network.weights, network.scaling, type(network.layout)(**vars(network.layout) | {"rank": 1, "banks": ()})
    )
    assert small.describe().endswith("on 1 projection")


@pytest.mark.parametrize(
    ("function", "more", "message"),
    [
        (lambda t, x: x[0] + x[1], {}, r"a value for each point, not the shape \(2,\); .* x \(3, 2\)"),
        (lambda t, x: max(t, 0.5), {}, r"failed \(ValueError: .*\); it is given 3 points at once"),
        (lambda t, x: t, {"parameters": {"k": (0, 1)}}, r"TypeError.* x \(3, 2\), parameters \(3, 1\)"),
    ],
)
def test_certify_says_what_a_function_is_given(function, more, message):
    with pytest.raises(jn.InputError, match=message):
        jn.certify(jn.Problem(2, 1, lambda x: x.sum(), region=BOX, **more), function)


def test_certify_takes_a_column_of_values():
    assert jn.certify(jn.Problem(1, 1, lambda x: x[0], region=BOX), lambda t, x: x, seed=0).met


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("keys", "culprit"),
    [
        ('equation.terminal = "log(x[0])"', "equation.terminal"),
        ('equation.terminal = "exp(exp(9 * x[0]))"', "equation.terminal"),
        ('equation.terminal = "x[0] + log(0)"', "equation.terminal"),
        ('equation.terminal = "x[0]"\nprocess.drift = "x^3 + 9"', "process"),
        ('equation.terminal = "x[0]"\nprocess.drift = "1e308 * 10"', "process.drift"),
        ('equation = { terminal = "x[0]", discount = -1e4 }', "equation.discount"),
    ],
)
def test_a_problem_with_no_jumps_and_no_roots_is_told_of_neither_and_numpy_keeps_quiet(saved, keys, culprit):
    with pytest.raises(jn.InputError) as refusal:
        jn.estimate(jn.load_problem(saved(f"dimension = 1\nhorizon = 1\n{keys}", "p.toml")), 0, 1)
    assert str(refusal.value).startswith(culprit)
    assert not any(word in str(refusal.value) for word in ("jumps", "floor"))
