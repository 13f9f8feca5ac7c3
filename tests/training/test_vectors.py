import bz2
import gzip

import numpy as np
import pytest

from hf_han import HANClassifier
from hf_han.core.ragged import Ragged
from hf_han.training.dataset import TokenizedDataset
from hf_han.training.initialization.embeddings import compute_word2vec_vectors
from hf_han.training.initialization.vector_files import read_vectors

WORDS = ["Goal", "soup", "orbit", "goal", "élan"]
VECTORS = np.random.default_rng(0).normal(size=(5, 6)).astype(np.float32)


def write_vectors(path, header=True, binary=False, line_ending=b"\n"):
    rows = [row.astype("<f4").tobytes() if binary else " ".join(map(str, row)).encode() for row in VECTORS]
    content = b"5 6\n" * header + b"".join(
        b"%b %b%b" % (word.encode(), row, line_ending) for word, row in zip(WORDS, rows, strict=True)
    )
    path.write_bytes({".gz": gzip.compress, ".bz2": bz2.compress}.get(path.suffix, bytes)(content))
    return path


@pytest.mark.parametrize(
    ("name", "layout"),
    [
        ("glove.txt", {"header": False}),
        ("windows.txt", {"line_ending": b"\r\n"}),
        ("wiki.vec", {"line_ending": b" \n"}),
        ("wiki.vec.bz2", {"line_ending": b" \r\n"}),
        ("news.bin", {"binary": True}),
        ("news.bin.gz", {"binary": True, "line_ending": b""}),
    ],
)
def test_each_format_is_read(name, layout, tmp_path):
    actual = read_vectors(write_vectors(tmp_path / name, **layout), {"élan": 0, "goal": 1, "zebra": 2})
    np.testing.assert_array_equal(actual, [VECTORS[4], VECTORS[0], np.zeros(6)])


@pytest.mark.parametrize(
    "content",
    [
        b'a b 5 6\n" 1 2\ncaf\xe9 9 0\nnull 3 4 \n\na 7 8',
        b'\xef\xbb\xbf4 2\n" 1 2\nnull 3 4\na b 5 6\na 7 8\n',
        b'"\t1\t2\nnull\t3 4\na\t7\t8\n',
    ],
)
def test_unusual_words_and_whitespace_are_parsed(content, tmp_path):
    (path := tmp_path / "glove.txt").write_bytes(content)
    assert read_vectors(path, {'"': 0, "null": 1, "a": 2}).tolist() == [[1, 2], [3, 4], [7, 8]]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no vectors"),
        (b"word", "no vectors"),
        (b"a few words\nand some more", "could not convert"),
        (b"3 2\na 1 2\n", "header says 3"),
        (b"a 1 2\nb 1", "truncated"),
        (b"a 1 nan\n", "not finite"),
        (b"b 1 2\n", "none of the words"),
        (b"1 2\na \0\0\0\0", "1 values instead of 2"),
        (b"PK\3\4\xff", "Unpack"),
    ],
)
def test_invalid_or_truncated_file_is_rejected(content, cause, tmp_path):
    (path := tmp_path / "vectors.txt").write_bytes(content)
    with pytest.raises(ValueError, match=rf"vectors\.txt.*{cause}"):
        read_vectors(path, {"a": 0})


def test_word2vec_clusters_words_with_similar_contexts():
    rng, topics = np.random.default_rng(0), np.arange(3000) % 4
    ids = 3 + 25 * topics[:, None] + rng.integers(25, size=(3000, 100))
    dataset = TokenizedDataset.from_ragged(Ragged(ids.ravel(), np.full(3000, 100), np.ones(3000, np.int64)))
    vectors = compute_word2vec_vectors([dataset], np.ones(103, bool), 10, rng)
    nearest = np.argsort(-vectors[3:] @ vectors[3:].T)[:, :25]
    assert (nearest // 25 == np.arange(100)[:, None] // 25).all()
    assert not vectors[:3].any()


@pytest.mark.parametrize("frozen", [True, False])
def test_file_vectors_initialise_the_embeddings_and_log_coverage(
    frozen, make_classifier, make_documents, tmp_path, capsys
):
    classifier = make_classifier(vectors=write_vectors(tmp_path / "v.vec"), freeze_vectors=frozen, verbose=True).fit(
        *make_documents()
    )
    embeddings = classifier.model_.han.embeddings.weight[
        classifier.tokenizer_.convert_tokens_to_ids(["goal", "soup", "orbit"])
    ]
    ratios = embeddings[:, :6].detach().numpy() / VECTORS[:3]
    assert np.allclose(ratios, ratios[0, 0], rtol=1e-4) == frozen
    assert f"has {3 / len(classifier.tokenizer_):.1%} of the vocabulary" in capsys.readouterr().err


def test_paper_recipe_has_its_sizes_and_is_deterministic(make_documents):
    first, second = (HANClassifier(recipe="paper", epochs=2, verbose=False).fit(*make_documents()) for _ in range(2))
    config = first.model_.config
    assert (config.embedding_size, config.word_hidden_size, config.word_attention_size) == (200, 50, 100)
    np.testing.assert_array_equal(first.predict_proba(["goal w1"]), second.predict_proba(["goal w1"]))
