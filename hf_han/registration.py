"""Hooks that importing the package installs. None imports anything until it is used."""

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from hf_han.core.display import html_renderers


def _register_auto_classes() -> None:
    from transformers import AutoConfig, AutoModel, AutoModelForSequenceClassification, AutoTokenizer, PretrainedConfig

    from hf_han.model.configuration_han import HANConfig
    from hf_han.model.modeling_han import HANForSequenceClassification, HANModel
    from hf_han.model.tokenization_han import HANTokenizer

    class TokenizerKey(PretrainedConfig):
        """Under `HANConfig` itself, `trust_remote_code=True` would pair our model with the repo's tokenizer."""

        model_type = "han-tokenizer-key"

    AutoConfig.register(HANConfig.model_type, HANConfig, exist_ok=True)
    AutoModel.register(HANConfig, HANModel, exist_ok=True)
    AutoModelForSequenceClassification.register(HANConfig, HANForSequenceClassification, exist_ok=True)
    AutoTokenizer.register(TokenizerKey, HANTokenizer, exist_ok=True)


class _TransformersImportHook:
    """An import finder that delegates to the others, and registers the classes once transformers has loaded."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != "transformers":
            return None
        next_finders = sys.meta_path[sys.meta_path.index(self) + 1 :]
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in next_finders)), None)
        if spec is None:
            return None
        loader: Any = spec.loader
        execute = loader.exec_module

        def execute_and_register(module: ModuleType) -> None:
            del loader.exec_module
            execute(module)
            _register_auto_classes()

        loader.exec_module = execute_and_register
        return spec


def _render_explanation(explanation: Any) -> str:
    from hf_han.explanation.html import render_fragment

    return render_fragment(explanation)


def register_html_views() -> None:
    html_renderers["Explanation"] = _render_explanation


def register_with_transformers() -> None:
    """Register the model with the `Auto*` classes, now or when transformers is imported."""
    if sys.modules.get("transformers"):
        _register_auto_classes()
    else:
        sys.meta_path.insert(0, _TransformersImportHook())
