"""The whole network as one ONNX graph, from the ids that `tokenizer.json` produces to scores.

    ids                  (tokens,)            int64  all documents, concatenated, sentence markers included
    lengths              (documents,)         int64  tokens per document; zero is allowed
    logits, scores       (documents, labels)  float
    word_attentions      (tokens,)            float  zero on markers
    sentence_attentions  (sentences,)         float
    token_sentences      (tokens,)            int64  each token's index in `sentence_attentions`; -1 on markers

The graph appends a sentinel document of one unknown word. Empty documents use its sentence, so no tensor is empty.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from hf_han.core.model_spec import ModelSpec
from hf_han.core.ragged import UNK_ID
from hf_han.core.task import Task
from hf_han.deployment.onnx.builder import FLOAT, INT, Graph, Value, make_tensor_type
from hf_han.deployment.onnx.level import add_level
from hf_han.tokenization.rules import MARKER_ID

_ACTIVATION_OPERATORS = {Task.SINGLE: "Softmax", Task.MULTI: "Sigmoid", Task.REGRESSION: "Identity"}


def _compress_weight(weight: np.ndarray) -> np.ndarray:
    """Return `weight` in float16 if that holds it exactly."""
    with np.errstate(over="ignore"):
        half = weight.astype(np.float16)
    return half if np.array_equal(half, weight) else weight


def _find_nonzero(graph: Graph, mask: Value) -> Value:
    return graph.Reshape(graph.NonZero(mask), [-1])


def _compute_cumulative_count(graph: Graph, mask: Value) -> Value:
    return graph.CumSum(graph.Cast(mask, to=INT), 0)


def _drop_last_row(graph: Graph, values: Value) -> Value:
    return graph.Slice(values, [0], [-1])


def _count_per_segment(graph: Graph, mask: Value, starts: Value) -> tuple[Value, Value]:
    """Return the number of true values before each of `starts`, and from there to the next start."""
    cumulative_counts = graph.Concat([0], _compute_cumulative_count(graph, mask), axis=0)
    ends = graph.Concat(graph.Slice(starts, [1], graph.Shape(starts)), [-1], axis=0)
    offsets = graph.Gather(cumulative_counts, starts)
    return offsets, graph.Sub(graph.Gather(cumulative_counts, ends), offsets)


def _mark_sentence_starts(graph: Graph, is_word: Value, document_starts: Value, max_sentence_length: int) -> Value:
    """Mark the first word of each document or after a marker, and every `max_sentence_length` words from there."""
    follows_marker = graph.Cast(graph.Not(graph.Concat([False], _drop_last_row(graph, is_word), axis=0)), to=INT)
    ones = graph.Expand(1, graph.Shape(document_starts))
    is_run_start = graph.Greater(graph.ScatterElements(follows_marker, document_starts, ones, reduction="add"), 0)
    run_indices = graph.Sub(_compute_cumulative_count(graph, is_run_start), 1)
    run_starts = graph.Gather(_find_nonzero(graph, is_run_start), run_indices)
    offsets = graph.Sub(graph.Range(0, graph.Size(is_word), 1), run_starts)
    return graph.And(is_word, graph.Equal(graph.Mod(offsets, max_sentence_length), 0))


def build_network(spec: ModelSpec, weights: Mapping[str, np.ndarray], max_sentence_length: int) -> Any:
    """Return the `onnx.ModelProto`. A run of more than `max_sentence_length` words becomes several sentences."""
    graph = Graph()
    ids = graph.add_input(make_tensor_type(INT, "tokens"), "ids")
    lengths = graph.add_input(make_tensor_type(INT, "documents"), "lengths")
    ids = graph.Reshape(ids, graph.ReduceSum(lengths), allowzero=1)  # Fails unless `lengths` sums to the token count.
    ids = graph.Concat(ids, [UNK_ID], axis=0)
    document_starts = graph.Concat([0], graph.CumSum(lengths, 0), axis=0)

    is_word = graph.Not(graph.Equal(ids, MARKER_ID))
    is_sentence_start = _mark_sentence_starts(graph, is_word, document_starts, max_sentence_length)
    sentence_starts = _find_nonzero(graph, is_sentence_start)
    _, sentence_lengths = _count_per_segment(graph, is_word, sentence_starts)
    embeddings = graph.Cast(_compress_weight(weights["han.embeddings.weight"]), to=FLOAT)
    vectors, word_attentions = add_level(
        graph, spec, weights, "word", embeddings, ids, sentence_starts, sentence_lengths
    )

    offsets, sentence_counts = _count_per_segment(graph, is_sentence_start, document_starts)
    offsets = graph.Where(graph.Greater(sentence_counts, 0), offsets, graph.Gather(offsets, -1))
    sentence_indices = graph.Range(0, graph.Size(sentence_starts), 1)
    vectors, sentence_attentions = add_level(
        graph, spec, weights, "sentence", vectors, sentence_indices, offsets, graph.Max(sentence_counts, 1)
    )

    weight, bias = weights["classifier.weight"], weights["classifier.bias"]
    logits = _drop_last_row(graph, graph.Gemm(vectors, weight.T, bias))
    if spec.value_range and spec.task is Task.REGRESSION:
        logits = graph.Clip(logits, *(np.array(bound, np.float32) for bound in spec.value_range))
    token_sentences = graph.Where(is_word, graph.Sub(_compute_cumulative_count(graph, is_sentence_start), 1), -1)
    logits_type = make_tensor_type(FLOAT, "documents", spec.label_count)
    return graph.build_model(
        {
            "logits": (logits, logits_type),
            "scores": (getattr(graph, _ACTIVATION_OPERATORS[spec.task])(logits), logits_type),
            "word_attentions": (_drop_last_row(graph, word_attentions), make_tensor_type(FLOAT, "tokens")),
            "sentence_attentions": (_drop_last_row(graph, sentence_attentions), make_tensor_type(FLOAT, "sentences")),
            "token_sentences": (_drop_last_row(graph, token_sentences), make_tensor_type(INT, "tokens")),
        }
    )
