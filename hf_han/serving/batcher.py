"""Merge concurrent small requests into one call of the predictor, whose fixed cost exceeds that of a typical text."""

import asyncio
import itertools

import msgspec

from hf_han.inference.predictor import HANPredictor
from hf_han.serving.operations import Operation
from hf_han.serving.schemas import TextRequest

_Batch = list[tuple[TextRequest, asyncio.Future[bytes]]]


class Batcher:
    """A batch holds the requests of one iteration of the event loop, so no request waits for another to arrive."""

    def __init__(self, predictor: HANPredictor) -> None:
        self._predictor = predictor
        self._batches: dict[tuple[str, bytes], _Batch] = {}

    def submit_request(self, operation: Operation, request: TextRequest) -> asyncio.Future[bytes]:
        loop, key = asyncio.get_running_loop(), (operation.path, msgspec.json.encode(request.parameters))
        if key not in self._batches:
            self._batches[key] = []
            loop.call_soon(lambda: self._run_batch(operation, self._batches.pop(key)))
        future = loop.create_future()
        self._batches[key].append((request, future))
        return future

    def _run_batch(self, operation: Operation, batch: _Batch) -> None:
        batch = [(request, future) for request, future in batch if not future.cancelled()]
        texts = [text for request, _ in batch for text in request.texts]
        try:
            items = iter(operation.compute_items(self._predictor, texts, batch[0][0].parameters) if batch else ())
            responses = [msgspec.json.encode([*itertools.islice(items, len(request.texts))]) for request, _ in batch]
        except Exception as error:
            if len(batch) == 1:
                batch[0][1].set_exception(error)
            else:  # One request's error must not reach the others.
                for entry in batch:
                    self._run_batch(operation, [entry])
        else:
            for (_, future), response in zip(batch, responses, strict=True):
                future.set_result(response)
