"""The JSON bodies of the HTTP interface. These types validate requests, and define the OpenAPI schema.

`Prediction` and `Explanation` build their own records, so the `*Record` types only document them.
"""

from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

Inputs = Annotated[str | list[str], Meta(description="A text, or a list of texts.", examples=["A wonderful film."])]
TopK = Annotated[int, Meta(ge=1, description="Return only this many labels, best first.")]
Probability = Annotated[float, Meta(ge=0, le=1)]
Label = str | int | float | bool


class _RequestObject(Struct, forbid_unknown_fields=True):
    pass


class TextRequest(_RequestObject):
    inputs: Inputs
    parameters: Any = None

    @property
    def texts(self) -> list[str]:
        return [self.inputs] if isinstance(self.inputs, str) else self.inputs


class ClassifyParameters(_RequestObject):
    """`batch_size` and `truncation` are accepted for the clients of other servers, and have no effect."""

    top_k: TopK | None = None
    function_to_apply: Literal["softmax", "sigmoid", "none"] | None = None
    batch_size: int | None = None
    truncation: bool | None = None


class ClassifyRequest(TextRequest):
    """`options`, such as `wait_for_model`, has no effect."""

    parameters: ClassifyParameters | None = None
    options: dict[str, bool] | None = None


class PredictParameters(_RequestObject):
    """`threshold` is the lowest probability at which a label is given. By default it is the model's own."""

    threshold: Probability | None = None
    top_k: TopK | None = None


class PredictRequest(TextRequest):
    parameters: PredictParameters | None = None


class ExplainParameters(_RequestObject):
    """Explain `label`, by default the predicted one, against the class `versus`, by default all others."""

    label: Label | None = None
    versus: Label | None = None


class ExplainRequest(TextRequest):
    parameters: ExplainParameters | None = None


class LabelScore(Struct, gc=False):
    label: str
    score: float


class _Decision(Struct, kw_only=True):
    label: Label | list[Label] | UnsetType | None = UNSET
    score: float | UnsetType | None = UNSET
    value: float | UnsetType | None = UNSET
    blank: bool = False


class PredictionRecord(_Decision):
    """`label` is null where the model abstains, and a list in a multi-label task. A regression has `value` instead."""

    unknown_rate: Probability | None
    out_of_scope: Probability | None
    scores: dict[str, float] | UnsetType | None = UNSET


class WordRecord(Struct):
    """`start` and `end` are offsets into the text, in code points."""

    start: int
    end: int
    attention: float
    contribution: float


class SentenceRecord(WordRecord):
    words: list[WordRecord]


class ExplanationRecord(_Decision):
    """`base` plus the contributions of the sentences is `logit`."""

    base: float | None
    logit: float | None
    text: str
    sentences: list[SentenceRecord]
    versus: Label | UnsetType = UNSET


class Health(Struct):
    status: Literal["ok"]
    task: Literal["single", "multi", "regression"]
    labels: list[Any]
    limits: dict[str, int]


class Error(Struct):
    error: str
