"""The options of a training run: one list behind the command line, recipe files and `HANClassifier`."""

import difflib
import functools
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from hf_han.core.errors import format_option

RECIPE_DIRECTORY = Path(__file__).parent / "recipes"
BUILT_IN_VECTORS = ("auto", "svd", "word2vec", "random")
# `TrainingArguments` has these options under other names.
OPTION_ALIASES = {"num_train_epochs": "epochs", "per_device_train_batch_size": "batch_size", "from": "from_model"}


def _define_option(default: Any, kind: type, group: str, help_text: str, **constraints: Any) -> Any:
    """`constraints` are `minimum`, `below` and `choices`. A default of None is derived from the data."""
    return field(default=default, metadata={"kind": kind, "group": group, "help": help_text, **constraints})


def _define_size(help_text: str, default: int | None = None) -> Any:
    return _define_option(default, int, "network", help_text, minimum=1, below=4097)


def _define_dropout(default: float, help_text: str) -> Any:
    return _define_option(default, float, "learning", help_text, minimum=0, below=1)


@dataclass(frozen=True, kw_only=True)
class Options:
    recipe: str = _define_option(
        "default", str, "start", "default, fast, paper, imdb, imdb-large, or a YAML file of these options"
    )
    from_model: str | None = _define_option(None, str, "start", "fine-tune this model, with new data, words or labels")
    from_mode: str | None = _define_option(
        None,
        str,
        "start",
        "with --from: keep the saved classes' accuracy, fit only the new data, or train a classifier for a new task",
        choices=("extend", "adapt", "replace"),
    )
    seed: int = _define_option(
        0, int, "start", "the same seed and thread count give the same model", minimum=0, below=2**32
    )
    vectors: str = _define_option(
        "auto",
        str,
        "start",
        "auto (downloads pretrained ones), svd, word2vec, random, a model2vec model, or a GloVe or .vec file",
    )
    word2vec_size: int = _define_option(
        0, int, "start", "embedding columns of word2vec vectors, beside those of --vectors", minimum=0, below=4097
    )
    freeze_vectors: bool = _define_option(False, bool, "start", "do not update the initial vectors")
    subwords: bool = _define_option(True, bool, "start", "split rare and unseen words into pieces")
    min_count: int = _define_option(2, int, "start", "minimum count of a vocabulary word", minimum=1)
    max_vocabulary: int = _define_option(200_000, int, "start", "maximum vocabulary size", minimum=4, below=2_000_001)

    teacher_model: str | None = _define_option(
        None, str, "distillation", "learn from this classifier, encoder or HAN: a Hub id or a directory"
    )
    trust_remote_code: bool = _define_option(False, bool, "distillation", "run the code in the teacher's repo")
    compress: bool = _define_option(
        False, bool, "distillation", "finally distil into the smallest network within half a point on validation"
    )
    student_hidden_size: int | None = _define_option(
        None, int, "distillation", "with --compress: use this word GRU size, without a search", minimum=1, below=4097
    )
    student_embedding_size: int | None = _define_option(
        None, int, "distillation", "with --compress: dimensions of a word embedding", minimum=1, below=4097
    )
    student_steps: int | None = _define_option(None, int, "distillation", "with --compress: training steps", minimum=1)

    task: str | None = _define_option(
        None, str, "data", "the type of the labels", choices=("single", "multi", "regression")
    )
    validation_fraction: float = _define_option(
        0.1, float, "data", "fraction held out without --validation", minimum=0, below=1
    )
    class_weights: Any = _define_option(
        None, str, "data", "for imbalanced data: balanced, or LABEL=WEIGHT,LABEL=WEIGHT"
    )
    target_precision: float | None = _define_option(
        None,
        float,
        "output",
        "save a threshold below which the model abstains, so that its answers have this precision",
    )

    embedding_size: int | None = _define_size("dimensions of a word embedding")
    word_hidden_size: int | None = _define_size("GRU units per direction, over words")
    word_num_layers: int = _define_size("GRU layers over words", 1)
    word_attention_size: int | None = _define_size("attention units over words")
    sentence_hidden_size: int | None = _define_size("GRU units per direction, over sentences")
    sentence_num_layers: int = _define_size("GRU layers over sentences", 1)
    sentence_attention_size: int | None = _define_size("attention units over sentences")
    pooling: str = _define_option("attention", str, "network", "at both levels", choices=("attention", "mean", "max"))
    backend: str = _define_option(
        "auto", str, "network", "the implementation", choices=("auto", "reference", "numba", "triton")
    )

    epochs: int | None = _define_option(None, int, "learning", "passes over the labelled documents", minimum=1)
    batch_size: int | None = _define_option(None, int, "learning", "documents per step and process", minimum=1)
    similar_lengths: bool = _define_option(False, bool, "learning", "batch documents with similar sentence counts")
    max_words: int | None = _define_option(
        None, int, "learning", "longer documents are trained on in windows", minimum=1
    )
    learning_rate: float = _define_option(4e-3, float, "learning", "the peak of the schedule", minimum=0)
    embedding_rate: float = _define_option(
        1.0, float, "learning", "learning rate multiplier of the embeddings", minimum=0
    )
    word_dropout: float = _define_dropout(0.1, "fraction of words replaced by <unk>")
    embedding_dropout: float = _define_dropout(0.2, "dropout on word vectors")
    layer_dropout: float = _define_dropout(0.1, "dropout between stacked GRU layers")
    sentence_dropout: float = _define_dropout(0.0, "dropout on sentence vectors")
    document_dropout: float = _define_dropout(0.0, "dropout on the document vector")
    adversarial: float = _define_option(
        2.0, float, "learning", "norm of the adversarial perturbation; 0 for none", minimum=0
    )
    evidence: bool = _define_option(True, bool, "learning", "initialise from a linear model's word weights")
    distillation_steps: int | None = _define_option(
        None, int, "learning", "steps that distil a linear model", minimum=0
    )
    refit: bool = _define_option(True, bool, "learning", "finally train on the held-out rows too")
    teachers: int = _define_option(1, int, "learning", "networks that label the --unlabelled texts", minimum=1)
    self_training_rounds: int = _define_option(
        1, int, "learning", "times that those texts are pseudo-labelled", minimum=0
    )
    self_training_epochs: int = _define_option(3, int, "learning", "epochs in each such round", minimum=1)

    label_names: Any = _define_option(None, str, "output", "rename labels in the model: OLD=NEW,OLD=NEW")
    half_precision: bool | None = _define_option(
        None, bool, "output", "round the weights to float16, for half the file size (default: if it would exceed 20 MB)"
    )

    training_args: Mapping[str, Any] = field(default_factory=dict)  # For `transformers.TrainingArguments`.

    def __post_init__(self) -> None:
        for option in fields(self):
            value, metadata = getattr(self, option.name), option.metadata
            if value is not None and metadata and option.type is not Any:
                object.__setattr__(self, option.name, convert_value(option.name, value, metadata))
        for name in filter(vars(self).get, ("student_hidden_size", "student_embedding_size", "student_steps")):
            if not self.compress:
                raise ValueError(f"{format_option(name)} has no effect without {format_option('compress', True)}.")
        if self.target_precision is not None:
            self._validate_target_precision(self.target_precision)

    def _validate_target_precision(self, value: float) -> None:
        option = format_option("target_precision")
        if not 0 < value < 1:
            raise ValueError(f"{option} must be above 0 and below 1, such as 0.95, not {value!r}.")
        if self.task == "regression":
            raise ValueError(f"{option} needs classes, but the task is a regression.")
        if self.refit:
            raise ValueError(
                f"{option} cannot be used with {format_option('refit', True)}: the threshold is chosen on held-out "
                "rows that the model must not train on."
            )

    @functools.cached_property
    def explicit_values(self) -> dict[str, Any]:
        """The options and `training_args` that the user set: by default, those that differ from their default."""
        names = (option.name for option in fields(Options) if option.metadata)
        values = {name: getattr(self, name) for name in names if getattr(self, name) != getattr(Options, name)}
        return values | dict(self.training_args)

    def fill_defaults(self, **values: Any) -> "Options":
        """Return a copy in which `values` replace the options that are None."""
        return replace(self, **{name: value for name, value in values.items() if getattr(self, name) is None})


