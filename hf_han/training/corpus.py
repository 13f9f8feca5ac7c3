"""The data of a run: its sources, and its splits with their word ids beside their texts and row numbers."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pyarrow as pa

from hf_han.core.labels import LabelSet
from hf_han.data import Corpus, RawCorpus, ReadOptions, Source, Split, read_corpus
from hf_han.model.tokenization_han import HANTokenizer
from hf_han.training.dataset import TokenizedDataset
from hf_han.training.options import Options

_NO_TEXTS = pa.chunked_array([], pa.large_string())


@dataclass(frozen=True)
class Sources:
    train: Source | None  # None if a teacher labels `unlabelled`.
    validation: Source | None = None
    test: Source | None = None
    unlabelled: Source | None = None
    read_options: ReadOptions = ReadOptions()


def read_sources(sources: Sources, options: Options, known: LabelSet | None = None) -> RawCorpus:
    """Read every row. The classes of `known` keep their indices."""
    assert sources.train is not None
    splits = sources.train, sources.validation, sources.test, sources.unlabelled
    return read_corpus(*splits, options=sources.read_options, task=options.task, known=known)


@dataclass(frozen=True)
class TokenizedSplit:
    """Row i of `documents` is row i of `split`."""

    split: Split
    documents: TokenizedDataset
    saved_documents: TokenizedDataset | None = field(default=None, kw_only=True)  # As the model of `--from` reads them.

    @classmethod
    def from_split(cls, tokenizer: HANTokenizer, split: Split, id_map: np.ndarray | None) -> "TokenizedSplit":
        return cls(split, TokenizedDataset.from_texts(tokenizer, split.texts, id_map))

    def __len__(self) -> int:
        return len(self.documents)

    @property
    def targets(self) -> np.ndarray:
        return self.split.targets

    @property
    def row_weights(self) -> np.ndarray:
        return np.ones(len(self), np.float32) if self.split.weights is None else self.split.weights

    def drop_texts(self) -> Self:
        return replace(self, split=replace(self.split, texts=_NO_TEXTS))


@dataclass(frozen=True)
class Windows(TokenizedSplit):
    """Parts of the training texts, with a teacher's scores."""

    source_rows: np.ndarray


@dataclass(frozen=True)
class TokenizedCorpus:
    tokenizer: HANTokenizer
    train: TokenizedSplit
    validation: TokenizedSplit | None
    test: TokenizedSplit | None
    unlabelled: TokenizedDataset | None
    unlabelled_texts: pa.ChunkedArray | None
    held_out: bool  # Whether `validation` was split off the training source.
    hub_id: str | None
    windows: Windows | None = None
    is_shared: np.ndarray | None = None  # Per token. The weights of the others would reveal the pieces of a secret.

    @property
    def shared_mask(self) -> np.ndarray:
        return np.ones(len(self.tokenizer), bool) if self.is_shared is None else self.is_shared

    @classmethod
    def from_corpus(
        cls, tokenizer: HANTokenizer, corpus: Corpus, id_map: np.ndarray | None = None
    ) -> "TokenizedCorpus":
        return cls(
            tokenizer,
            TokenizedSplit.from_split(tokenizer, corpus.train, id_map),
            TokenizedSplit.from_split(tokenizer, corpus.validation, id_map) if corpus.validation else None,
            TokenizedSplit.from_split(tokenizer, corpus.test, id_map) if corpus.test else None,
            TokenizedDataset.from_texts(tokenizer, corpus.unlabelled, id_map) if corpus.unlabelled else None,
            corpus.unlabelled,
            corpus.held_out,
            corpus.hub_id,
        )

    def add_saved_documents(self, tokenizer: HANTokenizer) -> "TokenizedCorpus":
        """Tokenize the scored splits with a saved model's `tokenizer` too."""
        validation, test = (
            split and replace(split, saved_documents=TokenizedDataset.from_texts(tokenizer, split.split.texts))
            for split in (self.validation, self.test)
        )
        return replace(self, validation=validation, test=test)

    def drop_texts(self) -> "TokenizedCorpus":
        """Return a copy for the other ranks, which read only word ids and targets."""
        return replace(
            self,
            train=self.train.drop_texts(),
            validation=self.validation and self.validation.drop_texts(),
            test=self.test and self.test.drop_texts(),
            unlabelled_texts=None,
            windows=self.windows and self.windows.drop_texts(),
        )
