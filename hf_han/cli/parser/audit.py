"""Arguments of `audit`."""

from argparse import ArgumentParser

from hf_han.cli.actions import StoreOnce
from hf_han.cli.parser.common import SOURCE_HELP, add_read_options, add_source, parse_count


def add_audit_arguments(parser: ArgumentParser) -> None:
    add_source(parser, "--train", f"labelled documents: {SOURCE_HELP}", required=True)
    parser.add_argument(
        "--output", action=StoreOnce, metavar="FILE", help="write the ranked rows: .csv, .tsv, .jsonl or .parquet"
    )
    parser.add_argument(
        "--conflicts", action=StoreOnce, metavar="FILE", help="write the near-duplicates whose labels disagree"
    )
    parser.add_argument("--html", action=StoreOnce, metavar="FILE", help="write a page that explains the suspect rows")
    parser.add_argument(
        "--limit",
        type=parse_count,
        metavar="N",
        help="the number of top rows (default: print 20, explain 500, write all)",
    )
    parser.add_argument(
        "--vectors",
        default="auto",
        metavar="NAME",
        help="auto (downloads pretrained ones), a model2vec model, or svd for none",
    )
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="determines the folds (default: 0)")
    group = add_read_options(parser, with_labels=True)
    group.add_argument("--task", choices=("single", "multi", "regression"), help="the type of the labels")
    group.add_argument(
        "--group-column",
        action=StoreOnce,
        metavar="NAME",
        help="rows that share a value are no evidence for each other",
    )
