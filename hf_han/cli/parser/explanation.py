"""Arguments of `explain` and `demo`."""

from argparse import ArgumentParser

from hf_han.cli.actions import StoreOnce
from hf_han.cli.parser.common import add_device, add_documents, add_model, parse_count


def add_explain_arguments(parser: ArgumentParser) -> None:
    add_model(parser, required=False)
    add_documents(parser, with_labels=True)
    parser.add_argument("--label", action=StoreOnce, help="explain this label, not the predicted one")
    parser.add_argument(
        "--versus", action=StoreOnce, metavar="LABEL", help="explain why the label wins or loses against this one"
    )
    parser.add_argument("--html", action=StoreOnce, metavar="FILE", help="write one self-contained page")
    parser.add_argument(
        "--top-words", type=parse_count, metavar="N", help="print only the N words that most drive each label"
    )
    parser.add_argument("--limit", type=parse_count, metavar="N", help="explain only the first N documents")
    add_device(parser)


def add_demo_arguments(parser: ArgumentParser) -> None:
    add_model(parser, required=False)
    parser.add_argument("--port", type=int, help="by default the first free one from 7860")
    parser.add_argument("--example", action="append", metavar="TEXT", help="a text to offer; repeat for more")
