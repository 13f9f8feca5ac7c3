"""One level (a bidirectional GRU and pooling) as ONNX operators.

Sequences are sorted by length and processed in buckets, each padded to [steps, width]. Sequence s consists of the
`lengths[s]` items from `starts[s]`. Padding has index -1, which ONNX resolves to the last item.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hf_han.core.model_spec import ModelSpec
from hf_han.deployment.onnx.builder import BOOL, FLOAT, INT, Graph, Value, make_sequence_type, make_tensor_type
from hf_han.deployment.onnx.gru import add_gru_operator, add_gru_scan, add_projection_tables

_ITEMS_PER_BUCKET = 8192  # A larger value adds padding and cache misses; a smaller one adds operator calls.
_MIN_SCAN_WIDTH = 48  # In sequences. The `GRU` operator is faster on fewer.


def _add_gru(
    graph: Graph,
    layers: list[list[np.ndarray]],
    inputs: Value,
    tables: list[Value],
    indices: Value,
    mask: Value,
    lengths: Value,
) -> Value:
    """Return the last layer's hidden states for one bucket, whose items are `inputs[indices]`."""
    narrow = Graph(graph)
    narrow_states = narrow.Gather(inputs, indices)
    for layer in layers:
        narrow_states = add_gru_operator(narrow, layer, narrow_states, lengths)

    wide = Graph(graph)
    wide_states = add_gru_scan(wide, layers[0], tables, wide.Where(mask, indices, -1))
    for layer in layers[1:]:
        flat_indices = wide.Where(mask, wide.Reshape(wide.Range(0, wide.Size(mask), 1), wide.Shape(mask)), -1)
        tables = add_projection_tables(wide, layer, wide.Flatten(wide_states, axis=2))
        wide_states = add_gru_scan(wide, layer, tables, flat_indices)

    states_type = make_tensor_type(FLOAT, None, None, None)
    return graph.If(
        graph.Less(graph.Size(lengths), _MIN_SCAN_WIDTH),
        then_branch=narrow.build_graph([(narrow_states, states_type)]),
        else_branch=wide.build_graph([(wide_states, states_type)]),
    )


def _add_pooling(
    graph: Graph, pooling: str, parameters: list[np.ndarray], states: Value, mask: Value
) -> tuple[Value, Value]:
    """Return the pooled vectors, [width, 2H], and the pooling weights, [steps, width], over the items in `mask`."""
    if pooling == "max":
        states = graph.Where(graph.Unsqueeze(mask, [2]), states, -np.inf)
        pooled = graph.ReduceMax(states, [0], keepdims=0)
        is_maximum = graph.Cast(graph.Equal(states, pooled), to=FLOAT)
        return pooled, graph.ReduceMean(graph.Div(is_maximum, graph.ReduceSum(is_maximum, [0])), [2], keepdims=0)
    scores: Any = 0.0
    if pooling == "attention":
        weight, bias, context = parameters
        keys = graph.Tanh(graph.Gemm(graph.Flatten(states, axis=2), weight.T, bias))
        scores = graph.Reshape(graph.Gemm(context[None], keys, transB=1), graph.Shape(mask))
    weights = graph.Softmax(graph.Where(mask, scores, -np.inf), axis=0)
    return graph.ReduceSum(graph.Mul(states, graph.Unsqueeze(weights, [2])), [0], keepdims=0), weights


def add_level(
    graph: Graph,
    spec: ModelSpec,
    weights: Mapping[str, np.ndarray],
    level: str,
    inputs: Value,
    indices: Value,
    starts: Value,
    lengths: Value,
) -> tuple[Value, Value]:
    """Return each sequence's pooled vector and each item's attention weight. Item n is `inputs[indices[n]]`."""
    layers = [[weights[name] for name in layer] for layer in spec.get_level_shapes(level)]
    tables = add_projection_tables(graph, layers[0], inputs)
    sequence_count = graph.Shape(lengths)
    lengths, order = graph.TopK(lengths, sequence_count, output_count=2)
    starts = graph.Gather(starts, order)

    # Each iteration processes the sequences from `start` to `end`, and appends its three results to `accumulators`.
    loop = Graph(graph)
    state_types = [
        make_tensor_type(BOOL),
        make_tensor_type(INT, 1),
        make_sequence_type(FLOAT, None, None),
        make_sequence_type(FLOAT, None),
        make_sequence_type(INT, None),
    ]
    _, _, start, *accumulators = map(loop.add_input, [make_tensor_type(INT), *state_types])
    step_count = loop.Gather(lengths, start)
    end = loop.Add(start, loop.Max(loop.Div(_ITEMS_PER_BUCKET, step_count), 1))
    time_steps = loop.Unsqueeze(loop.Range(0, loop.Squeeze(step_count), 1), [1])
    bucket_lengths = loop.Slice(lengths, start, end)
    mask = loop.Less(time_steps, bucket_lengths)
    item_indices = loop.Where(mask, loop.Add(time_steps, loop.Slice(starts, start, end)), -1)
    states = _add_gru(loop, layers, inputs, tables, loop.Gather(indices, item_indices), mask, bucket_lengths)
    pooled, attention = _add_pooling(loop, spec.pooling, layers[-1][8:], states, mask)
    results = pooled, loop.Reshape(attention, [-1]), loop.Reshape(item_indices, [-1])
    outputs = [loop.Squeeze(loop.Less(end, sequence_count)), end, *map(loop.SequenceInsert, accumulators, results)]
    body = loop.build_graph(list(zip(outputs, state_types, strict=True)))

    accumulators = [graph.SequenceEmpty(dtype=element_type) for element_type in (FLOAT, FLOAT, INT)]
    _, *accumulators = graph.Loop("", True, [0], *accumulators, body=body, output_count=4)
    pooled, attention, item_indices = (graph.ConcatFromSequence(accumulator, axis=0) for accumulator in accumulators)
    inverse_order = graph.ScatterElements(order, order, graph.Range(0, graph.Squeeze(sequence_count), 1))
    zeros = graph.ConstantOfShape(graph.Shape(indices))
    return graph.Gather(pooled, inverse_order), graph.ScatterElements(zeros, item_indices, attention, reduction="add")
