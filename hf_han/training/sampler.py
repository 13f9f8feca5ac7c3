"""The batches of each epoch. Each depends only on the seed, the epoch and the step, so a run can resume anywhere."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

import numpy as np

from hf_han.core.ragged import UNK_ID, Ragged
from hf_han.training.dataset import TokenizedDataset
from hf_han.training.objective import Objective
from hf_han.training.options import Options
from hf_han.training.teachers.protocol import Teacher
from hf_han.training.transfer_set import TransferSet

DISTILLATION_BATCH_SIZE, WINDOW_WORD_RANGE = 64, (4, 40)
_BATCHES_PER_BUCKET = 50


class BatchKind(Enum):
    LABELLED = auto()
    UNLABELLED = auto()
    DISTILLATION = auto()


Step = tuple[BatchKind, list[np.ndarray]]  # With each rank's row indices.


@dataclass(frozen=True)
class Batch:
    documents: Ragged
    targets: np.ndarray
    seed: int  # For dropout.
    fold: int | None = None  # Selects the out-of-fold linear features.
    is_distillation: bool = False  # The targets are a teacher's for exactly this input, so it gets no dropout.
    weights: np.ndarray | None = None


@dataclass(frozen=True)
class TrainingData:
    """The data of one training stage."""

    objective: Objective
    labelled: TokenizedDataset
    targets: np.ndarray
    weights: np.ndarray | None = None
    folds: np.ndarray | None = None
    out_of_fold_weights: Sequence[np.ndarray] = ()  # The linear features of each fold.
    teacher: Teacher | None = None
    word_rates: np.ndarray | None = None  # A learning rate multiplier for each word.
    pseudo_documents: TokenizedDataset | None = None  # Distilled in place of `teacher`.
    pseudo_targets: np.ndarray = field(default_factory=lambda: np.zeros((0, 0), np.float32))
    pseudo_folds: np.ndarray | None = None  # If the linear features were fitted on `pseudo_documents`.
    transfer_set: TransferSet | None = None  # Distilled in place of both.
    unlabelled: TokenizedDataset | None = None
    soft_targets: np.ndarray = field(default_factory=lambda: np.zeros((0, 0), np.float32))  # Of `unlabelled`.


class BatchSampler:
    """An epoch has every document once, shuffled with distillation batches.

    `options` must have `epochs`, `batch_size`, `max_words` and `distillation_steps` set. All ranks get the same kind
    of batch in a step, so that none waits for another's slower kind.
    """

    def __init__(self, data: TrainingData, options: Options, world_size: int = 1) -> None:
        assert options.epochs and options.batch_size and options.max_words and options.distillation_steps is not None
        self.data, self.options, self.world_size = data, options, world_size
        self.batch_size, self.max_words = options.batch_size, options.max_words
        self.distillation_steps_per_epoch = (
            math.ceil(options.distillation_steps / options.epochs)
            if data.teacher or data.pseudo_documents or data.transfer_set
            else 0
        )
        self.distillation_batch_size = math.ceil(DISTILLATION_BATCH_SIZE / world_size)
        self._epoch, self._steps = 0, self._plan_epoch(0)

    def __len__(self) -> int:
        """Return the number of steps in an epoch."""
        return len(self._steps)

    def _plan_steps(
        self, kind: BatchKind, documents: TokenizedDataset, row_indices: np.ndarray, rng: np.random.Generator
    ) -> list[Step]:
        row_indices = rng.permutation(row_indices)
        if self.options.similar_lengths:
            buckets = np.arange(len(row_indices)) // (_BATCHES_PER_BUCKET * self.batch_size)
            row_indices = row_indices[np.lexsort([np.diff(documents.document_offsets)[row_indices], buckets])]
        step_count = math.ceil(len(row_indices) / self.batch_size / self.world_size)
        word_counts = np.minimum(documents.word_counts, self.max_words)
        return [(kind, self._shard_rows(chunk, word_counts)) for chunk in np.array_split(row_indices, step_count)]

    def _shard_rows(self, row_indices: np.ndarray, word_counts: np.ndarray) -> list[np.ndarray]:
        """Shard `row_indices` across ranks in serpentine order of descending `word_counts`, to balance tokens."""
        row_indices = np.resize(row_indices, max(len(row_indices), self.world_size))  # Repeats rows if too few.
        rounds, positions = np.divmod(np.argsort(-word_counts[row_indices], kind="stable").argsort(), self.world_size)
        ranks = np.where(rounds % 2, self.world_size - 1 - positions, positions)
        return [row_indices[ranks == rank] for rank in range(self.world_size)]

    def _plan_epoch(self, epoch: int) -> list[Step]:
        data, rng = self.data, np.random.default_rng([self.options.seed, epoch])
        folds = np.zeros(len(data.labelled)) if data.folds is None else data.folds
        steps: list[Step] = [(BatchKind.DISTILLATION, [])] * self.distillation_steps_per_epoch
        for fold in np.unique(folds):
            steps += self._plan_steps(BatchKind.LABELLED, data.labelled, np.flatnonzero(folds == fold), rng)
        if data.unlabelled:
            steps += self._plan_steps(BatchKind.UNLABELLED, data.unlabelled, np.arange(len(data.unlabelled)), rng)
        return [steps[index] for index in rng.permutation(len(steps))]

    def build_batch(self, epoch: int, step: int, rank: int = 0) -> Batch:
        if self._epoch != epoch:
            self._epoch, self._steps = epoch, self._plan_epoch(epoch)
        data, (kind, shards) = self.data, self._steps[step]
        rng = np.random.default_rng([self.options.seed, epoch, step, rank, 1])
        seed = int(rng.integers(2**63))
        if kind is BatchKind.DISTILLATION and data.transfer_set:
            return Batch(*data.transfer_set.sample_batch(self.distillation_batch_size, rng), seed, is_distillation=True)
        if kind is BatchKind.DISTILLATION and data.pseudo_documents:
            return self._build_pseudo_batch(rng, seed)
        if kind is BatchKind.DISTILLATION:
            return self._build_augmented_batch(rng, seed)
        row_indices, fold, weights = shards[rank], None, None
        if kind is BatchKind.UNLABELLED and data.unlabelled:
            dataset, targets = data.unlabelled, data.soft_targets[row_indices]
        else:
            dataset, targets = data.labelled, data.objective.encode_targets(data.targets[row_indices])
            fold = None if data.folds is None else int(data.folds[row_indices[0]])
            weights = None if data.weights is None else data.weights[row_indices]
        documents = dataset.sample_windows(row_indices, self.max_words, rng)
        documents.ids[rng.random(len(documents.ids), np.float32) < self.options.word_dropout] = UNK_ID
        return Batch(documents, targets, seed, fold, weights=weights)

    @functools.cached_property
    def _pseudo_rows_by_fold(self) -> dict[int, np.ndarray]:
        folds = self.data.pseudo_folds
        assert folds is not None
        return {fold: np.flatnonzero(folds == fold) for fold in np.unique(folds).tolist()}

    def _build_pseudo_batch(self, rng: np.random.Generator, seed: int) -> Batch:
        data, fold = self.data, None
        assert data.pseudo_documents
        row_indices = rng.integers(len(data.pseudo_documents), size=self.distillation_batch_size)
        if data.folds is not None and data.pseudo_folds is not None:
            fold = int(data.pseudo_folds[row_indices[0]])
            row_indices = rng.choice(self._pseudo_rows_by_fold[fold], self.distillation_batch_size)
        documents = data.pseudo_documents.select_documents(row_indices)
        return Batch(documents, data.pseudo_targets[row_indices], seed, fold, is_distillation=True)

    def _build_augmented_batch(self, rng: np.random.Generator, seed: int) -> Batch:
        """Concatenate short windows of two documents. The teacher's scores on those are softer and more informative."""
        data, document_count = self.data, self.distillation_batch_size
        assert data.teacher
        row_indices = rng.integers(len(data.labelled), size=2 * document_count)
        word_counts = rng.integers(*WINDOW_WORD_RANGE, size=2 * document_count)
        windows = data.labelled.sample_windows(row_indices, word_counts, rng)
        documents = Ragged(windows.ids, windows.sentence_lengths, windows.document_lengths.reshape(-1, 2).sum(1))
        targets = data.objective.task.apply_activation(data.teacher.compute_logits(documents))
        return Batch(documents, targets, seed, is_distillation=True)
