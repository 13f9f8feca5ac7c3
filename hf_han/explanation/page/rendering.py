"""Render a page. The overview and each card's header are HTML from templates; the script renders the texts."""

import base64
import hashlib
import itertools
from collections.abc import Sequence
from typing import Any

from hf_han.explanation.error_analysis import to_label_list
from hf_han.explanation.highlights import format_label
from hf_han.explanation.html import TEMPLATE_DIRECTORY, get_environment
from hf_han.explanation.page.filters import UNRELIABLE_STATUS, PageTerms, build_filters, build_sort_orders
from hf_han.explanation.page.overview import Overview
from hf_han.explanation.page.payload import encode_payload
from hf_han.explanation.page.rows import Explainer, PageRow, RowSource, build_rows, explain_mistakes
from hf_han.explanation.word_statistics import WordOccurrences
from hf_han.inference.explanation import Explanation

MAX_PAGE_DOCUMENTS = 5_000
MAX_PAGE_MEGABYTES = 100  # Of text. A browser holds all of it in one string.
_MIN_CORPUS_DOCUMENTS = 10  # Word statistics of fewer documents are noise.
_TOP_WORD_COUNT = 12
_MAX_STATIC_ROWS, _MAX_STATIC_WORDS = 20, 5_000  # For a viewer without scripts, such as a mail preview.
_DEFAULT_TERMS = PageTerms()
_SCRIPT_NAMES = "elements.js", "corpus.js", "search.js", "cards.js", "plots.js", "page.js"


def render_page(
    explanations: Sequence[Explanation],
    truths: Sequence[Any] | None = None,
    *,
    predictor: Explainer | None = None,
    sources: Sequence[RowSource] | None = None,
    model_name: str = "",
) -> str:
    """Return a page for any number of documents.

    `truths` are their true labels, None where one is missing. Labels that are not the model's, such as ratings, only
    group the documents. With the `predictor` of the explanations, each mistake is explained against its true label.
    """
    if not explanations:
        raise ValueError("There are no documents to show.")
    rows = build_rows(explanations, truths, sources)
    return render_rows(rows if predictor is None else explain_mistakes(rows, predictor), model_name=model_name)


def render_rows(
    rows: Sequence[PageRow],
    title: str = "Explanations",
    model_name: str = "",
    terms: PageTerms = _DEFAULT_TERMS,
    introduction: tuple[str, str] | None = None,
) -> str:
    """Return a page for at least one row, whose labels and errors are given.

    If the rows are a selection, `introduction`, a summary and a remark, replaces their count and accuracy.
    """
    environment = get_environment()
    filters, sort_orders = build_filters(rows, terms), build_sort_orders(rows, terms)
    overview, occurrences = Overview(rows, filters, terms), WordOccurrences([row.explanation for row in rows])
    summary = overview.summarize_rows()
    has_statistics = len(rows) - summary["blank_count"] >= _MIN_CORPUS_DOCUMENTS
    top_words = occurrences.rank_top_words(_TOP_WORD_COUNT) if has_statistics else {}

    card_macros: Any = environment.get_template("card.html").make_module(
        {"terms": terms, "to_label_list": to_label_list, "shows_file": len(summary["files"]) > 1}
    )
    headers = [
        [card_macros.render_header(row, index + 1, explanation) for explanation in row.shown_explanations]
        for index, row in enumerate(rows)
    ]
    fields = {
        "headers": headers,
        "explainedLabels": [[format_label(item.label) for item in row.shown_explanations] for row in rows],
        "filters": {name: row_filter._asdict() for name, row_filter in filters.items()},
        "sortOrders": [order.indices for order in sort_orders],
        "initialWords": [format_label(words[0].word) for words in top_words.values() if words][:2],
    }
    first_indices = sort_orders[0].indices[:_MAX_STATIC_ROWS]
    word_totals = itertools.accumulate(occurrences.word_counts[index] for index in first_indices)
    script = "".join((TEMPLATE_DIRECTORY / name).read_text("utf-8") for name in _SCRIPT_NAMES)
    return environment.get_template("page.html").render(
        summary,
        title=title,
        model_name=model_name,
        terms=terms,
        introduction=introduction,
        is_linear=not rows[0].explanation.arrays.sentence_attentions.any(),
        extra_statuses=list(dict.fromkeys(status for row in rows for status in row.statuses)),
        rows=rows,
        overview=overview,
        filters=filters,
        sort_orders=sort_orders,
        top_words=top_words,
        has_unknown_words=any(row.explanation.arrays.is_unknown.any() for row in rows),
        unreliable_status=UNRELIABLE_STATUS,
        static_cards=[
            (headers[index][0], rows[index].shown_explanations[0])
            for index, word_total in zip(first_indices, word_totals, strict=True)
            if word_total <= _MAX_STATIC_WORDS
        ],
        payload=encode_payload(rows, occurrences, fields),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
