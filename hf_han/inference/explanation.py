"""The record of an explanation. Offsets count the code points of the user's own text."""

from dataclasses import InitVar, dataclass, field
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from hf_han.core.display import html_renderers
from hf_han.core.labels import LabelSet
from hf_han.core.ragged import segment_sum
from hf_han.core.texts import is_blank


@dataclass(frozen=True, slots=True)
class Word:
    text: str
    start: int
    end: int
    attention: float  # Its share of its sentence's attention.
    contribution: float


@dataclass(frozen=True, slots=True)
class Sentence:
    text: str
    start: int
    end: int
    attention: float  # Its share of the document's attention.
    contribution: float  # The sum of its words'.
    words: list[Word]


class ExplanationArrays(NamedTuple):
    """The words and sentences of a document or a batch, as flat arrays."""

    spans: np.ndarray
    word_attentions: np.ndarray
    word_contributions: np.ndarray
    sentence_lengths: np.ndarray
    sentence_attentions: np.ndarray
    is_unknown: np.ndarray  # For each word: whether it is `<unk>`, or split into letters.

    @property
    def sentence_contributions(self) -> np.ndarray:
        return segment_sum(self.word_contributions, self.sentence_lengths)

    @property
    def emphasis(self) -> np.ndarray:
        """The paper's weight for each word. The square root keeps strong words of weak sentences visible."""
        return self.word_attentions * np.repeat(np.sqrt(self.sentence_attentions), self.sentence_lengths)


@dataclass
class Explanation:
    """Why a text got its score: `base` plus the sentences' contributions is `logit`.

    For a class, `score` is the sigmoid of `logit`, and a contribution above zero supports `label`. In regression
    `label` and `score` are None, and `logit` is the predicted `value`. With `versus`, `logit` is the log odds of
    `label` against that one class, and a contribution below zero supports `versus`.
    """

    text: str
    label: Any
    score: float | None
    value: float | None
    predicted: Any  # The prediction, whichever label is explained: a label or None, a list or a value.
    base: float
    logit: float
    versus: Any = field(default=None, kw_only=True)
    sentences: list[Sentence] = field(init=False, repr=False)
    if TYPE_CHECKING:
        arrays: ExplanationArrays
        label_set: LabelSet
    else:  # Attributes but not fields, so that `asdict`, `repr` and `==` ignore them.
        arrays: InitVar[ExplanationArrays]
        label_set: InitVar[LabelSet]

        def __post_init__(self, arrays: ExplanationArrays, label_set: LabelSet) -> None:
            self.arrays, self.label_set = arrays, label_set

        def __getattr__(self, name: str) -> Any:
            # Creating an object per word takes longer than explaining it, so it is deferred until first use.
            if name != "sentences":
                raise AttributeError(f"'Explanation' object has no attribute {name!r}")
            self.sentences = self._build_sentences()
            return self.sentences

    @property
    def is_blank(self) -> bool:
        return is_blank(self.text)

    @property
    def is_abstained(self) -> bool:
        return self.predicted is None

    def _build_sentences(self) -> list[Sentence]:
        text, arrays = self.text, self.arrays
        columns = *arrays.spans.T.tolist(), arrays.word_attentions.tolist(), arrays.word_contributions.tolist()
        word_iterator = (
            Word(text[start:end], start, end, *weights) for start, end, *weights in zip(*columns, strict=True)
        )
        sentences = []
        for length, attention, contribution in zip(
            arrays.sentence_lengths,
            arrays.sentence_attentions.tolist(),
            arrays.sentence_contributions.tolist(),
            strict=True,
        ):
            words = list(islice(word_iterator, length))
            start, end = words[0].start, words[-1].end
            sentences.append(Sentence(text[start:end], start, end, attention, contribution, words))
        return sentences

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `hf-han explain --json` prints."""
        prediction = {"value": self.value} if self.score is None else {"label": self.label, "score": self.score}
        if self.versus is not None:
            prediction["versus"] = self.versus
        if self.is_blank:
            return {**dict.fromkeys([*prediction, "base", "logit"]), "blank": True, "text": self.text, "sentences": []}
        if self.is_abstained:
            prediction["abstained"] = True
        sentences = [
            {**_serialize_span(sentence), "words": list(map(_serialize_span, sentence.words))}
            for sentence in self.sentences
        ]
        return {**prediction, "base": self.base, "logit": self.logit, "text": self.text, "sentences": sentences}

    def _repr_html_(self) -> str:
        return html_renderers["Explanation"](self)


def _serialize_span(span: Word | Sentence) -> dict[str, Any]:
    return {"start": span.start, "end": span.end, "attention": span.attention, "contribution": span.contribution}
