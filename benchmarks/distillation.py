"""Measure students of other models. Append a line of JSON per route to --output.

python benchmarks/distillation.py --data DIR e5-imdb e5-banking77 distilbert han-imdb

DIR has imdb/{train,test,unsupervised}.parquet and banking77/{train,test}.parquet, with `text` and `label`.
"""

import argparse
import json
import re
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from hf_han import HANClassifier, HANPredictor
from hf_han.training.options import Options
from hf_han.training.teacher_model.teacher import ExternalTeacher

ENCODER, CLASSIFIER = "intfloat/e5-small-v2", "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
_LABELLED_ROWS, _TEST_ROWS, _SENTENCES = 500, 2_000, 10_000
_FASTTEXT_SETTINGS = [{"epoch": epochs, "lr": rate, "wordNgrams": 2} for epochs in (5, 25) for rate in (0.3, 1.0)]


def read_shuffled(directory: Path, split: str) -> pd.DataFrame:
    return pd.read_parquet(directory / f"{split}.parquet").astype(str).sample(frac=1, random_state=0)


def fit_student(teacher: str, *arguments: Any, **keywords: Any) -> tuple[HANClassifier, dict[str, Any]]:
    start = time.process_time()
    student = HANClassifier(teacher_model=teacher).fit(*arguments, **keywords)
    record = {"teacher": teacher, "cpu_seconds": round(time.process_time() - start)}
    return student, record | {"validation": student.metrics_.get("teacher")}


def measure_encoder(name: str, unlabelled_count: int, data: Path) -> dict[str, Any]:
    train, test = read_shuffled(data / name, "train"), read_shuffled(data / name, "test")[:_TEST_ROWS]
    labelled, unlabelled = train[:_LABELLED_ROWS], train.text[_LABELLED_ROWS:][:unlabelled_count]
    student, record = fit_student(ENCODER, labelled.text, labelled.label, unlabelled=unlabelled)
    alone = HANClassifier(verbose=False).fit(labelled.text, labelled.label, unlabelled=unlabelled)
    return record | {
        "accuracy": student.score(test.text, test.label),
        "without_teacher": alone.score(test.text, test.label),
    }


def sample_sentences(directory: Path, split: str, count: int) -> list[str]:
    """Return one random sentence of each of `count` reviews."""
    rng = np.random.default_rng(0)
    reviews = (
        re.split(r"(?<=[.!?])\s+", text.replace("<br />", " ").strip())
        for text in read_shuffled(directory, split).text[:count]
    )
    return [sentences[rng.integers(len(sentences))] for sentences in reviews]


def predict_with_fasttext(texts: list[str], labels: np.ndarray, test_texts: list[str]) -> np.ndarray:
    """Use the setting that is best on the last tenth of the training rows."""
    import fasttext

    def normalize(text: str) -> str:
        return " ".join(re.findall(r"\w+|[^\w\s]", text.lower()))

    def fit_predict(count: int, settings: dict[str, Any], targets: list[str]) -> np.ndarray:
        with tempfile.NamedTemporaryFile("w") as file:
            file.writelines(
                f"__label__{label} {normalize(text)}\n" for text, label in zip(texts[:count], labels, strict=False)
            )
            file.flush()
            model = fasttext.train_supervised(file.name, dim=10, thread=1, verbose=0, **settings)
        return np.array([int(row[0].removeprefix("__label__")) for row in model.predict([*map(normalize, targets)])[0]])

    count = len(texts) * 9 // 10
    best = max(_FASTTEXT_SETTINGS, key=lambda each: (fit_predict(count, each, texts[count:]) == labels[count:]).mean())
    return fit_predict(len(texts), best, test_texts)


def measure_classifier(data: Path) -> dict[str, Any]:
    texts, test_texts = (
        sample_sentences(data / "imdb", "train", _SENTENCES),
        sample_sentences(data / "imdb", "test", _TEST_ROWS),
    )
    student, record = fit_student(CLASSIFIER, texts)
    with ExitStack() as stack:
        cache = ExternalTeacher.load(Options(teacher_model=CLASSIFIER), "cpu", None, stack).cache
        labels, expected = (
            cache.compute_outputs(pa.chunked_array([part]), "sentences").argmax(1) for part in (texts, test_texts)
        )
    return record | {
        "agreement": (student.predict_proba(test_texts).argmax(1) == expected).mean(),
        "fasttext_agreement": (predict_with_fasttext(texts, labels, test_texts) == expected).mean(),
    }


def measure_han(data: Path) -> dict[str, Any]:
    student, record = fit_student("han-imdb", pd.read_parquet(data / "imdb" / "unsupervised.parquet").text)
    test = pd.read_parquet(data / "imdb" / "test.parquet")
    models: dict[str, Any] = {"accuracy": student, "teacher_accuracy": HANPredictor.from_pretrained("han-imdb")}
    return record | {
        key: (model.predict_proba(test.text).argmax(1) == test.label).mean() for key, model in models.items()
    }


ROUTES: dict[str, Callable[[Path], dict[str, Any]]] = {
    "e5-imdb": partial(measure_encoder, "imdb", 3_000),
    "e5-banking77": partial(measure_encoder, "banking77", 9_000),
    "distilbert": measure_classifier,
    "han-imdb": measure_han,
}


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("routes", nargs="+", choices=ROUTES)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--output", type=Path, default=Path("benchmarks/results/distillation.jsonl"))
    arguments = parser.parse_args(argv)
    for route in arguments.routes:
        print(line := json.dumps({"route": route, **ROUTES[route](arguments.data)}), flush=True)
        with arguments.output.open("a") as file:
            print(line, file=file)


if __name__ == "__main__":
    main()
