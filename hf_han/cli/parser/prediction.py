"""Arguments of `predict`."""

from argparse import ArgumentParser, Namespace

from hf_han.cli.actions import JoinWithCommas, StoreOnce
from hf_han.cli.parser.common import add_device, add_documents, add_model

SKIP_BAD_ROWS_ERROR = "--skip-bad-rows needs --keep, --output-dir or a regression's --threshold"


def add_predict_arguments(parser: ArgumentParser) -> None:
    add_model(parser, required=False)
    add_documents(parser, with_labels=False)
    parser.add_argument(
        "--output",
        action=StoreOnce,
        metavar="FILE",
        help="write the input's rows with their labels to .csv, .tsv, .jsonl or .parquet",
    )
    parser.add_argument(
        "--threshold",
        action=StoreOnce,
        type=float,
        metavar="P",
        help="the lowest probability at which a label is given or kept (default: the model's own; 0 never abstains). "
        "For a regression, print only the input's rows of at least this value",
    )
    parser.add_argument("--top-k", action=StoreOnce, type=int, metavar="K", help="list the K most probable labels")
    add_device(parser)
    group = parser.add_argument_group("filtering a corpus")
    group.add_argument(
        "--keep",
        action=JoinWithCommas,
        metavar="LABEL",
        help="print only the input's rows of this label; A,B for several",
    )
    group.add_argument(
        "--output-dir",
        action=StoreOnce,
        metavar="DIR",
        help="write a file for each input file: the kept rows, or else all with their labels. A repeated run resumes",
    )
    group.add_argument("--skip-bad-rows", action="store_true", help="count malformed rows and continue")


def has_shard_flags(arguments: Namespace) -> bool:
    return arguments.keep is not None or arguments.output_dir is not None


def has_prediction_output(arguments: Namespace) -> bool:
    """Return whether `arguments` ask for an output that filtering does not write."""
    return bool(arguments.texts or arguments.output or arguments.json)


def validate_shard_flags(parser: ArgumentParser, arguments: Namespace) -> None:
    """Whether `--threshold` alone filters depends on the model, so the command checks that."""
    if has_shard_flags(arguments) and has_prediction_output(arguments):
        parser.error("--keep and --output-dir need --input, and exclude --output and --json")
    if arguments.keep is not None and arguments.top_k is not None:
        parser.error("--top-k has no effect with --keep, which prints the input's rows unchanged")
    if arguments.skip_bad_rows and not has_shard_flags(arguments) and arguments.threshold is None:
        parser.error(SKIP_BAD_ROWS_ERROR)
