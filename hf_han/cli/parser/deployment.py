"""Arguments of `export`, `publish` and `serve`."""

from argparse import ArgumentParser

from hf_han.cli.actions import StoreOnce
from hf_han.cli.parser.common import add_model, add_publish_options, parse_count
from hf_han.serving import DEFAULT_MAX_BODY_BYTES


def add_export_arguments(parser: ArgumentParser) -> None:
    add_model(parser, required=True)
    parser.add_argument("--onnx", action=StoreOnce, metavar="DIR", required=True, help="the directory to write")


def add_publish_arguments(parser: ArgumentParser) -> None:
    add_model(parser, required=True)
    parser.add_argument("repo_id", metavar="REPO_ID", help="such as org/name")
    add_publish_options(parser)
    parser.add_argument(
        "--static-space", action="store_true", help="also publish a free Space that runs the model in the browser"
    )


def add_serve_arguments(parser: ArgumentParser) -> None:
    add_model(parser, required=False)
    parser.add_argument(
        "--host", default="127.0.0.1", help="the address to bind; 0.0.0.0 admits other machines (default: %(default)s)"
    )
    parser.add_argument("--port", type=int, default=8000, help="0 selects a free one (default: %(default)s)")
    parser.add_argument(
        "--max-body-bytes",
        type=parse_count,
        default=DEFAULT_MAX_BODY_BYTES,
        metavar="N",
        help="refuse a larger request body (default: %(default)s)",
    )
    parser.add_argument(
        "--allowed-host",
        action="append",
        metavar="NAME",
        help="accept this name in the Host header, such as that of a reverse proxy; repeat for more",
    )
