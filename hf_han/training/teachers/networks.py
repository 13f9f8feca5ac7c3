"""The run's own trained networks and linear model as one teacher."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from hf_han.core.ragged import Ragged
from hf_han.core.task import Task
from hf_han.evaluation.calibration import Calibration
from hf_han.model.modeling_han import HANForSequenceClassification
from hf_han.training.dataset import TokenizedDataset
from hf_han.training.distributed import compute_batch_logits, gather_logits
from hf_han.training.teachers.protocol import Teacher

_LINEAR_MODEL_WEIGHT = 0.35


@dataclass(frozen=True)
class NetworkEnsemble:
    """A `Teacher`: a weighted mean of calibrated logits."""

    models: Sequence[HANForSequenceClassification]
    linear_model: Teacher | None
    calibrations: Sequence[Calibration] = ()  # Of the models, then of the linear model.

    def list_member_logits(self, documents: TokenizedDataset) -> list[np.ndarray]:
        functions: list[Callable[[TokenizedDataset], np.ndarray]] = [partial(gather_logits, m) for m in self.models]
        if linear_model := self.linear_model:
            functions.append(lambda dataset: dataset.map_batches(linear_model.compute_logits))
        return [function(documents) for function in functions]

    def compute_scores(self, documents: TokenizedDataset, task: Task) -> np.ndarray:
        """Return the soft targets of `documents`."""
        return task.apply_activation(self.combine_logits(self.list_member_logits(documents)))

    def combine_logits(self, member_logits: Sequence[np.ndarray]) -> np.ndarray:
        scaled = [each.scale_logits(logits) for each, logits in zip(self.calibrations, member_logits, strict=True)]
        logits = np.mean(scaled[: len(self.models)], axis=0)
        return logits + _LINEAR_MODEL_WEIGHT * (scaled[-1] - logits) if self.linear_model else logits

    def compute_logits(self, batch: Ragged) -> np.ndarray:
        linear_logits = [self.linear_model.compute_logits(batch)] if self.linear_model else []
        return self.combine_logits([*(compute_batch_logits(model, batch) for model in self.models), *linear_logits])
