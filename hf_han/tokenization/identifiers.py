"""Recognise identifiers, such as card numbers, phone numbers and keys, which must stay out of the vocabulary."""

import re

import numpy as np

_MIN_NUMBER_DIGITS = 6
_MIN_KEY_LENGTH = 12  # For any mix of letters and digits.
_MIN_ALTERNATING_KEY_LENGTH = 8
_MAX_GROUPED_DIGITS = 64  # A longer sequence of numbers is a table, or a text whose words are integers.
_ALTERNATING = re.compile(r"\d[^\W\d]+\d|[^\W\d]\d+[^\W\d]")
_DIGIT = re.compile(r"\d")
_DASHES = frozenset("-\u2010\u2011\u2012\u2013\u2014\u2212\uff0d")
_GROUP_SEPARATORS = _DASHES | frozenset("./()\u00b7\uff08\uff09")


class IdentifierDetector:
    """Finds identifiers in sequences of ids. `words` is the vocabulary in id order."""

    def __init__(self, words: list[str]) -> None:
        self._lengths = np.array([len(word) for word in words])
        self._digit_counts = np.array([0 if word.isalpha() else len(_DIGIT.findall(word)) for word in words])
        self._is_dash = np.array([word in _DASHES for word in words])
        self._is_separator = np.array([word in _GROUP_SEPARATORS for word in words])
        self._is_alphanumeric = np.array([word[:1].isalnum() for word in words])
        self._is_alternating, is_number = np.zeros((2, len(words)), bool)
        for word_id in np.flatnonzero(self._digit_counts).tolist():
            self._is_alternating[word_id] = _ALTERNATING.search(words[word_id]) is not None
            is_number[word_id] = words[word_id].replace(".", "").isdecimal()
        self._is_group = is_number | self._is_alternating
        self._is_identifier = self._is_long(self._digit_counts, self._lengths, self._is_alternating)

    @staticmethod
    def _is_long(digit_counts: np.ndarray, lengths: np.ndarray, is_alternating: np.ndarray) -> np.ndarray:
        min_lengths = np.where(is_alternating, _MIN_ALTERNATING_KEY_LENGTH, _MIN_KEY_LENGTH)
        return (digit_counts >= _MIN_NUMBER_DIGITS) | ((digit_counts > 0) & (lengths >= min_lengths))

    def find_identifiers(self, ids: np.ndarray, text_indices: np.ndarray) -> np.ndarray:
        """Return a mask of the `ids` that are an identifier, or one group of an identifier.

        Groups of digits are joined across spaces and separators, and any alphanumeric words across a dash.
        """
        mask = self._is_identifier[ids]
        positions = np.flatnonzero(~self._is_separator[ids])
        group_ids = ids[positions]
        is_group, is_alphanumeric = self._is_group[group_ids], self._is_alphanumeric[group_ids]
        is_hyphenated = (np.diff(positions) == 2) & self._is_dash[ids[positions[:-1] + 1]]
        is_joined = (is_group[:-1] & is_group[1:]) | (is_hyphenated & is_alphanumeric[:-1] & is_alphanumeric[1:])
        links = np.flatnonzero(is_joined & (np.diff(text_indices[positions]) == 0))

        members = np.union1d(links, links + 1)
        run_indices = np.cumsum(~np.isin(members - 1, links)) - 1
        digit_counts, lengths, alternating_counts = (
            np.bincount(run_indices, values[group_ids[members]])
            for values in (self._digit_counts, self._lengths, self._is_alternating)
        )
        is_identifier = self._is_long(digit_counts, lengths, alternating_counts > 0) & (
            digit_counts <= _MAX_GROUPED_DIGITS
        )
        mask[positions[members[is_identifier[run_indices]]]] = True
        return mask
