from collections import Counter

import numpy as np
import pytest

from hf_han.core.labels import LabelSet
from hf_han.core.task import Task
from hf_han.training.objective import Objective
from hf_han.training.options import Options
from hf_han.training.sampler import BatchSampler, TrainingData

OBJECTIVE = Objective(LabelSet(Task.REGRESSION))


@pytest.mark.parametrize("world_size", [1, 2, 3])
@pytest.mark.parametrize("similar_lengths", [False, True])
def test_epoch_has_each_document_once_with_its_fold(world_size, similar_lengths, make_documents, tokenize_texts):
    dataset, _ = tokenize_texts(make_documents(101)[0])
    data = TrainingData(OBJECTIVE, dataset, np.arange(101.0), folds=np.arange(101) % 5)
    options = Options(epochs=2, batch_size=4, max_words=99, distillation_steps=0, similar_lengths=similar_lengths)
    sampler, orders = BatchSampler(data, options, world_size), []
    for epoch in 0, 1:
        batches = [sampler.build_batch(epoch, step, rank) for step in range(len(sampler)) for rank in range(world_size)]
        orders.append(np.concatenate([batch.targets[:, 0] for batch in batches]).tolist())
        assert Counter(orders[-1]) == Counter(range(101))
        assert all((batch.targets % 5 == batch.fold).all() and len(batch.documents) <= 4 for batch in batches)
    assert orders[0] != orders[1]


def test_ranks_get_balanced_word_counts(tokenize_texts):
    dataset, _ = tokenize_texts(["one " * length for length in range(1, 9)])
    options = Options(epochs=1, batch_size=4, max_words=99, distillation_steps=0)
    sampler = BatchSampler(TrainingData(OBJECTIVE, dataset, np.arange(8.0)), options, world_size=2)
    assert [len(sampler.build_batch(0, 0, rank).documents.ids) for rank in (0, 1)] == [18, 18]
