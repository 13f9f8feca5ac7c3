"""Fit a linear model on each kind of token features: without each fold, on the training rows, and on all rows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import vstack

from hf_han.core.labels import Label
from hf_han.core.parallel import parallel_map
from hf_han.model.tokenization_han import HANTokenizer
from hf_han.training.folds import FOLD_COUNT, HELD_OUT_FOLD, NO_FOLD
from hf_han.training.teachers.sample import LinearSample
from hf_han.training.teachers.token_features import TokenFeatures, TokenModel


@dataclass(frozen=True)
class TokenModelFits:
    """Each list of models has one per kind of features."""

    out_of_fold: list[list[TokenModel]]
    training: list[TokenModel]
    refit: list[TokenModel]  # `training` itself, if the sample has no held-out rows.


def fit_token_models(
    members: list[TokenFeatures], sample: LinearSample, extra_samples: list[LinearSample], with_folds: bool
) -> TokenModelFits:
    """The rows of `extra_samples` are fitted on too, but never scored."""
    samples = [sample, *extra_samples]
    counts = vstack([each.damped_counts for each in samples], "csr")
    targets, weights, folds = (
        np.concatenate([getattr(each, name) for each in samples]) for name in ("targets", "weights", "folds")
    )

    def fit_subset(row_mask: np.ndarray) -> list[TokenModel]:
        rows = counts[row_mask], targets[row_mask], weights[row_mask]
        return [TokenModel(member, *member.fit_weights(*rows, sample.task)) for member in members]

    is_training = folds != HELD_OUT_FOLD
    fold_masks = [is_training & (folds != fold) for fold in range(FOLD_COUNT * with_folds)]
    refit_masks = [np.ones_like(is_training)] * (with_folds and not is_training.all())
    fits = parallel_map(fit_subset, [*fold_masks, is_training, *refit_masks])
    return TokenModelFits(fits[: len(fold_masks)], fits[len(fold_masks)], fits[-1])


def describe_classes(classes: Sequence[Label]) -> tuple[list[str], np.ndarray]:
    """Return the words of each class name that has some, and its targets: "card_arrival" says much about its class."""
    names = (re.findall(r"[^\W\d_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", str(label))) for label in classes)
    texts = {index: " ".join(words) for index, words in enumerate(names) if words}
    return [*texts.values()], (np.array([*texts], np.int64)[:, None] == np.arange(len(classes))).astype(np.float32)


def encode_class_names(classes: Sequence[Label], tokenizer: HANTokenizer, sample: LinearSample) -> list[LinearSample]:
    texts, targets = describe_classes(classes)
    if not texts:
        return []
    weights, folds = np.ones(len(texts), np.float32), np.full(len(texts), NO_FOLD)
    return [LinearSample(tokenizer.encode_ragged(texts), targets, weights, folds, sample.task, sample.is_shared)]
