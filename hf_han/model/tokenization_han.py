"""The transformers tokenizer: text to sentences of token ids, by the rules of `tokenization/rules.py`."""

import sys
import weakref
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch
from tokenizers import AddedToken, Tokenizer
from transformers import BatchEncoding, PreTrainedTokenizerFast
from transformers.utils import PaddingStrategy, to_py_obj

from hf_han.core.ragged import PAD_ID, Ragged
from hf_han.core.texts import Texts
from hf_han.model.nested_layout import from_nested_lists, join_and_truncate, to_nested_lists, to_padded_arrays
from hf_han.model.remote_code import flatten_remote_code
from hf_han.tokenization.encoder import DEFAULT_MAX_SENTENCE_LENGTH, TextEncoder, validate_max_sentence_length
from hf_han.tokenization.formats import serialize_rules
from hf_han.tokenization.rules import MARKER, MARKER_ID, PAD, SPECIAL_TOKENS, UNK, build_backend
from hf_han.tokenization.subword_vocabulary import build_vocabulary

_PER_WORD_FIELDS = ("input_ids", "attention_mask", "offset_mapping", "token_type_ids", "special_tokens_mask")
_UNSUPPORTED_ARGUMENTS = (
    "text_target",
    "text_pair_target",
    "is_split_into_words",
    "return_overflowing_tokens",
    "stride",
)

# Kept outside the tokenizers, so that their copies and pickles carry no cache.
_encoders: weakref.WeakKeyDictionary[Any, tuple[tuple, TextEncoder]] = weakref.WeakKeyDictionary()


