"""Collective operations for the ranks of `accelerate launch`. With one process, each is a plain call."""

import contextlib
import logging
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from accelerate import PartialState
from accelerate.utils import broadcast_object_list, gather_object

from hf_han.core.log_output import package_logger
from hf_han.core.ragged import Ragged
from hf_han.model.modeling_han import HANForSequenceClassification
from hf_han.training.dataset import TokenizedDataset


@contextlib.contextmanager
def log_on_main_process_only() -> Iterator[None]:
    """Disable the package's log on the other ranks, which would repeat each line."""
    previous_level = package_logger.level
    if not PartialState().is_main_process:
        package_logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        package_logger.setLevel(previous_level)


def run_on_main_process[Result](
    function: Callable[[], Result], to_broadcast: Callable[[Result], Result] = lambda result: result
) -> Result:
    """Call `function` on the main process only. The other ranks get `to_broadcast(result)`, or its exception."""
    state = PartialState()
    if state.num_processes == 1:
        return function()
    if not state.is_main_process:
        (received,) = broadcast_object_list([None])
        if isinstance(received, Exception):
            raise received
        return received
    try:
        result = function()
    except (ValueError, OSError) as error:
        broadcast_object_list([error])
        raise
    broadcast_object_list([to_broadcast(result)])
    return result


def reduce_any(condition: bool) -> bool:
    """Return whether `condition` is true on any rank."""
    return any(gather_object([condition]))


@torch.inference_mode()
def compute_batch_logits(model: HANForSequenceClassification, batch: Ragged) -> np.ndarray:
    """`model` must be in eval mode."""
    return model.classifier(model.han.encode(batch)[1].pooled).float().cpu().numpy()


def gather_logits(model: HANForSequenceClassification, documents: TokenizedDataset) -> np.ndarray:
    """Return the logits of all `documents`. Each rank computes one shard."""
    compute_logits = partial(compute_batch_logits, model)
    state = PartialState()
    model.eval()
    shard = np.array_split(np.arange(len(documents)), state.num_processes)[state.process_index]
    return np.concatenate(gather_object([documents.map_batches(compute_logits, shard)] if len(shard) else []))
