"""The decisions of a run that depend on a release's defaults and algorithms. Its checkpoint directory stores them.

plan.json          the format version, the resolved options and the tokenizer's settings
tokenizer.json     the rules and the vocabulary
plan.safetensors   the split, the folds, the linear features and the initial embeddings
"""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer

from hf_han.data import SplitAssignment
from hf_han.model.tokenization_han import HANTokenizer
from hf_han.training.argument_constraints import RUNTIME_ARGUMENTS
from hf_han.training.arguments import OPTIMIZATION_DEFAULTS
from hf_han.training.initialization.embeddings import InitialEmbeddings
from hf_han.training.initialization.linear_features import LinearFeatures
from hf_han.training.initialization.static_model import StaticSource
from hf_han.training.initialization.vocabulary import RunVocabulary
from hf_han.training.options import Options
from hf_han.training.teacher_model.protocol import TeacherIdentity

PLAN_FORMAT_VERSION = 2  # Checkpoints of version 1 store no plan; see `checkpoint_migration`.
_SETTINGS_FILE, _TOKENIZER_FILE, _ARRAYS_FILE = "plan.json", "tokenizer.json", "plan.safetensors"
# A resumed run takes these from its own command. They depend on the machine, or are in the run's identity as given.
_UNSTORED_OPTIONS = (
    "recipe",
    "from_model",
    "vectors",
    "backend",
    "class_weights",
    "label_names",
    "target_precision",
    "teacher_model",
    "trust_remote_code",
)


@dataclass(frozen=True)
class RunPlan:
    assignment: SplitAssignment
    vocabulary: RunVocabulary
    options: Options  # With the data-dependent defaults resolved.
    feature_column_count: int
    static_source: StaticSource | None = None
    folds: np.ndarray | None = None  # `prepare_training` computes this and the next two if they are None.
    features: LinearFeatures | None = None
    embeddings: InitialEmbeddings | None = None
    format_version: int = PLAN_FORMAT_VERSION
    teacher: TeacherIdentity | None = None  # None too if the run does better without it.


def save_plan(plan: RunPlan, directory: Path) -> None:
    assert plan.embeddings
    options = {name: value for name, value in asdict(plan.options).items() if name not in _UNSTORED_OPTIONS}
    training_args = OPTIMIZATION_DEFAULTS | options["training_args"]
    options["training_args"] = {name: value for name, value in training_args.items() if name not in RUNTIME_ARGUMENTS}
    settings = {
        "format_version": plan.format_version,
        "options": options,
        "tokenizer": {
            name: getattr(plan.vocabulary.tokenizer, name) for name in ("max_sentence_length", "model_max_length")
        },
        "static_source": plan.static_source and asdict(plan.static_source),
        "teacher": plan.teacher and asdict(plan.teacher),
        "freezable_column_count": plan.embeddings.freezable_column_count,
    }
    arrays = vars(plan.assignment) | {
        "embeddings": plan.embeddings.vectors,
        "canonical_ids": plan.vocabulary.canonical_ids,
    }
    if plan.vocabulary.is_shared is not None:
        arrays["is_shared"] = plan.vocabulary.is_shared
    if plan.features:
        arrays |= {"folds": plan.folds} | {f"features.{name}": value for name, value in vars(plan.features).items()}
    (directory / _SETTINGS_FILE).write_text(json.dumps(settings, indent=2) + "\n", "utf-8")
    plan.vocabulary.tokenizer.backend_tokenizer.save(str(directory / _TOKENIZER_FILE))
    save_file({name: np.ascontiguousarray(array) for name, array in arrays.items()}, directory / _ARRAYS_FILE)


def load_plan(directory: Path, options: Options) -> RunPlan:
    """Return the stored plan. Its options override `options`, except for paths, logging and devices."""
    settings = json.loads((directory / _SETTINGS_FILE).read_text("utf-8"))
    if (version := settings["format_version"]) > PLAN_FORMAT_VERSION:
        raise ValueError(f"it has format version {version}, which needs a later release of hf_han")
    training_args = {**options.training_args, **settings["options"]["training_args"]}
    backend = Tokenizer.from_file(str(directory / _TOKENIZER_FILE))
    arrays = {name: np.array(array) for name, array in load_file(directory / _ARRAYS_FILE).items()}
    features = None
    if "folds" in arrays:
        values = {name.removeprefix("features."): array for name, array in arrays.items() if "." in name}
        features = LinearFeatures(out_of_fold_weights=list(values.pop("out_of_fold_weights")), **values)
    return RunPlan(
        SplitAssignment(arrays["held_out"], arrays["unlabelled_kept"]),
        RunVocabulary(
            HANTokenizer(tokenizer_object=backend, **settings["tokenizer"]),
            arrays["canonical_ids"],
            arrays.get("is_shared"),
        ),
        replace(options, **settings["options"] | {"training_args": training_args}),
        features.column_count if features else 0,
        settings["static_source"] and StaticSource(**settings["static_source"]),
        arrays.get("folds"),
        features,
        InitialEmbeddings(arrays["embeddings"], settings["freezable_column_count"]),
        version,
        settings.get("teacher") and TeacherIdentity(**settings["teacher"]),
    )
