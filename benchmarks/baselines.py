"""The fast classifiers that a user would try on little data: a linear SVM on three kinds of features."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC

from hf_han.core.extras import import_optional
from hf_han.training.initialization.static_download import ENGLISH_SOURCE, MULTILINGUAL_SOURCE

NAMES = "words", "words+characters", "model2vec"


@functools.cache
def _load_static_model(is_english: bool) -> Any:
    name = (ENGLISH_SOURCE if is_english else MULTILINGUAL_SOURCE).name
    return import_optional("model2vec", "benchmark").StaticModel.from_pretrained(name, force_download=False)


def fit_baselines(
    train: pd.DataFrame, test: pd.DataFrame, is_english: bool, names: Sequence[str] = NAMES
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Return the classes, and the test rows' decision values [rows, classes], of each of the baselines `names`."""
    texts = train.text.tolist(), test.text.tolist()

    def compute_tfidf(**options: Any) -> tuple[Any, Any]:
        vectorizer = TfidfVectorizer(sublinear_tf=True, min_df=2, dtype=np.float32, **options)
        return vectorizer.fit_transform(texts[0]), vectorizer.transform(texts[1])

    def fit_svm(train_features: Any, test_features: Any) -> tuple[np.ndarray, np.ndarray]:
        svm = LinearSVC(dual=True, tol=1e-2, random_state=0).fit(train_features, train.label)
        values = svm.decision_function(test_features)
        return svm.classes_, values if values.ndim == 2 else np.column_stack([-values, values])

    has_spaces = train.text.str.count(" ").sum() > train.text.str.len().sum() / 50
    words = compute_tfidf(ngram_range=(1, 2), analyzer="word" if has_spaces else "char")
    characters = compute_tfidf(ngram_range=(2, 5), analyzer="char_wb")
    features = {
        "words": [*words],
        "words+characters": [0.7 * sparse.hstack(pair, "csr") for pair in zip(words, characters, strict=True)],
    }
    if "model2vec" in names:
        model = _load_static_model(is_english)
        vectors = [model.encode(part, max_length=None, use_multiprocessing=False) for part in texts]
        features["model2vec"] = [normalize(part - vectors[0].mean(0)) for part in vectors]
    return {name: fit_svm(*features[name]) for name in names}


def score_baselines(train: pd.DataFrame, test: pd.DataFrame, is_english: bool) -> dict[str, float]:
    """Return the accuracy on word bigrams, on those plus character n-grams, and on model2vec's embeddings."""
    return {
        name: round(float(np.mean(classes[values.argmax(1)] == test.label.to_numpy())), 5)
        for name, (classes, values) in fit_baselines(train, test, is_english).items()
    }
