"""Build an ONNX graph with Python calls: `graph.Add(x, 1)` appends a node and returns the name of its output."""

import functools
import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from hf_han.core.extras import import_optional

onnx = import_optional("onnx", "onnx")

OPSET = 18
FLOAT, BOOL = onnx.TensorProto.FLOAT, onnx.TensorProto.BOOL
INT, INT32 = onnx.TensorProto.INT64, onnx.TensorProto.INT32
Value = str
_PRODUCER_NAME = "hf_han"


def make_tensor_type(element_type: int, *shape: int | str | None) -> Any:
    return onnx.helper.make_tensor_type_proto(element_type, shape)


def make_sequence_type(element_type: int, *shape: int | str | None) -> Any:
    """Return the type of a sequence of tensors."""
    return onnx.helper.make_sequence_type_proto(make_tensor_type(element_type, *shape))


def read_metadata_props(path: Path) -> dict[str, str] | None:
    """Return the `metadata_props` of the model at `path`, or None unless it is one that `Graph` built."""
    from google.protobuf.message import DecodeError  # It is installed with onnx.

    try:
        model = onnx.load_model_from_string(path.read_bytes())
    except (FileNotFoundError, DecodeError):
        return None
    return {entry.key: entry.value for entry in model.metadata_props} if model.producer_name == _PRODUCER_NAME else None


class Graph:
    """A top-level graph or, given `parent`, a loop body that can read the parent's values."""

    def __init__(self, parent: "Graph | None" = None) -> None:
        self._name_counter: itertools.count = parent._name_counter if parent else itertools.count()
        self._nodes: list[Any] = []
        self._inputs: list[Any] = []
        self._constants: list[Any] = []

    def __getattr__(self, operator: str) -> Callable[..., Any]:
        return functools.partial(self._add_node, operator)

    def _generate_name(self, prefix: str) -> Value:
        return f"{prefix}_{next(self._name_counter)}"

    def _add_node(self, operator: str, *operands: Any, output_count: int = 1, **attributes: Any) -> Any:
        inputs = [operand if isinstance(operand, Value) else self.add_constant(operand) for operand in operands]
        outputs = [self._generate_name(operator) for _ in range(output_count)]
        self._nodes.append(onnx.helper.make_node(operator, inputs, outputs, **attributes))
        return outputs[0] if output_count == 1 else outputs

    def add_constant(self, value: Any) -> Value:
        """Store integers as int64 and floats, except float16, as float32."""
        array, name = np.asarray(value), self._generate_name("constant")
        if array.dtype != np.float16:
            array = array.astype({"i": np.int64, "f": np.float32, "b": bool}[array.dtype.kind], copy=False)
        self._constants.append(onnx.numpy_helper.from_array(array, name))
        return name

    def add_input(self, value_type: Any, name: str | None = None) -> Value:
        self._inputs.append(onnx.helper.make_value_info(name or self._generate_name("input"), value_type))
        return self._inputs[-1].name

    def build_graph(self, outputs: Sequence[tuple[Value, Any]]) -> Any:
        """Return the `GraphProto` with these outputs, each a value and its type."""
        value_infos = [onnx.helper.make_value_info(*output) for output in outputs]
        name = self._generate_name("graph")
        return onnx.helper.make_graph(self._nodes, name, self._inputs, value_infos, self._constants)

    def build_model(self, outputs: dict[str, tuple[Value, Any]]) -> Any:
        """Return the `ModelProto` with these named outputs."""
        self._nodes += [onnx.helper.make_node("Identity", [value], [name]) for name, (value, _) in outputs.items()]
        graph = self.build_graph([(name, value_type) for name, (_, value_type) in outputs.items()])
        opsets = [onnx.helper.make_opsetid("", OPSET)]
        return onnx.helper.make_model_gen_version(graph, opset_imports=opsets, producer_name=_PRODUCER_NAME)
