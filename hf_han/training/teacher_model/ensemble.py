"""Stack a teacher with the run's own linear models, if the labelled rows show that it adds to them."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_hexdigest

from hf_han.data.text_store import filter_texts
from hf_han.evaluation.calibration import Calibration
from hf_han.evaluation.losses import is_significantly_worse
from hf_han.training.corpus import TokenizedCorpus, TokenizedSplit
from hf_han.training.dataset import TokenizedDataset
from hf_han.training.folds import NO_FOLD
from hf_han.training.initialization.linear_models import LinearProblem
from hf_han.training.objective import Objective
from hf_han.training.teacher_model.cache import CachedModel
from hf_han.training.teacher_model.head import Head, fit_heads
from hf_han.training.teacher_model.teacher import ExternalTeacher, open_cache
from hf_han.training.teachers.default_teacher import build_teachers
from hf_han.training.teachers.protocol import Teacher
from hf_han.training.teachers.stacking import StackWeights
from hf_han.training.teachers.token_models import describe_classes

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Ensemble:
    """Its logits are for the run's classes, and a regression's are standardised."""

    cache: CachedModel
    to_logits: Callable[[np.ndarray], np.ndarray]  # From the teacher's outputs.
    linear_model: Teacher | None = None
    stack: StackWeights | None = None

    def compute_logits(self, texts: pa.ChunkedArray, documents: TokenizedDataset, description: str) -> np.ndarray:
        logits = self.cache.compute_outputs(texts, description, self.to_logits)
        if not (self.linear_model and self.stack):
            return logits
        return self.stack.combine_logits([logits, documents.map_batches(self.linear_model.compute_logits)])


def can_tune(teacher: ExternalTeacher) -> bool:
    return teacher.cache.model.label_set is None and teacher.cache.model.uses_gpu


def fit_ensemble(
    teacher: ExternalTeacher, corpus: TokenizedCorpus, objective: Objective, problem: LinearProblem, seed: int
) -> tuple[Ensemble, bool]:
    """Return the ensemble, and whether it beats the linear models alone. Its members are judged out of fold."""
    own, sample, task = (
        build_teachers(problem.sample, problem.fit_members(True)),
        problem.sample.training_rows,
        objective.task,
    )
    texts = filter_texts(corpus.train.split.texts, np.isin(np.arange(len(corpus.train)), problem.row_indices))
    outputs = teacher.cache.compute_outputs(texts, "the labelled texts")
    rows, own_logits = own.out_of_fold_rows, own.out_of_fold_logits

    def stack_logits(ensemble: Ensemble, logits: np.ndarray, mask: np.ndarray | slice) -> tuple[Ensemble, bool]:
        members, labels = [logits[mask], own_logits[mask]], (sample.targets[rows[mask]], sample.weights[rows[mask]])
        stack = StackWeights.fit(task, members, *labels)
        losses = (Calibration.fit(task, each, *labels).losses for each in (members[1], stack.combine_logits(members)))
        return replace(ensemble, linear_model=own.training, stack=stack), is_significantly_worse(*losses)

    if (indices := teacher.match_outputs(objective.label_set)) is not None:
        ensemble = Ensemble(teacher.cache, lambda logits: logits[:, indices])
        candidates = [stack_logits(ensemble, outputs[rows][:, indices], slice(None))]
    else:
        head, fold_heads = _fit_heads(teacher, outputs, objective, problem)
        logits = np.empty_like(own_logits)
        for fold, fold_head in enumerate(fold_heads):
            logits[sample.folds[rows] == fold] = fold_head.compute_logits(outputs[rows[sample.folds[rows] == fold]])
        candidates = [stack_logits(Ensemble(teacher.cache, head.compute_logits), logits, slice(None))]
        if corpus.validation and can_tune(teacher):
            tuned = _tune_without_first_fold(teacher, fold_heads[0], texts, problem, seed)
            is_judge = sample.folds[rows] == 0
            first_fold_texts = filter_texts(texts, sample.folds == 0)
            logits[is_judge] = tuned.cache.compute_outputs(first_fold_texts, "the labelled texts", tuned.to_logits)
            candidates.append(stack_logits(tuned, logits, is_judge))
    if not corpus.validation:
        return candidates[0]
    return _select_by_validation(candidates, own.training, corpus.validation, objective)


def _fit_heads(
    teacher: ExternalTeacher, outputs: np.ndarray, objective: Objective, problem: LinearProblem
) -> tuple[Head, list[Head]]:
    """As for the linear models, each class's name is one more row of an encoder's head."""
    sample = problem.sample.training_rows
    arrays = [outputs, sample.targets, sample.weights, sample.folds]
    names, name_targets = describe_classes(objective.label_set.classes)
    if names and teacher.cache.model.label_set is None:
        name_outputs = teacher.cache.compute_outputs(pa.chunked_array([names], pa.large_string()), "the class names")
        extras = name_outputs, name_targets, np.ones(len(names), np.float32), np.full(len(names), NO_FOLD)
        arrays = [np.concatenate(pair) for pair in zip(arrays, extras, strict=True)]
    return fit_heads(arrays[0], arrays[1], arrays[2], arrays[3], objective.task)


def _tune_without_first_fold(
    teacher: ExternalTeacher, head: Head, texts: pa.ChunkedArray, problem: LinearProblem, seed: int
) -> Ensemble:
    from hf_han.training.teacher_model.encoder_tuning import tune_encoder
    from hf_han.training.teacher_model.transformer import WindowedTransformer

    sample, encoder = problem.sample.training_rows, teacher.cache.model
    assert isinstance(encoder, WindowedTransformer)
    is_fitted = sample.folds != 0
    rows = filter_texts(texts, is_fitted).to_pylist(), sample.targets[is_fitted], sample.weights[is_fitted]
    content = repr((rows[0], seed)).encode() + rows[1].tobytes() + rows[2].tobytes()
    name = f"{teacher.identity.digest}-{xxh3_64_hexdigest(content)}"
    tuned = tune_encoder(encoder, head, rows, sample.task, seed, teacher.directory and teacher.directory / name)
    return Ensemble(open_cache(tuned, teacher.directory, name, teacher.exit_stack), head.compute_logits)


def _select_by_validation(
    candidates: list[tuple[Ensemble, bool]], linear_model: Teacher, validation: TokenizedSplit, objective: Objective
) -> tuple[Ensemble, bool]:
    split, documents = validation.split, validation.documents

    def compute_losses(logits: np.ndarray) -> np.ndarray:
        targets = objective.encode_targets(split.training_targets)
        return Calibration.fit(objective.task, logits, targets, split.weights).losses

    losses = [
        compute_losses(each.compute_logits(split.texts, documents, "the validation texts")) for each, _ in candidates
    ]
    best = int(np.argmin([each.sum() for each in losses]))
    if len(candidates) > 1:
        logger.info(f"Validation prefers the {'fine-tuned' if best else 'frozen'} teacher")
    linear_losses = compute_losses(documents.map_batches(linear_model.compute_logits))
    has_gain = any(has_gain for _, has_gain in candidates)  # One fold alone rarely shows it.
    return candidates[best][0], has_gain and not is_significantly_worse(losses[best], linear_losses)
