"""The contents of `config.json`, without transformers. The default sizes are the paper's."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

from hf_han.core.labels import Label, LabelSet
from hf_han.core.scope_statistics import ScopeStatistics
from hf_han.core.task import Task

FORMAT_VERSION = 2
MODEL_TYPE = "han"
POOLINGS = ("attention", "mean", "max")
LEVELS = ("word", "sentence")
GRU_PARAMETERS = ("weight_ih", "weight_hh", "bias_ih", "bias_hh")
ATTENTION_PARAMETERS = ("key.weight", "key.bias", "context")
_SIZES = [
    "embedding_size",
    *(f"{level}_{size}" for level in LEVELS for size in ("hidden_size", "num_layers", "attention_size")),
]


def list_gru_parameters(layer: int) -> list[str]:
    """Return the names of a bidirectional `nn.GRU` layer's parameters, forward direction first."""
    return [f"{name}_l{layer}{suffix}" for suffix in ("", "_reverse") for name in GRU_PARAMETERS]


@dataclass(frozen=True)
class ModelSpec:
    """The fields of `HANConfig` that determine a prediction."""

    format_version: int = FORMAT_VERSION
    vocab_size: int = 50_000
    embedding_size: int = 200
    word_hidden_size: int = 50
    word_num_layers: int = 1
    word_attention_size: int = 100
    sentence_hidden_size: int = 50
    sentence_num_layers: int = 1
    sentence_attention_size: int = 100
    pooling: str = "attention"
    problem_type: str | None = None
    id2label: Mapping[Any, str] | None = None  # transformers omits its default of two labels when it saves.
    classes: list[Any] | None = None
    renamed: Mapping[str, str] | None = None
    thresholds: list[float] | None = None
    abstention_threshold: float | None = None
    predicts_matrix: bool = False
    value_range: list[float] | None = None
    scope_statistics: Mapping[str, Any] | None = None

    @classmethod
    def from_dict(cls, config: Mapping[str, Any]) -> "ModelSpec":
        return cls(**{name: config[name] for name in _FIELD_NAMES if name in config})

    @property
    def label_count(self) -> int:
        return len(self.id2label) if self.id2label else 2

    @functools.cached_property
    def task(self) -> Task:
        return Task.from_problem_type(self.problem_type, self.label_count)

    @property
    def label_names(self) -> list[str]:
        """The name of each output, as the stock pipeline reports it."""
        names = {int(index): str(name) for index, name in (self.id2label or {}).items()}
        return [names.get(index, f"LABEL_{index}") for index in range(self.label_count)]

    @functools.cached_property
    def label_set(self) -> LabelSet:
        """The classes with their original types, unless `id2label` has been edited since training."""
        if self.task is Task.REGRESSION:
            return LabelSet(self.task)
        names = self.label_names
        classes = self.classes if self.classes and list(map(str, self.classes)) == names else names
        return LabelSet(self.task, tuple(classes), self.renamed or {})

    @property
    def scope(self) -> ScopeStatistics | None:
        return None if self.scope_statistics is None else ScopeStatistics.from_dict(self.scope_statistics)

    def clip_logits(self, logits: Any) -> Any:
        """Limit a regression's values, in an array or a tensor, to `value_range`."""
        return logits.clip(*self.value_range) if self.value_range and self.task is Task.REGRESSION else logits

    def validate(self) -> None:
        """Reject values that a hand-edited or foreign `config.json` may hold."""
        if isinstance(self.format_version, int) and self.format_version > FORMAT_VERSION:
            raise ValueError(
                f"The model has format version {self.format_version}, and this hf_han reads up to {FORMAT_VERSION}. "
                "Upgrade hf_han."
            )
        for name, minimum in {"format_version": 1, "vocab_size": 2, **dict.fromkeys(_SIZES, 1)}.items():
            if not isinstance(value := getattr(self, name), int) or value < minimum:
                raise ValueError(f"{name} must be an integer of at least {minimum}; got {value!r}.")
        if self.pooling not in POOLINGS:
            raise ValueError(f"pooling must be one of {', '.join(POOLINGS)}; got {self.pooling!r}.")
        if self.scope_statistics is not None:
            ScopeStatistics.from_dict(self.scope_statistics)

    def validate_labels(self) -> None:
        """Check the fields that must agree with the classifier. In memory they may be set one at a time."""
        if self.problem_type not in (None, *(task.problem_type for task in Task)):
            raise ValueError(f"problem_type {self.problem_type!r} is unknown.")
        for name in "id2label", "renamed":
            value = getattr(self, name) or {}
            if not isinstance(value, Mapping) or not all(isinstance(label, Label) for label in value.values()):
                raise ValueError(f"{name} must be an object whose values are labels.")
        count = self.label_count
        if self.id2label and set(map(str, self.id2label)) != set(map(str, range(count))):
            raise ValueError(f"The keys of id2label must be 0 to {count - 1}.")
        if len(set(self.label_names)) < count:
            raise ValueError("id2label gives two classes the same name.")
        if not isinstance(self.classes or [], list):
            raise ValueError("classes must be a list.")
        bounds = [0, 0] if self.value_range is None else self.value_range
        is_pair = (
            isinstance(bounds, list) and len(bounds) == 2 and all(isinstance(each, int | float) for each in bounds)
        )
        if not (is_pair and bounds[0] <= bounds[1]):
            raise ValueError("value_range must be a list of a minimum and a maximum.")
        thresholds = self.thresholds if self.task is Task.MULTI and self.thresholds is not None else [0] * count
        is_list = isinstance(thresholds, list) and len(thresholds) == count
        if not (is_list and all(isinstance(value, int | float) and 0 <= value <= 1 for value in thresholds)):
            raise ValueError(f"thresholds must be a list of {count} numbers from 0 to 1.")
        if not isinstance(threshold := self.abstention_threshold or 0, int | float) or not 0 <= threshold <= 1:
            raise ValueError(f"abstention_threshold must be null or a number from 0 to 1; got {threshold!r}.")

    def get_level_shapes(self, level: str) -> list[dict[str, tuple[int, ...]]]:
        """Return each layer's weight shapes by name, in the kernels' order. The last layer holds the attention's."""
        hidden_size, attention_size = (getattr(self, f"{level}_{name}_size") for name in ("hidden", "attention"))
        input_size = self.embedding_size if level == "word" else 2 * self.word_hidden_size
        prefix, gate_size = f"han.{level}_level.", 3 * hidden_size
        layers: list[dict[str, tuple[int, ...]]] = []
        for layer in range(getattr(self, f"{level}_num_layers")):
            shapes = 2 * [(gate_size, input_size), (gate_size, hidden_size), (gate_size,), (gate_size,)]
            layers.append(
                {f"{prefix}gru.{name}": shape for name, shape in zip(list_gru_parameters(layer), shapes, strict=True)}
            )
            input_size = 2 * hidden_size
        if self.pooling == "attention":
            shapes = [(attention_size, 2 * hidden_size), (attention_size,), (attention_size,)]
            layers[-1] |= {prefix + name: shape for name, shape in zip(ATTENTION_PARAMETERS, shapes, strict=True)}
        return layers

    def get_weight_shapes(self) -> dict[str, tuple[int, ...]]:
        """Return the shape of each tensor in `model.safetensors`."""
        layers = (layer for level in LEVELS for layer in self.get_level_shapes(level))
        return {
            "han.embeddings.weight": (self.vocab_size, self.embedding_size),
            **{name: shape for layer in layers for name, shape in layer.items()},
            "classifier.weight": (self.label_count, 2 * self.sentence_hidden_size),
            "classifier.bias": (self.label_count,),
        }


_FIELD_NAMES = [field.name for field in fields(ModelSpec)]
