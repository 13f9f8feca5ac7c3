"""The operations of the HTTP interface, from a validated request to the JSON of its response."""

import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec

from hf_han.core.task import Task
from hf_han.explanation.json_output import iter_json_chunks
from hf_han.inference.prediction import Prediction
from hf_han.inference.predictor import HANPredictor
from hf_han.serving import schemas

_TASKS_BY_ACTIVATION = {"softmax": Task.SINGLE, "sigmoid": Task.MULTI, "none": Task.REGRESSION}


class Operation(NamedTuple):
    path: str
    summary: str
    # From the texts and the parameters, if any, to one item per text. It raises ValueError for a bad request.
    compute_items: Callable[[HANPredictor, list[str], Any], list[Any]]
    request_type: type[schemas.TextRequest]
    response_type: Any
    relative_cost: int = 1  # Its time per character, as a multiple of a prediction's.

    def compute_response(self, predictor: HANPredictor, request: schemas.TextRequest) -> bytes:
        return msgspec.json.encode(self.compute_items(predictor, request.texts, request.parameters))


def classify_texts(
    predictor: HANPredictor, texts: list[str], parameters: schemas.ClassifyParameters | None
) -> list[tuple[schemas.LabelScore, ...]]:
    parameters, spec = parameters or schemas.ClassifyParameters(), predictor.spec
    if parameters.function_to_apply is None:
        scores = predictor.predict_proba(texts)
    else:
        scores = _TASKS_BY_ACTIVATION[parameters.function_to_apply].apply_activation(predictor.predict_logits(texts))
    indices, scores = Prediction(spec, scores).select_top_classes(parameters.top_k or spec.label_count)
    # `rank_labels` builds dictionaries, which would take half as long as the prediction of short texts.
    names = map(spec.label_names.__getitem__, indices.ravel().tolist())
    return list(itertools.batched(map(schemas.LabelScore, names, scores.ravel().tolist()), indices.shape[1]))


def predict_texts(
    predictor: HANPredictor, texts: list[str], parameters: schemas.PredictParameters | None
) -> list[dict[str, Any]]:
    parameters = parameters or schemas.PredictParameters()
    return predictor.compute_prediction(texts, parameters.threshold).to_records(parameters.top_k)


def explain_texts(
    predictor: HANPredictor, texts: list[str], parameters: schemas.ExplainParameters | None
) -> list[msgspec.Raw]:
    parameters = parameters or schemas.ExplainParameters()
    explanations = predictor.explain(texts, parameters.label, parameters.versus)
    return [msgspec.Raw("".join(iter_json_chunks(explanation))) for explanation in explanations]


CLASSIFY = Operation(
    "/",
    "Score texts, in the text-classification protocol of the Hugging Face Hub",
    classify_texts,
    schemas.ClassifyRequest,
    list[list[schemas.LabelScore]],
)
PREDICT = Operation(
    "/predict",
    "Label texts, with thresholds and abstention",
    predict_texts,
    schemas.PredictRequest,
    list[schemas.PredictionRecord],
)
EXPLAIN = Operation(
    "/explain",
    "Attribute each text's score to its sentences and words",
    explain_texts,
    schemas.ExplainRequest,
    list[schemas.ExplanationRecord],
    relative_cost=30,
)
OPERATIONS = CLASSIFY, PREDICT, EXPLAIN
