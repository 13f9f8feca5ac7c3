"""`HANClassifier`: training, prediction and explanation as one scikit-learn estimator."""

import copy
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, overload

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import ClassifierTags, RegressorTags, Tags

from hf_han.core.labels import LabelSet
from hf_han.core.log_output import show_log
from hf_han.core.task import Task
from hf_han.core.texts import read_chunk, split_into_chunks, to_texts
from hf_han.data import Examples, ReadOptions, Source, load_split
from hf_han.evaluation.metrics import HEADLINE_METRICS, compute_metrics
from hf_han.evaluation.weighted_score import compute_weighted_score
from hf_han.inference.explanation import Explanation
from hf_han.inference.model_files import DEFAULT_MODEL, METRICS_FILE, read_metadata, resolve_model_path
from hf_han.model.modeling_han import HANForSequenceClassification
from hf_han.model.serialization import load_model, save_model
from hf_han.model.tokenization_han import HANTokenizer
from hf_han.model.torch_predictor import TorchPredictor
from hf_han.tokenization.encoder import CHARACTERS_PER_CHUNK
from hf_han.training.options import Options, resolve_options

if TYPE_CHECKING:
    from hf_han.training.train import TrainingResult


@dataclass(kw_only=True, repr=False, eq=False)
class HANClassifier(TransformerMixin, BaseEstimator):
    """Classifies documents, or predicts a value for each, and explains its predictions.

    The parameters are the options of `hf-han train`; None selects the recipe's value. `training_args` is a dict for
    `transformers.TrainingArguments`. `random_state` and `class_weight` are scikit-learn's names for `seed` and
    `class_weights`. `X` holds texts: a list, an array, a Series or a `Dataset` column.
    """

    recipe: str | os.PathLike[str] | None = None
    from_model: str | os.PathLike[str] | None = None
    from_mode: Literal["extend", "adapt", "replace"] | None = None
    seed: int | None = None
    vectors: str | os.PathLike[str] | None = None
    word2vec_size: int | None = None
    freeze_vectors: bool | None = None
    subwords: bool | None = None
    min_count: int | None = None
    max_vocabulary: int | None = None
    teacher_model: str | os.PathLike[str] | None = None
    trust_remote_code: bool | None = None
    compress: bool | None = None
    student_hidden_size: int | None = None
    student_embedding_size: int | None = None
    student_steps: int | None = None
    task: Literal["single", "multi", "regression"] | None = None
    validation_fraction: float | None = None
    class_weights: str | Mapping[Any, float] | None = None
    target_precision: float | None = None
    embedding_size: int | None = None
    word_hidden_size: int | None = None
    word_num_layers: int | None = None
    word_attention_size: int | None = None
    sentence_hidden_size: int | None = None
    sentence_num_layers: int | None = None
    sentence_attention_size: int | None = None
    pooling: Literal["attention", "mean", "max"] | None = None
    backend: Literal["auto", "reference", "numba", "triton"] | None = None
    epochs: int | None = None
    batch_size: int | None = None
    similar_lengths: bool | None = None
    max_words: int | None = None
    learning_rate: float | None = None
    embedding_rate: float | None = None
    word_dropout: float | None = None
    embedding_dropout: float | None = None
    layer_dropout: float | None = None
    sentence_dropout: float | None = None
    document_dropout: float | None = None
    adversarial: float | None = None
    evidence: bool | None = None
    distillation_steps: int | None = None
    refit: bool | None = None
    teachers: int | None = None
    self_training_rounds: int | None = None
    self_training_epochs: int | None = None
    label_names: str | Mapping[Any, str] | None = None
    half_precision: bool | None = None
    training_args: Mapping[str, Any] | None = None
    random_state: int | np.random.RandomState | None = None
    class_weight: str | Mapping[Any, float] | None = None
    verbose: bool = True

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        soft_labels: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        validation: Any = None,
        unlabelled: Any = None,
    ) -> Self:
        """Train on the labels `y`, on `soft_labels`, or with neither on the scores of `teacher_model`.

        `soft_labels` is a DataFrame with a column per class, a matrix, or a mapping or number per text. Rows of one of
        the `groups` are held out together, unless `validation` gives (texts, labels).
        """
        from hf_han.training.target_precision import TargetPrecisionError
        from hf_han.training.train import Sources, train_model

        if validation is not None and len(validation) != 2:
            raise ValueError(f"validation must be a pair (texts, labels); got {len(validation):,} items.")
        train = Examples(X, y, groups, soft_labels, sample_weight)
        unlabelled_sources = [] if unlabelled is None else [Examples(unlabelled)]
        has_labels = not (y is None and soft_labels is None and self.teacher_model)
        sources = Sources(
            train if has_labels else None,
            validation=None if validation is None else Examples(*validation),
            unlabelled=([] if has_labels else [train]) + unlabelled_sources or None,
        )
        try:
            with show_log(self.verbose):
                return self._store_result(train_model(sources, self._resolve_options()), y)
        except TargetPrecisionError as error:
            error.classifier = copy.copy(self)._store_result(error.result, y)
            raise

    def _store_result(self, result: "TrainingResult", labels: Any) -> Self:
        self.model_: HANForSequenceClassification = result.model
        self.tokenizer_: HANTokenizer = result.tokenizer
        self.metadata_: dict[str, Any] = result.metadata  # The metrics, training information and card, by file name.
        is_matrix = self.task_ is Task.MULTI and _is_indicator_matrix(labels, len(self.classes_))
        self.model_.config.predicts_matrix = is_matrix
        return self

    def _resolve_options(self) -> Options:
        values = {field.name: getattr(self, field.name) for field in fields(Options)}
        seed = self.random_state
        if isinstance(seed, np.random.RandomState):
            seed = seed.randint(2**31)
        for name, synonym, value in (
            ("seed", "random_state", seed),
            ("class_weights", "class_weight", self.class_weight),
        ):
            if value is not None:
                if values[name] is not None:
                    raise ValueError(f"{name} and {synonym} are the same option. Set only one of them.")
                values[name] = value
        return resolve_options(values)

    @classmethod
    def from_pretrained(
        cls,
        name: str | os.PathLike[str] = DEFAULT_MODEL,
        *,
        token: str | None = None,
        revision: str | None = None,
        device: str = "cpu",
    ) -> Self:
        """Load a directory, the bundled "han-imdb" or a Hub repo, without running any of its code."""
        classifier, directory = cls(), resolve_model_path(name, token, revision)
        classifier.model_, classifier.tokenizer_ = load_model(directory, device)
        classifier.metadata_ = read_metadata(directory)
        return classifier

    def _get_model(self) -> HANForSequenceClassification:
        if not hasattr(self, "model_"):
            raise NotFittedError("Call fit first, or load a model with HANClassifier.from_pretrained.")
        return self.model_

    def _create_predictor(self) -> TorchPredictor:
        """A predictor is not stored, because `model_` may be edited, moved or pickled between calls."""
        return TorchPredictor(self._get_model(), self.tokenizer_)

    @property
    def labels_(self) -> LabelSet:
        """The classes, and the former names that still match them."""
        return self._get_model().config.spec.label_set

    @property
    def task_(self) -> Task:
        return self._get_model().config.spec.task

    @property
    def classes_(self) -> np.ndarray:
        """The labels with their original types, in the order of `predict_proba`'s columns. Empty in regression."""
        return self.labels_.to_array()

    @property
    def metrics_(self) -> dict[str, Any]:
        """The validation and test metrics of the run that trained the model."""
        return self.metadata_.get(METRICS_FILE, {})

    def decision_function(self, X: Any) -> np.ndarray:
        """Return logits. With two classes, as in scikit-learn, return the log odds of the second."""
        logits = self._create_predictor().predict_logits(X)
        return logits[:, 1] - logits[:, 0] if self.task_ is Task.SINGLE and logits.shape[1] == 2 else logits

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return calibrated probabilities, [documents, classes]. For a regression, return its values in one column."""
        return self._create_predictor().predict_proba(X)

    def predict(self, X: Any, threshold: float | None = None) -> Any:
        """Return each text's label (None below `threshold`), value, or label list (a 0/1 matrix, if `fit` had one)."""
        return self._create_predictor().predict(X, threshold)

    def transform(self, X: Any) -> np.ndarray:
        """Return the document vectors that the output layer reads, [documents, model_.config.hidden_size]."""
        predictor, texts = self._create_predictor(), to_texts(X)
        batches = (
            predictor.encoder.encode_texts(read_chunk(texts, chunk))
            for chunk in split_into_chunks(texts, CHARACTERS_PER_CHUNK)
        )
        empty = np.empty((0, self.model_.config.hidden_size), np.float32)
        return np.concatenate([empty, *map(predictor.network.compute_document_vectors, batches)])

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the names of `transform`'s columns."""
        return np.array([f"han{index}" for index in range(self._get_model().config.hidden_size)], object)

    @overload
    def explain(self, text: str, label: Any = None, versus: Any = None) -> Explanation: ...  # type: ignore[overload-overlap]
    @overload
    def explain(self, text: Iterable[str], label: Any = None, versus: Any = None) -> list[Explanation]: ...
    def explain(self, text: Any, label: Any = None, versus: Any = None) -> Explanation | list[Explanation]:
        """Explain the score of one text or many for `label`: one label, one per text, or None for the predicted one.

        With `versus`, explain why `label` and not that one.
        """
        return self._create_predictor().explain(text, label, versus)

    def evaluate(self, source: Any, labels: Any = None, *, read_options: ReadOptions | None = None) -> dict[str, Any]:
        """Return the metrics on a labelled file, directory or Hub data set, or on texts and their `labels`."""
        examples: Source = source if labels is None else Examples(source, labels)
        split = load_split(examples, self.labels_, read_options or ReadOptions())
        return compute_metrics(self._create_predictor().compute_prediction(split.texts, with_scope=False), split)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return accuracy; micro-F1 for a multi-label model; R² for a regression."""
        if sample_weight is None:
            return self.evaluate(Examples(X, y))[HEADLINE_METRICS[self.task_]]
        split = load_split(Examples(X, y, weights=sample_weight), self.labels_, ReadOptions())
        return compute_weighted_score(self._create_predictor().compute_prediction(split.texts, with_scope=False), split)

    def save_pretrained(self, save_directory: str | os.PathLike[str]) -> None:
        """Write a directory that `from_pretrained`, the `Auto*` classes and `pipeline` load."""
        save_model(self._get_model(), self.tokenizer_, Path(save_directory).expanduser(), self.metadata_)

    def push_to_hub(
        self,
        repo_id: str,
        *,
        public: bool = False,
        space: bool = False,
        static_space: bool = False,
        examples: Sequence[str] = (),
        token: str | None = None,
    ) -> str:
        """Publish the model with a card, privately unless `public`, and return its URL.

        `space` adds the Gradio demo, or `static_space` the widget.
        """
        from hf_han.deployment import publish_model

        with show_log(self.verbose):
            return publish_model(
                self._get_model(),
                self.tokenizer_,
                repo_id,
                metadata=self.metadata_,
                public=public,
                space=space,
                static_space=static_space,
                examples=examples,
                token=token,
            )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = []
        tags.input_tags.string, tags.input_tags.two_d_array, tags.target_tags.required = True, False, True
        if (self.task_ if hasattr(self, "model_") else self.task) == Task.REGRESSION:
            tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        else:
            tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags(multi_label=True)
        return tags


def _is_indicator_matrix(labels: Any, class_count: int) -> bool:
    if getattr(labels, "ndim", 1) == 2:
        return labels.shape[1] == class_count > 1
    return isinstance(labels, list) and all(np.shape(row) == (class_count,) and set(row) <= {0, 1} for row in labels)
