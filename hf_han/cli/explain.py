"""`hf-han explain`."""

from argparse import Namespace

from rich.console import Console

from hf_han import data
from hf_han.cli.inputs import iter_batches, load_predictor, log_blank_count
from hf_han.cli.page_files import write_page
from hf_han.cli.row_sources import list_row_sources
from hf_han.core.texts import measure_lengths
from hf_han.explanation import Explanation, print_explanation, print_top_words, render_page, top_words
from hf_han.explanation.json_output import iter_json_chunks
from hf_han.explanation.page.rendering import MAX_PAGE_DOCUMENTS, MAX_PAGE_MEGABYTES
from hf_han.inference.model_files import DEFAULT_MODEL
from hf_han.inference.predictor import HANPredictor


def run_command(arguments: Namespace) -> None:
    predictor, console = load_predictor(arguments.model, arguments.device), Console()
    is_summary = arguments.html or arguments.top_words
    explanations: list[Explanation] = []
    page_batches: list[data.Batch] = []
    remaining_count, blank_count, page_byte_count = arguments.limit, 0, 0
    for batch in iter_batches(arguments, predictor.labels_, with_labels=bool(arguments.html)):
        texts = batch.texts[:remaining_count]
        if arguments.html:
            page_batches.append(batch)
            page_byte_count += int(measure_lengths(texts).sum())
            _validate_page_size(len(explanations) + len(texts), page_byte_count)
        for explanation in predictor.explain(texts, arguments.label, arguments.versus):
            blank_count += explanation.is_blank
            if is_summary:
                explanations.append(explanation)
            if arguments.json:
                _print_json(explanation)
            elif not is_summary:
                print_explanation(explanation, console)
        if remaining_count is not None and (remaining_count := remaining_count - len(texts)) <= 0:
            break
    log_blank_count(blank_count)
    if arguments.top_words:
        print_top_words(top_words(explanations, arguments.top_words), console)
    if arguments.html:
        write_page(arguments.html, _render_page(arguments, predictor, explanations, page_batches))


def _render_page(
    arguments: Namespace, predictor: HANPredictor, explanations: list[Explanation], batches: list[data.Batch]
) -> str:
    true_labels = sources = None
    if arguments.input:
        true_labels = data.match_labels(batches, predictor.labels_, decimal=arguments.decimal)[: arguments.limit]
        sources = [source for batch in batches for source in list_row_sources(batch)][: arguments.limit]
    explains_mistakes = arguments.label is None and arguments.versus is None
    return render_page(
        explanations,
        true_labels,
        predictor=predictor if explains_mistakes else None,
        sources=sources,
        model_name=arguments.model or DEFAULT_MODEL,
    )


def _validate_page_size(document_count: int, byte_count: int) -> None:
    if document_count > MAX_PAGE_DOCUMENTS:
        raise ValueError(f"A page holds at most {MAX_PAGE_DOCUMENTS:,} documents. Add --limit {MAX_PAGE_DOCUMENTS}.")
    if byte_count > MAX_PAGE_MEGABYTES * 1e6:
        raise ValueError(f"A page holds at most {MAX_PAGE_MEGABYTES} MB of text. Select fewer documents with --limit.")


def _print_json(explanation: Explanation) -> None:
    for chunk in iter_json_chunks(explanation):
        print(chunk, end="")
    print()
