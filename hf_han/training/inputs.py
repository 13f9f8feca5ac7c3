"""The first step of a run: read everything that the user supplied. It determines the run's identity."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from hf_han.core.errors import format_option
from hf_han.core.task import Task
from hf_han.data import RawCorpus, read_corpus
from hf_han.model.modeling_han import HANForSequenceClassification
from hf_han.model.serialization import load_model
from hf_han.model.tokenization_han import HANTokenizer
from hf_han.training import fine_tuning
from hf_han.training.corpus import Sources, read_sources
from hf_han.training.initialization.static_model import StaticSource
from hf_han.training.initialization.vector_files import read_vectors
from hf_han.training.options import Options
from hf_han.training.teacher_model.teacher import ExternalTeacher
from hf_han.training.vector_source import resolve_vector_source

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class TrainingInputs:
    options: Options  # With the architecture of `pretrained`.
    raw: RawCorpus
    pretrained: HANForSequenceClassification | None
    pretrained_tokenizer: HANTokenizer | None
    vector_file: Path | None
    static_source: StaticSource | None  # The model2vec model that `options.vectors` names.
    teacher: ExternalTeacher | None = None
    has_labels: bool = True  # False if the teacher has labelled the training rows.

    def read_file_vectors(self, vocabulary: Mapping[str, int]) -> np.ndarray | None:
        return None if self.vector_file is None else read_vectors(self.vector_file, vocabulary)


def read_inputs(
    sources: Sources, options: Options, load_teacher: Callable[[], ExternalTeacher] | None = None
) -> TrainingInputs:
    _validate_label_smoothing(options, options.task)
    pretrained, pretrained_tokenizer = load_model(options.from_model) if options.from_model else (None, None)
    if pretrained:
        options = fine_tuning.inherit_architecture(options, pretrained.config)
    vector_source = resolve_vector_source(options.vectors)
    vector_file = vector_source if isinstance(vector_source, Path) else None
    static_source = StaticSource(vector_source) if isinstance(vector_source, str) else None
    teacher = load_teacher() if load_teacher else None
    if teacher and sources.train is None:
        assert sources.unlabelled is not None  # The command and `fit` both require texts.
        splits, labeller = (sources.unlabelled, sources.validation, sources.test), teacher.build_labeller(options)
        raw = read_corpus(*splits, options=sources.read_options, labeller=labeller)
        logger.info("The teacher has labelled the training rows, so scores on rows held out of them measure agreement")
    elif pretrained:
        raw = fine_tuning.read_sources_for_pretrained(sources, options, pretrained)
    else:
        raw = read_sources(sources, options)
    _validate_label_smoothing(options, raw.label_set.task)
    has_labels = sources.train is not None
    return TrainingInputs(
        options, raw, pretrained, pretrained_tokenizer, vector_file, static_source, teacher, has_labels
    )


def _validate_label_smoothing(options: Options, task: str | None) -> None:
    if task == Task.REGRESSION and options.training_args.get("label_smoothing_factor"):
        raise ValueError(f"{format_option('label_smoothing_factor')} needs classes, but the task is a regression.")