class HANTokenizer(PreTrainedTokenizerFast):
    """Segments text into sentences and tokens. Sentences longer than `max_sentence_length` tokens are split."""

    model_input_names: ClassVar = ["input_ids", "attention_mask"]

    def __init__(self, max_sentence_length: int = DEFAULT_MAX_SENTENCE_LENGTH, **kwargs: Any) -> None:
        validate_max_sentence_length(max_sentence_length)
        # With special tokens split, a literal "<pad>" in a text is not padding.
        defaults = {"pad_token": PAD, "unk_token": UNK, "sep_token": MARKER, "split_special_tokens": True}
        super().__init__(max_sentence_length=max_sentence_length, **defaults | kwargs)
        self.max_sentence_length = max_sentence_length

    @classmethod
    def convert_to_native_format(cls, trust_remote_code: bool = False, **kwargs: Any) -> dict[str, Any]:
        return kwargs  # Load `tokenizer.json` as is. The base method would rebuild it as a BPE without the rules.

    @classmethod
    def from_corpus(cls, texts: Texts, min_count: int = 2, max_size: int = 200_000) -> Self:
        """Return a tokenizer for the most frequent words of `texts`, selected as in `extended`."""
        return cls(tokenizer_object=build_backend([*SPECIAL_TOKENS])).extended(texts, min_count, max_size)

    def extended(self, texts: Texts, min_count: int = 2, max_size: int = 200_000) -> Self:
        """Return a new tokenizer with the words of `texts` appended by descending count, up to `max_size` ids.

        Pieces for the other words follow, except in format 1. The vocabulary is published with the model, so each
        token needs independent sources in `texts`.
        """
        return self.with_backend(build_vocabulary(self.get_encoder(), texts, min_count, max_size).backend)

    def with_backend(self, backend: Tokenizer) -> Self:
        """Return a new tokenizer with these settings, and the rules and vocabulary of `backend`."""
        return type(self)(self.max_sentence_length, tokenizer_object=backend, model_max_length=self.model_max_length)

    def train_new_from_iterator(
        self, text_iterator: Iterable[Any], vocab_size: int, length: int | None = None, **kwargs: Any
    ) -> Self:
        """`from_corpus` with these settings, for texts or batches of texts."""
        if unsupported := [name for name, value in kwargs.items() if value and name != "show_progress"]:
            raise ValueError(f"train_new_from_iterator does not support {unsupported[0]}. Add tokens afterwards.")
        texts = [text for item in text_iterator for text in ([item] if isinstance(item, str) else item)]
        return self.with_backend(build_backend([*SPECIAL_TOKENS])).extended(texts, max_size=vocab_size)

    def _add_tokens(self, new_tokens: list[Any], special_tokens: bool = False) -> int:
        # The backend would split an added special token as it splits "<pad>", so it gets an ordinary token.
        def convert_token(token: Any) -> AddedToken:
            token = AddedToken(token, normalized=not special_tokens) if isinstance(token, str) else token
            options = {name: getattr(token, name) for name in ("single_word", "lstrip", "rstrip", "normalized")}
            return AddedToken(token.content, special=token.content in SPECIAL_TOKENS, **options)

        return super()._add_tokens([*map(convert_token, new_tokens)])

    def get_encoder(self) -> TextEncoder:
        """Return an encoder for the current rules and vocabulary. It is reused until they change."""
        backend = self._tokenizer
        sizes = backend.get_vocab_size(with_added_tokens=False), len(backend.get_added_tokens_decoder())
        state = backend, serialize_rules(backend), sizes, self.max_sentence_length, self.split_special_tokens
        cached_state, encoder = _encoders.get(self, (None, None))
        if encoder is None or cached_state != state or backend.encode_special_tokens != self.split_special_tokens:
            encoder = TextEncoder(backend, self.max_sentence_length, self.split_special_tokens)
            _encoders[self] = state, encoder
        return encoder

    def encode_ragged(self, texts: Texts, spans: bool = False) -> Ragged:
        """Return one batch without padding or markers. An empty text is one `<unk>`, with span (0, 0)."""
        return self.get_encoder().encode_texts(texts, spans)

    def _save_pretrained(self, save_directory: str, *args: Any, **kwargs: Any) -> tuple[str, ...]:
        # `save_pretrained` calls this after it has copied this file, and before it uploads.
        flatten_remote_code(Path(save_directory))
        return super()._save_pretrained(save_directory, *args, **kwargs)

    def __call__(
        self,
        text: str | Texts,
        text_pair: str | Texts | None = None,
        *,
        padding: bool | str = False,
        truncation: bool | str | None = None,
        max_length: int | None = None,
        pad_to_multiple_of: int | None = None,
        return_tensors: str | None = None,
        return_attention_mask: bool | None = None,
        return_offsets_mapping: bool = False,
        return_length: bool = False,
        return_token_type_ids: bool | None = None,
        return_special_tokens_mask: bool = False,
        padding_side: str | None = None,
        **kwargs: Any,
    ) -> BatchEncoding:
        """Return `input_ids` and `attention_mask` as [documents, sentences, words]. `max_length` is in tokens."""
        if unsupported := [name for name in _UNSUPPORTED_ARGUMENTS if kwargs.get(name)]:
            raise ValueError(f"HANTokenizer does not support {unsupported[0]}. Pass whole documents as strings.")
        if kwargs.get("split_special_tokens") not in (None, self.split_special_tokens):
            raise ValueError("HANTokenizer takes split_special_tokens only as an attribute, not for one call.")
        # SHAP's text masker assumes flat tokens, and offers no hook for another layout.
        if isinstance(text, str) and sys._getframe(1).f_globals.get("__name__", "").startswith("shap."):
            return self._encode_flat(text)
        is_single, paired = isinstance(text, str), text_pair is not None
        texts = [text] if is_single else text
        if text_pair is not None:
            pairs = [text_pair] if isinstance(text_pair, str) else text_pair
            if len(pairs) != len(texts):
                raise ValueError(f"text has {len(texts)} items, but text_pair has {len(pairs)}.")
            texts = [part for pair in zip(texts, pairs, strict=True) for part in pair]
        batch = self.encode_ragged(texts, spans=return_offsets_mapping or paired)

        strategy, truncation_strategy, max_length, _ = self._get_padding_truncation_strategies(
            padding, truncation, max_length
        )
        truncation_length = None if truncation_strategy.value == "do_not_truncate" else max_length
        token_types = None
        if len(batch) and (paired or truncation_length is not None):
            batch, token_types = join_and_truncate(
                batch, paired, truncation_strategy.value, truncation_length, self.truncation_side
            )

        columns = {"input_ids": batch.ids}
        if return_attention_mask is not False:
            columns["attention_mask"] = np.ones_like(batch.ids)
        if return_token_type_ids:
            columns["token_type_ids"] = np.zeros_like(batch.ids) if token_types is None else token_types
        if return_special_tokens_mask:  # No special token is added to a text.
            columns["special_tokens_mask"] = np.zeros_like(batch.ids)
        if return_offsets_mapping and batch.spans is not None:
            columns["offset_mapping"] = batch.spans
        # transformers' pipeline stacks single texts, and pads only their second axis.
        min_words = self.max_sentence_length if is_single and return_tensors else 0
        data = self._format_columns(
            columns, batch, strategy, max_length, pad_to_multiple_of, padding_side, return_tensors, min_words
        )
        if return_length:
            data["length"] = batch.words_per_document.tolist()
        if is_single and not return_tensors:
            data = {name: values[0] for name, values in data.items()}
        return BatchEncoding(data, tensor_type=return_tensors)

    def _encode_flat(self, text: str) -> BatchEncoding:
        """Return the ids and offsets of all sentences in one list each. An empty text has none."""
        batch = self.encode_ragged([text], spans=True)
        spans: Any = batch.spans
        is_token = spans[:, 1] > 0
        return BatchEncoding({"input_ids": batch.ids[is_token].tolist(), "offset_mapping": spans[is_token].tolist()})

    def _format_columns(
        self,
        columns: dict[str, np.ndarray],
        layout: Ragged,
        strategy: PaddingStrategy,
        max_length: int | None,
        pad_to_multiple_of: int | None,
        padding_side: str | None,
        tensor_type: str | None,
        min_words: int = 0,
    ) -> dict[str, Any]:
        if strategy == PaddingStrategy.DO_NOT_PAD and not tensor_type:
            return to_nested_lists(columns, layout)
        max_sentences, max_words = (
            layout.document_lengths.max(initial=0),
            layout.sentence_lengths.max(initial=min_words),
        )
        if strategy == PaddingStrategy.MAX_LENGTH and max_length:  # The smallest shape that fits every document.
            max_sentences, max_words = (
                max(max_sentences, max_length),
                max(max_words, min(max_length, self.max_sentence_length)),
            )
        max_sentences, max_words = (
            int(size + -size % (pad_to_multiple_of or 1)) for size in (max_sentences, max_words)
        )
        arrays = to_padded_arrays(columns, layout, max_sentences, max_words, padding_side or self.padding_side)
        convert: Any = {None: np.ndarray.tolist, "pt": torch.from_numpy}.get(tensor_type, np.asarray)
        return {name: convert(array) for name, array in arrays.items()}

    def pad(
        self,
        encoded_inputs: Any,
        padding: bool | str = True,
        max_length: int | None = None,
        pad_to_multiple_of: int | None = None,
        return_attention_mask: bool | None = None,
        return_tensors: str | None = None,
        padding_side: str | None = None,
        **_: Any,
    ) -> BatchEncoding:
        """Pad encoded documents, given as a list of dicts or a dict of lists, to one shape."""
        if not isinstance(encoded_inputs, Mapping):
            encoded_inputs = {name: [row[name] for row in encoded_inputs] for name in next(iter(encoded_inputs), ())}
        if "input_ids" not in encoded_inputs:
            raise ValueError(f"Padding needs input_ids, but got {list(encoded_inputs)}. Tokenize the texts first.")
        if return_tensors is None and any(
            isinstance(document, torch.Tensor) for document in encoded_inputs["input_ids"]
        ):
            return_tensors = "pt"
        columns, layout = from_nested_lists(
            {name: encoded_inputs[name] for name in _PER_WORD_FIELDS if name in encoded_inputs}
        )
        if return_attention_mask is not False:
            columns.setdefault("attention_mask", layout.ids != PAD_ID)
        strategy, _, max_length, _ = self._get_padding_truncation_strategies(padding, False, max_length, verbose=False)
        data = self._format_columns(
            columns, layout, strategy, max_length, pad_to_multiple_of, padding_side, return_tensors
        )
        other_fields = {name: to_py_obj(values) for name, values in encoded_inputs.items() if name not in data}
        return BatchEncoding(data | other_fields, tensor_type=return_tensors)

    def decode(self, token_ids: Any, skip_special_tokens: bool = False, **kwargs: Any) -> str | list[str]:
        """Decode a sentence or a document to a string, or a batch to a list. Markers replace sentence padding."""
        ids = to_py_obj(token_ids)
        if isinstance(ids, list) and ids and isinstance(ids[0], list):
            if ids[0] and isinstance(ids[0][0], list):
                return self.batch_decode(ids, skip_special_tokens, **kwargs)
            sentences = ([word for word in row if word != PAD_ID] for row in ids)
            ids = [word for sentence in sentences if sentence for word in (MARKER_ID, *sentence)][1:]
        if skip_special_tokens:  # The backend does not know that the added ones are special.
            special_ids = set(self.all_special_ids)
            ids = [word for word in (ids if isinstance(ids, list) else [ids]) if word not in special_ids]
        return self._decode(ids, skip_special_tokens, **kwargs)

    def batch_decode(self, sequences: Any, skip_special_tokens: bool = False, **kwargs: Any) -> list:
        return [self.decode(ids, skip_special_tokens, **kwargs) for ids in sequences]


HANTokenizer.register_for_auto_class()
