"""Explanations with chosen contributions."""

import re

import numpy as np
import pytest

from hf_han.core.labels import LabelSet
from hf_han.core.task import Task, sigmoid
from hf_han.inference.explanation import Explanation, ExplanationArrays
from tests.browser import browser, page, tab  # noqa: F401


@pytest.fixture(scope="session")
def make_explanation():
    """An explanation with a sentence per line of `text`, split at spaces. `weights` maps words to contributions.

    A `label` of None gives a regression, and a list as `predicted` a multi-label task.
    """

    def build_explanation(
        text, weights, label="positive", attentions=None, classes=("negative", "positive"), unknown_words=(), **fields
    ):
        matches = list(re.finditer(r"[^ \n]+", text))
        lengths = np.array([len(re.findall(r"[^ ]+", line)) for line in text.split("\n")])
        contributions = np.array([weights.get(match[0], 0.0) for match in matches])
        uniform = zip(matches, np.repeat(1 / lengths, lengths), strict=True)
        word_attentions = np.array([(attentions or {}).get(match[0], default) for match, default in uniform])
        spans, sentence_attentions = (
            np.array([match.span() for match in matches]),
            np.full(len(lengths), 1 / len(lengths)),
        )
        is_unknown = np.array([match[0] in unknown_words for match in matches])
        arrays = ExplanationArrays(spans, word_attentions, contributions, lengths, sentence_attentions, is_unknown)
        logit = float(contributions.sum())
        if label is None:
            label_set, prediction = LabelSet(Task.REGRESSION), {"score": None, "value": logit, "predicted": logit}
        else:
            label_set = LabelSet(
                Task.MULTI if isinstance(fields.get("predicted"), list) else Task.SINGLE, tuple(classes)
            )
            prediction = {"score": sigmoid(logit), "value": None, "predicted": label}
        return Explanation(
            text, label, **prediction | fields, base=0.0, logit=logit, arrays=arrays, label_set=label_set
        )

    return build_explanation
