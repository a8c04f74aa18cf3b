"""A new scheme is one class and one entry in `SCHEMES`. This is the smallest example."""

from dataclasses import dataclass
from unittest import mock

import numpy as np
import pytest

import jumpnet as jn
from jumpnet._core.arrays import pytree
from jumpnet._paths.schemes import scheme_choice
from jumpnet._paths.schemes.levy import Levy
from jumpnet._paths.schemes.scheme import Scheme, SobolDraws
from jumpnet._paths.simulator import Simulator
from jumpnet._paths.state import Coefficients


@pytree
@dataclass(frozen=True, eq=False)
class StraightLine(Scheme):
    """With no noise, no jumps and constant coefficients, every path is the same straight line."""

    is_exact = True

    @classmethod
    def for_model(cls, structure):
        is_constant = not structure.dynamics_use("t") and not structure.dynamics_use("x")
        is_random = structure.is_noisy.any() or structure.model.terms
        return cls(structure.model) if is_constant and not is_random else None

    def realise(self, noise, setting):
        def advance(state, interval):
            at = Coefficients(self.model, setting.parameters, state.x)
            y = state.y + at.drift(interval.t, state.y) * interval.span
            log_discount = state.log_discount - at.discount(interval.t, state.y) * interval.span
            return state._replace(y=y, log_discount=log_discount)

        return advance

    def draws(self):
        return SobolDraws(brownian=0, jumps=[])

    def cost(self, level, group, width, jumps):
        return width

    def paths_at_once(self, width):
        return 1024

    def moves_smoothly_with(self, name):
        return name == "x"


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setattr(scheme_choice, "SCHEMES", (StraightLine, *scheme_choice.SCHEMES))


def problem(diffusion):
    return jn.Problem(1, 2, lambda x: x[0] ** 2, drift=0.5, diffusion=diffusion, discount=0.1)


def test_estimate_uses_a_registered_scheme():
    with mock.patch.object(StraightLine, "realise", autospec=True, side_effect=StraightLine.realise) as realise:
        result = jn.estimate(problem(diffusion=0), 0, 3)
    assert realise.called
    assert result.value == pytest.approx(np.exp(-0.1 * 2) * (3 + 0.5 * 2) ** 2, rel=1e-6)


def test_a_model_that_it_declines_goes_to_the_next_scheme():
    assert type(Simulator(problem(diffusion=1)).scheme) is Levy
