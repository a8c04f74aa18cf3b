import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest
from formulas import call_problem, merton, option, read, true_error

import jumpnet as jn

BOX = jn.Region(jn.Uniform(-1, 1))


def without_steps():
    """Own clocks, a size that depends on t, a source and a discount. u = e^(t - 1) mean(x) + 3 + t."""
    jump = jn.Jump(2, jn.Normal(0.5, 0.5), size=lambda t, x, z: (1 + t**2) * z, clock="own")

    def source(t, x):
        return -0.7 * jnp.exp(t - 1) * x.mean() - 0.2 * jnp.exp(t - 1) - 1 + 0.3 * (3 + t)

    options = {"drift": 0.2, "correlation": 0.4, "discount": 0.3, "jumps": [jump], "source": source, "region": BOX}
    return jn.Problem(
        2, 1, lambda x: x.mean() + 4, **options
    ), lambda p: np.exp(p[:, 0] - 1) * p[:, 1:].mean(1) + 3 + p[:, 0]


def with_steps():
    """Jumps that pull x back, uncompensated, and a user's own network as the payoff."""
    jump = jn.Jump(1.5, jn.Normal(1, 0.5, dimension=1), size=lambda t, x, z: z - x, clock="shared", compensated=False)
    problem = jn.Problem(2, 1, jn.relu.affine([[1, 1]], 1), jumps=[jump], source=lambda t, x: x[0], region=BOX)

    def exact(points):
        left, x = 1 - points[:, 0], points[:, 1:] - 1
        return 3 + x.sum(1) * np.exp(-1.5 * left) + left - x[:, 0] * np.expm1(-1.5 * left) / 1.5

    return problem, exact


@pytest.mark.parametrize("make", [without_steps, with_steps])
def test_both_classes_are_right_and_are_plain_relu_networks(make, tmp_path):
    problem, exact = make()
    solution = jn.solve(problem, method="construct", tol=5e-2)
    assert true_error(solution, exact, 2**12) <= solution.certificate.relative_bound <= 5e-2
    points = np.random.default_rng(0).uniform(*problem.domain.box, (40, 3))
    flat, expected = solution.flatten(), solution.at_points(points)

    values = points.T
    for matrix, bias in flat.layers[:-1]:
        values = np.maximum(matrix @ values + bias[:, None], 0)
    matrix, bias = flat.layers[-1]
    values = matrix @ values + bias[:, None]

    np.testing.assert_allclose(values[0], expected, atol=1e-9)
    assert flat.size == solution.size
    solution.save(tmp_path / "file")
    np.testing.assert_allclose(jn.load(tmp_path / "file").at_points(points), expected, atol=1e-12)
    solution.export(tmp_path / "model")
    single = points.astype(np.float32)
    [u] = onnxruntime.InferenceSession(tmp_path / "model").run(["u"], {"t": single[:, 0], "x": single[:, 1:]})
    np.testing.assert_allclose(u, expected, atol=1e-4)
    kinds = {node.op_type for node in onnx.load(tmp_path / "model").graph.node}
    assert kinds <= {"Add", "Sub", "Mul", "MatMul", "ReduceSum", "Relu", "Squeeze", "Unsqueeze"}


@pytest.mark.slow
def test_geometric_coordinates():
    solution = jn.solve(call_problem(), method="construct", tol=1e-2)
    assert true_error(solution, lambda p: merton(p[:, 1], 1 - p[:, 0])) <= solution.certificate.relative_bound
    assert solution.gradient(0.2, 100)[0] == pytest.approx(0.64, abs=0.05)


@pytest.mark.slow
def test_a_compensator_from_sampled_marks():
    jump = jn.Jump(2, jn.Uniform(0, 2), size=lambda t, x, z: jnp.maximum(z - x, 0), clock="own")
    solution = jn.solve(jn.Problem(2, 1, lambda x: x[0] + 2, jumps=[jump], region=BOX), method="construct", tol=0.1)
    assert true_error(solution, lambda p: p[:, 1] + 2, 2**11) <= solution.certificate.relative_bound


REGION = '[region]\nlaw = "uniform"\nlow = 80\nhigh = 120'


@pytest.mark.parametrize(
    ("text", "tol", "message"),
    [
        (option("x[0] > 100", tail=REGION), 0.1, "equation.terminal: the operation 'gt' is not continuous"),
        (option(vol='"0.2 + t"', tail=REGION), 0.1, "process.diffusion: the method construct needs it constant"),
        (option(tail='source = "-u"\n' + REGION), 0.1, "equation.source: it uses u"),
        (option(tail=REGION), 1e-8, "would need about"),
    ],
)
def test_refusals(text, tol, message):
    with pytest.raises(jn.InputError, match=message):
        jn.solve(read(text), method="construct", tol=tol)
