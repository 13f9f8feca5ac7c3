"""Build the cards of a published model and of its Space."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from huggingface_hub import EvalResult, ModelCard, ModelCardData, SpaceCard, SpaceCardData

from hf_han.core.task import DEFAULT_THRESHOLD
from hf_han.deployment.hub.metadata import METRICS, TRAINING_FIELDS
from hf_han.deployment.hub.repository import STATIC_SDK
from hf_han.deployment.hub.space import APP_FILE
from hf_han.deployment.widget.files import PAGE_FILE
from hf_han.inference.model_files import METRICS_FILE, MODEL_CARD_FILE, TRAINING_INFO_FILE
from hf_han.inference.predictor import HANPredictor

TEMPLATE_DIRECTORY = Path(__file__).parent / "templates"
_PIPELINE_TAG = "text-classification"
_SPACE_GRADIO_VERSION, _SPACE_PYTHON_VERSION = "6.34.0", "3.14"  # A Space requires exact versions.
_MAX_WIDGET_LABELS = 5
_DECIMALS = 4


def _escape_markdown(value: object) -> str:
    """Return Markdown that renders `value` literally, on one line."""
    return re.sub(r"[!-+\-./:-@\[-`{-~]", r"\\\g<0>", " ".join(str(value).split()))


def _build_metric_args(split_metrics: Mapping[str, Any], key: str) -> dict[str, Any] | None:
    """Return the row count and the 95% confidence interval of the metric `key`, as far as they are recorded."""
    args = {"rows": split_metrics["rows"]} if "rows" in split_metrics else {}
    if interval := split_metrics.get("intervals", {}).get(key):
        args["interval_low"], args["interval_high"] = (round(bound, _DECIMALS) for bound in interval)
    return args or None


def _build_eval_results(metrics: Mapping[str, Any], dataset_id: str | None) -> list[EvalResult]:
    return [
        EvalResult(
            task_type=_PIPELINE_TAG,
            dataset_type=dataset_id or "unpublished",
            dataset_name=dataset_id or "Held-out documents",
            dataset_split=split_name,
            metric_value=round(value, _DECIMALS),
            metric_args=_build_metric_args(split_metrics, key),
            **METRICS[key],
        )
        for split_name, split_metrics in metrics.items()
        for key, value in split_metrics.items()
        if key in METRICS
    ]


def _build_widget(predictor: HANPredictor, examples: list[str]) -> list[dict[str, Any]]:
    rankings = predictor.compute_prediction(examples).rank_labels(_MAX_WIDGET_LABELS)
    return [
        {"text": text, "output": [entry | {"score": round(entry["score"], _DECIMALS)} for entry in ranking]}
        for text, ranking in zip(examples, rankings, strict=True)
    ]


def build_model_card(
    predictor: HANPredictor,
    parameter_count: int,
    repo_id: str,
    metadata: Mapping[str, Any],
    examples: list[str],
    widget_url: str | None = None,
) -> ModelCard:
    """Describe the model from its public `metadata`. A custom card in it overrides the description and its fields."""
    training_info, model_name = metadata.get(TRAINING_INFO_FILE, {}), repo_id.rpartition("/")[2]
    dataset_id = training_info.get("dataset")
    eval_results = _build_eval_results(metadata.get(METRICS_FILE, {}), dataset_id)
    card_data = ModelCardData(
        library_name="transformers",
        pipeline_tag=_PIPELINE_TAG,
        tags=["hierarchical-attention-network", "hf_han"],
        datasets=[dataset_id] if dataset_id else None,
        model_name=model_name if eval_results else None,
        eval_results=eval_results or None,
    )
    custom_text = ""
    if MODEL_CARD_FILE in metadata:
        custom_card = ModelCard(metadata[MODEL_CARD_FILE])
        card_data = ModelCardData(**card_data.to_dict() | custom_card.data.to_dict())
        custom_text = custom_card.text.strip()
    if examples:
        card_data["widget"] = _build_widget(predictor, examples)
    return ModelCard.from_template(
        card_data,
        template_path=str(TEMPLATE_DIRECTORY / "card.md.jinja"),
        escape=_escape_markdown,
        custom_text=custom_text,
        repo_id=repo_id,
        widget_url=widget_url,
        name=model_name,
        spec=predictor.spec,
        default_threshold=DEFAULT_THRESHOLD,
        parameter_count=parameter_count,
        eval_results=eval_results,
        teacher=metadata.get(METRICS_FILE, {}).get("teacher"),
        training_info={TRAINING_FIELDS[key]: value for key, value in training_info.items()},
    )


def build_space_card(repo_id: str, sdk: str) -> SpaceCard:
    gradio_settings = {
        "sdk_version": _SPACE_GRADIO_VERSION,
        "python_version": _SPACE_PYTHON_VERSION,
        "app_file": APP_FILE,
    }
    settings: dict[str, Any] = {"app_file": PAGE_FILE} if sdk == STATIC_SDK else gradio_settings
    card_data = SpaceCardData(title=repo_id.rpartition("/")[2], sdk=sdk, models=[repo_id], **settings)
    return SpaceCard.from_template(card_data, str(TEMPLATE_DIRECTORY / "space_card.md.jinja"), repo_id=repo_id)
