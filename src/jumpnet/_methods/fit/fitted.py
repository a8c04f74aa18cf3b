"""The fitted network. Its forward pass is written once, against an array namespace: NumPy, JAX or an ONNX graph.

    point -> standardised inputs -> [time, parameters, projections of x, pooled features of x] -> 4 layers -> u

u is as rough as the payoff at the horizon and smooths like s = sqrt(T - t). So the kinks of the first layer, and
the pooled features around the largest or smallest coordinate, have a width in proportion to s. With dates,
u turns rough again before each, so s counts to the next such date, and the first layer is told the period.

Stored weights mean nothing without this forward pass, so it is part of the file format: changing an operation or a
constant here changes the values of every saved network.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np

from ..._core.arrays import STATIC, Array, Document, Float, is_traced, lax, namespace, pytree
from ..._core.errors import counted

# An array of the namespace `xp`. For export, an ONNX graph stands in for that module, and its nodes for arrays.
Tensor = np.ndarray | Array
_Tensor = TypeVar("_Tensor", np.ndarray, Array)
# With the names and shapes of `Layout.shapes`.
Weights = dict[str, np.ndarray]

# The layers after the first.
HIDDEN = 3
# The inputs start with s itself, then the standardised s and t.
TIME_INPUTS = 3
# The length of the learned code that lets pooled features treat each coordinate differently.
CODE = 4
# A coordinate's row of the weights "codes" has a gain and a shift before its code.
CODE_START = 2
# A feature's column of the weights "pooling" has a + b s for the slope and for the offset of its ramp, which all
# coordinates have in common. Then come the weights that turn a coordinate's code into its own slope and offset.
COMMON_ROWS = 4
# The sides that a bank can pool around: the largest coordinate, the smallest, or the region's centre.
LARGEST = 1
SMALLEST = -1
CENTRE = 0
# Kinks keep this width at the horizon.
_SHARPEST = 0.02


class Bank(NamedTuple):
    """A number of features that are pooled around one side."""

    side: int
    features: int


@dataclass(frozen=True)
class Layout:
    """A network's sizes: `rank` projections of x, `units` in each layer, and `banks` of pooled features.

    With `steps`, a quarter of the first layer are smoothed steps, for a payoff that jumps. A network that `is_wide`
    sees asinh of x and gives asinh of the standardised value, so that it can span many orders of magnitude.
    `parameters` counts the memory too, and `periods` are the stretches of time between `Scaling.dates`.
    """

    dimension: int
    parameters: int
    rank: int
    units: int
    banks: tuple[Bank, ...]
    steps: bool
    is_wide: bool
    periods: int

    @property
    def calendar(self) -> int:
        """How many of the inputs, at their end, say where t lies among the dates."""
        return 0 if self.periods == 1 else 1 + self.periods

    @property
    def inputs(self) -> int:
        return TIME_INPUTS + self.dimension + self.parameters + self.calendar

    @property
    def pooled(self) -> int:
        return sum(bank.features for bank in self.banks)

    def shapes(self) -> dict[str, tuple[int, ...]]:
        """The last row of a layer's matrix is its bias."""
        extremes = [bank for bank in self.banks if bank.side != CENTRE]
        # The two are the standardised s and t.
        features = 2 + self.parameters + self.calendar + self.rank + self.pooled + len(extremes)
        shapes = {
            "projection": (self.dimension, self.rank),
            "first": (features + 1, self.units),
            "hidden": (HIDDEN, self.units + 1, self.units),
            "last": (self.units + 1, 1),
        }
        if self.banks:
            shapes["codes"] = (self.dimension, CODE_START + CODE)
            shapes["pooling"] = (COMMON_ROWS + 2 * CODE, self.pooled)
        return shapes

    @property
    def cost(self) -> float:
        """A model of the work for one value, in about a nanosecond of one core."""
        return self.dimension * (2 + self.rank / 20 + 1.4 * self.pooled) + self.units**2 / 12 + 3 * self.units


