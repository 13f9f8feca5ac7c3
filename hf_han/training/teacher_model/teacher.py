"""A loaded teacher, with the cache of its outputs."""

import logging
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from hf_han.core.errors import DataError, format_option
from hf_han.core.labels import LabelSet
from hf_han.data.soft_labels import Labeller
from hf_han.training.options import Options, parse_mapping
from hf_han.training.teacher_model.cache import CachedModel
from hf_han.training.teacher_model.loading import load_text_model
from hf_han.training.teacher_model.protocol import TeacherIdentity, TextModel

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ExternalTeacher:
    identity: TeacherIdentity
    cache: CachedModel
    directory: Path | None  # For caches. None if the run saves no checkpoints.
    exit_stack: ExitStack

    @classmethod
    def load(cls, options: Options, device: str, directory: Path | None, stack: ExitStack) -> "ExternalTeacher":
        assert options.teacher_model
        model, identity = load_text_model(options.teacher_model, options.trust_remote_code, device)
        kind = "a classifier" if model.label_set else "an encoder"
        prompt = f", with the prompt {prompt!r}" if (prompt := getattr(model, "prompt", "")) else ""
        logger.info(f"Teacher: {options.teacher_model}, {kind}{prompt}")
        return cls(identity, open_cache(model, directory, identity.digest, stack), directory, stack)

    def build_labeller(self, options: Options) -> Labeller:
        """Return the teacher as the source of the labels."""
        if (label_set := self.cache.model.label_set) is None:
            raise DataError(
                f"{format_option('teacher_model', options.teacher_model)} is an encoder, which has no classes. Give "
                "some labelled rows too, or a text classifier."
            )
        if options.task not in (None, label_set.task):
            raise DataError(f"The teacher's task is {label_set.task}, not {format_option('task', options.task)}.")

        def compute_scores(texts: pa.ChunkedArray) -> np.ndarray:
            return self.cache.compute_outputs(texts, "the unlabelled texts", label_set.task.apply_activation)

        if options.label_names is not None:  # Now, so that a test file with the new names is matched.
            return Labeller(label_set.rename_classes(parse_mapping("label_names", options.label_names)), compute_scores)
        return Labeller(label_set, compute_scores)

    def match_outputs(self, label_set: LabelSet) -> list[int] | None:
        """Return the teacher's output for each class of `label_set`, or None unless it has them all by name."""
        own = self.cache.model.label_set
        if own is None or own.task is not label_set.task or not own.classes:
            return None
        indices = [index for index in map(own.find_index, label_set.classes) if index is not None]
        return indices if len(set(indices)) == len(label_set.classes) else None


def open_cache(model: TextModel, directory: Path | None, name: str, stack: ExitStack) -> CachedModel:
    if directory:
        directory.mkdir(parents=True, exist_ok=True)
    return stack.enter_context(closing(CachedModel(model, directory and directory / f"{name}.sqlite")))
