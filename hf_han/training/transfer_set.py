"""The texts on which a small student imitates a trained network: documents, windows of them, and corrupted windows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hf_han.core.ragged import Ragged
from hf_han.core.task import Task
from hf_han.training.dataset import TokenizedDataset
from hf_han.training.teachers.protocol import Teacher

_WINDOW_WORD_RANGE = (3, 100)
_MAX_REPLACED_RATE, _SMALL_CORPUS_WORDS = 0.25, 100_000


@dataclass(frozen=True)
class TransferSet:
    sources: Sequence[TokenizedDataset]
    teacher: Teacher
    task: Task
    token_ids: np.ndarray  # Those that may replace a word: all but special tokens and typo aliases.
    max_words: int

    @property
    def temperature(self) -> float:
        """It makes the student learn the order of the unlikely classes too (Hinton et al., 2015)."""
        return 1.0 if self.task is Task.REGRESSION else 2.0

    def sample_batch(self, count: int, rng: np.random.Generator) -> tuple[Ragged, np.ndarray]:
        """Return a quarter of whole documents, a quarter of concatenated pairs of windows, and windows."""
        sizes = np.array([*map(len, self.sources)])
        source, quarter = self.sources[rng.choice(len(sizes), p=sizes / sizes.sum())], -(-count // 4)
        word_counts = np.exp(np.interp(rng.random(count + quarter), (0, 1), np.log(_WINDOW_WORD_RANGE))).astype(
            np.int64
        )
        word_counts[-quarter:] = self.max_words
        windows = source.sample_windows(rng.integers(len(source), size=count + quarter), word_counts, rng)
        lengths = windows.document_lengths
        lengths = np.append(lengths[: 2 * quarter].reshape(-1, 2).sum(1), lengths[2 * quarter :])
        batch = Ragged(windows.ids, windows.sentence_lengths, lengths)
        self._replace_words(batch, source, rng)
        return batch, self.task.apply_activation(self.teacher.compute_logits(batch) / self.temperature)

    @cached_property
    def _replaced_rate(self) -> float:
        """A small corpus lacks most of the vocabulary, and the student would memorise it."""
        word_count = sum(len(source.ids) for source in self.sources)
        return _MAX_REPLACED_RATE * min((_SMALL_CORPUS_WORDS / word_count) ** 0.5, 1)

    def _replace_words(self, batch: Ragged, source: TokenizedDataset, rng: np.random.Generator) -> None:
        rates = rng.uniform(0, 2 * self._replaced_rate, len(batch)).repeat(batch.words_per_document)
        indices = np.flatnonzero(rng.random(len(rates)) < rates)
        corpus_ids, any_ids = (ids[rng.integers(len(ids), size=len(indices))] for ids in (source.ids, self.token_ids))
        batch.ids[indices] = np.where(rng.random(len(indices)) < 0.5, corpus_ids, any_ids)
