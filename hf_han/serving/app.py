"""The FastAPI application of `hf-han serve`.

The routes decode their own bodies with msgspec: FastAPI's dependency resolution and validation would take longer than
the prediction of a short text.
"""

import contextlib
import logging
import traceback
import warnings
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures.process import BrokenProcessPool
from typing import NamedTuple

import msgspec
from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from hf_han.inference.predictor import HANPredictor
from hf_han.serving import DEFAULT_MAX_BODY_BYTES, schemas
from hf_han.serving.openapi import build_openapi_document
from hf_han.serving.operations import EXPLAIN, OPERATIONS, Operation
from hf_han.serving.scheduler import Scheduler

logger = logging.getLogger(__name__)

_MAX_TEXTS, _MAX_SCORES = 10_000, 500_000  # In one request. A score takes about 400 bytes until it is encoded.
_MAX_EXPLAINED_CHARACTERS = 1_000_000  # The response has about 40 bytes for each.
_MAX_ERROR_LENGTH = 1000  # A message may quote a field name or a label of the request.
_WARM_UP_TEXT = "<p>Markup, an entity (&amp;) and “Unicode” each have their own path… Café.</p>"


class Limits(NamedTuple):
    max_body_bytes: int
    max_texts: int
    max_explained_characters: int = _MAX_EXPLAINED_CHARACTERS


def create_app(predictor: HANPredictor, max_body_bytes: int = DEFAULT_MAX_BODY_BYTES) -> FastAPI:
    """Warm up `predictor`, and return an ASGI application that serves it."""
    predictor.warm_up(explain=True)
    with warnings.catch_warnings(action="ignore"):  # The model may not know these words.
        for operation in OPERATIONS:
            operation.compute_response(predictor, operation.request_type(_WARM_UP_TEXT))
    scheduler = Scheduler(predictor)
    limits = Limits(max_body_bytes, min(_MAX_TEXTS, max(_MAX_SCORES // predictor.spec.label_count, 1)))
    health = schemas.Health("ok", predictor.task_.value, list(predictor.labels_.classes), limits._asdict())

    @contextlib.asynccontextmanager
    async def manage_worker(_: FastAPI) -> AsyncIterator[None]:
        yield
        scheduler.stop_worker()

    async def get_health(_: Request) -> Response:
        return _build_response(msgspec.json.encode(health))

    # FastAPI would look for OpenTelemetry providers on every request, and could export a URL or an error message.
    app = FastAPI(
        title="hf-han",
        lifespan=manage_worker,
        redoc_url=None,
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    app.openapi = build_openapi_document  # type: ignore[method-assign]
    app.add_exception_handler(HTTPException, _build_error_response)
    for operation in OPERATIONS:
        app.add_route(operation.path, _build_endpoint(operation, scheduler, limits), ["POST"])
    app.add_route("/health", get_health, ["GET"])
    return app


def _build_endpoint(
    operation: Operation, scheduler: Scheduler, limits: Limits
) -> Callable[[Request], Awaitable[Response]]:
    decoder = msgspec.json.Decoder(operation.request_type)

    async def handle_request(http_request: Request) -> Response:
        request = _decode_body(decoder, await _read_body(http_request, limits.max_body_bytes))
        _check_limits(operation, request.texts, limits)
        try:
            return _build_response(await scheduler.submit_request(operation, request))
        except ValueError as error:
            raise HTTPException(422, str(error)) from None
        except BrokenProcessPool:
            logger.error("The worker process for long texts died. The next long text starts another.")
            raise HTTPException(503, "The worker process died, perhaps from lack of memory. Try again.") from None
        except Exception as error:
            # The exception's message is omitted, because it could quote a text.
            frames = "".join(traceback.format_tb(error.__traceback__))
            logger.error("POST %s raised %s:\n%s", operation.path, type(error).__name__, frames)
            raise HTTPException(500, f"Internal error: {type(error).__name__}.") from None

    return handle_request


async def _read_body(request: Request, max_body_bytes: int) -> bytearray:
    """Unlike FastAPI's `max_body_size`, which answers in plain text, this names the limit and its flag."""

    def check_size(byte_count: int) -> None:
        if byte_count > max_body_bytes:
            raise HTTPException(
                413,
                f"The request body exceeds the limit of {max_body_bytes:,} bytes. "
                "Send fewer texts, or start the server with a higher --max-body-bytes.",
            )

    check_size(int(request.headers.get("content-length", 0)))
    body = bytearray()
    try:
        async for chunk in request.stream():
            check_size(len(body) + len(chunk))  # A chunked body declares no length.
            body += chunk
    except ClientDisconnect:
        raise HTTPException(400, "The connection was closed before the end of the body.") from None
    return body


def _decode_body(decoder: msgspec.json.Decoder, body: bytearray) -> schemas.TextRequest:
    try:
        return decoder.decode(body)
    except msgspec.ValidationError as error:
        raise HTTPException(422, str(error)) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise HTTPException(400, f'The body must be JSON in UTF-8, such as {{"inputs": "A text."}}: {error}') from None


def _check_limits(operation: Operation, texts: list[str], limits: Limits) -> None:
    if len(texts) > limits.max_texts:
        raise HTTPException(413, f"inputs has {len(texts):,} texts; the limit is {limits.max_texts:,} per request.")
    if operation is EXPLAIN and (character_count := sum(map(len, texts))) > limits.max_explained_characters:
        raise HTTPException(
            413,
            f"inputs has {character_count:,} characters; the limit of {operation.path} is "
            f"{limits.max_explained_characters:,} per request.",
        )


def _build_response(content: bytes) -> Response:
    return Response(content, media_type="application/json")


async def _build_error_response(_: Request, error: Exception) -> Response:
    """Return `{"error": message}`, which is where the Hub's clients look for the cause."""
    assert isinstance(error, HTTPException)
    content = msgspec.json.encode(schemas.Error(error.detail[:_MAX_ERROR_LENGTH]))
    return Response(content, error.status_code, error.headers, "application/json")