@pytree
@dataclass(frozen=True, eq=False)
class Scaling:
    """Inputs are (s, t, x, parameters), with logarithms of x where `logs` says so, less `centre`, times `gain`.

    `span` is the time from the region's start to the horizon, and `logs` has an entry for each column of a point.
    `output` has the centre and the scale of the values, and for a wide network the most that it may give.
    A period ends on one of the `dates`, or at the horizon. In each but the last, s counts to its entry of `deadlines`.
    It works in the precision of the points, so that x = 1e6 + 1 differs from 1e6 before single precision begins.
    """

    horizon: Float[np.ndarray | np.float64, ""]
    span: Float[np.ndarray | np.float64, ""]
    centre: Float[np.ndarray, " 1+columns"]
    gain: Float[np.ndarray, " 1+columns"]
    output: np.ndarray
    dates: Float[np.ndarray, " dates"]
    deadlines: Float[np.ndarray, " dates"]
    logs: tuple[bool, ...] = field(metadata=STATIC)

    def raw(self, columns: Float[_Tensor, "columns n"], xp: ModuleType) -> Float[_Tensor, "1+columns n"]:
        """The inputs before they are standardised, from points as columns."""
        t = columns[:1]
        deadline = self.horizon
        if len(self.dates):
            deadline = namespace(self.dates).append(self.deadlines, self.horizon)[None] @ self._periods(t, xp)
        s = self._root_of_time(deadline - t, xp)
        if any(self.logs):
            is_log = np.array(self.logs)[:, None]
            positive = xp.where(is_log, columns, 1)
            columns = xp.where(is_log, xp.log(positive), columns)
        return xp.concatenate([s, columns])

    def _root_of_time(self, time_left: _Tensor, xp: ModuleType) -> _Tensor:
        # The small term keeps the derivative finite where no time is left.
        return xp.sqrt(xp.maximum(time_left, 0) / self.span + 1e-6)

    def _periods(self, t: Float[_Tensor, "1 n"], xp: ModuleType) -> Float[_Tensor, "periods n"]:
        """1 for the period that t is in. A date belongs to the period that it ends, since u includes its events."""
        edges = namespace(self.dates).pad(self.dates, 1, constant_values=(-np.inf, np.inf))
        is_past = xp.greater(t, edges[:, None]).astype(t.dtype)
        return is_past[:-1] - is_past[1:]

    def inputs(self, columns: Float[_Tensor, "columns n"], xp: ModuleType) -> Float[_Tensor, "inputs n"]:
        """s itself, the standardised inputs, and then, with dates, the root of the time to T and the period."""
        raw = self.raw(columns, xp)
        s = raw[:1]
        standardised = (raw - self.centre[:, None]) * self.gain[:, None]
        parts = [s, standardised]
        if len(self.dates):
            t = columns[:1]
            parts += [4 * self._root_of_time(self.horizon - t, xp) - 2.7, self._periods(t, xp)]
        return xp.concatenate(parts).astype(np.float32)


def _barrier(value: Tensor) -> Tensor:
    """Make XLA compute this once, in a loop of its own."""
    return lax.optimization_barrier(value) if is_traced(value) else value


def _soft_extreme(side: int, s: Float[Tensor, "1 n"], x: Float[Tensor, "d n"], xp: ModuleType) -> Float[Tensor, "1 n"]:
    """log(mean of exp(k x_i)) / k, which tends to the largest or the smallest coordinate as |k| grows."""
    sharpness = 3 * side / (s + _SHARPEST)
    scores = _barrier(x * sharpness)
    # It only keeps exp from overflowing, and cancels.
    top = xp.max(scores, axis=0, keepdims=True)
    if is_traced(top):
        top = lax.stop_gradient(top)
    mean = xp.mean(_barrier(xp.exp(scores - top)), axis=0, keepdims=True)
    return (top + xp.log(mean)) / sharpness


def _mean_ramps(
    pooling: Float[Tensor, "rows features"],
    codes: Tensor,
    s: Float[Tensor, "1 n"],
    y: Float[Tensor, "d n"],
    xp: ModuleType,
) -> Float[Tensor, "features n"]:
    """The mean over the coordinates i of a + sqrt(a^2 + 1), where a = slope_i y_i + offset_i."""

    def common(row: int) -> Float[Tensor, "features n"]:
        return pooling[row][:, None] + pooling[row + 1][:, None] * s

    def own(row: int) -> Float[Tensor, "features d 1"]:
        return 3 * (codes[:, CODE_START:] @ pooling[row : row + CODE]).T[:, :, None]

    slope = common(0)
    offset = common(2)
    own_slope = own(COMMON_ROWS)
    own_offset = own(COMMON_ROWS + CODE)
    a = (slope[:, None] + own_slope) * y + offset[:, None] + own_offset
    return xp.mean(_barrier(a + xp.sqrt(a * a + 1)), axis=1)


