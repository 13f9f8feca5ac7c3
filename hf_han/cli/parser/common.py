"""Arguments that several commands share."""

import argparse
from argparse import ArgumentParser, BooleanOptionalAction
from typing import Any

from hf_han.cli.actions import JoinWithCommas, StoreOnce
from hf_han.data import FORMATS

SOURCE_HELP = "files, globs, directories or Hub data sets"
_MODEL_HELP = "a directory, han-imdb or a Hub id"


def parse_count(value: str) -> int:
    if not value.isdecimal() or not int(value):
        raise argparse.ArgumentTypeError(f"must be an integer of at least 1; got {value!r}")
    return int(value)


def add_model(parser: ArgumentParser, required: bool) -> None:
    help_text = _MODEL_HELP if required else f"{_MODEL_HELP} (default: han-imdb, for film reviews)"
    parser.add_argument("--model", action=StoreOnce, metavar="M", required=required, help=help_text)


def add_device(parser: ArgumentParser) -> None:
    parser.add_argument("--device", default="cpu", metavar="NAME", help="such as cuda (default: cpu)")


def add_source(parser: ArgumentParser, flag: str, help_text: str, required: bool = False) -> None:
    parser.add_argument(flag, action="extend", nargs="+", metavar="SRC", required=required, help=help_text)


def add_documents(parser: ArgumentParser, with_labels: bool) -> None:
    parser.add_argument("texts", nargs="*", metavar="TEXT", help="documents")
    add_source(parser, "--input", f"{SOURCE_HELP}; - for standard input")
    parser.add_argument("--json", action="store_true", help="print a line of JSON for each document")
    add_read_options(parser, with_labels)


def add_read_options(parser: ArgumentParser, with_labels: bool) -> Any:
    """Add the flags of `ReadOptions`, and return their argument group."""
    group = parser.add_argument_group("reading data")
    group.add_argument(
        "--text-column", action=JoinWithCommas, metavar="NAME", help="inferred by default; A,B joins several"
    )
    if with_labels:
        group.add_argument(
            "--label-column", action=JoinWithCommas, metavar="NAME", help="inferred by default; A,B,C for 0/1 columns"
        )
        group.add_argument(
            "--decimal", action=StoreOnce, choices=(".", ","), metavar="MARK", help="of regression labels: . or ,"
        )
    group.add_argument("--encoding", action=StoreOnce, metavar="NAME", help="of text files (default: detected)")
    group.add_argument(
        "--delimiter",
        action=StoreOnce,
        metavar="TEXT",
        help="of a table's fields, such as ; or tab (default: detected)",
    )
    group.add_argument(
        "--format", action=StoreOnce, choices=FORMATS, metavar="NAME", help=f"one of {', '.join(FORMATS)}"
    )
    group.add_argument("--header", action=BooleanOptionalAction, help="whether a table's first row names its columns")
    group.add_argument("--subset", action=StoreOnce, metavar="NAME", help="the configuration of a Hub data set")
    return group


def add_publish_options(group: Any) -> None:
    group.add_argument("--public", action="store_true", help="make a new repo public, or allow an existing public one")
    group.add_argument("--space", action="store_true", help="also publish the demo as a Space")
    group.add_argument(
        "--example", action="append", metavar="TEXT", help="a text for the card's widget; repeat for more"
    )
