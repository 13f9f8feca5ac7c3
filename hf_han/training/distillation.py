"""The option `teacher_model`: turn a teacher's scores into soft-labelled training rows and windows."""

import logging
from dataclasses import replace

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from hf_han.data import Split
from hf_han.data.text_store import filter_texts
from hf_han.training.corpus import TokenizedCorpus, TokenizedSplit, Windows
from hf_han.training.dataset import TokenizedDataset
from hf_han.training.objective import Objective
from hf_han.training.teacher_model.ensemble import Ensemble
from hf_han.training.teacher_model.head import fit_head
from hf_han.training.teacher_model.windows import cut_windows

logger = logging.getLogger(__name__)

_MAX_CPU_WINDOW_WORDS, _MAX_GPU_WINDOW_WORDS, _MAX_WINDOW_SOURCES = 4_000_000, 20_000_000, 100_000
_MAX_HEAD_WINDOWS, _WINDOW_HEAD_PENALTY = 200_000, 1.0


def add_teacher_rows(
    corpus: TokenizedCorpus, ensemble: Ensemble, objective: Objective, id_map: np.ndarray, groups: np.ndarray
) -> TokenizedCorpus:
    """Return `corpus` with its unlabelled texts as training rows, and with windows of all training rows.

    `groups` are the near-duplicate clusters of the unlabelled texts, or -1 for a copy of a labelled text. Such a copy
    is left out, since it would carry the label into another fold.
    """
    train = corpus.train
    if corpus.unlabelled and (is_new := groups >= 0).any():
        texts = filter_texts(corpus.unlabelled_texts, is_new)
        documents = TokenizedDataset.from_ragged(corpus.unlabelled.select_documents(np.flatnonzero(is_new)))
        added = _label_texts(texts, ensemble.compute_logits(texts, documents, "the unlabelled texts"), objective)
        split = _append_rows(train, added, groups[is_new], objective)
        train = TokenizedSplit.from_split(corpus.tokenizer, split, id_map)
    corpus = replace(corpus, train=train, unlabelled=None, unlabelled_texts=None)
    windows = _score_windows(corpus, ensemble, objective, id_map)
    logger.info(f"The teacher's windows: {len(windows or ()):,}")
    return replace(corpus, windows=windows)


def _label_texts(texts: pa.ChunkedArray, logits: np.ndarray, objective: Objective) -> Split:
    scores = objective.compute_scores(logits)
    return Split(texts, objective.task.predict_labels(scores), soft_targets=scores.astype(np.float32))


def _score_windows(
    corpus: TokenizedCorpus, ensemble: Ensemble, objective: Objective, id_map: np.ndarray
) -> Windows | None:
    """A window's weight is its share of its text's words, so that the windows do not outweigh the texts."""
    train, model = corpus.train, ensemble.cache.model
    max_words = _MAX_GPU_WINDOW_WORDS if model.uses_gpu else _MAX_CPU_WINDOW_WORDS
    rows = train.documents.sample_rows(max_words, _MAX_WINDOW_SOURCES, np.random.default_rng(0))
    source_texts = filter_texts(train.split.texts, np.isin(np.arange(len(train)), rows))
    texts, indices = cut_windows(corpus.tokenizer.get_encoder(), source_texts)
    if not len(texts):
        return None
    documents, source_rows = TokenizedDataset.from_texts(corpus.tokenizer, texts, id_map), rows[indices]
    shares = np.minimum(documents.word_counts / train.documents.word_counts[source_rows], 1).astype(np.float32)
    if model.label_set:
        logits = ensemble.compute_logits(texts, documents, "windows of the texts")
    else:
        logits = _compute_encoder_logits(texts, source_rows, shares, train, ensemble, objective)
    return Windows(replace(_label_texts(texts, logits, objective), weights=shares), documents, source_rows)


def _compute_encoder_logits(
    texts: pa.ChunkedArray,
    source_rows: np.ndarray,
    shares: np.ndarray,
    train: TokenizedSplit,
    ensemble: Ensemble,
    objective: Objective,
) -> np.ndarray:
    """Score windows with a head of their own, fitted so that a text's mean window predicts the text's label.

    The head of whole texts is biased on windows, whose embeddings lie elsewhere.
    """
    rows, indices = np.unique(source_rows[:_MAX_HEAD_WINDOWS], return_inverse=True)
    pooling = csr_array((shares[: len(indices)], (indices, np.arange(len(indices)))))
    outputs = ensemble.cache.compute_outputs(texts[: len(indices)], "windows of the texts")
    labels = objective.encode_targets(train.split.training_targets[rows]), train.row_weights[rows]
    head = fit_head(pooling @ outputs / pooling.sum(1)[:, None], *labels, objective.task, _WINDOW_HEAD_PENALTY)
    return ensemble.cache.compute_outputs(texts, "windows of the texts", head.compute_logits)


def _append_rows(train: TokenizedSplit, added: Split, groups: np.ndarray, objective: Objective) -> Split:
    split = train.split
    assert split.groups is not None
    soft_targets = objective.decode_targets(objective.encode_targets(split.training_targets))
    return Split(
        pa.chunked_array([*split.texts.chunks, *added.texts.chunks]),
        np.concatenate([split.targets, added.targets]),
        np.concatenate([split.groups, np.unique(groups, return_inverse=True)[1] + split.groups.max() + 1]),
        soft_targets=np.concatenate([soft_targets, added.training_targets]),
        weights=None if split.weights is None else np.append(split.weights, np.ones(len(added), np.float32)),
    )
