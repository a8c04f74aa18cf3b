"""The paper's network: a mean of frozen paths, as sums, constant factors and ReLUs of (t, x).

`formula` is its one definition. On JAX arrays it evaluates the network with the data networks shared among
paths; on a circuit's signals it gives the plain sparse layers; on a graph's nodes it gives the ONNX model.
Values are matrices with a column for each path.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from operator import itemgetter
from typing import ClassVar, Generic, NamedTuple, Protocol, Self, TypeVar

import jax
import numpy as np
from jax import Array
from scipy import sparse

from ..._core.arrays import STATIC, Document, Float, pytree
from ..._core.errors import counted
from ...relu import Network
from ...relu._calculus import STEEPNESS
from ...relu._circuit import Circuit, Signal
from ...relu._formulas import condensed, gated
from ...relu._network import Layer, is_dense
from ...relu._operands import Value, relu
from .path_constants import Events, PathConstants, SummedJumps

_Carry = TypeVar("_Carry")
_Tree = TypeVar("_Tree")

_UNROLLED_JUMPS = 12
# The cost model: entries of a dense matrix for one unit of work, and units for one entry of a sparse matrix.
_DENSE_ENTRIES_PER_UNIT = 15
_UNITS_PER_SPARSE_ENTRY = 3


class _States(NamedTuple, Generic[Value]):
    """A batch of paths at the horizon, and at the source's time. With no source, the latter may be None."""

    end: Value
    at_source: Value | None


class _Graph(Protocol[Value]):
    """An ONNX graph, which records operations on its nodes. Lists are axes."""

    def op(self, kind: str, *inputs: Value | list[int]) -> Value: ...


def _fold(body: Callable[[_Carry, _Tree], _Carry], carry: _Carry, items: _Tree, *, unroll: int = 1) -> _Carry:
    """Fold over the first axis of a tree of constants."""
    if isinstance(jax.tree.leaves(carry)[0], Array):
        carry, _ = jax.lax.scan(lambda carry, item: (body(carry, item), None), carry, items, unroll=unroll)
        return carry
    for index in range(len(jax.tree.leaves(items)[0])):
        carry = body(carry, jax.tree.map(itemgetter(index), items))
    return carry


def _closing(t: Value, time: np.ndarray) -> Value:
    """0 until t passes `time`, and then huge. It is a neuron of its own: two steep ramps would cancel badly."""
    return relu(t - time) * STEEPNESS


def _without_steps(parts: dict[str, Network], t: Value, start: Value) -> Callable[[PathConstants], _States[Value]]:
    """From a batch to its states, where sizes and drift depend on t and z alone (Lemma 3, its second case).

    y_s = y_t + the drift's integral from t to s + shock sqrt((s - t) / span) + the jumps between t and s.
    """
    root_to_end = relu(parts["last_root"].columns(t))
    drift_to_end = condensed(parts["total_drift"].columns(t))

    def add_jump(states: _States[Value], jump: SummedJumps) -> _States[Value]:
        is_ahead = relu(1 - _closing(t, jump["time"]))
        move = is_ahead * jump["move"]
        end = states.end + move
        if states.at_source is None:
            return _States(end, None)
        return _States(end, states.at_source + move * jump["early"])

    def states_of(paths: PathConstants) -> _States[Value]:
        drifted = start + drift_to_end
        end = drifted + paths["shock"] * root_to_end
        at_source = None
        if "source" in parts:
            root_to_source = relu(parts["root"].columns(paths["source_time"] - t))
            at_source = drifted + paths["source_drift"] + paths["shock"] * root_to_source
        states = _States(end, at_source)
        for jumps in paths["jumps"].values():
            states = _fold(add_jump, states, jumps, unroll=_UNROLLED_JUMPS)
        return states

    return states_of


def _with_steps(parts: dict[str, Network], t: Value, start: Value) -> Callable[[PathConstants], _States[Value]]:
    """The same by gated Euler steps (Lemma 3, its first case). The gates of events before t leave the state alone."""

    def step(carry: tuple[Value, Value], event: Events) -> tuple[Value, Value]:
        y, at_source = carry
        move: Value | np.ndarray = event["shock"]
        for name, data in event["moves"].items():
            move = parts[name].columns(y, data["fixed"]) * data["weight"] + move
        y = condensed(y + gated(move, _closing(t, event["time"])) * event["reach"])
        return y, at_source + y * event["is_source"]

    def states_of(paths: PathConstants) -> _States[Value]:
        # Adding zeros gives each path a column of its own.
        y = start + 0 * paths["source_time"]
        return _States(*_fold(step, (y, y * paths["starts_source"]), paths["events"]))

    return states_of


