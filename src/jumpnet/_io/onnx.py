"""ONNX export. Each network's own formula runs on `_Node`s, which record it as a graph."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from scipy import sparse

from .._certify.certificate import Certificate
from .._core.errors import InputError
from .._core.evaluation import Network
from .._problem.region import Domain
from .disk import check_suffix, replacing

try:
    from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper
except ImportError:
    raise InputError(
        'export needs the onnx package: install jumpnet with its extra, as in pip install ".[onnx]"'
    ) from None

_OPSET = 18
# The oldest that has this opset, so that older runtimes load the model.
_IR_VERSION = 8
# A protocol buffer holds 2 GB. This leaves a megabyte for what is not a constant.
_MOST_CONSTANT_BYTES = 2**31 - 2**20
# The end of a slice that has none.
_TO_THE_END = 2**62
# Inputs are single precision unless its rounding would exceed this fraction of the region's width.
_SINGLE_ROUNDING = 1e-7
_RESOLUTION = 1e-5

Constant = np.ndarray | float


class _ConstantKey(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    data: bytes


class _Graph:
    """Also serves as the array namespace of the fitted network's forward pass."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: dict[_ConstantKey, TensorProto] = {}

    def _constant(self, value: ArrayLike, dtype: DTypeLike | None) -> str:
        """The name of a constant. Equal ones are stored once."""
        array = np.asarray(value, dtype)
        key = _ConstantKey(array.dtype.str, array.shape, array.tobytes())
        if key not in self.constants:
            self.constants[key] = numpy_helper.from_array(array, f"c{len(self.constants)}")
        return self.constants[key].name

    def op(self, kind: str, *inputs: "_Node | Constant | list[int]", **attributes: Any) -> "_Node":
        """Constants take the type of the first node; lists are indices, and a condition stays boolean."""
        dtype = next(value.dtype for value in inputs if isinstance(value, _Node))
        names = []
        for position, value in enumerate(inputs):
            if isinstance(value, _Node):
                names.append(value.name)
            elif isinstance(value, list):
                names.append(self._constant(value, np.int64))
            else:
                is_condition = kind == "Where" and position == 0
                names.append(self._constant(value, None if is_condition else dtype))
        output = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [output], **attributes))
        return _Node(self, output, dtype)

    def sqrt(self, a: "_Node") -> "_Node":
        return self.op("Sqrt", a)

    def exp(self, a: "_Node") -> "_Node":
        return self.op("Exp", a)

    def log(self, a: "_Node") -> "_Node":
        return self.op("Log", a)

    def sinh(self, a: "_Node") -> "_Node":
        return self.op("Sinh", a)

    def arcsinh(self, a: "_Node") -> "_Node":
        return self.op("Asinh", a)

    def maximum(self, a: "_Node | Constant", b: "_Node | Constant") -> "_Node":
        return self.op("Max", a, b)

    def greater(self, a: "_Node", b: Constant) -> "_Node":
        return _Node(self, self.op("Greater", a, b).name, np.bool_)

    def where(self, condition: np.ndarray, a: "_Node | Constant", b: "_Node | Constant") -> "_Node":
        return self.op("Where", condition, a, b)

    def max(self, a: "_Node", axis: int, keepdims: bool = False) -> "_Node":
        return self.op("ReduceMax", a, [axis], keepdims=int(keepdims))

    def mean(self, a: "_Node", axis: int, keepdims: bool = False) -> "_Node":
        return self.op("ReduceMean", a, [axis], keepdims=int(keepdims))

    def concatenate(self, parts: list["_Node"], axis: int = 0) -> "_Node":
        return self.op("Concat", *parts, axis=axis)


