"""The network in inference mode, on NumPy weights."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

import numpy as np

from hf_han.core.level_arrays import LevelArrays
from hf_han.core.model_spec import LEVELS, ModelSpec
from hf_han.core.ragged import Ragged

Head = Callable[[np.ndarray, bool], np.ndarray]  # From document vectors to logits or, if True, to their softmax.
# The same from one text. None means that the text needs the general path, such as to load a character.
# A list receives the counts of unknown words, words and tokens, and the sum of the tokens' surprisals.
TextScorer = Callable[[str, bool, list[float] | None], np.ndarray | None]


class Level(Protocol):
    """`LevelRunner` or `NumpyLevel`."""

    def forward(
        self, inputs: np.ndarray, index: np.ndarray | None, lengths: np.ndarray, keep_states: bool = False
    ) -> LevelArrays: ...

    def compute_pooled(self, inputs: np.ndarray, index: np.ndarray | None, lengths: np.ndarray) -> np.ndarray: ...

    def compute_input_gradient(self, inputs: np.ndarray, lengths: np.ndarray, d_pooled: np.ndarray) -> np.ndarray: ...


class Network(NamedTuple):
    embeddings: np.ndarray
    word_level: Level
    sentence_level: Level
    classifier_weight: np.ndarray
    head: Head

    @classmethod
    def from_weights(
        cls,
        spec: ModelSpec,
        weights: Mapping[str, np.ndarray],
        build_level: Callable[..., Level],
        build_head: Callable[..., Head],
    ) -> "Network":
        word_level, sentence_level = (
            build_level([[weights[name] for name in layer] for layer in spec.get_level_shapes(level)], spec.pooling)
            for level in LEVELS
        )
        classifier = weights["classifier.weight"], weights["classifier.bias"]
        return cls(weights["han.embeddings.weight"], word_level, sentence_level, classifier[0], build_head(*classifier))

    def encode_sentences(self, batch: Ragged, keep_states: bool = False) -> LevelArrays:
        batch.validate_ids(len(self.embeddings))
        return self.word_level.forward(self.embeddings, batch.ids, batch.sentence_lengths, keep_states)

    def encode_documents(self, sentence_vectors: np.ndarray, batch: Ragged) -> LevelArrays:
        return self.sentence_level.forward(sentence_vectors, None, batch.document_lengths)

    def apply_classifier(self, document_vectors: np.ndarray) -> np.ndarray:
        return self.head(document_vectors, False)

    def compute_document_vectors(self, batch: Ragged) -> np.ndarray:
        batch.validate_ids(len(self.embeddings))
        sentence_vectors = self.word_level.compute_pooled(self.embeddings, batch.ids, batch.sentence_lengths)
        return self.sentence_level.compute_pooled(sentence_vectors, None, batch.document_lengths)

    def compute_logits(self, batch: Ragged) -> np.ndarray:
        return self.head(self.compute_document_vectors(batch), False)
