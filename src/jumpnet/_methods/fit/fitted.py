"""The fitted network. Its forward pass is written once, against an array namespace: NumPy, JAX or an ONNX graph.

    point -> standardised inputs -> [time, parameters, projections of x, pooled features of x] -> 4 layers -> u

u is as rough as the payoff at the horizon and smooths like s = sqrt(T - t). So the kinks of the first layer, and
the pooled features around the largest or smallest coordinate, have a width in proportion to s.
"""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np

from ..._core.arrays import STATIC, Document, is_traced, lax, namespace, pytree
from ..._core.errors import counted

Weights = dict[str, Any]

HIDDEN = 3
# The length of the learned code that lets pooled features treat each coordinate differently.
CODE = 4
# Kinks keep this width at the horizon.
_SHARPEST = 0.02


@dataclass(frozen=True)
class Layout:
    """Each bank is (side, features): pooled around the largest coordinate (1), the smallest (-1) or the centre (0).

    With `steps`, a quarter of the first layer are smoothed steps, for a payoff that jumps. A network that `is_wide`
    sees asinh of x and gives asinh of the standardised value, so that it can span many orders of magnitude.
    """

    dimension: int
    parameters: int
    rank: int
    units: int
    banks: tuple[tuple[int, int], ...]
    steps: bool
    is_wide: bool

    @property
    def pooled(self) -> int:
        return sum(count for _, count in self.banks)

    def shapes(self) -> dict[str, tuple[int, ...]]:
        features = 2 + self.parameters + self.rank + self.pooled + sum(side != 0 for side, _ in self.banks)
        shapes = {
            "projection": (self.dimension, self.rank),
            "first": (features + 1, self.units),
            "hidden": (HIDDEN, self.units + 1, self.units),
            "last": (self.units + 1, 1),
        }
        if self.banks:
            shapes |= {"codes": (self.dimension, CODE + 2), "pooling": (2 * CODE + 4, self.pooled)}
        return shapes

    @property
    def cost(self) -> float:
        """A model of the work for one value, in about a nanosecond of one core."""
        return self.dimension * (2 + self.rank / 20 + 1.4 * self.pooled) + self.units**2 / 12 + 3 * self.units


@pytree
@dataclass(frozen=True, eq=False)
class Scaling:
    """Inputs are (s, t, x, parameters), with logarithms of x where `logs` says so, less `centre`, times `gain`.

    `output` has the centre and the scale of the values, and for a wide network the most that it may give.
    It works in the precision of the points, so that x = 1e6 + 1 differs from 1e6 before single precision begins.
    """

    horizon: Any
    span: Any
    centre: Any
    gain: Any
    output: Any
    logs: tuple[bool, ...] = field(metadata=STATIC)

    def raw(self, columns: Any, xp: Any) -> Any:
        """From points as columns."""
        s = xp.sqrt(xp.maximum(self.horizon - columns[:1], 0) / self.span + 1e-6)
        if any(self.logs):
            mask = np.array(self.logs)[:, None]
            columns = xp.where(mask, xp.log(xp.where(mask, columns, 1)), columns)
        return xp.concatenate([s, columns])

    def inputs(self, columns: Any, xp: Any) -> Any:
        """s itself, then the standardised inputs."""
        raw = self.raw(columns, xp)
        return xp.concatenate([raw[:1], (raw - self.centre[:, None]) * self.gain[:, None]]).astype(np.float32)


def _stored(value: Any) -> Any:
    """Make XLA compute this once, in a loop of its own."""
    return lax.optimization_barrier(value) if is_traced(value) else value


def _pooled(layout: Layout, weights: Weights, s: Any, x: Any, xp: Any) -> list[Any]:
    codes, features, start = weights["codes"], [], 0
    x = x + x * codes[:, :1] + codes[:, 1:2]
    for side, count in layout.banks:
        pooling, start = weights["pooling"][:, start : start + count], start + count
        y = x
        if side:
            sharpness = 3 * side / (s + _SHARPEST)
            scores = _stored(x * sharpness)
            top = xp.max(scores, axis=0, keepdims=True)
            top = lax.stop_gradient(top) if is_traced(top) else top
            extreme = (top + xp.log(xp.mean(_stored(xp.exp(scores - top)), axis=0, keepdims=True))) / sharpness
            y = _stored((x - extreme) / (s + _SHARPEST))
            features.append(3 * (extreme - side))
        slope, offset = (pooling[i][:, None] + pooling[i + 1][:, None] * s for i in (0, 2))
        own_slope, own_offset = (3 * (codes[:, 2:] @ pooling[i : i + CODE]).T[:, :, None] for i in (4, 4 + CODE))
        a = (slope[:, None] + own_slope) * y + offset[:, None] + own_offset
        mean = xp.mean(_stored(a + xp.sqrt(a * a + 1)), axis=1)
        features.append(2 * s * xp.log(0.1 + mean) if side else (mean - 1.5) * min(layout.dimension**0.5, 4))
    return features


