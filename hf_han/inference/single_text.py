"""Score one text in one kernel call. On a short text, the Python between the stages would take ten times as long."""

import numpy as np

from hf_han.inference.network import Network, TextScorer
from hf_han.inference.unknown_words import warn_of_unknown_words
from hf_han.kernels.gru_inference import run_inference
from hf_han.kernels.head import KernelHead, apply_head
from hf_han.kernels.jit import (
    allocate_memory,
    bind_kernel,
    cast_address,
    disable_loop_optimizations,
    free_memory,
    jit_kernel,
    view_array,
)
from hf_han.kernels.level_runner import LevelRunner
from hf_han.tokenization.encoder import ALPHABETIC_CONTINUATION, UNKNOWN_WORD, WORD_START, TextEncoder
from hf_han.tokenization.encoder_numba import PADDING, NumbaEncoder
from hf_han.tokenization.lookup_kernels import look_up_tokens
from hf_han.tokenization.scan_kernels import scan_texts
from hf_han.tokenization.word_hash import to_code_points

_EXTRA_CODES = len(PADDING) + 2


@jit_kernel
def _score_text(
    table: np.ndarray, abbreviations: np.ndarray, non_starters: np.ndarray, slots: np.ndarray,
    max_continuation_length: int, max_sentence_length: int, token_kinds: np.ndarray,
    word_projection: np.ndarray, word_recurrent: np.ndarray, word_attention: np.ndarray, word_max_score: float, _: int,
    projection: np.ndarray, recurrent: np.ndarray, attention: np.ndarray, max_score: float, pooling: int,
    projections: np.ndarray, is_projected: np.ndarray, embeddings: np.ndarray, head_weights: np.ndarray,
    surprisals: np.ndarray, codes: np.ndarray, is_clean: bool, applies_softmax: bool, with_scope: bool, out: np.ndarray,
) -> tuple[int, int, int, float, int]:  # fmt: skip
    """Fill `out`. Return `count_unknown_words`, the token count, the sum of `surprisals` and the cleanup flags.

    The word count is 0 if the text was not scored, which a flag causes unless `is_clean`.
    """
    disable_loop_optimizations()
    size, sentence_size, document_size = len(codes), projection.shape[1] - 1, len(head_weights) - 1
    memory = allocate_memory(8 * (4 * size + 2) + 4 * (size * sentence_size + document_size + head_weights.shape[1]))
    if not memory:
        return 0, 0, 0, 0.0, 0
    integers, floats = cast_address(memory + 16 * size, np.int64), cast_address(memory + 32 * size + 16, np.float32)
    words, lengths = view_array(cast_address(memory, np.uint64), (size, 2)), view_array(integers, (size,))
    ids, text_lengths = view_array(integers + size, (size,)), view_array(integers + 2 * size, (1,))
    document_lengths = view_array(integers + (2 * size + 1), (1,))
    text_lengths[0] = size - _EXTRA_CODES
    word_count, sentence_count, flags = scan_texts(
        codes, text_lengths, table, abbreviations, non_starters, words, lengths, document_lengths
    )
    is_scored, unknown_count, count, surprisal = word_count > 0 and (is_clean or not flags), 0, 0, 0.0
    if is_scored:
        no_spans = view_array(integers, (0, 2))
        count = look_up_tokens(words[:word_count], codes, table, slots, max_continuation_length, lengths, ids, no_spans)
        part_lengths, part_count = cast_address(memory, np.int64), 0  # `words` is no longer needed.
        for i in range(sentence_count):
            while lengths[i] > 0:  # As in `Ragged.split_long_sentences`.
                part_lengths[part_count] = min(lengths[i], max_sentence_length)
                lengths[i], part_count = lengths[i] - max_sentence_length, part_count + 1
        lengths, document_lengths[0] = view_array(part_lengths, (part_count,)), part_count
        for i in range(count):
            is_split = (
                i > 0 and token_kinds[ids[i]] == ALPHABETIC_CONTINUATION and token_kinds[ids[i - 1]] == WORD_START
            )
            unknown_count += is_split or token_kinds[ids[i]] == UNKNOWN_WORD
        for i in range(count if with_scope and len(surprisals) else 0):
            surprisal += surprisals[ids[i]]
        no_weights, no_states = view_array(floats, (0,)), view_array(floats, (0, 0))
        document = view_array(floats, (1, document_size))
        sentences = view_array(floats + document_size, (part_count, sentence_size))
        is_scored = run_inference(
            word_projection, word_recurrent, word_attention, word_max_score, pooling, projections, is_projected,
            embeddings, ids[:count], lengths, sentences, no_weights, no_states,
        ) and run_inference(
            projection, recurrent, attention, max_score, pooling, projections, is_projected,
            sentences, ids[:0], document_lengths, document, no_weights, no_states,
        )  # fmt: skip
        if is_scored:
            buffer = view_array(floats + document_size, (head_weights.shape[1],))
            apply_head(head_weights, document, applies_softmax, buffer, out)
    free_memory(memory)
    return unknown_count, word_count if is_scored else 0, count, surprisal, flags


def build_text_scorer(encoder: TextEncoder, network: Network, surprisals: np.ndarray) -> TextScorer | None:
    """Return a scorer for a `network` of frozen kernels, unless it has stacked layers or a custom tokenizer.

    `surprisals` has a value for each embedding, or none.
    """
    implementation, head = encoder.select_implementation(0), network.head
    layers = [
        layer
        for level in (network.word_level, network.sentence_level)
        if isinstance(level, LevelRunner)
        for layer in level.layers
    ]
    if not isinstance(implementation, NumbaEncoder) or not isinstance(head, KernelHead) or len(layers) != 2:
        return None
    if implementation.max_id >= min(len(network.embeddings), len(encoder.token_kinds)):
        return None  # The kernel checks no bounds, so the general path must report this.
    constants = (
        *implementation.kernel_arguments,
        encoder.max_sentence_length,
        encoder.token_kinds,
        *layers[0].kernel_arguments,
        *layers[1].kernel_arguments,
        *layers[0].get_cache(len(network.embeddings))[:2],
        network.embeddings,
        head.weights,
        surprisals,
    )
    shape = 1, len(network.classifier_weight)
    kernel = bind_kernel(
        _score_text, constants, (to_code_points(PADDING), True, True, True, np.empty(shape, np.float32))
    )

    def score_text(text: str, applies_softmax: bool, totals: list[float] | None = None) -> np.ndarray | None:
        out, with_scope = np.empty(shape, np.float32), totals is not None
        result = kernel(to_code_points(f"\0{text}\0{PADDING}"), False, applies_softmax, with_scope, out)
        if flags := result[4]:
            text = implementation.clean_texts([text], np.array([flags])).get(0, text)
            result = kernel(to_code_points(f"\0{text}\0{PADDING}"), True, applies_softmax, with_scope, out)
        if not result[1]:
            return None
        if result[0]:
            warn_of_unknown_words(encoder, [result[:2]])
        if totals is not None:
            totals += result[:4]
        return out

    return score_text
