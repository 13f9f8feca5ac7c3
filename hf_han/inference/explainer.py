"""Explain a batch: select each document's target label, and attribute the logit of its score."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hf_han.core.errors import format_option
from hf_han.core.labels import LabelSet
from hf_han.core.model_spec import ModelSpec
from hf_han.core.ragged import Ragged, compute_start_offsets, segment_sum
from hf_han.core.task import Task, sigmoid, softmax
from hf_han.inference.attribution import MAX_KEPT_STATES, attribute_to_words
from hf_han.inference.explanation import Explanation, ExplanationArrays
from hf_han.inference.network import Network
from hf_han.inference.prediction import Prediction
from hf_han.inference.word_merging import merge_pieces

_NO_INDEX = -1  # As the target, the predicted class. As `versus`, all other classes.


def resolve_target_indices(label_set: LabelSet, label: Any, text_count: int) -> np.ndarray:
    """Return the class index to explain for each text. `label` is None, one label, or one per text."""
    if label is None:
        return np.full(text_count, _NO_INDEX)
    if label_set.task is Task.REGRESSION:
        raise ValueError("This model predicts a value, so there is no label to explain. Omit the label.")
    if not isinstance(label, list | tuple) and np.ndim(label) == 0:
        return np.full(text_count, label_set.get_index(label))
    if len(label) != text_count:
        raise ValueError(f"There are {len(label):,} labels for {text_count:,} texts. Give one label, or one per text.")
    return np.array([_NO_INDEX if item is None else label_set.get_index(item) for item in label], np.int64)


def resolve_versus_indices(label_set: LabelSet, versus: Any, text_count: int) -> np.ndarray:
    """Return the class index that each text's target is compared with. `versus` is None, one label, or one per text."""
    if versus is not None and label_set.task is not Task.SINGLE:
        option = format_option("versus")
        raise ValueError(f"{option} needs a single-label model; the task of this one is {label_set.task.value!r}.")
    return resolve_target_indices(label_set, versus, text_count)


def explain_batch(
    spec: ModelSpec,
    network: Network,
    batch: Ragged,
    is_continuation: np.ndarray,
    is_unknown: np.ndarray,
    texts: list[str],
    target_indices: np.ndarray,
    versus_indices: np.ndarray,
) -> list[Explanation]:
    """`is_continuation` marks the tokens of `batch` that continue a word, and `is_unknown` the unknown ones."""
    assert batch.spans is not None
    task, label_set = spec.task, spec.label_set
    words = network.encode_sentences(batch, keep_states=len(batch.ids) <= MAX_KEPT_STATES)
    sentences = network.encode_documents(words.pooled, batch)
    unclipped_logits = network.apply_classifier(sentences.pooled)
    logits = spec.clip_logits(unclipped_logits).astype(np.float64)
    prediction = Prediction(spec, task.apply_activation(logits))
    # In a multi-label task, a label that applies ranks above any that does not.
    top_indices = (prediction.scores + prediction.decisions if task is Task.MULTI else prediction.scores).argmax(1)
    target_indices = np.where(target_indices == _NO_INDEX, top_indices, target_indices)
    versus_indices = np.where(versus_indices == target_indices, _NO_INDEX, versus_indices)
    target_logits, logit_gradients = _compute_target_logits(logits, target_indices, versus_indices, task)
    directions = np.einsum("ij,jk->ik", logit_gradients.astype(np.float32), network.classifier_weight)
    contributions = attribute_to_words(network, spec.pooling, batch, words, sentences, directions)
    if spec.value_range and task is Task.REGRESSION:  # The words share the part of their sum that is not clipped.
        totals, excess = segment_sum(contributions, batch.words_per_document), (unclipped_logits - logits)[:, 0]
        scales = 1 - np.divide(excess, totals, out=np.zeros_like(excess), where=totals != 0).clip(0, 1)
        contributions = contributions * scales.repeat(batch.words_per_document).astype(contributions.dtype)
    bases = (target_logits - segment_sum(contributions, batch.words_per_document)).tolist()

    tokens = ExplanationArrays(
        batch.spans,
        words.attention_weights,
        contributions,
        batch.sentence_lengths,
        sentences.attention_weights,
        is_unknown,
    )
    merged, document_lengths = merge_pieces(tokens, batch.document_lengths, is_continuation)
    word_counts = segment_sum(merged.sentence_lengths, document_lengths)

    scores, predicted_labels = sigmoid(target_logits).tolist(), prediction.to_columns().get("label", [])
    slices = zip(_iter_slices(word_counts), _iter_slices(document_lengths), strict=True)
    explanations = []
    for index, (word_slice, sentence_slice) in enumerate(slices):
        arrays = ExplanationArrays(
            merged.spans[word_slice],
            merged.word_attentions[word_slice],
            merged.word_contributions[word_slice],
            merged.sentence_lengths[sentence_slice],
            merged.sentence_attentions[sentence_slice],
            merged.is_unknown[word_slice],
        )
        logit = target_logits.item(index)
        if task is Task.REGRESSION:
            label, score, value, predicted = None, None, logit, logit
        else:
            label, score, value, predicted = (
                label_set.classes[target_indices[index]],
                scores[index],
                None,
                predicted_labels[index],
            )
        versus = None if versus_indices[index] == _NO_INDEX else label_set.classes[versus_indices[index]]
        explanations.append(
            Explanation(
                texts[index], label, score, value, predicted, bases[index], logit, arrays, label_set, versus=versus
            )
        )
    return explanations


def _compute_target_logits(
    logits: np.ndarray, target_indices: np.ndarray, versus_indices: np.ndarray, task: Task
) -> tuple[np.ndarray, np.ndarray]:
    """Return the log odds of each target's score, and its gradient with respect to `logits`.

    Under a softmax that is the target's margin over the other classes, each weighted by its probability; or over
    the class in `versus_indices` alone.
    """
    is_target = np.arange(logits.shape[1]) == target_indices[:, None]
    if task is not Task.SINGLE:
        return logits[is_target], is_target.astype(np.float64)
    is_excluded = (versus_indices[:, None] != _NO_INDEX) & (np.arange(logits.shape[1]) != versus_indices[:, None])
    other_logits = np.where(is_target | is_excluded, -np.inf, logits)
    return logits[is_target] - np.logaddexp.reduce(other_logits, 1), is_target - softmax(other_logits)


def _iter_slices(lengths: np.ndarray) -> Iterator[slice]:
    return map(slice, compute_start_offsets(lengths).tolist(), lengths.cumsum().tolist())
