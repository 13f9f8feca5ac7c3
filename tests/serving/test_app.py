"""The routes of `hf-han serve`, in this process."""

import asyncio
import json
from unittest.mock import Mock

import msgspec
import pytest
from fastapi.openapi.models import OpenAPI
from fastapi.testclient import TestClient
from transformers import pipeline

from hf_han.model.torch_predictor import TorchPredictor
from hf_han.serving import app as app_module
from hf_han.serving.app import create_app
from hf_han.serving.operations import OPERATIONS, PREDICT
from hf_han.serving.scheduler import Scheduler
from hf_han.serving.schemas import PredictParameters, PredictRequest

TEXTS = ["The film was good. I loved it!", "A bad story &amp; an <b>awful</b> cast… 房间", ""]
MAX_BODY_BYTES = 2_000_000
CONFIGS = {
    "single": {"id2label": {0: "bad", 1: "fair", 2: "good"}},
    "multi": {"num_labels": 3, "problem_type": "multi_label_classification"},
    "regression": {"num_labels": 1, "problem_type": "regression"},
}
for_all_tasks = pytest.mark.parametrize("task", CONFIGS)
pytestmark = pytest.mark.filterwarnings("ignore:.*words are unknown")


@pytest.fixture
def task():
    return "single"


@pytest.fixture
def model(make_model, tokenizer, task):
    return make_model(tokenizer, **CONFIGS[task])


@pytest.fixture
def predictor(model, tokenizer):
    return TorchPredictor(model, tokenizer)


@pytest.fixture
def client(predictor):
    with TestClient(create_app(predictor, MAX_BODY_BYTES)) as client:
        yield client


def post_inputs(client, path, inputs, **parameters):
    """Return the JSON of the response, after checking it against the type that the OpenAPI document gives."""
    response = client.post(path, json={"inputs": inputs, "parameters": parameters or None})
    assert response.status_code == 200, response.text
    [response_type] = [operation.response_type for operation in OPERATIONS if operation.path == path]
    documented_items = msgspec.to_builtins(msgspec.json.decode(response.content, type=response_type))
    for item, documented_item in zip(response.json(), documented_items, strict=True):
        assert isinstance(item, list) or item.keys() <= documented_item.keys()
    return response.json()


@for_all_tasks
def test_hub_route_matches_stock_pipeline(client, model, tokenizer):
    classify = pipeline("text-classification", model, tokenizer=tokenizer)
    for parameters in {}, {"top_k": 2}, *({"function_to_apply": name} for name in ("softmax", "sigmoid", "none")):
        expected = [
            [item | {"score": pytest.approx(item["score"], abs=1e-4)} for item in row]
            for row in classify(TEXTS, **{"top_k": None} | parameters)
        ]
        assert post_inputs(client, "/", TEXTS, **parameters) == expected
        assert post_inputs(client, "/", TEXTS[0], **parameters) == expected[:1]


@for_all_tasks
def test_predict_and_explain_return_the_records_of_the_commands(client, predictor):
    assert post_inputs(client, "/predict", TEXTS) == predictor.compute_prediction(TEXTS).to_records()
    assert post_inputs(client, "/explain", TEXTS) == [item.to_dict() for item in predictor.explain(TEXTS)]
    assert [post_inputs(client, operation.path, []) for operation in OPERATIONS] == [[], [], []]


def test_predict_applies_threshold_and_top_k(client, predictor):
    top_scores = predictor.predict_proba(TEXTS[:2]).max(1)
    records = post_inputs(client, "/predict", TEXTS[:2], threshold=float(top_scores.mean()), top_k=2)
    assert [record["label"] is None for record in records] == (top_scores < top_scores.mean()).tolist()
    assert [len(record["scores"]) for record in records] == [2, 2]
    assert records[0]["unknown_rate"] == 0 < records[1]["unknown_rate"]


def test_explain_applies_label_and_versus(client, predictor):
    expected = predictor.explain(TEXTS[0], "bad", "fair").to_dict()
    assert post_inputs(client, "/explain", TEXTS[0], label="bad", versus="fair") == [expected]


def test_concurrent_requests_are_merged_and_get_their_own_responses(predictor, monkeypatch):
    requests = [
        PredictRequest([f"Good. {'Very bad. ' * index}"] * text_count, parameters)
        for index, text_count in enumerate([1, 3, 0, 2, 300])
        for parameters in (None, PredictParameters(top_k=1))
    ]
    expected = [json.loads(PREDICT.compute_response(predictor, request)) for request in requests]
    compute_prediction = Mock(wraps=predictor.compute_prediction)
    monkeypatch.setattr(predictor, "compute_prediction", compute_prediction)

    async def submit_requests():
        scheduler = Scheduler(predictor)
        scheduler.submit_request(PREDICT, requests[0]).cancel()
        invalid = scheduler.submit_request(PREDICT, PredictRequest("a", PredictParameters(threshold=2)))
        responses = await asyncio.gather(*(scheduler.submit_request(PREDICT, request) for request in requests))
        assert isinstance(invalid.exception(), ValueError)
        return responses

    for response, records in zip(asyncio.run(submit_requests()), expected, strict=True):
        actual_scores = [record["scores"] for record in json.loads(response)]
        assert actual_scores == [pytest.approx(record["scores"], abs=1e-6) for record in records]
    assert sorted(len(call.args[0]) for call in compute_prediction.call_args_list) == [1, 6, 6, 300, 300]


