"""Print what `HANPredictor` makes of texts. The arguments are a model directory and a JSON list of texts."""

import json
import sys
import warnings

from hf_han import HANPredictor


def describe_predictions(directory, texts_json):
    """Return the results before and after the kernels load."""
    texts, results = json.loads(texts_json), {"ids": [], "words": [], "scores": []}
    predictor = HANPredictor.from_pretrained(directory)
    for is_warm in False, True:
        assert predictor.encoder.is_warm == is_warm
        batch = predictor.encoder.encode_texts(texts)
        results["ids"] += [batch.ids.tolist(), batch.sentence_lengths.tolist()]
        with warnings.catch_warnings(action="ignore"):
            results["scores"] += predictor.predict_proba(texts).tolist()
            results["words"] += [explanation.arrays.spans.tolist() for explanation in predictor.explain(texts)]
        predictor.warm_up()
    return results


if __name__ == "__main__":
    json.dump(describe_predictions(*sys.argv[1:]), sys.stdout)