def forward(layout: Layout, weights: Weights, inputs: Any, xp: Any) -> Any:
    """The standardised value, or its asinh, from `Scaling.inputs`. Points lie on the last axis."""

    def affine(matrix: Any, values: Any) -> Any:
        return matrix[:-1].T @ values + matrix[-1][:, None]

    d, s = layout.dimension, inputs[:1]
    x = xp.arcsinh(inputs[3 : 3 + d]) if layout.is_wide else inputs[3 : 3 + d]
    features = [inputs[1:3], (weights["projection"] * d**-0.5).T @ x]
    features += [inputs[3 + d :]] if layout.parameters else []
    a = affine(
        weights["first"], xp.concatenate(features + (_pooled(layout, weights, s, x, xp) if layout.banks else []))
    )
    share = (np.arange(layout.units, dtype=np.float32) / layout.units)[:, None]
    width = xp.where(share < 0.5, s + _SHARPEST, np.float32(1))
    root = xp.sqrt(a * a + width * width)
    values = (a + root - width) * 0.5
    if layout.steps:
        values = xp.where(share < 0.25, a / root, values)
    for layer in range(HIDDEN):
        a = affine(weights["hidden"][layer], values)
        values = (a + xp.sqrt(a * a + 1) - 1) * 0.5
    return affine(weights["last"], values)[0]


@pytree
@dataclass(frozen=True, eq=False)
class Fitted:
    """A trained network with its scaling."""

    weights: Weights
    scaling: Scaling
    layout: Layout = field(metadata=STATIC)
    is_light = True
    is_smooth: ClassVar[bool] = True

    def pack(self) -> Document:
        return {"layout": vars(self.layout), "scaling": vars(self.scaling), "weights": self.weights}

    @classmethod
    def unpack(cls, tree: Document) -> Self:
        layout = Layout(**tree["layout"] | {"banks": tuple(map(tuple, tree["layout"]["banks"]))})
        arrays = {name: np.asarray(value) for name, value in tree["scaling"].items() if name != "logs"}
        if {name: weights.shape for name, weights in tree["weights"].items()} != layout.shapes():
            raise ValueError("the weights do not fit the layout")
        return cls(tree["weights"], Scaling(**arrays, logs=tuple(tree["scaling"]["logs"])), layout)

    def record(self, graph: Any, *inputs: Any) -> None:
        t, *others = inputs
        self.apply(graph.concatenate([t[:, None], *others], 1), graph)

    def apply(self, points: Any, xp: Any = None) -> Any:
        xp = xp or namespace(points, self.scaling.centre)
        value = forward(self.layout, self.weights, self.scaling.inputs(points.T, xp), xp)
        if self.layout.is_wide:
            # While it learns, the network may overshoot by orders of magnitude, and the source would feed that back.
            ceiling = self.scaling.output[2]
            value = xp.sinh(xp.maximum(-xp.maximum(-value, -ceiling), -ceiling))
        return self.scaling.output[0] + self.scaling.output[1] * value.astype(points.dtype)

    @property
    def size(self) -> int:
        return sum(int(np.count_nonzero(matrix)) for matrix in self.weights.values())

    @property
    def width(self) -> int:
        return self.layout.dimension * (1 + self.layout.pooled) + 2 * self.layout.units

    @property
    def cost(self) -> float:
        return self.layout.cost

    def describe(self) -> str:
        layout = self.layout
        pooled = f" and {counted(layout.pooled, 'pooled feature')}" if layout.pooled else ""
        return f"{HIDDEN + 1} layers of {layout.units}, on {counted(layout.rank, 'projection')}{pooled}"
