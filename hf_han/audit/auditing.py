"""The functions behind `hf-han audit`."""

import os
from typing import Any

from hf_han.audit.fold_models import fit_fold_models
from hf_han.audit.reading import read_rows
from hf_han.audit.result import Audit
from hf_han.audit.scoring import find_conflicts, score_rows
from hf_han.core.errors import format_option
from hf_han.core.log_output import show_log
from hf_han.data import Examples, ReadOptions, Source
from hf_han.training.options import Options
from hf_han.training.vector_source import resolve_vector_source


def audit_labels(texts: Any, labels: Any, *, groups: Any = None, **options: Any) -> Audit:
    """`audit_source` for texts, labels and groups in the forms that `HANClassifier.fit` takes."""
    return audit_source(Examples(texts, labels, groups), **options)


def audit_source(
    source: Source,
    read_options: ReadOptions = ReadOptions(),  # noqa: B008 (it is frozen)
    *,
    task: str | None = None,
    vectors: str | os.PathLike[str] = "auto",
    seed: int = 0,
    verbose: bool = True,
) -> Audit:
    """Rank the rows of `source` by how likely their labels are wrong, with models that were not fitted on them.

    `vectors` is "auto", a model2vec model, or "svd" for no pretrained vectors. `seed` determines the folds.
    """
    options = Options(task=task, vectors=os.fspath(vectors), seed=seed)
    if options.vectors not in ("auto", "svd") and not isinstance(resolve_vector_source(options.vectors), str):
        raise ValueError(
            f"An audit cannot use {format_option('vectors', vectors)}. Give auto, svd or a model2vec model."
        )
    with show_log(verbose):
        rows = read_rows(source, read_options, options.task)
        models = fit_fold_models(rows, options)
    scores = score_rows(models, rows.split.targets)
    conflicts = find_conflicts(rows.cluster_ids, rows.split.targets, scores.scores)
    return Audit(rows, models, scores, conflicts, is_in_memory=isinstance(source, Examples))