def convert_value(name: str, value: Any, metadata: Mapping[str, Any]) -> Any:
    """Return `value` as `metadata["kind"]`, if it meets the constraints in `metadata`."""
    kind = metadata["kind"]
    try:
        converted = kind(value)
        is_exact = kind is str or (isinstance(value, str) and kind is not bool) or converted == value
    except (TypeError, ValueError, OverflowError):
        is_exact = False
    if not is_exact:
        expected = {int: "an integer", float: "a number", bool: "true or false"}[kind]
        raise ValueError(f"{format_option(name)} must be {expected}, not {value!r}.")
    if "choices" in metadata and converted not in metadata["choices"]:
        raise ValueError(f"{format_option(name)} must be one of {', '.join(metadata['choices'])}, not {value!r}.")
    if "minimum" in metadata and not metadata["minimum"] <= converted < metadata.get("below", float("inf")):
        upper_bound = f" and below {metadata['below']:,}" if "below" in metadata else ""
        raise ValueError(f"{format_option(name)} must be at least {metadata['minimum']}{upper_bound}, not {value!r}.")
    return converted


def _list_built_in_recipes() -> dict[str, Path]:
    return {path.stem: path for path in sorted(RECIPE_DIRECTORY.glob("*.yaml"))}


def _read_recipe(name: str) -> dict[str, Any]:
    import yaml

    if name == "default":
        return {}
    built_in_paths = _list_built_in_recipes()
    path = built_in_paths.get(name, Path(name))
    if not path.is_file():
        raise ValueError(
            f"{format_option('recipe', name)} is neither a file nor one of default, {', '.join(built_in_paths)}."
        )
    try:
        recipe = yaml.safe_load(path.read_bytes()) or {}
    except yaml.YAMLError as error:
        raise ValueError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(recipe, dict):
        raise ValueError(f"{path} must hold one `option: value` on each line.")
    return recipe


