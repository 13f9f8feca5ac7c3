"""Splitting texts into chunks."""

import pytest

from hf_han.core.texts import split_into_chunks


@pytest.mark.parametrize(
    ("text_count", "thread_count", "expected_count"), [(100, 8, 1), (400, 1, 1), (400, 2, 2), (400, 8, 5), (1200, 2, 4)]
)
def test_chunks_are_shared_between_threads_unless_small(text_count, thread_count, expected_count):
    texts = ["a" * 1000] * text_count
    chunks = split_into_chunks(texts, 450_000, thread_count=thread_count)
    assert len(chunks) == expected_count
    assert [index for chunk in chunks for index in range(text_count)[chunk]] == [*range(text_count)]
