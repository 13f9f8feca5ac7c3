"""Measure explanations: their agreement with human rationales, their faithfulness to the model, and their speed.

    python benchmarks/evaluate_explanations.py --model DIRECTORY --rationales FILE --test FILE --speed FILE

The files are Parquet with a `text` column. The rationales also have `label`, and `spans`: the [start, end) passages
that annotators marked as evidence for it. docs/explanations.md defines the metrics.
"""

import argparse
import json
import time
from collections.abc import Callable

import numpy as np
import pyarrow.parquet as pq
from sklearn.metrics import average_precision_score

from hf_han import HANPredictor
from hf_han.core.parallel import get_thread_count
from hf_han.core.ragged import Ragged, compute_start_offsets, concatenate_ranges, segment_sum
from hf_han.core.task import softmax
from hf_han.inference.explanation import Explanation

_DOCUMENTS_PER_CHUNK = 500
_TIMED_ROUNDS = 3


def compute_ranking_scores(explanations: list[Explanation]) -> dict[str, dict[str, np.ndarray]]:
    """Return the scores of all sentences and of all words under each ranking method."""
    arrays = [explanation.arrays for explanation in explanations]
    rng = np.random.default_rng(0)
    columns = {
        "sentences": [(document.sentence_contributions, document.sentence_attentions) for document in arrays],
        "words": [(document.word_contributions, document.emphasis) for document in arrays],
    }
    result = {}
    for unit, pairs in columns.items():
        contribution, attention = map(np.concatenate, zip(*pairs, strict=True))
        result[unit] = {"contribution": contribution, "attention": attention, "random": rng.random(len(attention))}
    return result


def measure_agreement(explanations: list[Explanation], passages: list[list[list[int]]]) -> dict[str, dict[str, float]]:
    """Return the mean average precision of sentences that overlap a marked passage, and of words inside one."""
    rationale_masks: dict[str, list[np.ndarray]] = {"sentences": [], "words": []}
    for explanation, marked in zip(explanations, passages, strict=True):
        starts, ends = np.reshape(marked, (-1, 2)).T
        spans = explanation.arrays.spans
        overlaps = ((spans[:, :1] < ends) & (spans[:, 1:] > starts)).any(1)
        rationale_masks["sentences"].append(segment_sum(overlaps.astype(int), explanation.arrays.sentence_lengths) > 0)
        rationale_masks["words"].append(((spans[:, :1] >= starts) & (spans[:, 1:] <= ends)).any(1))

    def compute_mean_precision(documents: list[np.ndarray], scores: np.ndarray) -> float:
        pairs = zip(documents, np.split(scores, np.cumsum(list(map(len, documents)))[:-1]), strict=True)
        return float(
            np.mean(
                [average_precision_score(marked, document_scores) for marked, document_scores in pairs if marked.any()]
            )
        )

    return {
        unit: {name: compute_mean_precision(rationale_masks[unit], scores) for name, scores in methods.items()}
        for unit, methods in compute_ranking_scores(explanations).items()
    }


def mask_top_fifth(scores: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Return a mask that drops each document's top fifth by `scores`: at least one item, but never all."""
    ranks = np.empty(len(scores), np.int64)
    ranks[np.lexsort((-scores, np.repeat(np.arange(len(lengths)), lengths)))] = concatenate_ranges(0, lengths)
    return ranks >= np.repeat(np.minimum(np.maximum(np.rint(lengths / 5), 1), lengths - 1), lengths)


def index_items(batch: Ragged, explanations: list[Explanation]) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Return, for words and for sentences, each document's count and the item that each token belongs to."""
    assert batch.spans is not None
    arrays = [explanation.arrays for explanation in explanations]
    word_counts, sentence_counts = np.array([(len(each.spans), len(each.sentence_lengths)) for each in arrays]).T
    token_starts = np.split(batch.spans[:, 0], batch.words_per_document.cumsum()[:-1])
    documents = zip(arrays, token_starts, compute_start_offsets(word_counts), strict=True)
    words = np.concatenate(
        [each.spans[:, 0].searchsorted(starts, "right") - 1 + first for each, starts, first in documents]
    )
    lengths = np.concatenate([each.sentence_lengths for each in arrays])
    return {
        "words": (word_counts, words),
        "sentences": (sentence_counts, np.arange(len(lengths)).repeat(lengths)[words]),
    }


def measure_faithfulness(predictor: HANPredictor, texts: list[str]) -> dict[str, dict[str, float]]:
    """Return the mean drop in the predicted label's probability when the top fifth by each ranking is deleted."""

    def compute_probabilities(batch: Ragged) -> np.ndarray:
        return softmax(predictor.network.compute_logits(batch))

    probability_drops: dict[str, dict[str, float]] = {"sentences": {}, "words": {}}
    for start in range(0, len(texts), _DOCUMENTS_PER_CHUNK):
        chunk = texts[start : start + _DOCUMENTS_PER_CHUNK]
        batch = predictor.encoder.encode_texts(chunk, spans=True)
        probabilities = compute_probabilities(batch)
        before, predicted = probabilities.max(1), probabilities.argmax(1)
        explanations = predictor.explain(chunk)
        items = index_items(batch, explanations)
        for unit, methods in compute_ranking_scores(explanations).items():
            for name, scores in methods.items():
                item_counts, token_items = items[unit]
                keep_mask = mask_top_fifth(scores, item_counts)[token_items]
                after = compute_probabilities(batch.select_words(keep_mask))[np.arange(len(chunk)), predicted]
                probability_drops[unit][name] = probability_drops[unit].get(name, 0) + (
                    before - after
                ).sum().item() / len(texts)
    return probability_drops


def measure_speed(predictor: HANPredictor, texts: list[str]) -> dict[str, float]:
    """Return documents per second from raw text, in the fastest round."""

    def measure_rate(function: Callable) -> float:
        start = time.perf_counter()
        function(texts)
        return len(texts) / (time.perf_counter() - start)

    rates = [(measure_rate(predictor.predict_logits), measure_rate(predictor.explain)) for _ in range(_TIMED_ROUNDS)]
    predict_rate, explain_rate = np.max(rates, axis=0)
    return {
        "predict": predict_rate,
        "explain": explain_rate,
        "ratio": explain_rate / predict_rate,
        "threads": get_thread_count(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", required=True, help="the directory of a single-label model")
    parser.add_argument("--rationales", help="documents for agreement with human rationales")
    parser.add_argument("--test", help="documents for faithfulness")
    parser.add_argument("--speed", help="documents to time")
    arguments = parser.parse_args()
    if not (arguments.rationales or arguments.test or arguments.speed):
        parser.error("give --rationales, --test or --speed")

    predictor = HANPredictor.from_pretrained(arguments.model)
    results: dict[str, object] = {}
    if arguments.rationales:
        table = pq.read_table(arguments.rationales).to_pydict()
        results["agreement"] = measure_agreement(predictor.explain(table["text"], table["label"]), table["spans"])
    for name, measure, path in (
        ("faithfulness", measure_faithfulness, arguments.test),
        ("speed", measure_speed, arguments.speed),
    ):
        if path:
            results[name] = measure(predictor, pq.read_table(path)["text"].to_pylist())
    print(json.dumps(results, indent=2))


if __name__ == "__main__":
    main()
