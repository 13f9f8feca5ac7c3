import pyarrow as pa
import pytest

from hf_han import HANTokenizer
from hf_han.training.dataset import TokenizedDataset


@pytest.fixture(scope="session")
def tokenize_texts():
    """`tokenize_texts(texts)` returns their dataset and its vocabulary size."""

    def build_dataset(texts):
        tokenizer = HANTokenizer.from_corpus(texts)
        return TokenizedDataset.from_texts(tokenizer, pa.chunked_array([texts])), len(tokenizer)

    return build_dataset
