"""The baselines that hf_han is compared with. Each builder returns a job: a callable that takes a list of texts.

Prediction runs from raw text to scores, and training from token ids through the optimiser step. The HANs have random
weights, which does not change their speed.
"""

import collections
import io
import re
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from transformers import pipeline

from hf_han.core.extras import import_optional

Job = Callable[[list[str]], object]
Document = list[list[int]]
BATCH_SIZE = 64
_VOCAB_SIZE, _MAX_FIT_DOCUMENTS = 50_000, 4000
_DISTILBERT_ID = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+|(?:<br />)+")
_WORD = re.compile(r"\w+(?:'\w+)?|[^\w\s]")


def iter_batches(items: Sequence, size: int = BATCH_SIZE) -> Iterator:
    return (items[start : start + size] for start in range(0, len(items), size))


def _build_encoder(train_texts: list[str]) -> Callable[[str], Document]:
    counts = collections.Counter(_WORD.findall(" ".join(train_texts[:_MAX_FIT_DOCUMENTS]).lower()))
    ids = {word: index for index, (word, _) in enumerate(counts.most_common(_VOCAB_SIZE - 2), 2)}

    def encode_text(text: str) -> Document:
        sentences = (_WORD.findall(sentence) for sentence in _SENTENCE_END.split(text.lower()))
        return [[ids.get(word, 1) for word in words[:100]] for words in sentences if words] or [[1]]

    return encode_text


def _pad_sentences(sentences: Sequence[list[int]]) -> tuple[Tensor, Tensor]:
    width = max(map(len, sentences))
    padded = np.array([ids + [0] * (width - len(ids)) for ids in sentences])
    return torch.from_numpy(padded), torch.tensor([len(ids) for ids in sentences])


class _Level(nn.Module):
    def __init__(self, has_embeddings: bool, packed: bool, hidden_size: int = 50, layer_count: int = 1) -> None:
        super().__init__()
        width = 2 * hidden_size
        self.embed = nn.Embedding(_VOCAB_SIZE, 200, sparse=True) if has_embeddings else nn.Identity()
        self.gru = nn.GRU(
            200 if has_embeddings else width, hidden_size, layer_count, bidirectional=True, batch_first=True
        )
        self.score = nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 1, bias=False))
        self.is_packed = packed

    def forward(self, items: Tensor, lengths: Tensor) -> Tensor:
        inputs = self.embed(items)
        if self.is_packed:
            states, _ = self.gru(pack_padded_sequence(inputs, lengths, batch_first=True, enforce_sorted=False))
            states, _ = pad_packed_sequence(states, batch_first=True)
        else:
            states, _ = self.gru(inputs)
        padding = torch.arange(items.shape[1]) >= lengths[:, None]
        weights = self.score(states).masked_fill(padding[..., None], -1e9).softmax(1)
        return (weights * states).sum(1)


def _compute_logits(
    documents: Sequence[Document], word_level: Callable, sentence_level: Callable, bucket_size: int
) -> Tensor:
    """Sort the batch's sentences by length, and encode them in buckets of `bucket_size`."""
    sentences = [sentence for document in documents for sentence in document]
    order = sorted(range(len(sentences)), key=lambda index: len(sentences[index]))
    vectors = torch.cat(
        [
            word_level(*_pad_sentences([sentences[index] for index in batch]))
            for batch in iter_batches(order, bucket_size)
        ]
    )
    counts = [len(document) for document in documents]
    padded = nn.utils.rnn.pad_sequence(vectors[torch.tensor(order).argsort()].split(counts), batch_first=True)
    return sentence_level(padded, torch.tensor(counts))[:, :2]


def _build_prediction_job(
    train_texts: list[str], word_level: Callable, sentence_level: Callable, bucket_size: int, batch_size: int
) -> Job:
    encode_text = _build_encoder(train_texts)

    @torch.inference_mode()
    def run_job(texts: list[str]) -> Tensor:
        batches = iter_batches([encode_text(text) for text in texts], batch_size)
        return torch.cat(
            [_compute_logits(batch, word_level, sentence_level, bucket_size).softmax(1) for batch in batches]
        )

    return run_job


def _convert_to_onnx(level: _Level, example: Tensor) -> Callable:
    runtime = import_optional("onnxruntime", "benchmark")
    file, axes = io.BytesIO(), {"items": {0: "b", 1: "t"}, "lengths": {0: "b"}}
    with warnings.catch_warnings(action="ignore"):
        inputs = example, torch.tensor([3])
        torch.onnx.export(level, inputs, file, input_names=[*axes], dynamic_axes=axes, dynamo=False)  # type: ignore[arg-type]
    options = runtime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = runtime.InferenceSession(file.getvalue(), options)
    return lambda items, lengths: torch.from_numpy(
        session.run(None, {"items": items.numpy(), "lengths": lengths.numpy()})[0]
    )


