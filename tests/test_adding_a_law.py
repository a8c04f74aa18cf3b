"""A new law is one registered class. This is the smallest example."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import pytest
from formulas import read

import jumpnet as jn
from jumpnet._core.variates import uniform
from jumpnet._problem.laws.law import LAWS, Law, register, require


@dataclass(frozen=True, eq=False)
class Coin(Law):
    """Up or down by `step`, with equal chances."""

    name = "coin"
    is_bounded = True
    step: object

    def check(self):
        require(self.step > 0, "step", self.step, "positive")

    def _quantile(self, bits):
        return jnp.where(uniform(bits) < 0.5, -1, 1) * self.step[:, None]

    def far_quantile(self, chance, side):
        return side * self.step[:, None] + 0 * chance

    def moments(self):
        return 0 * self.step, self.step

    def log_mgf(self, a):
        return jnp.log(jnp.cosh(a * self.step))

    def support(self):
        return -self.step, self.step


@pytest.fixture(scope="module", autouse=True)
def registered():
    register(Coin)
    yield
    del LAWS["coin"]


TEXT = """dimension = 1
horizon = 1
equation.terminal = "x^2"
[process]
kind = "geometric"
diffusion = 0
jumps = [{ intensity = 2, marks = { law = "coin", step = 0.3 } }]
"""


def test_a_registered_law_is_public_and_serves_in_a_problem_file():
    assert jn.Coin is Coin
    result = jn.estimate(read(TEXT), 0, 1)
    assert abs(result.value - np.exp(2 * (np.cosh(0.6) - 1) - 4 * (np.cosh(0.3) - 1))) <= result.error
    with pytest.raises(jn.InputError, match="marks.step: must be positive"):
        read(TEXT.replace("0.3", "-1"))
