"""Resume checkpoints of format version 1, which store no `RunPlan`.

Their directory is named by a CRC of the resolved options and the word ids. This module rebuilds the plan by the rules
of that version, so its copies of the defaults must never change.
"""

import math
import zlib
from dataclasses import replace

import numpy as np

from hf_han.core.ragged import segment_sum
from hf_han.data import Corpus, assign_splits, select_rows
from hf_han.data.text_store import filter_texts
from hf_han.model.tokenization_han import HANTokenizer
from hf_han.tokenization.rules import SPECIAL_TOKENS
from hf_han.tokenization.rules_v1 import build_v1_backend
from hf_han.tokenization.vocabulary import append_tokens, select_words
from hf_han.training.corpus import TokenizedCorpus, TokenizedSplit
from hf_han.training.folds import assign_folds
from hf_han.training.initialization.vocabulary import RunVocabulary, collect_vocabulary_texts
from hf_han.training.inputs import TrainingInputs
from hf_han.training.options import Options
from hf_han.training.plan import RunPlan

_DEFAULTS = {
    **dict.fromkeys(["from_model", "task", "class_weights", "label_names", "embedding_size", "word_hidden_size"]),
    **dict.fromkeys(["word_attention_size", "sentence_hidden_size", "sentence_attention_size"]),
    **dict.fromkeys(["epochs", "batch_size", "max_words", "distillation_steps"]),
    "recipe": "default", "seed": 0, "vectors": "svd", "freeze_vectors": False, "validation_fraction": 0.1,
    "min_count": 2, "max_vocabulary": 200_000, "word_num_layers": 1, "sentence_num_layers": 1,
    "pooling": "attention", "backend": "auto", "similar_lengths": False, "half_precision": False,
    "learning_rate": 4e-3, "embedding_rate": 1.0, "adversarial": 2.0, "word_dropout": 0.1,
    "embedding_dropout": 0.2, "layer_dropout": 0.1, "sentence_dropout": 0.0, "document_dropout": 0.0,
    "evidence": True, "refit": True, "teachers": 1, "self_training_rounds": 1, "self_training_epochs": 3,
}  # fmt: skip


def rebuild_v1_plan(inputs: TrainingInputs, user_options: Options, world_size: int) -> tuple[str, RunPlan]:
    """Return the name of the checkpoint directory that version 1 used for this run, and the run's plan."""
    defaults = {
        name: value
        for name, value in _DEFAULTS.items()
        if name not in user_options.explicit_values and getattr(inputs.options, name) == getattr(Options, name)
    }
    options, raw = replace(inputs.options, **defaults), inputs.raw  # type: ignore[arg-type]
    assignment = assign_splits(raw, options.validation_fraction, options.seed, format_version=1)
    held_out, is_kept = assignment.held_out, assignment.unlabelled_kept
    train, validation = select_rows(raw.train, ~held_out), raw.validation
    if held_out.any():
        validation = select_rows(raw.train, held_out)
    elif validation is None:  # Version 1 validated on a sample of the training rows.
        validation = select_rows(train, np.random.default_rng(options.seed).permutation(len(train)) < 10_000)
    unlabelled = filter_texts(raw.unlabelled, is_kept) if is_kept.any() else None
    source_corpus = Corpus(raw.label_set, train, validation, None, unlabelled, bool(held_out.any()), None)

    base = inputs.pretrained_tokenizer or HANTokenizer(tokenizer_object=build_v1_backend([*SPECIAL_TOKENS]))
    words = select_words(base.get_encoder(), collect_vocabulary_texts(source_corpus), options.min_count, clusters=None)
    tokenizer = base.with_backend(
        append_tokens(base.backend_tokenizer, words, options.max_vocabulary, splits_words=False)
    )
    corpus = TokenizedCorpus.from_corpus(tokenizer, source_corpus)
    options, column_count = _resolve_options(options, inputs, corpus)
    groups = None if raw.user_groups is None else raw.user_groups[~held_out]
    folds = _assign_folds(corpus.train, groups, options.seed) if column_count else None
    fingerprint = _compute_fingerprint(replace(options, training_args=user_options.training_args), corpus, world_size)
    return fingerprint, RunPlan(
        assignment, RunVocabulary.without_aliases(tokenizer), options, column_count, folds=folds, format_version=1
    )


def _resolve_options(options: Options, inputs: TrainingInputs, corpus: TokenizedCorpus) -> tuple[Options, int]:
    vocabulary, output_count = corpus.tokenizer.get_vocab(), len(inputs.raw.label_set.classes) or 1
    file_vectors = inputs.read_file_vectors(vocabulary)
    vector_size = None if file_vectors is None else file_vectors.shape[1]
    is_character_level, row_count = np.median([*map(len, vocabulary)]) == 1, len(corpus.train)
    uses_linear_models = not options.from_model and output_count <= 2_000

    sentence_size = options.sentence_hidden_size or options.word_hidden_size or (32 if output_count <= 24 else 64)
    word_size = options.word_hidden_size or (32 if output_count <= 24 and not is_character_level else 64)
    column_count = min(output_count, 2 * (3 * min(word_size, sentence_size) // 4))
    column_count *= options.evidence and uses_linear_models
    if size := options.embedding_size:
        column_count = min(column_count, size - (vector_size or math.ceil(size / 2)))

    batch_size = options.batch_size or (32 if row_count < 100_000 else 64)
    epochs = int(np.clip(round(5 * (20_000 / row_count) ** 0.25), 2, 10))
    steps = max(min(2000, 30 * row_count**0.5), min(4000, 0.8 * row_count) if is_character_level else 0)
    return options.fill_defaults(
        embedding_size=(vector_size or 64) + column_count,
        word_hidden_size=word_size,
        sentence_hidden_size=sentence_size,
        word_attention_size=word_size,
        sentence_attention_size=2 * sentence_size,
        batch_size=batch_size,
        epochs=epochs if column_count else int(np.clip(math.ceil(200 * batch_size / row_count), epochs, 30)),
        max_words=int(np.clip(np.quantile(corpus.train.documents.word_counts, 0.95), 512, 8192)),
        distillation_steps=round(steps) if uses_linear_models else 0,
    ), column_count


def _assign_folds(train: TokenizedSplit, groups: np.ndarray | None, seed: int) -> np.ndarray:
    rng = np.random.default_rng(seed)
    rng.permutation(len(train))  # The generator had already drawn the linear models' sample.
    if groups is None:
        hashes = rng.integers(2**40, size=int(train.documents.ids.max()) + 1)
        groups = train.documents.map_batches(lambda batch: segment_sum(hashes[batch.ids], batch.words_per_document))
    return assign_folds(train.targets, groups if len(np.unique(groups)) >= 20 else np.arange(len(train)), rng)


def _compute_fingerprint(options: Options, corpus: TokenizedCorpus, world_size: int) -> str:
    values = {name: getattr(options, name) for name, default in _DEFAULTS.items() if getattr(options, name) != default}
    values = {**options.training_args, **values}
    items = sorted(item for item in values.items() if not item[0].startswith(("save", "logging", "disable")))
    checksum = zlib.crc32(repr((items, world_size)).encode())
    for split in filter(None, (corpus.train, corpus.validation)):
        checksum = zlib.crc32(np.ascontiguousarray(split.targets).data, zlib.crc32(split.documents.ids.data, checksum))
    return f"{zlib.crc32(corpus.unlabelled.ids.data, checksum) if corpus.unlabelled else checksum:08x}"
