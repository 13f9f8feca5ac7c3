"""A `HANPredictor` over a torch model in memory."""

import copy
import functools
from collections.abc import Callable

import numpy as np
import torch
from torch import nn

from hf_han.core.ragged import Ragged
from hf_han.inference.network import Network
from hf_han.inference.predictor import HANPredictor
from hf_han.kernels.head import KernelHead
from hf_han.model.backends.numba_autograd import get_level_runner, to_array
from hf_han.model.level import get_attributes
from hf_han.model.modeling_han import HANForSequenceClassification
from hf_han.model.tokenization_han import HANTokenizer


class TorchPredictor(HANPredictor):
    """Predicts without dropout, whatever the model's mode. It shares the model's weights and caches, so it is cheap.

    Logits come from the model's own backend and device. Explanations always run on the CPU kernels.
    """

    _text_scorer = None  # It does not detect changes of the weights.

    def __init__(self, model: HANForSequenceClassification, tokenizer: HANTokenizer) -> None:
        self._model, self.spec, self.encoder = model, model.config.spec, tokenizer.get_encoder()

    @functools.cached_property
    def network(self) -> Network:
        han, classifier = get_attributes(self._model, "han", "classifier")
        embeddings, word_level, sentence_level = get_attributes(han, "embeddings", "word_level", "sentence_level")
        table, weight, bias = map(
            to_array, get_attributes(embeddings, "weight") + get_attributes(classifier, "weight", "bias")
        )
        return Network(
            table, get_level_runner(word_level), get_level_runner(sentence_level), weight, KernelHead(weight, bias)
        )

    def _select_scorer(self) -> tuple[Callable[[Ragged, bool], np.ndarray], bool]:
        (weight,) = get_attributes(*get_attributes(self._model, "classifier"), "weight")
        if self._model.config.backend in ("auto", "numba") and weight.is_cpu and weight.dtype is torch.float32:
            return super()._select_scorer()  # torch operations would add a quarter to one review's time.
        model = _copy_in_eval_mode(self._model) if self._model.training else self._model

        @torch.inference_mode()
        def score_batch(batch: Ragged, applies_activation: bool) -> np.ndarray:
            logits = model(ragged=batch).logits.float().cpu().numpy()
            return self.task_.apply_activation(logits) if applies_activation else logits

        return score_batch, not weight.is_cpu


def _copy_in_eval_mode(module: nn.Module) -> nn.Module:
    """Return a shallow copy that shares the weights. Calling `eval` would affect other threads that use `module`."""
    result = copy.copy(module)
    result.training = False
    result._modules = {name: _copy_in_eval_mode(child) for name, child in module.named_children()}
    return result
