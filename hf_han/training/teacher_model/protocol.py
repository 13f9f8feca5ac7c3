"""The interface of a teacher that reads text."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from hf_han.core.labels import LabelSet


@dataclass(frozen=True)
class TeacherIdentity:
    name: str | None  # A Hub id or a bundled model. A directory's path stays private.
    digest: str  # Changes with the model's files.


class TextModel(Protocol):
    label_set: LabelSet | None  # None for an encoder.
    characters_per_chunk: int  # A few seconds' work at most, which is what a killed run loses.
    uses_gpu: bool

    def compute_outputs(self, texts: list[str]) -> np.ndarray:
        """Return float32 logits or embeddings, [texts, outputs], for whole texts of any length."""
        ...
