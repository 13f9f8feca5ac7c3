from typing import Any, NamedTuple

import pytest

from hf_han.audit import Audit, audit_labels
from tests.browser import browser, page  # noqa: F401

TOPICS = ["sport", "food", "space"]
WRONG_INDICES = [7, 50, 111]


class Case(NamedTuple):
    audit: Audit
    texts: list[str]
    true_labels: list[Any]
    given_labels: list[Any]
    wrong_indices: list[int]


def corrupt_label(task, label):
    if task == "multi":
        return sorted(set(label) ^ {"food"})
    return TOPICS[TOPICS.index(label) - 1] if task == "single" else label + 300


@pytest.fixture(scope="session", params=["single", "multi", "regression"])
def case(request, make_documents):
    texts, labels = make_documents(240, request.param)
    labels = list(map(sorted, labels)) if request.param == "multi" else labels
    given = [
        corrupt_label(request.param, label) if index in WRONG_INDICES else label for index, label in enumerate(labels)
    ]
    audit = audit_labels(texts, given, task=request.param, vectors="svd", verbose=False)
    return Case(audit, texts, labels, given, WRONG_INDICES)