def _pooled(
    layout: Layout, weights: Mapping[str, Tensor], s: Float[Tensor, "1 n"], x: Float[Tensor, "d n"], xp: ModuleType
) -> list[Tensor]:
    """Each bank's features. Those around an extreme coordinate follow that extreme itself."""
    codes = weights["codes"]
    # Each coordinate has a gain and a shift of its own.
    x = x + x * codes[:, :1] + codes[:, 1:2]
    features = []
    start = 0
    for side, count in layout.banks:
        pooling = weights["pooling"][:, start : start + count]
        start += count
        if side == CENTRE:
            mean = _mean_ramps(pooling, codes, s, x, xp)
            features.append((mean - 1.5) * min(layout.dimension**0.5, 4))
        else:
            extreme = _soft_extreme(side, s, x, xp)
            distances = _barrier((x - extreme) / (s + _SHARPEST))
            features.append(3 * (extreme - side))
            mean = _mean_ramps(pooling, codes, s, distances, xp)
            features.append(2 * s * xp.log(0.1 + mean))
    return features


def _features(
    layout: Layout,
    weights: Mapping[str, Tensor],
    s: Float[Tensor, "1 n"],
    inputs: Float[Tensor, "inputs n"],
    xp: ModuleType,
) -> Float[Tensor, "features n"]:
    """What the first layer sees: time, projections of x, the parameters, and pooled features of x."""
    d = layout.dimension
    x = inputs[TIME_INPUTS : TIME_INPUTS + d]
    if layout.is_wide:
        x = xp.arcsinh(x)
    features = [inputs[1:TIME_INPUTS], (weights["projection"] * d**-0.5).T @ x]
    if layout.parameters or layout.calendar:
        features.append(inputs[TIME_INPUTS + d :])
    if layout.banks:
        features += _pooled(layout, weights, s, x, xp)
    return xp.concatenate(features)


def _first_activation(
    layout: Layout, s: Float[Tensor, "1 n"], a: Float[Tensor, "units n"], xp: ModuleType
) -> Float[Tensor, "units n"]:
    """A smoothed ReLU, (a + sqrt(a^2 + w^2) - w) / 2, or a smoothed step, a / sqrt(a^2 + w^2).

    The width w follows s in the first half of the units, and is 1 in the rest.
    """
    position = (np.arange(layout.units, dtype=np.float32) / layout.units)[:, None]
    width = xp.where(position < 0.5, s + _SHARPEST, np.float32(1))
    root = xp.sqrt(a * a + width * width)
    ramps = (a + root - width) * 0.5
    return xp.where(position < 0.25, a / root, ramps) if layout.steps else ramps


def _affine(matrix: Tensor, values: Tensor) -> Tensor:
    return matrix[:-1].T @ values + matrix[-1][:, None]


def forward(
    layout: Layout, weights: Mapping[str, Tensor], inputs: Float[Tensor, "inputs n"], xp: ModuleType
) -> Float[Tensor, " n"]:
    """The standardised value, or its asinh, from `Scaling.inputs`."""
    s = inputs[:1]
    a = _affine(weights["first"], _features(layout, weights, s, inputs, xp))
    values = _first_activation(layout, s, a, xp)
    for layer in range(HIDDEN):
        a = _affine(weights["hidden"][layer], values)
        values = (a + xp.sqrt(a * a + 1) - 1) * 0.5
    return _affine(weights["last"], values)[0]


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
        banks = tuple(Bank(*bank) for bank in tree["layout"]["banks"])
        layout = Layout(**tree["layout"] | {"banks": banks})
        arrays = {name: np.asarray(value) for name, value in tree["scaling"].items() if name != "logs"}
        scaling = Scaling(**arrays, logs=tuple(tree["scaling"]["logs"]))
        shapes = {name: matrix.shape for name, matrix in tree["weights"].items()}
        if shapes != layout.shapes():
            raise ValueError("the weights do not fit the layout")
        return cls(tree["weights"], scaling, layout)

    def record(self, graph: Any, *inputs: Any) -> None:
        t, *others = inputs
        self.apply(graph.concatenate([t[:, None], *others], 1), graph)

    def apply(self, points: Float[_Tensor, "n columns"], xp: ModuleType | None = None) -> Float[_Tensor, " n"]:
        if xp is None:
            xp = namespace(points, self.scaling.centre)
        value = forward(self.layout, self.weights, self.scaling.inputs(points.T, xp), xp)
        if self.layout.is_wide:
            # While it learns, the network may overshoot by orders of magnitude, and the source would feed that back.
            ceiling = self.scaling.output[2]
            capped = -xp.maximum(-value, -ceiling)
            value = xp.sinh(xp.maximum(capped, -ceiling))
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
