"""A new method is one file, with a method and its network, and one entry in `METHODS`. This is the smallest example."""

from dataclasses import dataclass

import numpy as np
import onnxruntime
import pytest

import jumpnet as jn
from jumpnet._core.arrays import pytree
from jumpnet._methods.registry import METHODS, Entry
from jumpnet._sampling.labels import Hierarchy


@pytree
@dataclass(frozen=True, eq=False)
class Plane:
    """u as a linear function of t and x."""

    weights: np.ndarray
    is_smooth = True
    is_light = True
    size = width = cost = 2

    def apply(self, points):
        return points @ self.weights

    def describe(self):
        return "a plane"

    def pack(self):
        return {"weights": self.weights}

    @classmethod
    def unpack(cls, tree):
        return cls(tree["weights"])

    def record(self, graph, t, x):
        graph.op("MatMul", graph.concatenate([t[:, None], x], 1), self.weights)


class Regression:
    """Least squares, on more labels in each round."""

    activity = "regressing"
    is_busy = False

    def __init__(self, planner, rng):
        self.task, self.rng, self.network, self.work = planner.task, rng, None, 256

    @staticmethod
    def check(problem, model):
        pass

    def growth(self, shortfall):
        return 4

    def seconds(self, growth):
        return 0.01

    def advance(self, growth, validation, clock):
        self.work *= 4
        simulator = self.task.target.simulator(self.network)
        points = self.task.region.draw(self.rng, self.work).points
        labels = Hierarchy().draw(simulator, self.rng, points[:, None], 1, simulator.block).mean.ravel()
        self.network = Plane(np.linalg.lstsq(points, labels)[0])
        yield None

    def pack(self):
        return {"work": self.work}

    def restore(self, network, packed):
        self.network, self.work = network, packed["work"]


def test_a_registered_method_is_certified_resumed_saved_and_exported(monkeypatch, tmp_path):
    monkeypatch.setitem(METHODS, "regress", Entry(f"{__name__}:Regression", f"{__name__}:Plane", "plane"))
    problem = jn.Problem(1, 1, lambda x: 2 * x[0], region=jn.Region(jn.Uniform(1, 2)))
    jn.solve(problem, method="regress", checkpoint=tmp_path)
    jn.solve(problem, method="regress", checkpoint=tmp_path).save(tmp_path / "plane.jumpnet")
    solution = jn.load(tmp_path / "plane.jumpnet")
    assert solution.run["resumed"]
    assert solution(0.5, 1.5) == pytest.approx(3, rel=solution.certificate.relative_bound)
    solution.export(tmp_path / "plane.onnx")
    inputs = {"t": np.float32([0.5]), "x": np.float32([[1.5]])}
    assert onnxruntime.InferenceSession(tmp_path / "plane.onnx").run(None, inputs)[0] == pytest.approx(
        solution(0.5, 1.5)
    )
