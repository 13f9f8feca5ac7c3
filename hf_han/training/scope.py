"""Choose the documents of a run on which its `scope_statistics` are fitted."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from hf_han.evaluation.scope import fit_scope_statistics
from hf_han.model.modeling_han import HANForSequenceClassification
from hf_han.training.dataset import TokenizedDataset
from hf_han.training.preparation import TrainingSetup
from hf_han.training.pretrained import Pretrained
from hf_han.training.report import predict_documents

_MAX_SAMPLE_TOKENS, _MAX_COUNTED_ROWS = 2_000_000, 200_000
_MIN_REFERENCE_ROWS, _MAX_REFERENCE_ROWS = 20, 5_000


def compute_scope_statistics(model: HANForSequenceClassification, setup: TrainingSetup) -> dict[str, Any] | None:
    """Return the entry of `config.json`. `model` must not have been trained on the validation rows yet."""
    if setup.replay:
        return _inherit_statistics(setup.replay.pretrained, setup.config.vocab_size)
    corpus, rng = setup.corpus, np.random.default_rng(setup.options.seed)
    documents = corpus.train.documents
    sample = documents.select_documents(documents.sample_rows(_MAX_SAMPLE_TOKENS, _MAX_COUNTED_ROWS, rng))
    frequencies = np.bincount(sample.ids, minlength=setup.config.vocab_size) * corpus.shared_mask
    if not corpus.validation or len(corpus.validation) < _MIN_REFERENCE_ROWS:
        return asdict(fit_scope_statistics(frequencies, sample, None))
    documents = corpus.validation.documents
    reference = documents.select_documents(documents.sample_rows(_MAX_SAMPLE_TOKENS, _MAX_REFERENCE_ROWS, rng))
    scores = predict_documents(model, TokenizedDataset.from_ragged(reference)).scores
    return asdict(fit_scope_statistics(frequencies, reference, scores))


def _inherit_statistics(pretrained: Pretrained, vocab_size: int) -> dict[str, Any] | None:
    """The rows of a partial update do not represent the model. Its new tokens get the mean surprisal."""
    spec = pretrained.model.config.spec
    if (statistics := spec.scope) is None:
        return None
    if statistics.first_ids[-1] < spec.vocab_size < vocab_size:
        first_ids, surprisals = [*statistics.first_ids, spec.vocab_size], [*statistics.surprisals, 0.0]
        statistics = replace(statistics, first_ids=first_ids, surprisals=surprisals)
    return asdict(statistics)
