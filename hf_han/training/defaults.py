"""The defaults that depend on the data."""

import math

import numpy as np

from hf_han.core.errors import format_option
from hf_han.training.corpus import TokenizedCorpus
from hf_han.training.initialization.passthrough import count_max_passthrough_units
from hf_han.training.options import Options
from hf_han.training.sampler import DISTILLATION_BATCH_SIZE
from hf_han.training.teachers.token_features import MAX_FEW_CLASSES

DEFAULT_VECTOR_SIZE = 64
_MAX_LINEAR_OUTPUTS = 2_000  # With more, there are no linear features and no distillation.
_MAX_EPOCHS_WITH_FEATURES, _MIN_STEPS_WITHOUT_FEATURES = 5, 200
_MIN_DISTILLED_DOCUMENTS, _MIN_DISTILLED_LONG_DOCUMENTS, _SHORT_DOCUMENT_TOKENS = 1_000, 5_000, 100
_WINDOW_PASS_RANGE, _WINDOW_STEPS = (2, 4), 2_000
_MAX_FLOAT32_BYTES, _SAMPLE_TOKENS = 20_000_000, 100_000


def resolve_defaults(
    options: Options,
    corpus: TokenizedCorpus,
    output_count: int,
    file_vectors: np.ndarray | None,
    has_new_classifier: bool,
) -> tuple[Options, int]:
    """Return `options` with nothing left open, and the number of embedding columns that hold linear features."""
    uses_linear_models, character_level = (
        has_new_classifier and output_count <= _MAX_LINEAR_OUTPUTS,
        _is_character_level(corpus),
    )
    file_vector_size = None if file_vectors is None else file_vectors.shape[1]
    options, column_count = resolve_model_sizes(
        options, output_count, file_vector_size, character_level, uses_linear_models
    )
    if corpus.windows:
        min_steps, max_steps = (count * len(corpus.windows) / DISTILLATION_BATCH_SIZE for count in _WINDOW_PASS_RANGE)
        step_count = math.ceil(np.clip(_WINDOW_STEPS, min_steps, max_steps))
        options = options.fill_defaults(distillation_steps=step_count)
    options = resolve_schedule(
        options, corpus.train.documents.word_counts, uses_linear_models, column_count > 0, character_level
    )
    assert options.embedding_size
    return options.fill_defaults(
        half_precision=4 * len(corpus.tokenizer) * options.embedding_size > _MAX_FLOAT32_BYTES
    ), column_count


def _is_character_level(corpus: TokenizedCorpus) -> bool:
    """Whether most words are single characters, as in Chinese. The GRU must then also learn to compose words."""
    ids = corpus.train.documents.ids
    tokens = corpus.tokenizer.convert_ids_to_tokens(np.unique(ids[:: -(-len(ids) // _SAMPLE_TOKENS)]).tolist())
    return bool(np.median([*map(len, tokens)]) == 1)


def resolve_model_sizes(
    options: Options, output_count: int, file_vector_size: int | None, character_level: bool, uses_linear_models: bool
) -> tuple[Options, int]:
    """Return `options` with all sizes set, and the number of embedding columns that hold linear features."""
    sentence_size = (
        options.sentence_hidden_size or options.word_hidden_size or (32 if output_count <= MAX_FEW_CLASSES else 64)
    )
    word_size = options.word_hidden_size or (32 if output_count <= MAX_FEW_CLASSES and not character_level else 64)
    feature_column_count = min(output_count, count_max_passthrough_units(word_size, sentence_size))
    if not (options.evidence and uses_linear_models):
        feature_column_count = 0
    if size := options.embedding_size:
        if (size := size - options.word2vec_size) < 1:
            raise ValueError(f"{format_option('word2vec_size')} must be below {format_option('embedding_size')}.")
        if size < (file_vector_size or 0):
            raise ValueError(
                f"{format_option('embedding_size')} leaves {size}, but the file of {format_option('vectors')} has "
                f"{file_vector_size} columns."
            )
        feature_column_count = min(feature_column_count, size - (file_vector_size or math.ceil(size / 2)))
    options = options.fill_defaults(
        embedding_size=(file_vector_size or DEFAULT_VECTOR_SIZE) + options.word2vec_size + feature_column_count,
        word_hidden_size=word_size,
        sentence_hidden_size=sentence_size,
        word_attention_size=word_size,
        sentence_attention_size=2 * sentence_size,
    )
    return options, feature_column_count


def resolve_schedule(
    options: Options, word_counts: np.ndarray, uses_distillation: bool, has_features: bool, character_level: bool
) -> Options:
    """Return `options` with the schedule set. More documents get fewer epochs and larger batches."""
    document_count = len(word_counts)
    batch_size = options.batch_size or (32 if document_count < 100_000 else 64)
    epochs = int(np.clip(round(5 * (20_000 / document_count) ** 0.25), 2, 10))
    if has_features:
        epochs = min(epochs, _MAX_EPOCHS_WITH_FEATURES)
    else:
        epochs = int(np.clip(math.ceil(_MIN_STEPS_WITHOUT_FEATURES * batch_size / document_count), epochs, 30))
    distillation_steps = min(2000, 0.25 * document_count) * (2 if character_level else 1)
    # The teacher has memorised a small corpus, and its short windows are unlike long documents.
    is_short = np.median(word_counts) <= _SHORT_DOCUMENT_TOKENS
    if has_features and document_count < (_MIN_DISTILLED_DOCUMENTS if is_short else _MIN_DISTILLED_LONG_DOCUMENTS):
        distillation_steps = 0
    return options.fill_defaults(
        batch_size=batch_size,
        epochs=epochs,
        max_words=int(np.clip(np.quantile(word_counts, 0.95), 512, 8192)),
        distillation_steps=round(distillation_steps) if uses_distillation else 0,
    )