def _normalize_names(layer: Mapping[str, Any]) -> dict[str, Any]:
    """Return the values of `layer` and of its `training_args` that are not None, under their canonical names."""
    values = {}
    for key, value in {**(layer.get("training_args") or {}), **layer}.items():
        name = str(key).replace("-", "_")
        if value is not None and name != "training_args":
            values[OPTION_ALIASES.get(name, name)] = value
    return values


def resolve_options(overrides: Mapping[str, Any]) -> Options:
    """Return the defaults, overridden by the recipe, then by the values in `overrides` that are not None."""
    recipe, option_names = str(overrides.get("recipe") or "default"), {option.name for option in fields(Options)}
    override_values = _normalize_names(overrides)
    values = _normalize_names(_read_recipe(recipe)) | override_values
    if "target_precision" in values:
        values.setdefault("refit", False)
    options = Options(
        **{name: value for name, value in values.items() if name in option_names},
        training_args={name: value for name, value in values.items() if name not in option_names},
    )
    # A built-in recipe counts by its name, since a release may tune it. A file counts by its content alone.
    explicit_names = override_values.keys() if recipe in _list_built_in_recipes() else values.keys() - {"recipe"}
    vars(options)["explicit_values"] = {name: getattr(options, name, values[name]) for name in explicit_names}
    return options


def build_unknown_option_error(name: str, other_names: list[str]) -> ValueError:
    matches = difflib.get_close_matches(name, [*(option.name for option in fields(Options)), *other_names], 1)
    return ValueError(
        f"There is no option {format_option(name)}."
        + (f" Did you mean {format_option(matches[0])}?" if matches else "")
    )


def parse_mapping(name: str, value: Any) -> dict[str, str]:
    """Return the option `name`, a mapping or `KEY=VALUE,KEY=VALUE`, as a dict of strings."""
    if isinstance(value, Mapping):
        return {str(key): str(item) for key, item in value.items()}
    items = [item.rpartition("=") for item in str(value).split(",")]
    if not all(key and item for key, _, item in items):
        raise ValueError(f"{format_option(name)} must look like LABEL=VALUE,LABEL=VALUE, not {value!r}.")
    return {key.strip(): item.strip() for key, _, item in items}
