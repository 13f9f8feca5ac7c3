"""The saved model that a run starts from, with its outputs aligned to the run's classes."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from hf_han.core.labels import LabelSet
from hf_han.core.ragged import UNK_ID, Ragged
from hf_han.core.task import DEFAULT_THRESHOLD, Task
from hf_han.model.modeling_han import HANForSequenceClassification
from hf_han.training.dataset import TokenizedDataset


@dataclass(frozen=True)
class Pretrained:
    """Output `indices[i]` of the run is output `saved_indices[i]` of `model`. Both are empty for a new task."""

    model: HANForSequenceClassification
    label_set: LabelSet  # The run's.
    indices: list[int]
    saved_indices: list[int]

    @property
    def is_comparable(self) -> bool:
        """Whether the run has the saved model's task and all of its outputs."""
        config = self.model.config
        return self.label_set.task is config.spec.task and len(self.indices) == config.num_labels

    def keeps_classifier(self, from_mode: str | None) -> bool:
        """Whether the saved outputs are most of the run's, or are to be kept beside the new ones."""
        is_extended = len(self.indices) == self.model.config.num_labels and from_mode != "replace"
        return is_extended or 2 * len(self.indices) > len(self.label_set.classes)

    @property
    def new_indices(self) -> list[int]:
        return sorted(set(range(len(self.label_set.classes))) - set(self.indices))

    @property
    def thresholds(self) -> list[float] | None:
        """The saved multi-label thresholds, in the run's order. A new label gets their median."""
        if self.label_set.task is not Task.MULTI:
            return None
        saved = np.array(self.model.config.thresholds or [DEFAULT_THRESHOLD] * self.model.config.num_labels, float)
        thresholds = np.full(len(self.label_set.classes), np.median(saved))
        thresholds[self.indices] = saved[self.saved_indices]
        return thresholds.tolist()

    def compute_logits(self, documents: TokenizedDataset) -> np.ndarray:
        """Return the logits in the saved order. Words that the run appended to the vocabulary are read as <unk>."""

        @torch.inference_mode()
        def compute_batch_logits(batch: Ragged) -> np.ndarray:
            ids = np.where(batch.ids < self.model.config.vocab_size, batch.ids, UNK_ID)
            return self.model(ragged=replace(batch, ids=ids)).logits.float().numpy(force=True)

        return documents.map_batches(compute_batch_logits)

    def compute_scores(self, documents: TokenizedDataset) -> np.ndarray:
        """Return the scores in the run's order, with probability 0 for a new class."""
        saved_scores = self.label_set.task.apply_activation(self.compute_logits(documents))
        scores = np.zeros((len(documents), len(self.label_set.classes) or 1), np.float32)
        scores[:, self.indices] = saved_scores[:, self.saved_indices]
        return scores
