"""Build `TrainingArguments` from `Options` and the user's Trainer flags."""

import argparse
import os
from datetime import timedelta
from typing import Any

import torch
from accelerate import PartialState
from transformers import HfArgumentParser, TrainingArguments, get_scheduler

from hf_han.core.errors import format_option
from hf_han.training.argument_rules import ARGUMENT_DEFAULTS
from hf_han.training.optimizer import build_optimizer
from hf_han.training.options import Options, build_unknown_option_error

# A checkpoint stores these, so that it does not depend on a later release of transformers either.
OPTIMIZATION_DEFAULTS: dict[str, Any] = {
    "optim": "adamw_torch_fused",
    "adam_beta1": 0.9,
    "adam_beta2": 0.999,
    "adam_epsilon": 1e-8,
    "weight_decay": 0.0,
    "max_grad_norm": 1.0,
    "lr_scheduler_type": "linear",
    "warmup_steps": 0.05,
}
_DEFAULTS: dict[str, Any] = {
    **OPTIMIZATION_DEFAULTS,
    "eval_strategy": "epoch",
    "save_strategy": "no",  # Checkpoints are saved at a time interval instead.
    "logging_strategy": "epoch",
    "report_to": "none",
    "ddp_find_unused_parameters": False,
    "ddp_timeout": 6 * 3600,  # The other ranks wait while the main process prepares the data.
    "logging_nan_inf_filter": False,  # It would synchronise with the GPU at every step.
    "dataloader_pin_memory": False,
}


def parse_trainer_flags(flags: list[str]) -> dict[str, Any]:
    """Return only the arguments that `flags` set."""
    settings = {"usage": argparse.SUPPRESS, "allow_abbrev": False, "conflict_handler": "resolve"}
    parser = HfArgumentParser(TrainingArguments, prog="hf-han train", **settings)
    parser.add_argument("--report_to", "--report-to", action="extend", nargs="+")
    unset: list[str] = []
    values, unknown = parser.parse_known_args(flags, argparse.Namespace(**dict.fromkeys(ARGUMENT_DEFAULTS, unset)))
    if unknown and unknown[0].startswith("--"):
        raise build_unknown_option_error(unknown[0][2:].partition("=")[0].replace("-", "_"), list(ARGUMENT_DEFAULTS))
    if unknown:
        raise ValueError(f"{unknown[0]} belongs to no flag. Training data goes after {format_option('train')}.")
    if len(values.report_to) == 1:  # The form that the fingerprint of a version 1 checkpoint has.
        values.report_to = values.report_to[0]
    return {name: value for name, value in vars(values).items() if value is not unset}


def build_training_arguments(options: Options, **overrides: Any) -> TrainingArguments:
    """Return the arguments of one stage. The first call initialises the process group."""
    values: dict[str, Any] = dict(options.training_args)
    for kind in "save", "logging", "eval":
        if f"{kind}_steps" in values:
            values.setdefault(f"{kind}_strategy", "steps")
    values = _DEFAULTS | values | {"seed": options.seed, "learning_rate": options.learning_rate} | overrides
    # The Trainer would select MPS or XPU, which have no kernels, and accepts `bf16` on a CPU only with `use_cpu`.
    if values.setdefault("use_cpu", not torch.cuda.is_available()) and int(os.environ.get("WORLD_SIZE", 1)) > 1:
        # With `use_cpu`, transformers does not pass the timeout on.
        PartialState(cpu=True, backend=values.get("ddp_backend"), timeout=timedelta(seconds=values["ddp_timeout"]))
    arguments = TrainingArguments(**values)
    if arguments.n_gpu > 1:  # `DataParallel` cannot split a ragged batch; `accelerate launch` uses every GPU.
        arguments._n_gpu = 1
    return arguments


def validate_optimization(arguments: TrainingArguments) -> None:
    """Build the optimizer and the scheduler on dummy parameters, so that invalid values fail before data is read."""
    if arguments.fp16 and arguments.device.type == "cpu":
        raise ValueError(f"{format_option('fp16', True)} needs a GPU.")
    table, *parameters = (torch.nn.Parameter(torch.zeros(1, 1)) for _ in range(2))
    try:
        optimizer = build_optimizer(arguments, table, parameters, embedding_rate=1.0)
    except ValueError as error:
        raise ValueError(f"{format_option('optim_args')} is invalid: {error}") from error
    try:
        get_scheduler(arguments.lr_scheduler_type, optimizer, 0, 1_000_000, arguments.lr_scheduler_kwargs)
    except (TypeError, ValueError) as error:
        scheduler = format_option("lr_scheduler_type", arguments.lr_scheduler_type.value)
        raise ValueError(f"{format_option('lr_scheduler_kwargs')} does not suit {scheduler}: {error}") from error
