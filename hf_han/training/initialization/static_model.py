"""Read a static embedding model in model2vec's format, and embed the tokens of our vocabulary with it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file
from scipy.sparse import csr_array

from hf_han.core.ragged import compute_offsets
from hf_han.inference.model_files import TOKENIZER_FILE, WEIGHTS_FILE, report_invalid_file
from hf_han.tokenization.rules import CONTINUATION_PREFIX, SPECIAL_TOKENS
from hf_han.tokenization.static_pieces import index_static_pieces

STATIC_MODEL_FILES = WEIGHTS_FILE, TOKENIZER_FILE
_WORD_START_MARKS = ("▁", "Ġ")  # Of SentencePiece and of byte-level BPE.
_MAX_PIECE_LENGTH = 24


@dataclass(frozen=True)
class StaticSource:
    """Where a static model came from. The model card credits it, and a resumed run loads it again."""

    name: str  # A Hub id, or a directory.
    revision: str | None = None  # None for a directory.


@dataclass(frozen=True)
class StaticModel:
    source: StaticSource
    piece_indices: dict[str, int]  # By normalized spelling in WordPiece notation, most frequent first.
    piece_rows: np.ndarray  # Into `embeddings`, by piece index. A quantized vocabulary shares rows.
    piece_weights: np.ndarray
    embeddings: np.ndarray

    @classmethod
    def from_directory(cls, directory: Path, source: StaticSource) -> "StaticModel":
        if missing_files := [name for name in STATIC_MODEL_FILES if not (directory / name).is_file()]:
            raise ValueError(f"{source.name} is not a model2vec model: it has no {' or '.join(missing_files)}.")
        with report_invalid_file(directory / TOKENIZER_FILE):
            pieces, ids = _list_pieces(json.loads((directory / TOKENIZER_FILE).read_bytes())["model"])
        with report_invalid_file(directory / WEIGHTS_FILE):
            tensors = load_file(directory / WEIGHTS_FILE)
        if "embeddings" not in tensors or len(tensors.get("mapping", tensors["embeddings"])) <= ids.max():
            raise ValueError(f"{source.name} is not a model2vec model: {WEIGHTS_FILE} has no embedding per token.")
        rows = tensors["mapping"][ids] if "mapping" in tensors else ids
        weights = tensors["weights"][ids] if "weights" in tensors else np.ones(len(ids))
        return cls(source, index_static_pieces(pieces), rows, weights.astype(np.float32), tensors["embeddings"])

    def embed_tokens(self, tokens: Sequence[str]) -> np.ndarray:
        """Return the sum of each token's pieces, [tokens, dimensions]. Special tokens get zeros."""
        token_pieces = [[] if token in SPECIAL_TOKENS else self._split_token(token) for token in tokens]
        indices = np.array([index for pieces in token_pieces for index in pieces], np.int64)
        rows, columns = np.unique(self.piece_rows[indices], return_inverse=True)
        entries = self.piece_weights[indices], columns, compute_offsets(np.array([*map(len, token_pieces)]))
        return csr_array(entries, shape=(len(tokens), len(rows))) @ self.embeddings[rows].astype(np.float32)

    def _split_token(self, token: str) -> list[int]:
        """Match the longest pieces greedily. Building the model's own tokenizer would take longer than training."""
        if (index := self.piece_indices.get(token)) is not None:
            return [index]
        text, indices, start = token.removeprefix(CONTINUATION_PREFIX), [], 0
        prefix = "" if text == token else CONTINUATION_PREFIX
        while start < len(text):
            for end in range(min(len(text), start + _MAX_PIECE_LENGTH), start, -1):
                if (index := self.piece_indices.get(prefix + text[start:end])) is not None:
                    break
            else:  # An apostrophe, for example, exists only as a word of its own.
                index = self.piece_indices.get(text[start])
            indices += [] if index is None else [index]
            start, prefix = end, CONTINUATION_PREFIX
        return indices


def _list_pieces(model: dict) -> tuple[list[str], np.ndarray]:
    """Return the pieces of a `tokenizers` model in WordPiece notation, most frequent first, and their ids."""
    vocabulary = model["vocab"]
    if isinstance(vocabulary, dict):
        pieces = sorted(vocabulary, key=vocabulary.__getitem__)
        ids = np.array([vocabulary[piece] for piece in pieces])
    else:  # Unigram lists (piece, log probability).
        ids = np.argsort([-score for _, score in vocabulary], kind="stable")
        pieces = [vocabulary[piece_id][0] for piece_id in ids.tolist()]
    if model["type"] in ("Unigram", "BPE"):
        pieces = [piece[1:] if piece.startswith(_WORD_START_MARKS) else CONTINUATION_PREFIX + piece for piece in pieces]
    return pieces, ids
