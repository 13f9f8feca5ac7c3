"""Generative replay: when the data of an update lacks rows of some saved classes, the saved model supplies them.

It labels pseudo-documents, and the run distils those labels between its steps on the real rows.
"""

import logging
import math
from dataclasses import dataclass, replace

import numpy as np

from hf_han.core.errors import DataError, format_option
from hf_han.core.escaping import format_list
from hf_han.core.task import Task, softmax
from hf_han.training.corpus import TokenizedCorpus
from hf_han.training.dataset import TokenizedDataset
from hf_han.training.objective import Objective, count_class_rows
from hf_han.training.options import Options
from hf_han.training.pretrained import Pretrained
from hf_han.training.pseudo_documents import compute_length_factors, sample_pseudo_documents
from hf_han.training.sampler import TrainingData

logger = logging.getLogger(__name__)

# A class has enough rows with a third of the largest class's, clipped to this range.
_SUFFICIENT_ROW_RANGE, _MAX_CLASS_RATIO = (50, 300), 3
_MAX_MEAN_DEFICIT, _MAX_DEFICIT = 0.1, 0.9  # Up to these, the data alone preserves the saved model.
_SUFFICIENT_REGRESSION_ROWS, _SUFFICIENT_STD_RATIO = 100, 0.75
_DOCUMENTS_PER_CLASS, _DOCUMENT_COUNT_RANGE, _MAX_SCORES = 200, (4_000, 40_000), 40_000_000
_HELD_OUT_COUNT, _MAX_SAMPLE_WORDS = 1_000, 500_000
_CONFUSED_CLASS_WEIGHT = 0.5
_STEPS_PER_LABELLED_STEP = 5
_MAX_UNTESTED_WORDS = 60  # In the median document.
_NEW_WORD_LEARNING_RATE_RATIO = 15  # New words start near <unk>, and the saved classes do not depend on them.


@dataclass(frozen=True)
class Replay:
    pretrained: Pretrained
    deficits: np.ndarray  # For each of `pretrained.indices`: from 0 with enough rows, to 1 with none.
    objective: Objective
    documents: TokenizedDataset
    scores: np.ndarray  # The saved model's, of `documents`.
    held_out: TokenizedDataset  # Pseudo-documents that are not trained on.
    word_rates: np.ndarray  # Learning rate multipliers.
    remedy: str  # The data that would make replay unnecessary, for error messages.

    @property
    def margin(self) -> float:
        """How far to lower a new class's logit, because real texts of saved classes resemble the new rows more."""
        if self.objective.task is not Task.SINGLE:
            return 0.0
        return float(np.log(compute_length_factors(self.documents.word_counts)).mean())

    def count_steps(self, options: Options, row_count: int) -> int:
        """Return the default number of distillation steps."""
        assert options.epochs and options.batch_size
        labelled_steps = options.epochs * math.ceil(row_count / options.batch_size)
        return math.ceil(_STEPS_PER_LABELLED_STEP * self.deficits.mean() * labelled_steps)

    def add_to(self, data: TrainingData) -> TrainingData:
        """Return `data` with the pseudo-documents, and with the saved labels that its rows were not annotated for."""
        pseudo_targets = (self.scores - self.objective.mean) / self.objective.std
        data = replace(data, pseudo_documents=self.documents, pseudo_targets=pseudo_targets, word_rates=self.word_rates)
        if self.objective.task is not Task.MULTI:
            return data
        is_saved = np.isin(np.arange(self.objective.output_count), self.pretrained.indices)
        has_only_new_labels = data.targets.any(1) & ~data.targets[:, is_saved].any(1)
        is_unannotated = is_saved & (has_only_new_labels[:, None] | ~data.targets.any(0))
        scores = self.pretrained.compute_scores(data.labelled)
        return replace(data, targets=np.where(is_unannotated, scores, data.targets))


def build_refusal(cause: str, remedy: str) -> DataError:
    return DataError(
        f"The update is refused: {cause}. {remedy}, or pass {format_option('from_mode', 'adapt')} to fit only "
        "this data, at the cost of what the saved model knew."
    )