def formula(parts: dict[str, Network], batches: PathConstants, t: Value, x: Value) -> Value:
    """u(t, x) = exp(-r (T - t)) times the mean over paths of g(X_T) + [t <= S] span exp(r (T - S)) b(S, X_S).

    The first term is Lemma 10's. The second, with S uniform on the span, replaces the sum of Lemma 11 and (28).
    t is 1 x 1 and x is d x 1. `batches` holds the frozen paths, a few hundred for each index of its first axis.
    """
    start = condensed(parts["start"].columns(x))
    states_of = _with_steps(parts, t, start) if "events" in batches else _without_steps(parts, t, start)

    def add_batch(total: Value, paths: PathConstants) -> Value:
        states = states_of(paths)
        values = parts["terminal"].columns(states.end)
        if "source" in parts:
            assert states.at_source is not None
            source = parts["source"].columns(states.at_source, paths["source_fixed"]) * paths["source_weight"]
            values = values + gated(condensed(source), _closing(t, paths["source_time"]))
        return total + values.sum(-1, keepdims=True)

    body = jax.checkpoint(add_batch) if isinstance(t, Array) else add_batch
    total = _fold(body, 0 * t, batches)
    mean = condensed(total * (1 / batches["source_time"].size))
    t_above_mean = t * np.array([[1.0], [0.0]]) + mean * np.array([[0.0], [1.0]])
    return parts["discount"].columns(t_above_mean)


def _packed(layer: Layer) -> Document:
    matrix, bias = layer
    return {
        "inputs": matrix.shape[1],
        "data": matrix.data,
        "indices": matrix.indices,
        "indptr": matrix.indptr,
        "bias": bias,
    }


def _unpacked(inputs: int, data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, bias: np.ndarray) -> Layer:
    return Layer(sparse.csr_array((data, indices, indptr), (len(bias), inputs)), bias)


def _layer_cost(layer: Layer) -> float:
    rows, columns = layer.matrix.shape
    if is_dense(layer.matrix):
        return rows + rows * columns / _DENSE_ENTRIES_PER_UNIT
    return rows + _UNITS_PER_SPARSE_ENTRY * layer.matrix.nnz


@pytree
@dataclass(frozen=True, eq=False)
class Constructed:
    """`parts` are the data networks, which all paths share. `known_size` saves a stored network the count."""

    parts: dict[str, Network]
    batches: PathConstants
    known_size: int | None = field(default=None, metadata=STATIC)
    is_light = False
    is_smooth: ClassVar[bool] = False

    def pack(self) -> Document:
        parts = {name: [_packed(layer) for layer in part.layers] for name, part in self.parts.items()}
        return {"parts": parts, "batches": self.batches}

    @classmethod
    def unpack(cls, tree: Document) -> Self:
        parts = {name: Network(_unpacked(**fields) for fields in layers) for name, layers in tree["parts"].items()}
        return cls(parts, tree["batches"], tree.get("size"))

    def record(self, graph: _Graph[Value], *inputs: Value) -> None:
        t, x = inputs
        # Each point's matrices get the batch as a leading axis.
        t = graph.op("Unsqueeze", t, [1, 2])
        x = graph.op("Unsqueeze", x, [2])
        graph.op("Squeeze", formula(self.parts, self.batches, t, x), [1, 2])

    def apply(self, points: Float[Array, "n columns"]) -> Float[Array, " n"]:
        batches = jax.tree.map(jax.numpy.asarray, self.batches)

        def at(point: Array) -> Array:
            return formula(self.parts, batches, t=point[:1, None], x=point[1:, None])[0, 0]

        return jax.vmap(at)(points)

    def _output(self) -> Signal:
        inputs = Circuit(1 + self.parts["start"].inputs).inputs.reshape(-1, 1)
        return formula(self.parts, self.batches, t=inputs[:1], x=inputs[1:])

    def flatten(self) -> Network:
        """The plain form: the layers of Definition 1, with a copy of the data networks for each path."""
        output = self._output()
        return output.circuit.network(output)

    @cached_property
    def size(self) -> int:
        """That of the plain form."""
        if self.known_size:
            return self.known_size
        output = self._output()
        return output.circuit.size(output)

    @property
    def paths(self) -> int:
        return self.batches["source_time"].size

    @property
    def width(self) -> int:
        return self.batches["source_time"].shape[-1] * max(part.width for part in self.parts.values())

    @property
    def cost(self) -> float:
        d = self.parts["start"].inputs
        if events := self.batches.get("events"):
            per_event = 4 * d + sum(self._part_cost(name) for name in events["moves"])
            per_path = events["time"].shape[1] * per_event
        else:
            slots = sum(jumps["time"].shape[1] for jumps in self.batches["jumps"].values())
            per_path = d * (2 + slots)
        return self.paths * (per_path + self._part_cost("terminal") + self._part_cost("source"))

    def _part_cost(self, name: str) -> float:
        return sum(map(_layer_cost, self.parts[name].layers)) if name in self.parts else 0

    def describe(self) -> str:
        events = self.batches.get("events")
        steps = f"up to {counted(events['time'].shape[1], 'gated step')} each" if events else "no time steps"
        return f"ReLU network of {counted(self.paths, 'frozen path')}, with {steps}"
