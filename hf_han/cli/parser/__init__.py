"""The argument parser. It imports no NumPy, so that `--help` starts quickly."""

import argparse
from argparse import ArgumentParser

from hf_han.cli.parser.audit import add_audit_arguments
from hf_han.cli.parser.deployment import add_export_arguments, add_publish_arguments, add_serve_arguments
from hf_han.cli.parser.explanation import add_demo_arguments, add_explain_arguments
from hf_han.cli.parser.prediction import add_predict_arguments, validate_shard_flags
from hf_han.cli.parser.training import add_evaluate_arguments, add_train_arguments
from hf_han.core.errors import format_flag
from hf_han.training.options import OPTION_ALIASES


def parse_arguments(argv: list[str]) -> argparse.Namespace:
    """Parse `argv`. Flags of `train` that we do not define are left in `trainer_flags`, for `TrainingArguments`."""
    parser = build_parser()
    flags_end = argv.index("--") if "--" in argv else len(argv)
    arguments, unknown = parser.parse_known_args([*map(_normalize_flag, argv[:flags_end]), *argv[flags_end:]])
    if unknown and arguments.command != "train":
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    if "texts" in arguments and bool(arguments.texts) == bool(arguments.input):
        parser.error(f"{arguments.command} needs either TEXT or --input SRC")
    if arguments.command == "predict":
        validate_shard_flags(parser, arguments)
    if arguments.command == "train" and (arguments.train or arguments.teacher_model) and not arguments.output_dir:
        parser.error("train needs --output-dir DIR")
    if arguments.command == "train" and not arguments.push_to_hub:
        for name in filter(vars(arguments).get, ("hub_model_id", "public", "space", "example")):
            parser.error(f"{format_flag(name)} has no effect without --push-to-hub")
    arguments.trainer_flags = unknown
    return arguments


def _normalize_flag(argument: str) -> str:
    """Hugging Face flags have underscores, and ours hyphens. Accept either spelling for both."""
    flag, separator, value = argument.partition("=")
    name = flag[2:].replace("-", "_")
    if not flag.startswith("--") or not name.isidentifier():
        return argument
    return format_flag(OPTION_ALIASES.get(name, name)) + separator + value


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(prog="hf-han", description="Fast document classification that shows why.")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, description, add_arguments in (
        ("train", "train a model on labelled documents", add_train_arguments),
        ("predict", "label documents", add_predict_arguments),
        ("evaluate", "score a model", add_evaluate_arguments),
        ("explain", "show the sentences and words that decided", add_explain_arguments),
        ("audit", "find the rows whose labels are probably wrong", add_audit_arguments),
        ("export", "write a model that runs without torch", add_export_arguments),
        ("publish", "upload a model to the Hugging Face Hub", add_publish_arguments),
        ("demo", "serve a page on this machine to try a model", add_demo_arguments),
        ("serve", "serve a model over HTTP", add_serve_arguments),
    ):
        add_arguments(subparsers.add_parser(name, help=description, description=description, allow_abbrev=False))
    return parser
