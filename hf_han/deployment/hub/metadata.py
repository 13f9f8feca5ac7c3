"""Select the metadata and settings that may be published. Only the keys that are listed here leave the machine."""

import math
from collections.abc import Mapping
from typing import Any

from hf_han.core.model_spec import ModelSpec
from hf_han.inference.model_files import METRICS_FILE, MODEL_CARD_FILE, TRAINING_INFO_FILE
from hf_han.model.configuration_han import HANConfig
from hf_han.model.tokenization_han import HANTokenizer

METRICS: dict[str, dict[str, Any]] = {  # The `EvalResult` fields of each key of `metrics.json`.
    "accuracy": {"metric_type": "accuracy", "metric_name": "Accuracy"},
    "macro_f1": {"metric_type": "f1", "metric_name": "Macro F1", "metric_config": "macro"},
    "micro_f1": {"metric_type": "f1", "metric_name": "Micro F1", "metric_config": "micro"},
    "rmse": {"metric_type": "rmse", "metric_name": "RMSE"},
}
TRAINING_FIELDS = {  # The card's caption for each key of `training.json`.
    "dataset": "Data set",
    "training_documents": "Training documents",
    "recipe": "Recipe",
    "seed": "Seed",
    "vectors": "Word vectors derived from the model2vec model",
    "vectors_revision": "Revision of that model",
    "teacher_model": "Teacher",
}
BUILT_IN_RECIPES = "default", "fast", "imdb", "imdb-large", "paper"  # Any other name is that of a user's file.
_TEACHER_NUMBERS = "teacher_score", "student_score", "agreement", "speed_up"
_MAX_SCORED_TRAINING_ROWS = 10_000
# transformers also saves any other attribute of a config, and any keyword argument of a tokenizer's `from_pretrained`.
_CONFIG_KEYS = {
    *HANConfig.__annotations__,
    *("architectures", "auto_map", "dtype", "model_type", "transformers_version"),
    *("id2label", "label2id", "problem_type", "output_attentions", "return_dict"),
} - {"renamed"}
_TOKENIZER_KEYS = {
    *HANTokenizer.SPECIAL_TOKENS_ATTRIBUTES,
    *("auto_map", "backend", "tokenizer_class", "extra_special_tokens", "split_special_tokens"),
    *("max_sentence_length", "model_max_length", "model_input_names"),
    *("padding_side", "truncation_side", "clean_up_tokenization_spaces"),
}


def select_public_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """Return the contents of `config.json` without former label names or the user's own attributes."""
    selected, spec = {key: value for key, value in config.items() if key in _CONFIG_KEYS}, ModelSpec.from_dict(config)
    # If `id2label` was edited after training, these two still hold the former names.
    if selected.get("classes"):
        selected["classes"] = list(spec.label_set.classes) or None
    if selected.get("label2id"):
        selected["label2id"] = {name: index for index, name in enumerate(spec.label_names)}
    return selected


def select_public_tokenizer_config(tokenizer_config: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in tokenizer_config.items() if key in _TOKENIZER_KEYS}


def _select_split_metrics(metrics: Mapping[str, Any]) -> dict[str, Any]:
    """Return the finite headline metrics, with their row count and confidence intervals."""
    selected: dict[str, Any] = {
        key: float(metrics[key]) for key in METRICS if metrics.get(key) is not None and math.isfinite(metrics[key])
    }
    intervals = {key: [*map(float, bounds)] for key, bounds in metrics.get("intervals", {}).items() if key in selected}
    details = {"rows": int(metrics.get("rows", 0)), "intervals": intervals}
    return selected and selected | {key: value for key, value in details.items() if value}


def _select_metrics(metrics: Mapping[str, Any], training_row_count: int | None) -> dict[str, dict[str, Any]]:
    selected = {name: _select_split_metrics(metrics.get(name) or {}) for name in ("test", "validation")}
    # Without held-out rows, the first release (which stored no intervals) scored training rows as "validation".
    row_count = selected["validation"].get("rows", 0)
    is_training_score = row_count == training_row_count and row_count <= _MAX_SCORED_TRAINING_ROWS
    if is_training_score and "intervals" not in selected["validation"]:
        del selected["validation"]
    selected["teacher"] = _select_teacher_metrics(metrics.get("teacher") or {})
    return {name: split_metrics for name, split_metrics in selected.items() if split_metrics}


def _select_teacher_metrics(metrics: Mapping[str, Any]) -> dict[str, Any]:
    selected: dict[str, Any] = {key: float(metrics[key]) for key in _TEACHER_NUMBERS if key in metrics}
    return selected and selected | {key: metrics[key] for key in ("split", "rows", "metric")}


def _select_training_info(training_info: Mapping[str, Any]) -> dict[str, Any]:
    selected = {key: training_info[key] for key in TRAINING_FIELDS if training_info.get(key) is not None}
    if selected.get("recipe") not in BUILT_IN_RECIPES:
        selected.pop("recipe", None)
    return selected


def select_public_metadata(metadata: Mapping[str, Any]) -> dict[str, Any]:
    """Return the publishable part of `metadata`, by file name as `read_metadata` returns it."""
    training_info = _select_training_info(metadata.get(TRAINING_INFO_FILE) or {})
    selected = {
        METRICS_FILE: _select_metrics(metadata.get(METRICS_FILE) or {}, training_info.get("training_documents")),
        TRAINING_INFO_FILE: training_info,
        MODEL_CARD_FILE: metadata.get(MODEL_CARD_FILE),
    }
    return {file_name: content for file_name, content in selected.items() if content}
