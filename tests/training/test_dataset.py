import numpy as np


def test_windows_are_bounded_and_cover_a_long_document(tokenize_texts):
    dataset, _ = tokenize_texts(["one two. " * 50_000 + "x", "one two x."])
    rng, row_indices = np.random.default_rng(0), np.array([0, 1])
    assert dataset.sample_windows(row_indices, 300, rng).words_per_document.tolist() in ([300, 4], [303, 4])
    assert any(dataset.ids[150_000] in dataset.sample_windows(row_indices[:1], 50_000, rng).ids for _ in range(50))
    np.testing.assert_array_equal(dataset.sample_windows(row_indices, 10**6, rng).ids, dataset.ids)