def _require_test_rows(pretrained: Pretrained, corpus: TokenizedCorpus, remedy: str) -> None:
    """Refuse a new class of long documents without test rows. Pseudo-documents do not predict the result there."""
    is_long = np.median(corpus.train.documents.word_counts) > _MAX_UNTESTED_WORDS
    if not (is_long and pretrained.new_indices and pretrained.label_set.task is Task.SINGLE):
        return
    targets = corpus.test.targets if corpus.test else np.empty(0, np.int64)
    if not (np.isin(pretrained.indices, targets).all() and np.isin(pretrained.new_indices, targets).any()):
        raise build_refusal(
            f"with documents of over {_MAX_UNTESTED_WORDS} words, only real rows show whether the saved classes are "
            "kept and a new one is learnt",
            f"{remedy}, or give `hf-han train` a test set with the saved and the new classes",
        )


def build_replay(pretrained: Pretrained, corpus: TokenizedCorpus, options: Options) -> Replay | None:
    """Return None if there is nothing to preserve, or if the data has enough rows to preserve it."""
    if options.from_mode in ("adapt", "replace") or not pretrained.is_comparable:
        return None
    label_set, targets, rng = pretrained.label_set, corpus.train.targets, np.random.default_rng([options.seed, 2])
    objective, class_count = Objective(label_set), max(len(pretrained.indices), 2)
    class_shares = np.full(class_count, 1 / class_count)
    if len(pretrained.indices) > 1:  # The classes that the saved model predicts for the new rows are most at risk.
        row_indices = corpus.train.documents.sample_rows(_MAX_SAMPLE_WORDS, _HELD_OUT_COUNT, rng)
        sample = TokenizedDataset.from_ragged(corpus.train.documents.select_documents(row_indices))
        class_shares += _CONFUSED_CLASS_WEIGHT * softmax(pretrained.compute_logits(sample).astype(float)).mean(0)
        class_shares /= class_shares.sum()

    def sample_documents(count: int) -> TokenizedDataset:
        class_indices = rng.choice(class_count, count, p=class_shares)
        return sample_pseudo_documents(pretrained, corpus.train.documents, len(corpus.tokenizer), class_indices, rng)

    if label_set.task is Task.REGRESSION:
        objective = Objective.fit(label_set, pretrained.compute_scores(sample_documents(_HELD_OUT_COUNT)))
        std_ratio = targets.std(dtype=float) / objective.std
        coverage = np.array([min(len(targets) / _SUFFICIENT_REGRESSION_ROWS, std_ratio / _SUFFICIENT_STD_RATIO)])
        remedy = f"Give at least {_SUFFICIENT_REGRESSION_ROWS} rows whose labels cover the saved model's whole range"
        cause = "The labels are few, or vary less than the saved model's predictions"
    else:
        counts = count_class_rows(label_set.task, targets, len(label_set.classes))
        sufficient_count = int(np.clip(counts.max() // _MAX_CLASS_RATIO, *_SUFFICIENT_ROW_RANGE))
        coverage = counts[pretrained.indices] / sufficient_count
        cause = f"{(coverage < 1).sum()} of the {len(coverage)} saved classes have under {sufficient_count} rows"
        lacking = [label_set.classes[index] for index in pretrained.indices if counts[index] < sufficient_count]
        remedy = f"Give at least {sufficient_count} rows of each of the saved classes {format_list(lacking)}"
    deficits = np.maximum(1 - coverage, 0)
    if deficits.mean() <= _MAX_MEAN_DEFICIT and deficits.max() <= _MAX_DEFICIT:
        return None
    _require_test_rows(pretrained, corpus, remedy)
    logger.info(f"{cause}, so the saved model is distilled on pseudo-documents, with the GRUs frozen")
    count = int(np.clip(_DOCUMENTS_PER_CLASS * class_count, *_DOCUMENT_COUNT_RANGE))
    documents = sample_documents(min(count, _MAX_SCORES // objective.output_count))
    scores = pretrained.compute_scores(documents)
    word_rates = np.ones(len(corpus.tokenizer), np.float32)
    word_rates[pretrained.model.config.vocab_size :] = _NEW_WORD_LEARNING_RATE_RATIO
    return Replay(
        pretrained, deficits, objective, documents, scores, sample_documents(_HELD_OUT_COUNT), word_rates, remedy
    )
