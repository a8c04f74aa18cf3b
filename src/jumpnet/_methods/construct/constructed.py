"""The paper's network: a mean of frozen paths, as sums, constant factors and ReLUs of (t, x).

`formula` is its one definition. On JAX arrays it evaluates the network with the data networks shared among
paths; on a circuit's signals it gives the plain sparse layers; on a graph's nodes it gives the ONNX model.
Values are matrices with a column for each path.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Self

import jax
import numpy as np
from scipy import sparse

from ..._core.arrays import STATIC, Document, pytree
from ..._core.errors import counted
from ...relu import Network
from ...relu._calculus import STEEPNESS
from ...relu._circuit import Circuit, Signal
from ...relu._formulas import gated, held
from ...relu._network import is_dense, relu

Arrays = dict[str, Any]


def _fold(body: Callable[[Any, Any], Any], carry: Any, items: Any, *, unroll: int = 1) -> Any:
    """Fold over the first axis of a tree of constants."""
    if isinstance(jax.tree.leaves(carry)[0], jax.Array):
        return jax.lax.scan(lambda carry, item: (body(carry, item), None), carry, items, unroll=unroll)[0]
    for index in range(len(jax.tree.leaves(items)[0])):
        carry = body(carry, jax.tree.map(lambda array, index=index: array[index], items))
    return carry


def _closing(t: Any, time: Any) -> Any:
    """0 until t passes `time`, and then huge. It is a neuron of its own: two steep ramps would cancel badly."""
    return relu(t - time) * STEEPNESS


def _without_steps(parts: dict[str, Network], paths: Arrays, t: Any, shared: Arrays) -> tuple[Any, Any]:
    """The states at T and at the source's time, where sizes and drift depend on t and z alone."""
    has_source, y = "source" in parts, shared["start"] + shared["drift"]
    end = y + paths["shock"] * shared["root"]
    root = relu(parts["root"].columns(paths["source_time"] - t)) if has_source else None
    states = end, y + paths["source_drift"] + paths["shock"] * root if has_source else None

    def add(states: tuple[Any, Any], jump: Arrays) -> tuple[Any, Any]:
        move = relu(1 - _closing(t, jump["time"])) * jump["move"]
        return states[0] + move, states[1] + move * jump["early"] if has_source else None

    for jumps in paths["jumps"].values():
        states = _fold(add, states, jumps, unroll=12)
    return states


def _with_steps(parts: dict[str, Network], paths: Arrays, t: Any, shared: Arrays) -> tuple[Any, Any]:
    """The same by gated Euler steps. Cells and jumps come in the order of their gates; a closed gate leaves x be."""

    def step(states: tuple[Any, Any], event: Arrays) -> tuple[Any, Any]:
        y, move = states[0], event["shock"]
        for name, data in event["moves"].items():
            move = parts[name].columns(y, data["fixed"]) * data["weight"] + move
        y = held(y + gated(move, _closing(t, event["time"])) * event["reach"])
        return y, states[1] + y * event["is_source"]

    start = shared["start"] + 0 * paths["source_time"]
    return _fold(step, (start, start * paths["starts_source"]), paths["events"])


def formula(parts: dict[str, Network], batches: Arrays, t: Any, x: Any) -> Any:
    """t is 1 x 1 and x is d x 1. `batches` holds the frozen paths, a few hundred for each index of its first axis."""
    shared, has_steps = {"start": held(parts["start"].columns(x))}, "events" in batches
    if not has_steps:
        shared |= {"root": relu(parts["last_root"].columns(t)), "drift": held(parts["total_drift"].columns(t))}

    def add(total: Any, paths: Arrays) -> Any:
        end, middle = (_with_steps if has_steps else _without_steps)(parts, paths, t, shared)
        values = parts["terminal"].columns(end)
        if "source" in parts:
            source = parts["source"].columns(middle, paths["source_fixed"]) * paths["source_weight"]
            values = values + gated(held(source), _closing(t, paths["source_time"]))
        return total + values.sum(-1, keepdims=True)

    total = _fold(jax.checkpoint(add) if isinstance(t, jax.Array) else add, 0 * t, batches)
    mean = held(total * (1 / batches["source_time"].size))
    return parts["discount"].columns(t * np.array([[1.0], [0.0]]) + mean * np.array([[0.0], [1.0]]))


@pytree
@dataclass(frozen=True, eq=False)
class Constructed:
    """`parts` are the data networks, which all paths share. `known_size` spares a stored network the count."""

    parts: dict[str, Network]
    batches: Arrays
    known_size: int | None = field(default=None, metadata=STATIC)
    is_light = False
    is_smooth: ClassVar[bool] = False

    def pack(self) -> Document:
        parts = {
            name: [
                {"inputs": m.shape[1], "data": m.data, "indices": m.indices, "indptr": m.indptr, "bias": b}
                for m, b in part.layers
            ]
            for name, part in self.parts.items()
        }
        return {"parts": parts, "batches": self.batches}

    @classmethod
    def unpack(cls, tree: Document) -> Self:
        def layer(inputs: int, data: Any, indices: Any, indptr: Any, bias: Any) -> tuple[Any, Any]:
            return sparse.csr_array((data, indices, indptr), (len(bias), inputs)), bias

        parts = {name: Network(layer(**fields) for fields in layers) for name, layers in tree["parts"].items()}
        return cls(parts, tree["batches"], tree.get("size"))

    def record(self, graph: Any, *inputs: Any) -> None:
        t, x = inputs
        # Each point's matrices get the batch as a leading axis.
        columns = graph.op("Unsqueeze", t, [1, 2]), graph.op("Unsqueeze", x, [2])
        graph.op("Squeeze", formula(self.parts, self.batches, *columns), [1, 2])

    def apply(self, points: Any) -> Any:
        batches = jax.tree.map(jax.numpy.asarray, self.batches)
        return jax.vmap(lambda point: formula(self.parts, batches, point[:1, None], point[1:, None])[0, 0])(points)

    def _output(self) -> Signal:
        inputs = Circuit(1 + self.parts["start"].inputs).inputs.reshape(-1, 1)
        return formula(self.parts, self.batches, inputs[:1], inputs[1:])

    def flatten(self) -> Network:
        return (output := self._output()).circuit.network(output)

    @cached_property
    def size(self) -> int:
        """That of the plain form."""
        return self.known_size or (output := self._output()).circuit.size(output)

    @property
    def paths(self) -> int:
        return self.batches["source_time"].size

    @property
    def width(self) -> int:
        return self.batches["source_time"].shape[-1] * max(part.width for part in self.parts.values())

    @property
    def cost(self) -> float:
        def work(name: str) -> float:
            matrices = [matrix for matrix, _ in self.parts[name].layers] if name in self.parts else []
            return sum(m.shape[0] + (m.shape[0] * m.shape[1] / 15 if is_dense(m) else 3 * m.nnz) for m in matrices)

        d, events = self.parts["start"].inputs, self.batches.get("events")
        if events:
            path = events["time"].shape[1] * (4 * d + sum(map(work, events["moves"])))
        else:
            path = d * (2 + sum(jumps["time"].shape[1] for jumps in self.batches["jumps"].values()))
        return self.paths * (path + work("terminal") + work("source"))

    def describe(self) -> str:
        events = self.batches.get("events")
        steps = f"up to {counted(events['time'].shape[1], 'gated step')} each" if events else "no time steps"
        return f"ReLU network of {counted(self.paths, 'frozen path')}, with {steps}"
