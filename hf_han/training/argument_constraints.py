"""The supported `TrainingArguments` and their values. The command checks them before it imports torch."""

from typing import Any

ADAMW_NAMES = ("adamw_torch_fused", "adamw_torch")
# The supported values of `optim`, with the keys of `optim_args` that transformers reads for each.
OPTIMIZER_ARGUMENTS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(ADAMW_NAMES, ()),
    "sgd": ("momentum", "dampening", "nesterov", "weight_decay"),
    "rmsprop": ("momentum", "alpha", "eps", "centered", "weight_decay"),
    "adagrad": ("lr_decay", "eps", "weight_decay"),
    "adafactor": (),
}

_BOOLEAN, _STRING = {"kind": bool}, {"kind": str}
_NON_NEGATIVE, _FRACTION = {"kind": float, "minimum": 0}, {"kind": float, "minimum": 0, "below": 1}
_POSITIVE_INTEGER = {"kind": int, "minimum": 1}
_INTERVAL = {"kind": str, "choices": ("no", "steps", "epoch")}
_LOG_LEVEL = {"kind": str, "choices": ("passive", "detail", "debug", "info", "warning", "error", "critical")}
_SCHEDULERS = (
    *("linear", "cosine", "cosine_with_restarts", "cosine_with_min_lr", "cosine_warmup_with_min_lr", "polynomial"),
    *("constant", "constant_with_warmup", "inverse_sqrt", "warmup_stable_decay"),
)  # The others need a validation loss, which not every stage has.

# The constraints of each supported argument. None leaves the check to transformers.
_OPTIMIZATION_ARGUMENTS: dict[str, dict[str, Any] | None] = {
    "max_steps": {"kind": int, "minimum": -1},
    "lr_scheduler_type": {"kind": str, "choices": _SCHEDULERS},
    "lr_scheduler_kwargs": None,
    "optim": {"kind": str, "choices": tuple(OPTIMIZER_ARGUMENTS)},
    "optim_args": _STRING,
    "gradient_accumulation_steps": _POSITIVE_INTEGER,
    "eval_strategy": _INTERVAL,
    **dict.fromkeys(["warmup_steps", "weight_decay", "adam_epsilon", "max_grad_norm"], _NON_NEGATIVE),
    **dict.fromkeys(["eval_steps", "eval_delay"], _NON_NEGATIVE),
    **dict.fromkeys(["adam_beta1", "adam_beta2", "label_smoothing_factor"], _FRACTION),
    **dict.fromkeys(["bf16", "fp16"], _BOOLEAN),
}
# These may change when a run resumes.
RUNTIME_ARGUMENTS: dict[str, dict[str, Any] | None] = {
    "save_strategy": {"kind": str, "choices": ("steps", "epoch")},
    "logging_strategy": _INTERVAL,
    "local_rank": {"kind": int},
    **dict.fromkeys(["report_to", "trackio_static_space_id", "output_dir"]),
    **dict.fromkeys(["save_steps", "logging_steps"], _NON_NEGATIVE),
    **dict.fromkeys(["log_level", "log_level_replica"], _LOG_LEVEL),
    **dict.fromkeys(["ddp_timeout", "ddp_bucket_cap_mb"], _POSITIVE_INTEGER),
    **dict.fromkeys(["run_name", "project", "trackio_space_id", "trackio_bucket_id", "ddp_backend"], _STRING),
    **dict.fromkeys(["logging_first_step", "logging_nan_inf_filter", "log_on_each_node", "disable_tqdm"], _BOOLEAN),
    **dict.fromkeys(["use_cpu", "tf32", "full_determinism"], _BOOLEAN),
    **dict.fromkeys(["ddp_find_unused_parameters", "ddp_broadcast_buffers"], _BOOLEAN),
}
SUPPORTED_ARGUMENTS = _OPTIMIZATION_ARGUMENTS | RUNTIME_ARGUMENTS
del SUPPORTED_ARGUMENTS["output_dir"]  # Only `train_model` sets it.
