"""Hierarchical Attention Networks for Hugging Face. Importing this package imports neither torch nor transformers."""

import importlib
from typing import TYPE_CHECKING, Any

from hf_han.core.extras import report_missing_dependencies
from hf_han.registration import register_html_views, register_with_transformers

if TYPE_CHECKING:
    from hf_han.classifier import HANClassifier
    from hf_han.inference.predictor import HANPredictor
    from hf_han.model.configuration_han import HANConfig
    from hf_han.model.modeling_han import HANForSequenceClassification, HANModel
    from hf_han.model.tokenization_han import HANTokenizer

__all__ = ["HANClassifier", "HANConfig", "HANForSequenceClassification", "HANModel", "HANPredictor", "HANTokenizer"]

_MODULES_BY_NAME = {
    "HANClassifier": ".classifier",
    "HANConfig": ".model.configuration_han",
    "HANForSequenceClassification": ".model.modeling_han",
    "HANModel": ".model.modeling_han",
    "HANPredictor": ".inference.predictor",
    "HANTokenizer": ".model.tokenization_han",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    with report_missing_dependencies():
        return getattr(importlib.import_module(_MODULES_BY_NAME[name], __name__), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]


register_html_views()
register_with_transformers()
