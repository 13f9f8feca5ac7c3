"""Initialise the network so that it computes a linear model's function.

Some GRU units pass the linear features from the embedding table through to the classifier, and sentence attention
grows with a sentence's length. The untrained network thus averages the features of a document's tokens.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from hf_han.core.task import sigmoid
from hf_han.model.level import Level
from hf_han.model.modeling_han import HANForSequenceClassification
from hf_han.training.initialization.linear_features import LinearFeatures


@dataclass(frozen=True)
class Passthrough:
    word_gain: float
    sentence_gain: float
    update_bias: float
    min_unit_count: int  # With fewer columns, each gets several units, which training can specialise.
    recurrent_weight: float  # Exactly 0 marks a unit as frozen, in a form that checkpoints and saved models keep.


# Exact: tanh stays linear for rare, informative words, whose features are many deviations large.
FROZEN = Passthrough(word_gain=0.1, sentence_gain=1, update_bias=-6, min_unit_count=1, recurrent_weight=0)
# Approximate, but with gates that are not saturated, so that context can learn to change a word's features.
TRAINABLE = Passthrough(word_gain=1, sentence_gain=2, update_bias=-2, min_unit_count=8, recurrent_weight=1e-4)

_INTEGRATOR_UPDATE_BIAS, _INTEGRATOR_BIAS = 3.0, 2.0
_LENGTH_KEY_SLOPES, _MAX_FITTED_LENGTH, _TRAINABLE_LENGTH_SLOPE = (1.0, 4.0, 16.0), 100, 3.0
_MIN_TRAINABLE_DOCUMENTS, _MIN_TRAINABLE_MEAN_LENGTH = 5_000, 50

Unit = tuple[int, int]  # A GRU direction, and an index into its hidden state.


def select_passthrough(word_counts: np.ndarray, window_count: int) -> Passthrough:
    """Training the units gains on many long documents, or a teacher's windows of them. On few, it overfits."""
    is_large = len(word_counts) + window_count >= _MIN_TRAINABLE_DOCUMENTS
    return TRAINABLE if is_large and word_counts.mean() >= _MIN_TRAINABLE_MEAN_LENGTH else FROZEN


