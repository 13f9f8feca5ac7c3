"""The allowlist of `TrainingArguments`. Any other argument would be ignored or harmful, so it is rejected."""

import json
import os
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from transformers import TrainingArguments
from transformers.integrations import get_available_reporting_integrations

from hf_han.core.errors import format_option
from hf_han.training.argument_constraints import ADAMW_NAMES, OPTIMIZER_ARGUMENTS, SUPPORTED_ARGUMENTS
from hf_han.training.options import build_unknown_option_error, convert_value

ARGUMENT_DEFAULTS = {argument.name: argument.default for argument in fields(TrainingArguments)}

# An unsupported argument is accepted with the value that describes what a run does anyway.
_FIXED_VALUES = ARGUMENT_DEFAULTS | {
    **dict.fromkeys(["do_train", "do_eval", "load_best_model_at_end"], True),
    **dict.fromkeys(["greater_is_better", "dataloader_pin_memory"], False),
    **dict.fromkeys(["gradient_checkpointing", "activation_checkpointing"], False),
    "metric_for_best_model": "loss",
    "save_total_limit": 1,
}


def validate_training_args(training_args: Mapping[str, Any], has_output_dir: bool) -> dict[str, Any]:
    """Return `training_args` converted to their types. Raise a `ValueError` for one that would have no effect."""
    values = {}
    for name, value in training_args.items():
        value = getattr(value, "value", value)  # Of an enum.
        if name not in ARGUMENT_DEFAULTS:
            raise build_unknown_option_error(name, list(ARGUMENT_DEFAULTS))
        if name in SUPPORTED_ARGUMENTS:
            constraints = SUPPORTED_ARGUMENTS[name]
            values[name] = convert_value(name, value, constraints) if constraints else value
        elif value != _FIXED_VALUES[name]:
            raise ValueError(f"{format_option(name)} cannot be used here. {_explain_unsupported(name)}")
    if "report_to" in values:
        values["report_to"] = _resolve_integrations(values["report_to"])
    if isinstance(text := values.get("lr_scheduler_kwargs"), str):
        try:
            values["lr_scheduler_kwargs"] = json.loads(text)
        except ValueError as error:
            raise ValueError(f"{format_option('lr_scheduler_kwargs')} must be a JSON object: {error}") from error
    for name, value in values.items():
        if value != 0 and (requirement := _find_unmet_requirement(name, values, has_output_dir)):
            raise ValueError(f"{format_option(name)} has no effect {requirement}.")
        if name in ("save_steps", "logging_steps", "eval_steps", "max_steps") and value == 0:
            raise ValueError(f"{format_option(name)} must be positive.")
    _validate_optim_args(values.get("optim", ADAMW_NAMES[0]), values.get("optim_args", ""))
    return values


def _explain_unsupported(name: str) -> str:
    reasons = {
        ("push_to_hub", "hub_"): "Publish with `hf-han publish` or `HANClassifier.push_to_hub`.",
        ("resume_", "ignore_data_skip", "restore_", "save_", "enable_jit"): (
            "A run keeps the latest checkpoint of each stage, and resumes from it when it is repeated."
        ),
        ("output_dir",): "Set it on the command line, or call `HANClassifier.save_pretrained`.",
        ("train_sampling_strategy", "length_column_name"): f"Use {format_option('similar_lengths', True)}.",
        ("metric_for_best", "greater_is_better", "load_best"): "The epoch with the best validation loss is kept.",
        ("data_seed",): f"Use {format_option('seed')}.",
        ("dataloader_", "remove_unused_columns"): "Batches are built from word ids, without a DataLoader.",
        ("eval_", "per_device_eval", "do_"): "Validation and test sets are scored in chunks of a fixed word count.",
    }
    matches = (reason for prefixes, reason in reasons.items() if name.startswith(prefixes))
    return next(matches, "This network's training loop does not support it.")


def _resolve_integrations(report_to: Any) -> list[str]:
    names = list(report_to) if isinstance(report_to, list | tuple) else [report_to]
    if names in ([], ["none"]):
        return []
    available = get_available_reporting_integrations()
    for name in names:
        if name not in available and not (name == "all" and available):
            installed = ", ".join(available) or "none"
            raise ValueError(
                f"{format_option('report_to', name)} is not installed. Installed integrations: {installed}."
            )
    return available if "all" in names else list(dict.fromkeys(names))


def _find_unmet_requirement(name: str, values: Mapping[str, Any], has_output_dir: bool) -> str | None:
    """Return the condition, such as "with --optim sgd", under which the other `values` leave `name` unused."""

    def reject_values(other_name: str, *conflicting_values: str) -> str | None:
        value = values.get(other_name)
        return f"with {format_option(other_name, value)}" if value in conflicting_values else None

    if name.startswith("save_") and not has_output_dir:
        return "without an output directory"
    if name in ("save_steps", "logging_steps", "eval_steps"):
        return reject_values(name.replace("steps", "strategy"), "no", "epoch")
    if name == "eval_delay":
        return reject_values("eval_strategy", "no")
    if name.startswith("adam_"):
        return reject_values("optim", *OPTIMIZER_ARGUMENTS.keys() - set(ADAMW_NAMES))
    if name == "warmup_steps":
        return reject_values("lr_scheduler_type", "constant")
    if name == "lr_scheduler_kwargs":
        return reject_values("lr_scheduler_type", "constant", "constant_with_warmup")
    if name == "run_name" and not values.get("report_to"):
        return f"without {format_option('report_to')}"
    if name.startswith(("project", "trackio_")) and "trackio" not in values.get("report_to", ()):
        return f"without {format_option('report_to', 'trackio')}"
    if name == "ddp_backend" and "WORLD_SIZE" not in os.environ:
        return "with one process"
    return None


def _validate_optim_args(optim: str, optim_args: str) -> None:
    keys = OPTIMIZER_ARGUMENTS[optim]
    for item in filter(None, optim_args.replace(" ", "").split(",")):
        if item.count("=") != 1 or item.partition("=")[0] not in keys:
            accepted = f"KEY=VALUE for {', '.join(keys)}" if keys else "no arguments"
            raise ValueError(f"{format_option('optim_args')} has {item!r}, but {optim} accepts {accepted}.")
