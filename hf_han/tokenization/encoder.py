"""Encode texts as `Ragged` batches, on the fastest implementation that reproduces `tokenizer.json`."""

import functools
import threading
from typing import Any

import numpy as np
from tokenizers import Tokenizer, models

from hf_han.core.parallel import parallel_map
from hf_han.core.ragged import UNK_ID, Ragged
from hf_han.core.texts import Texts, read_chunk, split_into_chunks
from hf_han.tokenization.encoder_tokenizers import TokenizersEncoder, splits_words
from hf_han.tokenization.engine import IS_VERSION_1
from hf_han.tokenization.formats import TokenizerFormat, find_format
from hf_han.tokenization.rules import CONTINUATION_PREFIX, MAX_WORD_LENGTH, SPECIAL_TOKENS

DEFAULT_MAX_SENTENCE_LENGTH = 100
MAX_SENTENCES = 2**21  # In one document. The model allocates about 2 kB for each.
CHARACTERS_PER_CHUNK = 500_000
# Over all calls. `tokenizers` and NumPy process fewer characters in less time than the kernels take to load.
_MIN_CHARACTERS_FOR_NUMBA = 60_000
_CHARACTERS_PER_CALL = 500  # Their fixed cost.
# The kinds of token. In a syllabic script, such as Hangul, even familiar text is mostly split.
WORD_START, UNKNOWN_WORD, ALPHABETIC_CONTINUATION, SYLLABIC_CONTINUATION = range(4)
_FIRST_SYLLABIC_CODE = 0x900  # Devanagari. Latin, Greek, Cyrillic, Hebrew and Arabic precede it.

_build_lock = threading.Lock()


def validate_max_sentence_length(value: Any) -> None:
    if not isinstance(value, int) or value < 1:
        raise ValueError(f"max_sentence_length must be an integer of at least 1; got {value!r}.")


def _has_standard_model(backend: Tokenizer) -> bool:
    if isinstance(model := backend.model, models.WordPiece):
        settings = model.continuing_subword_prefix, model.max_input_chars_per_word
        return settings == (CONTINUATION_PREFIX, MAX_WORD_LENGTH)
    return isinstance(model, models.WordLevel)


def _find_standard_format(backend: Tokenizer) -> TokenizerFormat | None:
    """Return the format of `backend`, or None if it has any setting that the kernels do not implement."""
    if IS_VERSION_1:
        return backend.tokenizer_format  # type: ignore[attr-defined]  # Of a `CompiledBackend`.
    is_standard = (
        _has_standard_model(backend)
        and [backend.token_to_id(token) for token in SPECIAL_TOKENS] == [*range(len(SPECIAL_TOKENS))]
        and backend.encode_special_tokens
        and all(token.special for token in backend.get_added_tokens_decoder().values())
    )
    return find_format(backend) if is_standard else None


def _build_fastest_implementation(backend: Tokenizer) -> TokenizersEncoder:
    if (tokenizer_format := _find_standard_format(backend)) is None:
        return TokenizersEncoder(backend)
    try:
        from hf_han.tokenization.encoder_numba import NumbaEncoder
    except ImportError:
        return TokenizersEncoder(backend)
    return NumbaEncoder(backend, tokenizer_format)


class TextEncoder:
    """Encodes with a `backend` that no longer changes. Sentences are split at `max_sentence_length` tokens."""

    def __init__(self, backend: Tokenizer, max_sentence_length: int, split_special_tokens: bool = True) -> None:
        validate_max_sentence_length(max_sentence_length)
        backend.encode_special_tokens = split_special_tokens  # Neither `tokenizer.json` nor a pickle holds it.
        self.backend, self.max_sentence_length = backend, max_sentence_length
        self.splits_words = splits_words(backend)
        self._character_count = 0
        self._implementation: TokenizersEncoder | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.backend, self.max_sentence_length, self.backend.encode_special_tokens)

    @property
    def is_warm(self) -> bool:
        """Whether the texts so far have justified loading the kernels."""
        return self._implementation is not None

    @functools.cached_property
    def token_kinds(self) -> np.ndarray:
        """The kind of each id, as uint8."""
        return self._classify_tokens(np.arange(self.backend.get_vocab_size()))

    @functools.cached_property
    def is_continuation(self) -> np.ndarray:
        """For each id, whether its token continues the word of the previous token."""
        return self.token_kinds >= ALPHABETIC_CONTINUATION

    def get_token_kinds(self, ids: np.ndarray) -> np.ndarray:
        """Return `token_kinds[ids]`. A first small input does not wait for that table."""
        return self.token_kinds[ids] if self.is_warm else self._classify_tokens(ids)

    def _classify_tokens(self, ids: np.ndarray) -> np.ndarray:
        kinds = np.where(ids == UNK_ID, UNKNOWN_WORD, WORD_START).astype(np.uint8)
        for index, token in enumerate(map(self.backend.id_to_token, ids.tolist()) if self.splits_words else ()):
            if token and token.startswith(CONTINUATION_PREFIX):
                is_syllabic = ord(token[-1]) >= _FIRST_SYLLABIC_CODE
                kinds[index] = SYLLABIC_CONTINUATION if is_syllabic else ALPHABETIC_CONTINUATION
        return kinds

    def load_kernels(self) -> None:
        self.select_implementation(_MIN_CHARACTERS_FOR_NUMBA)

    def select_implementation(self, character_count: int) -> TokenizersEncoder:
        """Return the implementation for `character_count` further characters."""
        if self._implementation is None:
            self._character_count += character_count + _CHARACTERS_PER_CALL
            if self._character_count < _MIN_CHARACTERS_FOR_NUMBA:
                return TokenizersEncoder(self.backend)
            with _build_lock:
                self._implementation = self._implementation or _build_fastest_implementation(self.backend)
        return self._implementation

    def encode_texts(self, texts: Texts, spans: bool = False) -> Ragged:
        """Return one batch without padding or markers. An empty text is one `<unk>`, with span (0, 0)."""
        chunks = split_into_chunks(texts, CHARACTERS_PER_CHUNK)
        batches = parallel_map(lambda chunk: self.encode_chunk(read_chunk(texts, chunk), spans), chunks)
        return Ragged.concatenate(batches or [Ragged.empty(spans)])

    def encode_chunk(self, texts: list[str], spans: bool = False) -> Ragged:
        """`encode_texts` for a result of `read_chunk`, on this thread."""
        batch = (self._implementation or self.select_implementation(sum(map(len, texts)))).encode(texts, spans)
        batch = batch.split_long_sentences(self.max_sentence_length)
        if len(batch.sentence_lengths) > MAX_SENTENCES and (count := batch.document_lengths.max()) > MAX_SENTENCES:
            raise ValueError(f"A text has {count:,} sentences; the limit is {MAX_SENTENCES:,}. Split it.")
        return batch