class _Node:
    """A value in a graph. It acts like an array, and is an `Operand` of the ReLU formulas."""

    # Makes NumPy leave `array + node` to the node.
    __array_ufunc__ = None

    def __init__(self, graph: _Graph, name: str, dtype: DTypeLike) -> None:
        self.graph = graph
        self.name = name
        self.dtype = dtype

    def __add__(self, other: "_Node | Constant") -> "_Node":
        return self.graph.op("Add", self, other)

    def __radd__(self, other: Constant) -> "_Node":
        return self.graph.op("Add", other, self)

    def __sub__(self, other: "_Node | Constant") -> "_Node":
        return self.graph.op("Sub", self, other)

    def __rsub__(self, other: Constant) -> "_Node":
        return self.graph.op("Sub", other, self)

    def __mul__(self, other: "_Node | Constant") -> "_Node":
        return self.graph.op("Mul", self, other)

    def __rmul__(self, other: Constant) -> "_Node":
        return self.graph.op("Mul", other, self)

    def __truediv__(self, other: "_Node | Constant") -> "_Node":
        return self.graph.op("Div", self, other)

    def __rtruediv__(self, other: Constant) -> "_Node":
        return self.graph.op("Div", other, self)

    def __rmatmul__(self, other: Constant) -> "_Node":
        return self.graph.op("MatMul", other, self)

    def __neg__(self) -> "_Node":
        return self * -1

    def __getitem__(self, index: int | slice | tuple[slice, None]) -> "_Node":
        """A slice or an entry of the first axis, or a new second axis."""
        if isinstance(index, slice):
            start = 0 if index.start is None else index.start
            # The entry -1 arrives here as the slice -1:0.
            stop = _TO_THE_END if index.stop in (None, 0) else index.stop
            return self.graph.op("Slice", self, [start], [stop], [0])
        if isinstance(index, int):
            return self.graph.op("Squeeze", self[index : index + 1], [0])
        return self.graph.op("Unsqueeze", self, [1])

    @property
    def T(self) -> "_Node":
        return self.graph.op("Transpose", self)

    def astype(self, dtype: DTypeLike) -> "_Node":
        if dtype == self.dtype:
            return self
        cast = self.graph.op("Cast", self, to=_tensor_type(dtype))
        return _Node(self.graph, cast.name, dtype)

    def relu(self) -> "_Node":
        return self.graph.op("Relu", self)

    def times(self, matrix: sparse.csr_array) -> "_Node":
        return self.graph.op("MatMul", matrix.toarray(), self)

    def sum(self, axis: int, keepdims: bool) -> "_Node":
        return self.graph.op("ReduceSum", self, [axis], keepdims=int(keepdims))


def _tensor_type(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _input_dtype(domain: Domain) -> DTypeLike:
    """Single precision, unless that would blur the region, as for x = 1e6 + [0, 1]."""
    low, high = domain.box
    rounding = _SINGLE_ROUNDING * np.maximum(np.abs(low), np.abs(high))
    is_blurred = (high > low) & (rounding > _RESOLUTION * (high - low))
    return np.float64 if is_blurred.any() else np.float32


def _recorded(network: Network, domain: Domain) -> GraphProto:
    shapes: dict[str, list[str | int]] = {"t": ["batch"], "x": ["batch", domain.dimension]}
    if domain.memory:
        shapes["memory"] = ["batch", len(domain.memory)]
    if domain.parameters:
        shapes["parameters"] = ["batch", len(domain.parameters)]
    dtype = _input_dtype(domain)
    graph = _Graph()
    network.record(graph, *(_Node(graph, name, dtype) for name in shapes))
    # The last node that was recorded is the result.
    graph.nodes[-1].output[0] = "u"
    if sum(len(key.data) for key in graph.constants) > _MOST_CONSTANT_BYTES:
        raise InputError("this network is too large for one ONNX file, which holds 2 GB")
    inputs = [helper.make_tensor_value_info(name, _tensor_type(dtype), shape) for name, shape in shapes.items()]
    outputs = [helper.make_tensor_value_info("u", _tensor_type(dtype), ["batch"])]
    return helper.make_graph(graph.nodes, "jumpnet", inputs, outputs, list(graph.constants.values()))


def _region_as_json(domain: Domain) -> str:
    assert domain.law is not None
    law = {"law": domain.law.name, **{name: value.tolist() for name, value in domain.law.fields().items()}}
    low, high = domain.box.tolist()
    region = {"columns": domain.columns, "low": low, "high": high, "times": domain.times, "x": law}
    return json.dumps(region | domain.contract_facts())


def export(path: str | Path, network: Network, domain: Domain, certificate: Certificate) -> None:
    check_suffix(path, "an exported model", ".onnx")
    model = helper.make_model(
        _recorded(network, domain),
        opset_imports=[helper.make_opsetid("", _OPSET)],
        ir_version=_IR_VERSION,
        producer_name="jumpnet",
    )
    helper.set_model_props(model, {"region": _region_as_json(domain), "certificate": json.dumps(certificate.as_dict())})
    with replacing(path) as file:
        file.write(model.SerializeToString())
