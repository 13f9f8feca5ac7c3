"""The candidate sizes of a compressed network, and its initial weights."""

import copy

import numpy as np
import torch

from hf_han.core.ragged import PAD_ID
from hf_han.model.configuration_han import HANConfig
from hf_han.model.modeling_han import HANForSequenceClassification
from hf_han.training.initialization.embeddings import EMBEDDING_STD
from hf_han.training.options import Options
from hf_han.training.transfer_set import TransferSet

_HIDDEN_SIZES, _MAX_OUTPUTS_PER_UNIT = (8, 16, 32), 8
_PROBE_BATCH_COUNT, _PROBE_BATCH_SIZE = 16, 32
_WHITENING_POWER = 0.75


def list_student_configs(config: HANConfig, options: Options) -> list[HANConfig]:
    """Return configs from the smallest. A sentence's vector must be wide enough to tell the classes apart."""
    sizes = [
        size for size in _HIDDEN_SIZES if config.num_labels / _MAX_OUTPUTS_PER_UNIT <= size or size == _HIDDEN_SIZES[-1]
    ]
    sizes = [size for size in sizes if size < config.word_hidden_size]
    students = []
    for size in [options.student_hidden_size] if options.student_hidden_size else sizes:
        student = copy.deepcopy(config)
        student.embedding_size = min(options.student_embedding_size or 4 * size, config.embedding_size)
        student.word_hidden_size, student.word_attention_size = size, max(size, 16)
        student.sentence_hidden_size = student.sentence_attention_size = max(
            size, 16 if config.num_labels <= 24 else 32
        )
        student.word_num_layers = student.sentence_num_layers = 1
        students.append(student)
    return students


def build_student(
    config: HANConfig, teacher: HANForSequenceClassification, transfer_set: TransferSet, seed: int
) -> HANForSequenceClassification:
    """Its embeddings are a linear map of the teacher's, so that tokens which it never sees keep their meaning."""
    torch.manual_seed(seed)
    student, rng = HANForSequenceClassification(config), np.random.default_rng(seed)
    batches = [transfer_set.sample_batch(_PROBE_BATCH_SIZE, rng)[0] for _ in range(_PROBE_BATCH_COUNT)]
    weight = teacher.eval().han.embeddings.weight
    # The second moment of the gradients measures how much each direction of the embeddings affects the logits.
    sensitivity = np.zeros((weight.shape[1], weight.shape[1]))
    for batch in batches:
        logits = teacher(ragged=batch).logits
        (gradient,) = torch.autograd.grad(logits, weight, torch.tensor(rng.normal(size=logits.shape)).to(logits))
        rows = gradient.numpy(force=True)[np.unique(batch.ids)].astype(float)
        sensitivity += rows.T @ rows
    values, vectors = np.linalg.eigh(sensitivity)
    table, ids = weight.numpy(force=True), np.concatenate([batch.ids for batch in batches])
    table = (table - table[ids].mean(0)) @ (vectors * np.sqrt(np.maximum(values, 0)))
    variances, directions = (
        array[..., ::-1][..., : config.embedding_size] for array in np.linalg.eigh(np.cov(table[ids].T))
    )
    table = table @ directions / np.maximum(variances, variances[0] * 1e-8) ** (_WHITENING_POWER / 2)
    with torch.no_grad():
        student.han.embeddings.weight.copy_(torch.from_numpy(table * EMBEDDING_STD / table[ids].std()))
        student.han.embeddings.weight[PAD_ID] = 0
    return student
