"""Prepare each interface of hf_han for timing. Every call loads a new model and tokenizer, with empty caches."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow as pa
import torch
from benchmark_peers import BATCH_SIZE, Job, iter_batches
from transformers import PrinterCallback, Trainer, TrainingArguments, pipeline
from transformers.dynamic_module_utils import get_class_from_dynamic_module

from hf_han import HANClassifier, HANConfig, HANForSequenceClassification, HANPredictor, HANTokenizer
from hf_han.core.labels import LabelSet
from hf_han.core.task import Task
from hf_han.model.serialization import load_model, save_model
from hf_han.tokenization import encoder
from hf_han.tokenization.encoder_tokenizers import TokenizersEncoder
from hf_han.training.dataset import TokenizedDataset
from hf_han.training.objective import Objective
from hf_han.training.options import Options
from hf_han.training.sampler import TrainingData
from hf_han.training.trainer import HANTrainer

TimedCall = Callable[[], object]
Interface = type[HANClassifier | HANPredictor]


@dataclass
class BenchmarkContext:
    train_texts: list[str]  # For vocabularies and warm-up.
    test_texts: list[str]  # Only these are timed.
    temporary_directory: Path

    def get_model_directory(self, hidden_size: int = 50, layer_count: int = 1) -> Path:
        """Return a model with random weights, which is saved on first use. The default sizes are the paper's."""
        directory = self.temporary_directory / f"gru_{hidden_size}_{layer_count}"
        if not directory.exists():
            tokenizer = HANTokenizer.from_corpus(self.train_texts)
            config: dict[str, int] = {}
            for level in "word", "sentence":
                config |= {f"{level}_hidden_size": hidden_size, f"{level}_attention_size": 2 * hidden_size}
                config[f"{level}_num_layers"] = layer_count
            model = HANForSequenceClassification(HANConfig(vocab_size=len(tokenizer), **config))
            save_model(model, tokenizer, directory, {})
        return directory

    def warm_up_job(self, job: Job, texts: list[str]) -> TimedCall:
        """Run `job` on training texts, and return it bound to `texts`."""
        job(self.train_texts[: 2 * BATCH_SIZE])  # Enough calls and characters to load the kernels.
        return lambda: job(texts)


def prepare_bulk_prediction(
    context: BenchmarkContext,
    texts: list[str],
    hidden_size: int = 50,
    layer_count: int = 1,
    interface: Interface = HANClassifier,
) -> TimedCall:
    predictor = interface.from_pretrained(context.get_model_directory(hidden_size, layer_count))
    return context.warm_up_job(predictor.predict_proba, texts)


def prepare_single_prediction(
    context: BenchmarkContext, texts: list[str], interface: Interface = HANClassifier
) -> TimedCall:
    predictor = interface.from_pretrained(context.get_model_directory())
    return context.warm_up_job(lambda texts: [predictor.predict_proba([text]) for text in texts], texts)


def _build_nested_job(model: HANForSequenceClassification, tokenizer: HANTokenizer) -> Job:
    @torch.no_grad()
    def run_job(texts: list[str]) -> None:
        for batch in iter_batches(texts):
            model(**tokenizer(batch, padding=True, return_tensors="pt")).logits.softmax(1)

    return run_job


def prepare_remote_code(context: BenchmarkContext, texts: list[str]) -> TimedCall:
    # The Auto classes would prefer the package's own code, since it has been imported.
    class_names, directory = (
        ("modeling_han.HANForSequenceClassification", "tokenization_han.HANTokenizer"),
        context.get_model_directory(),
    )
    model, tokenizer = (
        get_class_from_dynamic_module(name, directory).from_pretrained(directory) for name in class_names
    )
    return context.warm_up_job(_build_nested_job(model, tokenizer), texts)


def prepare_reference(context: BenchmarkContext, texts: list[str]) -> TimedCall:
    """The fallback without Numba: the PyTorch reference, and the `tokenizers` encoder."""
    model, tokenizer = load_model(context.get_model_directory())
    model.config.backend = "reference"
    with mock.patch.multiple(encoder, _build_fastest_implementation=TokenizersEncoder, _MIN_CHARACTERS_FOR_NUMBA=0):
        return context.warm_up_job(_build_nested_job(model, tokenizer), texts)


def prepare_pipeline(context: BenchmarkContext, texts: list[str]) -> TimedCall:
    return context.warm_up_job(pipeline("text-classification", str(context.get_model_directory()), device="cpu"), texts)


def prepare_training(
    context: BenchmarkContext, texts: list[str], hidden_size: int = 50, layer_count: int = 1
) -> TimedCall:
    model, tokenizer = load_model(context.get_model_directory(hidden_size, layer_count))
    settings = {"epochs": 1, "batch_size": BATCH_SIZE, "max_words": 2**20, "training_args": {"use_cpu": True}}
    options = Options(distillation_steps=0, adversarial=0, **settings)  # type: ignore[arg-type]

    def create_trainer(texts: list[str]) -> HANTrainer:
        documents = TokenizedDataset.from_texts(tokenizer, pa.chunked_array([texts], pa.large_string()))
        training_data = TrainingData(Objective(LabelSet(Task.SINGLE, (0, 1))), documents, np.arange(len(texts)) % 2)
        return HANTrainer(model, options, training_data, context.temporary_directory / "trainer")

    create_trainer(context.train_texts[:BATCH_SIZE]).train()
    return create_trainer(texts).train


def prepare_stock_training(context: BenchmarkContext, texts: list[str]) -> TimedCall:
    model, tokenizer = load_model(context.get_model_directory())
    output_settings = {"save_strategy": "no", "logging_strategy": "no", "report_to": "none", "disable_tqdm": True}
    arguments = TrainingArguments(
        context.temporary_directory / "trainer",
        num_train_epochs=1,
        per_device_train_batch_size=BATCH_SIZE,
        use_cpu=True,
        **output_settings,
    )

    def create_trainer(texts: list[str]) -> Trainer:
        records = [{**tokenizer(text), "label": index % 2} for index, text in enumerate(texts)]
        trainer = Trainer(model, arguments, train_dataset=records, processing_class=tokenizer)
        trainer.remove_callback(PrinterCallback)
        return trainer

    create_trainer(context.train_texts[:BATCH_SIZE]).train()
    return create_trainer(texts).train
