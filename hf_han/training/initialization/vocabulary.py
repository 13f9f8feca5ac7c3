"""The tokenizer of a run."""

import logging
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from hf_han.core.errors import format_option
from hf_han.core.ragged import UNK_ID
from hf_han.data import Corpus
from hf_han.model.tokenization_han import HANTokenizer
from hf_han.tokenization.rules import SPECIAL_TOKENS, build_backend
from hf_han.tokenization.subword_vocabulary import build_vocabulary
from hf_han.tokenization.vocabulary import append_tokens, list_tokens
from hf_han.training.corpus import TokenizedCorpus
from hf_han.training.initialization.static_model import StaticModel
from hf_han.training.options import Options

logger = logging.getLogger(__name__)

# 80,000 embeddings of the largest default size take 26 MB in float16. A corpus of over 32 MB gets more.
_MIN_SIZE_LIMIT, _BYTES_PER_TOKEN = 80_000, 400
_MIN_ADDED_TOKENS, _MAX_ALIASES = 20_000, 15_000


def collect_vocabulary_texts(corpus: Corpus) -> pa.ChunkedArray:
    """Return the texts that the model trains on. Those include the held-out rows, because of the refit stage."""
    held_out_texts = corpus.validation.texts if corpus.validation and corpus.held_out else None
    columns = [corpus.train.texts, held_out_texts, corpus.unlabelled]
    return pa.chunked_array([chunk for column in columns if column for chunk in column.chunks])


@dataclass(frozen=True)
class RunVocabulary:
    tokenizer: HANTokenizer
    canonical_ids: np.ndarray  # A typo alias is read as its word during training, and gets a copy of its embedding.
    is_shared: np.ndarray | None = None  # As in `Vocabulary`. None means all.

    @classmethod
    def without_aliases(cls, tokenizer: HANTokenizer) -> "RunVocabulary":
        return cls(tokenizer, np.arange(len(tokenizer)))


def build_run_vocabulary(
    corpus: Corpus,
    options: Options,
    base: HANTokenizer | None,
    static_model: StaticModel | None,
    has_new_classifier: bool,
) -> RunVocabulary:
    """Return a vocabulary for `corpus`, with the pieces of `static_model`. The tokens of `base` keep their ids.

    With a new classifier, no score of `base` is to be kept, so its tokens get the current rules.
    """
    # The rows on which a threshold is chosen must have as many unknown words as new texts.
    texts = collect_vocabulary_texts(replace(corpus, validation=None) if options.target_precision else corpus)
    is_new = base is None
    if base is None or has_new_classifier:
        tokens = [*SPECIAL_TOKENS] if base is None else list_tokens(base.backend_tokenizer)
        backend = append_tokens(build_backend(tokens), [], splits_words=options.subwords)
        base = HANTokenizer(tokenizer_object=backend) if base is None else base.with_backend(backend)
    max_size = options.max_vocabulary
    if base.get_encoder().splits_words:  # Pieces and aliases would fill any limit.
        max_size = min(
            max_size,
            max(_MIN_SIZE_LIMIT * has_new_classifier, len(base) + _MIN_ADDED_TOKENS, texts.nbytes // _BYTES_PER_TOKEN),
        )
    pieces = static_model.piece_indices if static_model else {}
    vocabulary = build_vocabulary(base.get_encoder(), texts, options.min_count, max_size, pieces, _MAX_ALIASES)
    if is_new and not vocabulary.word_count:
        raise ValueError(
            f"No word occurs in two different texts and at least {options.min_count} times, so there is nothing to "
            f"learn from. Near-duplicates count as one text. Check {format_option('text_column')}, or add documents."
        )
    return RunVocabulary(base.with_backend(vocabulary.backend), vocabulary.canonical_ids, vocabulary.is_shared)


def tokenize_corpus(vocabulary: RunVocabulary, corpus: Corpus) -> TokenizedCorpus:
    tokenized = TokenizedCorpus.from_corpus(vocabulary.tokenizer, corpus, vocabulary.canonical_ids)
    ids = tokenized.train.documents.ids
    if not (ids != UNK_ID).any():
        raise ValueError(f"The model knows none of the training words. Check {format_option('text_column')}.")
    logger.info(f"Vocabulary: {len(vocabulary.tokenizer):,} tokens; {len(ids):,} tokens of training text")
    return replace(tokenized, is_shared=vocabulary.is_shared)
