"""ONNX export. Each network's own formula runs on `_Node`s, which record it as a graph."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from .._certify.certificate import Certificate
from .._core.errors import InputError
from .._problem.region import Domain
from .disk import check_suffix, replacing

try:
    from onnx import TensorProto, helper, numpy_helper
except ImportError:
    raise InputError(
        'export needs the onnx package: install jumpnet with its extra, as in pip install ".[onnx]"'
    ) from None

_OPSET = 18
# The oldest that has this opset, so that older runtimes load the model.
_IR_VERSION = 8
_LARGEST = 2**31 - 2**20


class _Graph:
    """Also serves as the array namespace of the fitted network's forward pass."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.constants: dict[Any, Any] = {}

    def constant(self, value: Any, dtype: Any) -> str:
        array = np.asarray(value, dtype)
        key = array.dtype.str, array.shape, array.tobytes()
        if key not in self.constants:
            self.constants[key] = numpy_helper.from_array(array, f"c{len(self.constants)}")
        return self.constants[key].name

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> "_Node":
        """Constants take the type of the first node; lists are indices, and a condition stays boolean."""
        dtype = next(value.dtype for value in inputs if isinstance(value, _Node))
        types = [
            np.int64 if isinstance(v, list) else None if kind == "Where" and not i else dtype
            for i, v in enumerate(inputs)
        ]
        names = [v.name if isinstance(v, _Node) else self.constant(v, t) for v, t in zip(inputs, types, strict=True)]
        self.nodes.append(helper.make_node(kind, names, [name := f"v{len(self.nodes)}"], **attributes))
        return _Node(self, name, dtype)

    def __getattr__(self, name: str) -> Any:
        kinds = {"sqrt": "Sqrt", "exp": "Exp", "log": "Log", "maximum": "Max", "where": "Where"}
        kinds |= {"sinh": "Sinh", "arcsinh": "Asinh"}
        if name in ("max", "mean"):
            return lambda a, axis, keepdims=False: self.op(f"Reduce{name.title()}", a, [axis], keepdims=int(keepdims))
        return lambda *inputs: self.op(kinds[name], *inputs)

    def concatenate(self, parts: list["_Node"], axis: int = 0) -> "_Node":
        return self.op("Concat", *parts, axis=axis)


def _binary(kind: str, *, flipped: bool = False) -> Any:
    return lambda self, other: self.graph.op(kind, *((other, self) if flipped else (self, other)))


class _Node:
    __array_ufunc__ = None
    __add__, __sub__, __mul__, __truediv__ = map(_binary, ("Add", "Sub", "Mul", "Div"))
    __radd__, __rsub__, __rmul__, __rtruediv__, __rmatmul__ = (
        _binary(kind, flipped=True) for kind in ("Add", "Sub", "Mul", "Div", "MatMul")
    )

    def __init__(self, graph: _Graph, name: str, dtype: Any) -> None:
        self.graph, self.name, self.dtype = graph, name, dtype

    def __neg__(self) -> "_Node":
        return self * -1

    def __getitem__(self, index: Any) -> "_Node":
        """A slice or an entry of the first axis, or a new second axis."""
        if isinstance(index, slice):
            return self.graph.op("Slice", self, [index.start or 0], [index.stop or 2**62], [0])
        if isinstance(index, int):
            return self.graph.op("Squeeze", self[index : index + 1], [0])
        return self.graph.op("Unsqueeze", self, [1])

    @property
    def T(self) -> "_Node":
        return self.graph.op("Transpose", self)

    def astype(self, dtype: Any) -> "_Node":
        if dtype == self.dtype:
            return self
        return _Node(
            self.graph, self.graph.op("Cast", self, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype))).name, dtype
        )

    def relu(self) -> "_Node":
        return self.graph.op("Relu", self)

    def times(self, matrix: sparse.csr_array) -> "_Node":
        return self.graph.op("MatMul", matrix.toarray(), self)

    def sum(self, axis: int, keepdims: bool) -> "_Node":
        return self.graph.op("ReduceSum", self, [axis], keepdims=int(keepdims))


def export(path: str | Path, network: Any, domain: Domain, certificate: Certificate) -> None:
    check_suffix(path, "an exported model", ".onnx")
    graph = _Graph()
    shapes: dict[str, list[str | int]] = {"t": ["batch"], "x": ["batch", domain.dimension]}
    shapes |= {"parameters": ["batch", len(domain.parameters)]} if domain.parameters else {}
    # Inputs are single precision unless that would blur the region, as for x = 1e6 + [0, 1].
    low, high = domain.box
    is_narrow = ((high > low) & (1e-7 * np.maximum(np.abs(low), np.abs(high)) > 1e-5 * (high - low))).any()
    dtype = np.float64 if is_narrow else np.float32
    t, *others = (_Node(graph, name, dtype) for name in shapes)
    network.record(graph, t, *others)
    # The last node that was recorded is the result.
    graph.nodes[-1].output[0], kind = "u", TensorProto.DOUBLE if is_narrow else TensorProto.FLOAT
    inputs = [helper.make_tensor_value_info(name, kind, shape) for name, shape in shapes.items()]
    if sum(len(key[2]) for key in graph.constants) > _LARGEST:
        raise InputError("this network is too large for one ONNX file, which holds 2 GB")
    outputs = [helper.make_tensor_value_info("u", kind, ["batch"])]
    body = helper.make_graph(graph.nodes, "jumpnet", inputs, outputs, list(graph.constants.values()))
    model = helper.make_model(
        body, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=_IR_VERSION, producer_name="jumpnet"
    )
    assert domain.law is not None
    law = {"law": domain.law.name, **{name: value.tolist() for name, value in domain.law.fields().items()}}
    region = {"columns": domain.columns, "low": low.tolist(), "high": high.tolist(), "times": domain.times, "x": law}
    helper.set_model_props(model, {"region": json.dumps(region), "certificate": json.dumps(certificate.as_dict())})
    with replacing(path) as file:
        file.write(model.SerializeToString())
