"""A model's input as padded tensors, [documents, sentences, words], and the positions of its words in them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from hf_han.core.ragged import PAD_ID, UNK_ID, Ragged
from hf_han.model.backends.reference import to_device


@dataclass(slots=True)
class PaddedBatch:
    mask: np.ndarray
    ragged: Ragged
    sentence_indices: np.ndarray  # Flat, in [documents, sentences].
    word_indices: np.ndarray  # Flat, in `mask`.

    @classmethod
    def from_inputs(cls, input_ids: Any, attention_mask: Any, inputs_embeds: Any, embedding_size: int) -> "PaddedBatch":
        """Without `attention_mask`, every id but padding is a word, and so is every vector of `inputs_embeds`."""
        if inputs_embeds is None:
            name, ids = "input_ids", _read_ids(input_ids)
        elif input_ids is not None:
            raise ValueError("Pass only one of input_ids, inputs_embeds and ragged.")
        elif inputs_embeds.ndim != 4 or inputs_embeds.shape[3] != embedding_size or 0 in inputs_embeds.shape:
            raise ValueError(
                f"inputs_embeds must have shape [documents, sentences, words, {embedding_size}], as from "
                f"model.get_input_embeddings()(input_ids); got {list(inputs_embeds.shape)}."
            )
        else:
            name, ids = "inputs_embeds", np.full(inputs_embeds.shape[:3], UNK_ID)
        mask = ids != PAD_ID if attention_mask is None else attention_mask.cpu().numpy()
        if mask.shape != ids.shape:
            raise ValueError(f"attention_mask has shape {mask.shape}, but {name} has {ids.shape}.")
        return cls(mask, *Ragged.from_nested(ids, mask))

    def select_words(self, vectors: Tensor, unknown_vector: Tensor) -> Tensor:
        """Return the rows of the padded `vectors` that are words. A fully masked document has `unknown_vector`."""
        is_word = to_device(self.mask.reshape(-1)[self.word_indices] != 0, vectors)
        rows = vectors.flatten(0, -2).index_select(0, to_device(self.word_indices, vectors))
        return torch.where(is_word[:, None], rows, unknown_vector)

    def pad_words(self, values: Any) -> Tensor:
        return _scatter_rows(values, self.word_indices, self.mask.shape)

    def pad_sentences(self, values: Any) -> Tensor:
        return _scatter_rows(values, self.sentence_indices, self.mask.shape[:2])


def _read_ids(input_ids: Any) -> np.ndarray:
    if (
        not isinstance(input_ids, Tensor)
        or input_ids.ndim != 3
        or input_ids.is_floating_point()
        or 0 in input_ids.shape
    ):
        raise ValueError(
            "input_ids must be an integer tensor of [documents, sentences, words], as from "
            'tokenizer(texts, padding=True, return_tensors="pt").'
        )
    return input_ids.cpu().numpy()


def _scatter_rows(values: Tensor, flat_indices: np.ndarray, shape: tuple[int, ...]) -> Tensor:
    padded = values.new_zeros(math.prod(shape), *values.shape[1:])
    return padded.index_copy_(0, to_device(flat_indices, values), values).unflatten(0, shape)
