"""Compare a trained model with its teacher: their scores, their agreement and their speed."""

import logging
import time
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow.compute as pc

from hf_han.data import Split, select_rows
from hf_han.evaluation.metrics import HEADLINE_METRICS, compute_metrics
from hf_han.inference.prediction import Prediction
from hf_han.inference.predictor import HANPredictor
from hf_han.training.corpus import TokenizedCorpus
from hf_han.training.dataset import TokenizedDataset
from hf_han.training.objective import Objective
from hf_han.training.teacher_model.ensemble import Ensemble

logger = logging.getLogger(__name__)

_MAX_COMPARED_ROWS = 1_000  # The teacher is slow.
_TIMED_CHARACTERS = 1_000_000
_METRIC_NAMES = {"accuracy": "accuracy", "micro_f1": "micro-F1", "r2": "R²"}


@dataclass(frozen=True)
class TeacherScores:
    """The teacher's scores on a sample of the test rows, or else of the validation rows."""

    split_name: str
    is_sampled: np.ndarray
    scores: np.ndarray
    has_own_validation_labels: bool  # Whether the teacher labelled the validation rows.
    characters_per_second: float

    @classmethod
    def compute(cls, ensemble: Ensemble, corpus: TokenizedCorpus, objective: Objective) -> "TeacherScores | None":
        if (split := corpus.test or corpus.validation) is None:
            return None
        name = "test" if corpus.test else "validation"
        is_sampled = np.random.default_rng(0).permutation(len(split)) < _MAX_COMPARED_ROWS
        documents = TokenizedDataset.from_ragged(split.documents.select_documents(np.flatnonzero(is_sampled)))
        logits = ensemble.compute_logits(select_rows(split.split, is_sampled).texts, documents, f"the {name} texts")
        has_own_labels = corpus.held_out and not ensemble.stack
        return cls(name, is_sampled, objective.compute_scores(logits), has_own_labels, ensemble.cache.get_speed())


def compare_with_teacher(teacher: TeacherScores, student: Prediction, split: Split) -> dict[str, Any]:
    """Log and return the comparison. `student` is the prediction for all rows of `split`."""
    split, key = select_rows(split, teacher.is_sampled), HEADLINE_METRICS[student.spec.task]
    student, expected = (
        replace(student, scores=student.scores[teacher.is_sampled]),
        replace(student, scores=teacher.scores),
    )
    agreement = compute_metrics(student, Split(split.texts, expected.decisions))[key]
    has_labels = teacher.split_name == "test" or not teacher.has_own_validation_labels
    scores = {"teacher_score": expected, "student_score": student} if has_labels else {}
    scores = {name: compute_metrics(prediction, split)[key] for name, prediction in scores.items()}
    summary = ", ".join(
        f"{name.removesuffix('_score')} {value:.2%}" for name, value in {**scores, "agreement": agreement}.items()
    )
    logger.info(f"Beside the teacher, in {_METRIC_NAMES[key]} on {len(split):,} {teacher.split_name} rows: {summary}")
    return {"split": teacher.split_name, "rows": len(split), "metric": key, **scores, "agreement": agreement}


def measure_speed_up(teacher: TeacherScores, predictor: HANPredictor, split: Split) -> float:
    """Return how many times as many characters a second the student reads, on this machine, once it is warm."""
    lengths = pc.utf8_length(split.texts).to_numpy()
    count = int(lengths.cumsum().searchsorted(_TIMED_CHARACTERS)) + 1
    texts, character_count = split.texts[:count].to_pylist(), int(lengths[:count].sum())
    repeats = min(max(_TIMED_CHARACTERS // character_count, 1), _TIMED_CHARACTERS // (20 * len(texts)) + 1)
    predictor.predict_logits(texts * repeats)
    start_time = time.perf_counter()
    predictor.predict_logits(texts * repeats)
    speed_up = repeats * character_count / (time.perf_counter() - start_time) / teacher.characters_per_second
    logger.info(f"The student is {speed_up:,.{int(speed_up < 10)}f} times as fast as the teacher")
    return speed_up
