"""Statistics over many explanations: the ids of their words, and the top words of each label."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hf_han.explanation.highlights import iter_rows
from hf_han.inference.explanation import Explanation
from hf_han.tokenization.cleanup import clean_text


@dataclass(frozen=True, slots=True)
class TopWord:
    word: str
    count: int
    contribution: float  # The mean over its occurrences.


class WordOccurrences:
    """Every word of some explanations, in flat arrays. Words that differ only in case or encoding share an id."""

    def __init__(self, explanations: Sequence[Explanation]) -> None:
        spellings: defaultdict[str, int] = defaultdict(itertools.count().__next__)
        words = (
            explanation.text[start:end]
            for explanation in explanations
            for start, end in iter_rows(*explanation.arrays.spans.T)
        )
        spelling_ids = np.fromiter(map(spellings.__getitem__, words), np.int32)
        vocabulary: defaultdict[str, int] = defaultdict(itertools.count().__next__)
        self.word_ids = np.array([vocabulary[clean_text(word).lower()] for word in spellings], np.int32)[spelling_ids]
        self.words, self.explanations = list(vocabulary), explanations
        self.word_counts = [len(explanation.arrays.spans) for explanation in explanations]

    def rank_top_words(self, count: int) -> dict[Any, list[TopWord]]:
        """Return the result of `top_words`."""
        document_ids = np.split(self.word_ids, np.cumsum(self.word_counts)[:-1])
        parts_by_label = defaultdict(list)
        for explanation, word_ids in zip(self.explanations, document_ids, strict=True):
            if not explanation.is_blank:
                parts_by_label[explanation.label].append((word_ids, explanation.arrays.word_contributions))
        groups: list[tuple[Any, Any, int]] = [(label, label, 1) for label in self.explanations[0].label_set.classes]
        ranking = {}
        for name, label, sign in groups or [("higher", None, 1), ("lower", None, -1)]:
            if parts := parts_by_label.get(label):
                word_ids, contributions = map(np.concatenate, zip(*parts, strict=True))
                ranking[name] = self._rank_words(word_ids, contributions, sign, count)
        return ranking

    def _rank_words(self, word_ids: np.ndarray, contributions: np.ndarray, sign: int, count: int) -> list[TopWord]:
        unique_ids, inverse, counts = np.unique(word_ids, return_inverse=True, return_counts=True)
        totals = np.bincount(inverse, contributions)
        # The total alone favours "the", and the mean alone favours words seen once.
        scores = sign * (totals - counts * contributions.mean()) / np.sqrt(counts)
        return [
            TopWord(word, int(counts[index]), float(totals[index] / counts[index]))
            for index in np.argsort(-scores, kind="stable")[:count]
            if min(scores[index], sign * totals[index]) > 0 and (word := self.words[unique_ids[index]])
        ]


def top_words(explanations: Sequence[Explanation], count: int = 10) -> dict[Any, list[TopWord]]:
    """Return the `count` words that most support each explained label; in regression, "higher" and "lower".

    A word's score is its mean contribution above the average word's, times the square root of its occurrence count.
    """
    if count < 1:
        raise ValueError(f"The number of top words must be at least 1; got {count}.")
    return WordOccurrences(explanations).rank_top_words(count) if explanations else {}
