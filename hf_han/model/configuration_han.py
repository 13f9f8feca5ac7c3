"""The configuration of a Hierarchical Attention Network. The default sizes are the paper's."""

import os
from pathlib import Path
from typing import Any, ClassVar

from transformers import PretrainedConfig

from hf_han.core.model_spec import MODEL_TYPE, ModelSpec
from hf_han.core.ragged import PAD_ID
from hf_han.model.remote_code import flatten_remote_code

BACKENDS = ("auto", "reference", "numba", "triton")
_AUTO_MODELS = {
    "AutoModel": "modeling_han.HANModel",
    "AutoModelForSequenceClassification": "modeling_han.HANForSequenceClassification",
}
_DROPOUT_FIELDS = ["embedding_dropout", "layer_dropout", "sentence_dropout", "document_dropout"]


class HANConfig(PretrainedConfig):
    model_type = MODEL_TYPE
    keys_to_ignore_at_inference: ClassVar = ["word_attentions", "sentence_attentions", "hidden_states"]

    format_version: int = ModelSpec.format_version
    vocab_size: int = ModelSpec.vocab_size
    pad_token_id: int = PAD_ID
    embedding_size: int = ModelSpec.embedding_size
    word_hidden_size: int = ModelSpec.word_hidden_size  # Per direction, like all hidden sizes.
    word_num_layers: int = ModelSpec.word_num_layers
    word_attention_size: int = ModelSpec.word_attention_size
    sentence_hidden_size: int = ModelSpec.sentence_hidden_size
    sentence_num_layers: int = ModelSpec.sentence_num_layers
    sentence_attention_size: int = ModelSpec.sentence_attention_size
    pooling: str = ModelSpec.pooling
    embedding_dropout: float = 0.1  # One mask for each distinct word of a batch.
    layer_dropout: float = 0.1
    sentence_dropout: float = 0.1
    document_dropout: float = 0.1
    classes: list[Any] | None = None  # The labels with their original types; `id2label` holds them as strings.
    renamed: dict[str, str] | None = None  # From a name in the data to the name of its class.
    thresholds: list[float] | None = None  # Multi-label: the minimum probability at which each label applies.
    abstention_threshold: float | None = None  # Single-label: with a lower top probability, no label is given.
    predicts_matrix: bool = False  # Multi-label: `predict` returns a 0/1 matrix, as `fit` was given one.
    value_range: list[float] | None = None  # Regression: predictions are clipped to [minimum, maximum].
    scope_statistics: dict[str, Any] | None = None  # The fields of `ScopeStatistics`, for `out_of_scope`.
    backend: str = "auto"

    def __post_init__(self, **kwargs: Any) -> None:
        super().__post_init__(**kwargs)
        self.check_values()

    @property
    def hidden_size(self) -> int:
        """The size of `last_hidden_state` and `pooler_output`."""
        return 2 * self.sentence_hidden_size

    @property
    def spec(self) -> ModelSpec:
        """A snapshot of the fields that determine a prediction."""
        return ModelSpec.from_dict(vars(self))

    def check_values(self) -> None:  # transformers reserves the prefix `validate`.
        self.spec.validate()
        for name in _DROPOUT_FIELDS:
            if not 0 <= getattr(self, name) < 1:
                raise ValueError(f"{name} must be at least 0 and below 1; got {getattr(self, name)!r}.")
        if self.backend not in BACKENDS:
            raise ValueError(f"backend must be one of {', '.join(BACKENDS)}; got {self.backend!r}.")

    def to_dict(self) -> dict[str, Any]:
        # The backend depends on the machine, so it is not saved.
        settings = {name: value for name, value in super().to_dict().items() if name != "backend"}
        if "auto_map" in settings:  # transformers lists only the class that was saved, but either loads the weights.
            settings["auto_map"] = _AUTO_MODELS | settings["auto_map"]
        return settings

    def to_json_file(self, json_file_path: str | os.PathLike[str], use_diff: bool = True) -> None:
        # Both `save_pretrained` methods call this after they have copied their code, and before they upload it.
        super().to_json_file(json_file_path, use_diff)
        flatten_remote_code(Path(json_file_path).parent)


HANConfig.register_for_auto_class()
