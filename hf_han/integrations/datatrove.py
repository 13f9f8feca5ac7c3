"""`HANFilter`: a step of a datatrove pipeline, for its local, Slurm and Ray executors."""

import functools
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from hf_han.core.extras import import_optional
from hf_han.core.labels import Label
from hf_han.inference.keep_rule import KeepRule
from hf_han.inference.model_files import DEFAULT_MODEL
from hf_han.inference.predictor import HANPredictor

if TYPE_CHECKING:
    from datatrove.data import Document
    from datatrove.pipeline.filters.base_filter import BaseFilter
    from datatrove.pipeline.writers.disk_base import DiskWriter
else:
    BaseFilter = import_optional("datatrove.pipeline.filters.base_filter", "datatrove").BaseFilter


class HANFilter(BaseFilter):
    """Keeps the documents that `hf-han predict --keep KEEP --threshold THRESHOLD` keeps.

    Args:
        model: "han-imdb", a Hub id, or a directory that every worker can read. Each task loads it on first use.
        keep: a label, or several. Omit it for a regression.
        threshold: the lowest probability of one of those labels, or the lowest value. By default, a document is kept
            if one of them is predicted.
        score_key: if given, each document's `metadata` gets the score that `threshold` is compared with.
        revision: of a Hub repo. A commit hash gives every worker the same model.
        thread_count: per task. The executors already run a task on each core.
        exclusion_writer: writes the documents that are dropped.
        batch_size: documents per call of the model.
    """

    name = "HAN"

    def __init__(
        self,
        model: str | os.PathLike[str] = DEFAULT_MODEL,
        keep: Label | Sequence[Label] = (),
        threshold: float | None = None,
        *,
        score_key: str | None = None,
        revision: str | None = None,
        thread_count: int | None = 1,
        exclusion_writer: "DiskWriter | None" = None,
        batch_size: int = 512,
    ) -> None:
        super().__init__(exclusion_writer, batch_size)
        self.model, self.revision, self.thread_count = os.fspath(model), revision, thread_count
        self.keep = [keep] if isinstance(keep, Label) else list(keep)
        self.threshold, self.score_key = threshold, score_key

    def __getstate__(self) -> dict[str, Any]:
        """The executors copy and pickle their steps, so a loaded model is left out."""
        return {name: value for name, value in vars(self).items() if name not in ("_predictor", "_rule")}

    @functools.cached_property
    def _predictor(self) -> HANPredictor:
        return HANPredictor.from_pretrained(self.model, revision=self.revision, thread_count=self.thread_count)

    @functools.cached_property
    def _rule(self) -> KeepRule:
        return KeepRule.from_labels(self._predictor.labels_, self.keep, self.threshold)

    def filter(self, doc: "Document") -> bool:
        return self.filter_batch([doc])[0]

    def filter_batch(self, batch: "list[Document]") -> list[Any]:
        prediction = self._predictor.compute_prediction([document.text for document in batch], with_scope=False)
        if self.score_key:
            for document, score in zip(batch, self._rule.compute_scores(prediction).tolist(), strict=True):
                document.metadata[self.score_key] = score
        return self._rule.select_rows(prediction).tolist()
