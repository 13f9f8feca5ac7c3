"""A bidirectional GRU layer in two forms, each faster in ONNX Runtime than the other on its own inputs.

The `GRU` operator has no overhead per step, but applies its activations one row at a time: it suits a few sequences.
A `Scan` calls two dozen operators per step, each on all sequences at once, and reads input projections from tables.

`weights` are a layer's weight_ih, weight_hh, bias_ih and bias_hh in torch's layout, forward direction first.
"""

import numpy as np

from hf_han.deployment.onnx.builder import FLOAT, INT, INT32, Graph, Value, make_tensor_type

# These inputs to the reset gate, update gate and candidate keep a zero state at zero, so the backward direction can
# start on padding.
_PADDING_PROJECTION = (-100.0, 100.0, 0.0)


def _reorder_gates(weight: np.ndarray) -> np.ndarray:
    """Convert from torch's order of gates to ONNX's."""
    reset_gate, update_gate, candidate = np.split(weight, 3)
    return np.concatenate([update_gate, reset_gate, candidate])


def add_gru_operator(graph: Graph, weights: list[np.ndarray], inputs: Value, lengths: Value) -> Value:
    """Return the hidden states, [steps, width, 2H], for `inputs`, [steps, width, input size]."""
    input_weight, hidden_weight, *biases = (np.stack([*map(_reorder_gates, weights[i:8:4])]) for i in range(4))
    attributes = {"direction": "bidirectional", "hidden_size": hidden_weight.shape[2], "linear_before_reset": 1}
    lengths = graph.Cast(lengths, to=INT32)
    states = graph.GRU(inputs, input_weight, hidden_weight, np.hstack(biases), lengths, **attributes)
    return graph.Reshape(graph.Transpose(states, perm=[0, 2, 1, 3]), [0, 0, -1])


def add_projection_tables(graph: Graph, weights: list[np.ndarray], inputs: Value) -> list[Value]:
    """Return each direction's table of input projections: a row for each of `inputs`, and one for padding.

    Where `inputs` is a constant, ONNX Runtime computes the tables once, when it loads the model.
    """
    tables = []
    for input_weight, _, input_bias, hidden_bias in weights[:4], weights[4:8]:
        hidden_size = len(input_bias) // 3
        bias = np.concatenate([(input_bias + hidden_bias)[: 2 * hidden_size], input_bias[2 * hidden_size :]])
        padding = np.repeat(_PADDING_PROJECTION, hidden_size)[None].astype(np.float32)
        tables.append(graph.Concat(graph.Gemm(inputs, input_weight.T, bias), padding, axis=0))
    return tables


def add_gru_scan(graph: Graph, weights: list[np.ndarray], tables: list[Value], indices: Value) -> Value:
    """Return the hidden states, [steps, width, 2H], for the table rows at `indices`, [steps, width]. Padding is -1."""
    hidden_size = weights[1].shape[1]
    step, state_type = Graph(graph), make_tensor_type(FLOAT, None, hidden_size)
    states = [step.add_input(state_type) for _ in range(2)]
    for direction, state in enumerate(states):
        projections = step.Gather(tables[direction], step.add_input(make_tensor_type(INT, None)))
        reset_input, update_input, candidate_input = step.Split(projections, axis=1, num_outputs=3, output_count=3)
        reset_weight, update_weight, candidate_weight = np.split(weights[4 * direction + 1].T, 3, axis=1)
        reset_gate = step.Sigmoid(step.Gemm(state, reset_weight, reset_input))
        update_gate = step.Sigmoid(step.Gemm(state, update_weight, update_input))
        hidden_candidate = step.Gemm(state, candidate_weight, weights[4 * direction + 3][2 * hidden_size :])
        candidate = step.Tanh(step.Add(candidate_input, step.Mul(reset_gate, hidden_candidate)))
        states[direction] = step.Add(candidate, step.Mul(update_gate, step.Sub(state, candidate)))
    body = step.build_graph([(state, state_type) for state in [*states, *map(step.Identity, states)]])
    zeros = graph.ConstantOfShape(graph.Concat(graph.Shape(indices, start=1), [hidden_size], axis=0))
    directions = {"scan_input_directions": [0, 1], "scan_output_directions": [0, 1]}
    outputs = graph.Scan(zeros, zeros, indices, indices, body=body, num_scan_inputs=2, output_count=4, **directions)
    return graph.Concat(*outputs[2:], axis=2)
