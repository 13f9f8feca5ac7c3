"""Explain rows with the models that scored them. Their logits are exactly a bias plus one term per token."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from hf_han.audit.fold_models import FoldModels
from hf_han.core.ragged import Ragged, compute_offsets
from hf_han.core.task import Task, sigmoid
from hf_han.inference.explanation import Explanation, ExplanationArrays
from hf_han.inference.word_merging import merge_pieces
from hf_han.tokenization.encoder import ALPHABETIC_CONTINUATION, UNKNOWN_WORD
from hf_han.training.teachers.tfidf import count_tokens, damp_counts

_MAX_LABELS_PER_ROW = 6
_WORDS_PER_CHUNK = 100_000


def explain_rows(
    models: FoldModels, row_indices: np.ndarray, texts: list[str], targets: np.ndarray
) -> list[list[Explanation]]:
    """Return the explanations of each of `row_indices`. `texts` are those rows', and `targets` are all rows'."""
    texts_by_row, explanations = dict(zip(row_indices.tolist(), texts, strict=True)), {}
    encoder, folds = models.vocabulary.tokenizer.get_encoder(), models.folds[row_indices]
    for fold in np.unique(folds).tolist():
        for chunk in models.documents.iter_row_chunks(_WORDS_PER_CHUNK, row_indices[folds == fold]):
            batch = encoder.encode_texts([texts_by_row[index] for index in chunk.tolist()], spans=True)
            documents = _DocumentExplainer(models, fold, batch)
            for position, (index, logits) in enumerate(
                zip(chunk.tolist(), models.compute_logits(fold, chunk), strict=True)
            ):
                explanations[index] = list(documents.explain_row(position, texts_by_row[index], logits, targets[index]))
    return [explanations[index] for index in texts_by_row]


def _select_label_pairs(task: Task, logits: np.ndarray, target: np.ndarray) -> list[tuple[int, int | None]]:
    """Return each output to explain, with the class that it is compared with."""
    if task is Task.REGRESSION:
        return [(0, None)]
    if task is Task.SINGLE:
        top, runner_up = np.argsort(-logits, kind="stable")[:2].tolist()
        return [(top, runner_up if top == target else int(target))]
    errors = np.where(target, -logits, logits)
    order = np.argsort(-errors, kind="stable")
    is_shown = target[order] | (errors[order] > 0)
    return [
        (index, None) for index in (order[is_shown] if is_shown.any() else order[:1])[:_MAX_LABELS_PER_ROW].tolist()
    ]


class _DocumentExplainer:
    """Explains the documents of `batch`, which all belong to `fold`."""

    def __init__(self, models: FoldModels, fold: int, batch: Ragged) -> None:
        self.models, self.batch, members = models, batch, models.members[fold]
        self.token_offsets, self.sentence_offsets = map(
            compute_offsets, (batch.words_per_document, batch.document_lengths)
        )
        self.token_kinds = models.vocabulary.tokenizer.get_encoder().get_token_kinds(batch.ids)
        ids = models.vocabulary.canonical_ids[batch.ids].astype(np.int64)
        counts = count_tokens(
            Ragged(ids, batch.sentence_lengths, batch.document_lengths), len(models.vocabulary.tokenizer)
        )
        damped_counts, cells = damp_counts(counts), (np.arange(len(batch)).repeat(batch.words_per_document), ids)
        self.dampings = damped_counts[cells] / counts[cells]  # The occurrences of a token share its damped count.
        unique_ids, self.table_rows = np.unique(ids, return_inverse=True)
        self.tables = np.stack([member.features.matrix[unique_ids] @ member.weights for member in members])
        self.scales = models.stack.weights / np.stack(
            [member.features.compute_norms(damped_counts) for member in members], 1
        )
        self.bias = models.stack.combine_logits([member.bias for member in members])

    def explain_row(self, position: int, text: str, logits: np.ndarray, target: np.ndarray) -> Iterator[Explanation]:
        objective, label_set = self.models.objective, self.models.objective.label_set
        predicted = label_set.decode_labels(objective.task.predict_labels(objective.compute_scores(logits[None])))
        predicted = predicted[0] if isinstance(predicted, list) else predicted.item(0)
        for index, versus_index in _select_label_pairs(objective.task, logits, target):
            contributions, base, logit = self._attribute_output(position, index), self.bias[index], logits[index]
            fields: dict[str, Any] = {"label": None, "score": None, "value": None}
            if versus_index is not None:
                contributions -= self._attribute_output(position, versus_index)
                base, logit = base - self.bias[versus_index], logit - logits[versus_index]
                fields["versus"] = label_set.classes[versus_index]
            if objective.task is Task.REGRESSION:
                # The words share the part of their sum that is not clipped.
                contributions *= objective.std * np.clip((logit - base) / (contributions.sum() or 1), 0, 1)
                logit = fields["value"] = predicted
            else:
                fields |= {"label": label_set.classes[index], "score": float(sigmoid(logit))}
            base, arrays = float(logit - contributions.sum()), self._build_arrays(position, contributions)
            yield Explanation(
                text, predicted=predicted, base=base, logit=float(logit), arrays=arrays, label_set=label_set, **fields
            )

    def _attribute_output(self, position: int, output_index: int) -> np.ndarray:
        tokens = slice(*self.token_offsets[position : position + 2])
        return self.scales[position] @ self.tables[:, self.table_rows[tokens], output_index] * self.dampings[tokens]

    def _build_arrays(self, position: int, contributions: np.ndarray) -> ExplanationArrays:
        assert self.batch.spans is not None
        tokens = slice(*self.token_offsets[position : position + 2])
        lengths = self.batch.sentence_lengths[slice(*self.sentence_offsets[position : position + 2])]
        kinds = self.token_kinds[tokens]
        # A linear model has no attention. It reads a split word by its character n-grams, so that is not unknown.
        word_attentions, sentence_attentions = np.zeros(len(kinds), np.float32), np.zeros(len(lengths), np.float32)
        arrays = ExplanationArrays(
            self.batch.spans[tokens],
            word_attentions,
            contributions,
            lengths,
            sentence_attentions,
            kinds == UNKNOWN_WORD,
        )
        return merge_pieces(arrays, np.array([len(lengths)]), kinds >= ALPHABETIC_CONTINUATION)[0]