def count_max_passthrough_units(word_hidden_size: int, sentence_hidden_size: int) -> int:
    """Return how many columns GRUs of these sizes can pass through, with a quarter of their units left free."""
    return 2 * (3 * min(word_hidden_size, sentence_hidden_size) // 4)


def _init_unit(layer: list[Tensor], unit: Unit, passthrough: Passthrough, index: int, gain: float) -> None:
    """Set the unit's update gate to sigmoid(update_bias), and its candidate to tanh(gain * input[index])."""
    direction, row = unit
    input_weight, recurrent_weight, input_bias, _ = weights = layer[4 * direction : 4 * direction + 4]
    hidden_size = len(input_bias) // 3
    for weight in weights:
        weight[row::hidden_size] = 0
    recurrent_weight[row::hidden_size] = passthrough.recurrent_weight
    input_weight[2 * hidden_size + row, index], input_bias[hidden_size + row] = gain, passthrough.update_bias


def _init_passthrough_units(
    level: Level, units: list[Unit], passthrough: Passthrough, input_indices: list[int], gain: float
) -> list[int]:
    """Pass the inputs at `input_indices` through `units` in every layer, and return their output indices."""
    for layer in level.get_gru_weights():
        for unit, input_index in zip(units, input_indices, strict=True):
            _init_unit(layer, unit, passthrough, input_index, gain)
        input_indices, gain = [direction * level.gru.hidden_size + index for direction, index in units], 1.0
    return input_indices


@torch.no_grad()
def init_from_linear_model(
    model: HANForSequenceClassification, features: LinearFeatures, passthrough: Passthrough
) -> None:
    word_level, sentence_level = model.han.word_level, model.han.sentence_level
    model.han.embeddings.weight[:, -features.column_count :] = torch.from_numpy(features.training_weights)
    max_units = count_max_passthrough_units(word_level.gru.hidden_size, sentence_level.gru.hidden_size)
    copy_count = max(min(passthrough.min_unit_count, max_units) // features.column_count, 1)
    columns = np.repeat(np.arange(features.column_count), copy_count)
    units = [(index % 2, index // 2) for index in range(len(columns))]
    indices = (word_level.gru.input_size - features.column_count + columns).tolist()
    indices = _init_passthrough_units(word_level, units, passthrough, indices, passthrough.word_gain)
    indices = _init_passthrough_units(sentence_level, units, passthrough, indices, passthrough.sentence_gain)
    total_gain = passthrough.word_gain * passthrough.sentence_gain * copy_count
    model.classifier.weight.zero_()[:, indices] = torch.tensor(features.readout[columns].T / total_gain).float()
    model.classifier.bias.copy_(torch.tensor(features.bias))
    if word_level.pooling == "attention":
        _init_length_attention(word_level, sentence_level, passthrough)


def _init_length_attention(word_level: Level, sentence_level: Level, passthrough: Passthrough) -> None:
    """Make word attention nearly uniform, and sentence attention increase with sentence length."""
    # Make the last forward unit a leaky integrator (update gate 0.95), so that its mean state grows with the length.
    layer, integrator_index = word_level.get_gru_weights()[-1], word_level.gru.hidden_size - 1
    _init_unit(layer, (0, integrator_index), replace(passthrough, update_bias=_INTEGRATOR_UPDATE_BIAS), 0, 0.0)
    layer[2][-1] = _INTEGRATOR_BIAS  # The bias of that unit's candidate.
    length_unit = 0, sentence_level.gru.hidden_size - 1
    (length_index,) = _init_passthrough_units(sentence_level, [length_unit], passthrough, [integrator_index], 1.0)
    word_level.context.mul_(0.1)
    sentence_level.context.mul_(0.1)

    slopes = context = np.array([_TRAINABLE_LENGTH_SLOPE])
    if passthrough is FROZEN:
        slopes = np.array(_LENGTH_KEY_SLOPES[: len(sentence_level.context)])
        context = _fit_log_length(slopes)
    sentence_level.key.weight[: len(slopes)], sentence_level.key.bias[: len(slopes)] = 0, 0
    sentence_level.key.weight[: len(slopes), length_index] = torch.tensor(slopes)
    sentence_level.context[: len(slopes)] = torch.tensor(context)


def _fit_log_length(slopes: np.ndarray) -> np.ndarray:
    """Return the context vector that turns keys with these `slopes` into the logarithm of a sentence's length."""
    lengths = np.arange(1, _MAX_FITTED_LENGTH + 1)
    states = np.tanh(_INTEGRATOR_BIAS) * (1 - sigmoid(np.array(_INTEGRATOR_UPDATE_BIAS)) ** lengths)
    keys = np.tanh(np.tanh(states.cumsum() / lengths)[:, None] * slopes)
    return np.linalg.lstsq(keys - keys.mean(0), np.log(lengths))[0]


@torch.no_grad()
def switch_to_refit_weights(model: HANForSequenceClassification, features: LinearFeatures) -> None:
    """Replace the training rows' features by those of all rows, and keep what self-training has added."""
    columns = model.han.embeddings.weight[:, -features.column_count :]
    columns -= torch.from_numpy(features.training_weights).to(columns)
    columns += torch.from_numpy(features.refit_weights).to(columns)


def build_gradient_masks(model: HANForSequenceClassification) -> dict[Tensor, Tensor]:
    """Return a mask for each GRU parameter with frozen units. Their recurrent weights, all zero, identify them."""
    masks: dict[Tensor, Tensor] = {}
    for level in model.han.word_level, model.han.sentence_level:
        for layer in level.get_gru_weights():
            for weights in layer[:4], layer[4:]:
                is_trainable = weights[1].view(3, level.gru.hidden_size, -1).any(2).any(0).repeat(3).to(weights[1])
                if weights[1].requires_grad and not is_trainable.all():
                    masks |= {
                        weight: is_trainable.view(-1, *[1] * (weight.ndim - 1)).expand_as(weight).contiguous()
                        for weight in weights
                    }
    return masks