def test_failing_request_does_not_fail_its_batch(predictor):
    async def submit_requests():
        scheduler = Scheduler(predictor)
        futures = [scheduler.submit_request(PREDICT, PredictRequest(texts)) for texts in (["Good."], [["nested"]])]
        return await asyncio.gather(*futures, return_exceptions=True)

    response, error = asyncio.run(submit_requests())
    assert json.loads(response) == predictor.compute_prediction(["Good."]).to_records()
    assert isinstance(error, ValueError)


def test_bad_requests_get_a_client_error_that_names_the_cause(client):
    oversized_chunks = (b" " * 100_000 for _ in range(MAX_BODY_BYTES // 100_000 + 1))
    cases = [
        ("/", b"", 400, "must be JSON"),
        ("/", b"Plain text.", 400, "must be JSON"),
        ("/", b'{"inputs": "\xff"}', 400, "UTF-8"),
        ("/", rb'{"inputs": "\ud83d alone"}', 400, "surrogate"),
        ("/", b"[" * 100_000, 422, "Expected `object`, got `array`"),
        ("/", {}, 422, "missing required field `inputs`"),
        ("/", {"text": "a"}, 422, "unknown field `text`"),
        ("/", {"inputs": ["a", None]}, 422, "$.inputs[1]"),
        ("/", {"inputs": "a", "parameters": {"top_k": 0}}, 422, "$.parameters.top_k"),
        ("/", {"inputs": "a", "parameters": {"function_to_apply": "tanh"}}, 422, "'tanh'"),
        ("/", {"inputs": "a", "x" * 100_000: 1}, 422, "unknown field"),
        ("/predict", {"inputs": "a", "parameters": {"threshold": 1.5}}, 422, "$.parameters.threshold"),
        ("/explain", {"inputs": "a", "parameters": {"label": "great"}}, 422, "Choose from: bad, fair, good"),
        ("/", b" " * (MAX_BODY_BYTES + 1), 413, "2,000,000 bytes"),
        ("/", oversized_chunks, 413, "2,000,000 bytes"),
        ("/predict", {"inputs": [""] * 10_001}, 413, "10,001 texts; the limit is 10,000"),
        ("/explain", {"inputs": ["a" * 500_001] * 2}, 413, "1,000,002 characters"),
        ("/other", {"inputs": "a"}, 404, "Not Found"),
        ("/health", {"inputs": "a"}, 405, "Method Not Allowed"),
    ]
    for path, body, status, cause in cases:
        response = client.post(path, content=json.dumps(body) if isinstance(body, dict) else body)
        assert (response.status_code, cause in response.json()["error"]) == (status, True), (cause, response.text)
        assert len(response.content) < 2000


@pytest.mark.parametrize("task", ["regression"])
def test_regression_refuses_a_threshold(client):
    response = client.post("/predict", json={"inputs": "a", "parameters": {"threshold": 0.5}})
    assert (response.status_code, "predicts a value" in response.json()["error"]) == (422, True)


def test_text_limit_follows_the_label_count(predictor, monkeypatch):
    monkeypatch.setattr(app_module, "_MAX_SCORES", 7)
    client = TestClient(create_app(predictor))
    assert [client.post("/", json={"inputs": ["a"] * count}).status_code for count in (2, 3)] == [200, 413]


def test_internal_error_is_logged_without_the_text(client, predictor, monkeypatch, caplog):
    monkeypatch.setattr(predictor, "predict_proba", lambda texts: {}[texts[0]])
    response = client.post("/", json={"inputs": TEXTS[0]})
    assert response.status_code == 500
    assert "KeyError" in caplog.text
    assert TEXTS[0] not in caplog.text + response.text


def test_health_and_openapi_describe_the_server(client, predictor):
    assert predictor.encoder.is_warm
    assert client.get("/health").json() == {
        "status": "ok",
        "task": "single",
        "labels": ["bad", "fair", "good"],
        "limits": {"max_body_bytes": MAX_BODY_BYTES, "max_texts": 10_000, "max_explained_characters": 1_000_000},
    }
    assert "/openapi.json" in client.get("/docs").text
    document = client.get("/openapi.json").json()
    OpenAPI.model_validate(document)
    assert list(document["paths"]) == ["/", "/predict", "/explain", "/health"]
    assert list(document["components"]["schemas"]["PredictParameters"]["properties"]) == ["threshold", "top_k"]