def build_onnx_job(train_texts: list[str], batch_size: int = BATCH_SIZE) -> Job:
    """ONNX Runtime's GRU on sentences bucketed by length: the fastest off-the-shelf HAN."""
    word_level = _convert_to_onnx(_Level(True, packed=True), torch.ones(1, 3, dtype=torch.long))
    return _build_prediction_job(
        train_texts, word_level, _convert_to_onnx(_Level(False, packed=True), torch.ones(1, 3, 100)), 64, batch_size
    )


def build_bucketed_job(train_texts: list[str], hidden_size: int, layer_count: int) -> Job:
    """`nn.GRU` on length buckets, with the padding left in (inexact)."""
    return _build_prediction_job(
        train_texts,
        _Level(True, False, hidden_size, layer_count),
        _Level(False, False, hidden_size, layer_count),
        128,
        BATCH_SIZE,
    )


def build_training_job(train_texts: list[str], corpus: list[str], hidden_size: int = 50, layer_count: int = 1) -> Job:
    """The fastest stock PyTorch training: length buckets and sparse Adam. The job accepts only texts of `corpus`."""
    word_level, sentence_level = (
        _Level(True, False, hidden_size, layer_count),
        _Level(False, False, hidden_size, layer_count),
    )
    embeddings, *dense_parameters = *word_level.parameters(), *sentence_level.parameters()
    optimizers = torch.optim.Adam(dense_parameters, fused=True), torch.optim.SparseAdam([embeddings])
    encoded = dict(zip(corpus, map(_build_encoder(train_texts), corpus), strict=True))

    def run_job(texts: list[str]) -> None:
        for batch in iter_batches([encoded[text] for text in texts]):
            nn.functional.cross_entropy(
                _compute_logits(batch, word_level, sentence_level, 128), torch.arange(len(batch)) % 2
            ).backward()
            for optimizer in optimizers:
                optimizer.step()
                optimizer.zero_grad()

    return run_job


def build_fasttext_job(train_texts: list[str], class_count: int) -> Job:
    """fastText with bigrams and 10 dimensions, on one thread. The labels are arbitrary: speed is the same."""
    sample = "".join(train_texts[:100])
    is_unspaced = sample.count(" ") < len(sample) / 20  # As in Chinese, where it needs each character as a word.

    def normalize_text(text: str) -> str:
        if is_unspaced:
            return " ".join(text.replace("\n", ""))
        text = text.lower().replace("<br />", " ").replace("\n", " ")
        for punctuation in '.,!?()";:':
            text = text.replace(punctuation, f" {punctuation} ")
        return text

    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
        file.writelines(
            f"__label__{index % class_count} {normalize_text(text)}\n"
            for index, text in enumerate(train_texts[:_MAX_FIT_DOCUMENTS])
        )
        file.flush()
        model = import_optional("fasttext", "benchmark").train_supervised(
            file.name, wordNgrams=2, dim=10, epoch=1, thread=1, verbose=0
        )
    return lambda texts: model.predict([normalize_text(text) for text in texts])


def build_model2vec_job() -> Job:
    """Whole-text embeddings by potion-base-8M, which is fetched from the Hub. A classifier would add to its time."""
    library = import_optional("model2vec", "benchmark")
    model = library.StaticModel.from_pretrained("minishlab/potion-base-8M", force_download=False)
    return lambda texts: model.encode(texts, max_length=None, use_multiprocessing=False)


def build_tfidf_job(train_texts: list[str]) -> Job:
    """scikit-learn's TF-IDF on bigrams, with a linear SVM."""
    model = make_pipeline(TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, min_df=2), LinearSVC())
    return model.fit(texts := train_texts[:_MAX_FIT_DOCUMENTS], np.arange(len(texts)) % 2).decision_function


def build_distilbert_job(_: list[str]) -> Job:
    """DistilBERT on the first 512 tokens, in batches of similar length. It is fetched from the Hub."""
    # bfloat16 is faster only if the processor supports it natively.
    is_native = any(
        is_supported for feature, is_supported in torch.cpu.get_capabilities().items() if feature.endswith("bf16")
    )
    dtype = torch.bfloat16 if is_native else torch.float32
    classify = pipeline("text-classification", _DISTILBERT_ID, dtype=dtype, device="cpu")
    return lambda texts: classify(sorted(texts, key=len), batch_size=4, truncation=True)
