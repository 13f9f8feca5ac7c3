"""Refuse a wrong path or flag before the command's module is imported, since torch alone takes seconds to import.

Nothing here writes a file or uses the network. Each check imports what it needs, so others do not wait for it.
"""

import itertools
import os
import re
from argparse import Namespace
from collections.abc import Collection, Iterator
from dataclasses import fields
from pathlib import Path
from typing import Any

from hf_han.core.errors import format_option
from hf_han.core.hub_ids import is_hub_id
from hf_han.data import ReadOptions
from hf_han.training.argument_constraints import SUPPORTED_ARGUMENTS
from hf_han.training.options import Options, build_unknown_option_error, convert_value, resolve_options

_DEVICE_TYPES = ("cpu", "cuda", "mps", "xpu", "xla", "hpu", "npu", "mlu", "mtia", "musa")
_SOURCE_FLAGS = ("input", "train", "validation", "test", "unlabelled")


def get_read_options(arguments: Namespace) -> ReadOptions:
    return ReadOptions(**{field.name: getattr(arguments, field.name, None) for field in fields(ReadOptions)})


def validate_arguments(arguments: Namespace) -> None:
    def iter_values(*names: str) -> Iterator[Any]:
        return filter(None, map(vars(arguments).get, names))

    if arguments.command == "train":
        # Only the main process of a distributed run needs the files, and it sends its errors to the others.
        if int(os.environ.get("WORLD_SIZE", 1)) > 1:
            return
        _validate_trainer_flags(arguments.trainer_flags)
        _validate_training_options(arguments)
    read_options = get_read_options(arguments)
    for device in iter_values("device"):
        if not re.fullmatch(f"({'|'.join(_DEVICE_TYPES)})(:[0-9]+)?", device):
            raise ValueError(f"Cannot use {format_option('device', device)}: give one of {', '.join(_DEVICE_TYPES)}.")
    for name in iter_values("model"):
        _validate_model(name)
    for source in iter_values(*_SOURCE_FLAGS):
        from hf_han.data.sources import validate_source

        validate_source(source, read_options)
    for name in iter_values("output_dir", "onnx"):
        _validate_output_directory(Path(name))
    for name in iter_values("output", "conflicts", "html"):
        _validate_output_directory(Path(name).parent)
    for name in iter_values("html"):
        _validate_page_path(name, next(iter_values("input", "train"), None))
    if arguments.command == "audit":
        _validate_audit_options(arguments)
    for repo_id in iter_values("repo_id", "hub_model_id"):
        from huggingface_hub.utils import validate_repo_id

        validate_repo_id(repo_id)
    for port in iter_values("port"):
        if not 0 < port < 2**16:
            raise ValueError(f"{format_option('port')} must be from 0 to 65535; got {port}.")


def _validate_model(name: str) -> None:
    from hf_han.inference.model_files import REQUIRED_FILES, read_model_files, resolve_model_path

    if not is_hub_id(name):
        directory = resolve_model_path(name)
        if not all((directory / file_name).is_file() for file_name in REQUIRED_FILES):
            read_model_files(directory)  # It raises the error that lists them.


def _validate_output_directory(directory: Path) -> None:
    """Raise unless `directory` can be written to, or created."""
    directory = directory.expanduser()
    ancestor = next(filter(os.path.lexists, (directory, *directory.parents)), Path())
    if not ancestor.is_dir():
        raise NotADirectoryError(f"Cannot write to {directory}: {ancestor} is not a directory.")
    if not os.access(ancestor, os.W_OK | os.X_OK):
        raise PermissionError(f"Cannot write to {directory}: {ancestor} is read-only.")


def _validate_page_path(name: str, source: list[str] | None) -> None:
    if (path := Path(name).expanduser()).suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"--html {path}: the file name must end in .html.")
    if source:
        from hf_han.data.writer import validate_output_path

        validate_output_path(path, source)


def _validate_audit_options(arguments: Namespace) -> None:
    from hf_han.data.writer import TableWriter
    from hf_han.training.vector_source import resolve_vector_source

    resolve_vector_source(Options(vectors=arguments.vectors, seed=arguments.seed).vectors)
    paths = [Path(name).expanduser().resolve() for name in (arguments.output, arguments.conflicts) if name]
    if len(set(paths)) < len(paths):
        raise ValueError(f"--output and --conflicts both name {arguments.output}. Give two files.")
    for name in filter(None, (arguments.output, arguments.conflicts)):
        TableWriter(name, arguments.train)  # Refuses an unknown format or an input. It writes only once entered.


def _validate_training_options(arguments: Namespace) -> None:
    from hf_han.training.vector_source import resolve_vector_source

    options = resolve_options({field.name: vars(arguments)[field.name] for field in fields(Options) if field.metadata})
    _validate_trainer_names(options.training_args)  # Those of a recipe file.
    resolve_vector_source(options.vectors)
    if options.from_model:
        _validate_model(options.from_model)
    if options.teacher_model and not (arguments.train or arguments.unlabelled):
        raise ValueError(f"{format_option('teacher_model')} needs texts to score: give --train or --unlabelled.")
    if options.teacher_model and not is_hub_id(options.teacher_model):
        from hf_han.inference.model_files import resolve_model_path

        resolve_model_path(options.teacher_model)


def _validate_trainer_flags(flags: list[str]) -> None:
    """Check the names of `flags`, and each number or choice. The rest is left to the parser of transformers."""
    if flags and not flags[0].startswith("--"):
        raise ValueError(f"{flags[0]} belongs to no flag. Training data goes after {format_option('train')}.")
    names = [flag[2:].partition("=")[0].replace("-", "_") for flag in flags if flag.startswith("--")]
    _validate_trainer_names(names)
    tokens = [token for flag in flags for token in (flag.split("=", 1) if flag.startswith("--") else [flag])]
    for flag, value in itertools.pairwise(tokens):
        constraints = SUPPORTED_ARGUMENTS.get(name := flag[2:].replace("-", "_")) if flag.startswith("--") else None
        if constraints and constraints["kind"] is not bool and not value.startswith("--"):
            convert_value(name, value, constraints)


def _validate_trainer_names(names: Collection[str]) -> None:
    known_names = list_trainer_arguments() if names else []
    for name in names:
        if {name, name.removeprefix("no_")}.isdisjoint(known_names):
            raise build_unknown_option_error(name, known_names)


def list_trainer_arguments() -> list[str]:
    """Return the field names of `transformers.TrainingArguments` from its source, which imports torch if it is run."""
    import ast
    import importlib.util

    if (spec := importlib.util.find_spec("transformers")) is None:
        raise ModuleNotFoundError(name="transformers")
    module = ast.parse(Path(str(spec.origin)).with_name("training_args.py").read_bytes())
    definition = next(
        node for node in module.body if isinstance(node, ast.ClassDef) and node.name == "TrainingArguments"
    )
    return [ast.unparse(node.target) for node in definition.body if isinstance(node, ast.AnnAssign)]
