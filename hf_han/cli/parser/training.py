"""Arguments of `train` and `evaluate`."""

from argparse import ArgumentParser, BooleanOptionalAction
from dataclasses import Field, fields
from typing import Any

from hf_han.cli.actions import JoinWithCommas, StoreOnce
from hf_han.cli.parser.common import (
    SOURCE_HELP,
    add_device,
    add_model,
    add_publish_options,
    add_read_options,
    add_source,
)
from hf_han.core.errors import format_flag
from hf_han.training.options import Options

_LIST_OPTIONS = ("class_weights", "label_names")
_GROUP_TITLES = {
    "start": "initialization",
    "network": "network (sizes depend on the data unless given)",
    "learning": "optimization",
    "distillation": "distillation",
    "output": "output",
}


def add_train_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "Flags of transformers.TrainingArguments, such as --bf16 or --max_steps, work too."
    add_source(parser, "--train", f"labelled documents: {SOURCE_HELP} (default: a small bundled sample)")
    add_source(parser, "--validation", "by default held out from --train")
    add_source(parser, "--test", "scored once, at the end")
    add_source(parser, "--unlabelled", "more texts, for word vectors, and for self-training or a teacher")
    parser.add_argument(
        "--output-dir", metavar="DIR", help="for the model and metrics.json; an existing model is backed up"
    )
    parser.add_argument(
        "--resume",
        action=BooleanOptionalAction,
        help="a repeated command resumes from its checkpoint by default; --resume also fails if --output-dir has only "
        "other runs' checkpoints, and --no-resume restarts",
    )
    groups = {"data": add_read_options(parser, with_labels=True)}
    groups["data"].add_argument(
        "--group-column", action=StoreOnce, metavar="NAME", help="rows that share a value stay on one side of the split"
    )
    groups["data"].add_argument(
        "--soft-label-column",
        action=JoinWithCommas,
        metavar="NAME",
        help="another model's probabilities: A,B,C with a column per class, or score for predict's score_* columns",
    )
    groups["data"].add_argument(
        "--weight-column", action=StoreOnce, metavar="NAME", help="each row's weight in the loss"
    )
    groups |= {name: parser.add_argument_group(title) for name, title in _GROUP_TITLES.items()}
    for field in fields(Options):
        if field.metadata:
            _add_training_option(groups[field.metadata["group"]], field)
    output = groups["output"]
    output.add_argument("--push-to-hub", action="store_true", help="publish the finished model, privately by default")
    output.add_argument(
        "--hub-model-id", action=StoreOnce, metavar="REPO_ID", help="the repo (default: the name of --output-dir)"
    )
    add_publish_options(output)


def _add_training_option(group: Any, field: Field[Any]) -> None:
    """Add the flag of a field of `Options`. Its parsed default is None, which leaves the value to the recipe."""
    kind, choices, help_text = field.metadata["kind"], field.metadata.get("choices"), field.metadata["help"]
    if field.default is not None and field.default is not False:
        help_text += f" (default: {field.default})"
    settings: dict[str, Any]
    if kind is bool:
        settings = {"action": BooleanOptionalAction}
    elif choices:
        settings = {"choices": choices}
    elif kind is str:
        settings = {"action": JoinWithCommas if field.name in _LIST_OPTIONS else StoreOnce, "metavar": "VALUE"}
    else:
        settings = {"type": kind, "metavar": "N" if kind is int else "X"}
    group.add_argument(format_flag(field.name), dest=field.name, help=help_text.replace("%", "%%"), **settings)


def add_evaluate_arguments(parser: ArgumentParser) -> None:
    add_model(parser, required=True)
    add_source(parser, "--test", f"labelled documents: {SOURCE_HELP}", required=True)
    parser.add_argument("--json", action="store_true", help="print the metrics as JSON")
    add_read_options(parser, with_labels=True)
    add_device(parser)
