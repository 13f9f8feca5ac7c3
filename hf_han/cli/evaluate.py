"""`hf-han evaluate`."""

import json
from argparse import Namespace
from typing import Any

from rich.console import Console
from rich.table import Column

from hf_han.cli.inputs import get_read_options, load_predictor
from hf_han.core.escaping import escape_control_characters
from hf_han.data import load_split
from hf_han.evaluation.abstention import format_abstention
from hf_han.evaluation.metrics import compute_metrics, format_metrics
from hf_han.explanation.terminal import create_table

_MATRIX_LABEL_WIDTH, _CELL_PADDING = 28, 2


def run_command(arguments: Namespace) -> None:
    predictor = load_predictor(arguments.model, arguments.device)
    split = load_split(arguments.test, predictor.labels_, get_read_options(arguments))
    metrics = compute_metrics(predictor.compute_prediction(split.texts, with_scope=False), split)
    if arguments.json:
        print(json.dumps(metrics))
    else:
        _print_metrics(metrics)


def _print_metrics(metrics: dict[str, Any]) -> None:
    console = Console(markup=False, highlight=False, emoji=False)
    console.print(f"{metrics['rows']:,} documents: {format_metrics(metrics)}", soft_wrap=True)
    if "abstention" in metrics:
        console.print(f"  {format_abstention(metrics['abstention'])}", soft_wrap=True)
    if "classes" in metrics:
        table = create_table(*_create_columns(["Label"], ["Precision", "Recall", "F1", "Rows"]))
        for record in metrics["classes"]:
            percentages = (f"{record[name]:.1%}" for name in ("precision", "recall", "f1"))
            table.add_row(escape_control_characters(record["label"]), *percentages, f"{record['rows']:,}")
        console.print("", table)
    if metrics.get("confusions"):
        table = create_table(*_create_columns(["Worst confusions", "Predicted as"], ["Rows"]))
        for record in metrics["confusions"]:
            labels = (escape_control_characters(record[name]) for name in ("label", "predicted"))
            table.add_row(*labels, f"{record['rows']:,}")
        console.print("", table)
    if "confusion_matrix" in metrics:
        _print_confusion_matrix(metrics["confusion_matrix"], console)
    if metrics.get("precision_coverage"):
        table = create_table(*_create_columns([], ["Threshold", "Coverage", "Precision"]))
        for point in metrics["precision_coverage"]:
            threshold = "the model's" if point["threshold"] is None else str(point["threshold"])
            table.add_row(threshold, f"{point['coverage']:.1%}", f"{point['precision']:.1%}")
        console.print("", table)


def _print_confusion_matrix(matrix: dict[str, dict[str, int]], console: Console) -> None:
    """Print as many classes as fit the width of `console`. Those with the most frequent confusions have priority."""
    cells = [(count, true, predicted) for true, row in matrix.items() for predicted, count in row.items()]
    cells.sort(key=lambda cell: (cell[1] == cell[2], -cell[0]))
    by_priority = list(dict.fromkeys(name for _, *pair in cells for name in pair))
    cell_width = max(len(str(max(cells)[0])), 2) + _CELL_PADDING
    selected = by_priority[: max((console.width - _MATRIX_LABEL_WIDTH) // cell_width, 2)]
    names = [name for name in dict.fromkeys([*matrix, *selected]) if name in selected]
    scope = f", for {len(names)} of {len(by_priority):,} classes" if len(names) < len(by_priority) else ""
    console.print(f"\nConfusion matrix{scope}. Rows are true labels, and columns predicted ones.", soft_wrap=True)
    numbers = [str(number) for number in range(1, len(names) + 1)]
    label_column = Column("Label", overflow="fold", max_width=_MATRIX_LABEL_WIDTH)
    table = create_table(label_column, *_create_columns([], numbers))
    for number, true in zip(numbers, names, strict=True):
        counts = (str(matrix.get(true, {}).get(predicted, ".")) for predicted in names)
        table.add_row(f"{number} {escape_control_characters(true)}", *counts)
    console.print(table)


def _create_columns(text_headers: list[str], number_headers: list[str]) -> list[Column]:
    text_columns = [Column(header, overflow="fold") for header in text_headers]
    return text_columns + [Column(header, justify="right") for header in number_headers]
