"""Initial word embeddings."""

import logging
from dataclasses import dataclass

import numpy as np
from sklearn.utils.extmath import randomized_svd

from hf_han.core.ragged import Ragged
from hf_han.training.corpus import TokenizedCorpus
from hf_han.training.dataset import TokenizedDataset
from hf_han.training.initialization.word2vec import train_skip_gram
from hf_han.training.options import Options
from hf_han.training.teachers.tfidf import TfidfVectorizer

logger = logging.getLogger(__name__)

EMBEDDING_STD = 0.3  # Of a column, over the tokens of the corpus.
_MAX_SVD_WORDS, _MAX_SVD_DOCUMENTS = 8_000_000, 200_000


@dataclass(frozen=True)
class InitialEmbeddings:
    vectors: np.ndarray  # [vocabulary, columns]: all columns but those of the linear features.
    freezable_column_count: int  # The leading columns that the option `vectors` filled.


def build_embeddings(
    corpus: TokenizedCorpus,
    options: Options,
    size: int,
    file_vectors: np.ndarray | None,
    token_vectors: np.ndarray | None,
) -> InitialEmbeddings:
    """Return `size` columns by `options.vectors`. `file_vectors` overwrite the leading columns of their words."""
    is_shared, rng = corpus.shared_mask, np.random.default_rng(options.seed)
    documents = corpus.train.documents
    datasets = [documents, corpus.unlabelled] if corpus.unlabelled else [documents]
    size -= options.word2vec_size
    if token_vectors is not None:
        vectors = reduce_static_vectors(token_vectors, documents, size)
    elif options.vectors == "random":
        vectors = sample_random_vectors(len(is_shared), size, rng)
    elif options.vectors == "word2vec":
        vectors = compute_word2vec_vectors(datasets, is_shared, size, rng)
    else:
        vectors = compute_svd_vectors(datasets, is_shared, size, rng)
    if options.word2vec_size:
        vectors = np.hstack([vectors, compute_word2vec_vectors(datasets, is_shared, options.word2vec_size, rng)])
    if file_vectors is None:
        return InitialEmbeddings(vectors, vectors.shape[1])
    is_covered, column_count = file_vectors.any(1), file_vectors.shape[1]
    covered = file_vectors[is_covered]
    # One factor for all rows keeps the ratios of their norms.
    vectors[is_covered, :column_count] = covered * np.float32(EMBEDDING_STD / np.sqrt(np.mean(covered**2)))
    coverage = documents.map_batches(lambda batch: is_covered[batch.ids].sum(keepdims=True)).sum() / len(documents.ids)
    logger.info(f"Vectors: {options.vectors} has {is_covered.mean():.1%} of the vocabulary, {coverage:.1%} of the text")
    return InitialEmbeddings(vectors, column_count)


def _normalize_rows(vectors: np.ndarray) -> np.ndarray:
    """Give all nonzero rows one norm, so that rare words have the same weight as frequent ones."""
    norms = np.linalg.norm(vectors, axis=1, keepdims=True)
    return (vectors / np.maximum(norms, 1e-9) * EMBEDDING_STD * vectors.shape[1] ** 0.5).astype(np.float32)


def sample_random_vectors(vocab_size: int, size: int, rng: np.random.Generator) -> np.ndarray:
    return rng.standard_normal((vocab_size, size), np.float32) * np.float32(EMBEDDING_STD / 3)


def reduce_static_vectors(token_vectors: np.ndarray, documents: TokenizedDataset, size: int) -> np.ndarray:
    """Project pretrained vectors on the `size` directions in which the tokens of `documents` vary most."""
    counts = np.bincount(documents.ids[:_MAX_SVD_WORDS], minlength=len(token_vectors))
    weighted = token_vectors[counts > 0] * counts[counts > 0, None].astype(np.float32) ** 0.25
    directions = np.linalg.eigh(weighted.T @ weighted)[1][:, ::-1][:, :size]
    return np.pad(_normalize_rows(token_vectors @ directions), ((0, 0), (0, size - directions.shape[1])))


def compute_svd_vectors(
    datasets: list[TokenizedDataset], is_shared: np.ndarray, size: int, rng: np.random.Generator
) -> np.ndarray:
    """Latent semantic analysis: a truncated SVD of the TF-IDF matrix."""
    vocab_size = len(is_shared)
    samples = [
        dataset.select_documents(dataset.sample_rows(_MAX_SVD_WORDS, _MAX_SVD_DOCUMENTS, rng)) for dataset in datasets
    ]
    vectorizer, counts = TfidfVectorizer.fit(Ragged.concatenate(samples), vocab_size, 1, output_count=1, idf_power=1)
    del samples
    features = vectorizer.transform_counts(counts)[0]
    rank = min(size, *features.shape)
    _, singular_values, components = randomized_svd(features, rank, n_iter=2, random_state=int(rng.integers(2**32)))
    components[:, 0] = 0  # The column of unused words.
    vectors = sample_random_vectors(vocab_size, size, rng)
    svd_vectors = _normalize_rows(components.T * np.sqrt(singular_values))[
        vectorizer.term_columns[:vocab_size] * is_shared
    ]
    vectors[:, :rank] = np.where(svd_vectors.any(1, keepdims=True), svd_vectors, vectors[:, :rank])
    return vectors


def compute_word2vec_vectors(
    datasets: list[TokenizedDataset], is_shared: np.ndarray, size: int, rng: np.random.Generator
) -> np.ndarray:
    logger.info("Training word2vec vectors")
    return _normalize_rows(train_skip_gram(datasets, len(is_shared), size, rng) * is_shared[:, None])
