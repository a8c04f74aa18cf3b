import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jumpnet import InputError
from jumpnet._core.tracing import trace
from jumpnet._problem.expressions import FUNCTIONS, Expression

X = np.array([1.0, -2.0, 3.0])


def value(text, x=X):
    return Expression(text, ["x", "m"])({"x": x, "m": np.arange(6.0).reshape(2, 3)}.get)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x[1] - x[1]^3", 6),
        ("-2^2 + 2^3^2", 508),
        ("x[0] # first\n + x[2] # last", 4),
        ("m @ x", [4, 10]),
        ("0 < x <= 1", [1, 0, 0]),
        ("(x > 0) - (x > 2)", [1, 0, 0]),
        ("max(x) + max(x, 0, -x)[1]", 5),
        ("[x[-1], sum(x[:2]), m[1, 2]]", [3, -1, 5]),
        ("where(x < 0, 7, roll(x, 1))", [3, 7, -2]),
        ("dot(linspace(0, 1, 3), arange(3)) + prod(x) + mean(clip(x, -1, 3))", -2.5),
        ("norm(diag(x) @ eye(3))^2\n + 7 % 4 + 7 // 2", 20),
        ("exp(log(sqrt(abs(x[1]))))^2 + sin(0) + cos(0) + tanh(0) + atan(0)", 3),
    ],
)
def test_values_as_constants_and_under_jax(text, expected):
    np.testing.assert_allclose(value(text), expected)
    np.testing.assert_allclose(jax.jit(lambda x: value(text, x))(X), expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x.sum()", "listed function"),
        ("x.T", "Attribute"),
        ("__import__('os')", "unknown function"),
        ("'text'", "not a number"),
        ("[a for a in x]", "ListComp"),
        ("1 if x else 2", "where"),
        ("maxx(x)", "did you mean 'max'"),
        ("x[3]", "out of range"),
        ("x[1:9]", "out of range"),
        ("x[0.5]", "whole number"),
        ("m * x", "cannot combine"),
        ("x @ m", "cannot multiply"),
        ("0,5", "decimals with a point"),
        ("eye(1e5)", "may have"),
        ("arange(1e12)", "may have"),
        ("1" + "+1" * 500, "nest"),
        ("-" * 50_000 + "1", "nest"),
        ("1" * 200_000, "characters"),
    ],
)
def test_refusals(text, message):
    with pytest.raises(InputError, match=message):
        value(text)


ATOMS = st.sampled_from(["x", "m", "0", "1", "-1", "2.5", "3", "1e308", "99999999999999999999", "[]", "y"])
FORMS = [
    "({} + {})",
    "({} / {})",
    "({} ^ {})",
    "({} @ {})",
    "({} < {})",
    "({} % {})",
    "{}[{}]",
    "{}[{}:]",
    "[{}, {}]",
    "x[::{}]",
]
EXPRESSIONS = st.recursive(
    ATOMS,
    lambda inner: (
        st.builds(str.format, st.sampled_from(FORMS), inner, inner)
        | st.builds(
            lambda f, a: f"{f}({', '.join(a)})", st.sampled_from(sorted(FUNCTIONS)), st.lists(inner, max_size=3)
        )
    ),
    max_leaves=8,
)


@settings(max_examples=600)
@given(EXPRESSIONS | st.text("x1e.,()[]+-*^@:<= _'\\\0", max_size=12))
def test_any_text_gives_numbers_or_a_refusal(text):
    try:
        program = trace(lambda x: value(text, x), {"x": (3,)}, np.float64)
    except InputError as error:
        assert str(error)
    else:
        assert len(program.shape) <= 2
