"""Time each feature through each interface on an input and on one ten times larger, in CPU time without start-up."""

import contextlib
import io
import itertools
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from transformers import pipeline

from hf_han import HANClassifier, HANPredictor
from hf_han.cli import main
from hf_han.data import Examples
from hf_han.inference.model_files import resolve_model_path

_WARM_UP_COUNT, _SMALL_COUNT, _SCALE = 60, 100, 10  # Sixty reviews load the kernels.


@dataclass(frozen=True)
class _Input:
    texts: list[str]
    labels: list[Any]
    directory: Path  # It holds rows.csv and rows.jsonl, and the outputs.


def _run_command(command_line: str, model: str, data: _Input) -> None:
    arguments = [part.format(model=model, directory=data.directory) for part in command_line.split()]
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()) as messages:
        if main(arguments):
            raise OSError(f"hf-han {' '.join(arguments)} failed: {messages.getvalue()}")


def _list_features(model: str, label: str) -> dict[str, Callable[[_Input], object]]:
    predictor, classifier = HANPredictor.from_pretrained(model), HANClassifier.from_pretrained(model)
    classify = pipeline("text-classification", str(resolve_model_path(model)), device="cpu")
    rows = "--model {model} --input {directory}/rows"
    command_lines = {
        "predict": f"predict {rows}.csv",
        "predict --json": f"predict {rows}.csv --json",
        "predict --output": f"predict {rows}.csv --output {{directory}}/out.csv",
        "predict --keep": f"predict {rows}.jsonl --keep {label} --output-dir {{directory}}/kept",
        "explain": f"explain {rows}.csv",
        "explain --json": f"explain {rows}.csv --json",
        "explain --html": f"explain {rows}.csv --html {{directory}}/page.html",
        "evaluate": "evaluate --model {model} --test {directory}/rows.csv",
        "audit": "audit --train {directory}/rows.csv --vectors svd",
        "train": "train --train {directory}/rows.csv --vectors svd --output-dir {directory}/model",
    }
    return {
        "HANPredictor.predict_proba": lambda data: predictor.predict_proba(data.texts),
        "HANPredictor.predict_proba, one text a call": lambda data: [predictor.predict_proba([t]) for t in data.texts],
        "HANPredictor.predict_proba, all as one text": lambda data: predictor.predict_proba([" ".join(data.texts)]),
        "HANPredictor.compute_prediction": lambda data: predictor.compute_prediction(data.texts).to_records(),
        "HANPredictor.explain": lambda data: predictor.explain(data.texts),
        "HANPredictor.explain, one text a call": lambda data: [*map(predictor.explain, data.texts)],
        "HANPredictor.explain, all as one text": lambda data: predictor.explain(" ".join(data.texts)),
        "HANClassifier.predict": lambda data: classifier.predict(data.texts),
        "HANClassifier.predict, one text a call": lambda data: [classifier.predict([text]) for text in data.texts],
        "HANClassifier.explain": lambda data: classifier.explain(data.texts),
        "HANClassifier.evaluate": lambda data: classifier.evaluate(Examples(data.texts, data.labels)),
        "HANClassifier.fit": lambda data: HANClassifier(vectors="svd", verbose=False).fit(data.texts, data.labels),
        "pipeline": lambda data: classify(data.texts),
        "pipeline, batch_size=64": lambda data: classify(data.texts, batch_size=64),
    } | {f"hf-han {name}": partial(_run_command, line, model) for name, line in command_lines.items()}


def measure_features(model: str, texts: list[str], directory: Path, names: list[str]) -> dict[str, Any]:
    """Time the features that contain any of `names`, or all. The labels are the model's. A command loads the model."""
    predictor, remaining_texts, inputs = HANPredictor.from_pretrained(model), itertools.cycle(texts), []
    for count in _WARM_UP_COUNT, _SMALL_COUNT, _SCALE * _SMALL_COUNT:
        part = [*itertools.islice(remaining_texts, count)]
        inputs.append(data := _Input(part, [*predictor.predict(part)], directory / f"features_{count}"))
        data.directory.mkdir()
        frame = pd.DataFrame({"text": data.texts, "label": data.labels})
        frame.to_csv(data.directory / "rows.csv", index=False)
        frame.to_json(data.directory / "rows.jsonl", orient="records", lines=True)

    results: dict[str, dict[str, float]] = {}
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    for name, run_feature in _list_features(model, str(predictor.classes_[-1])).items():
        if names and not any(part in name for part in names):
            continue
        results[name] = {}
        for data in inputs:
            with warnings.catch_warnings(action="ignore"):
                start = time.process_time()
                run_feature(data)
            if data is not inputs[0]:
                results[name][str(len(data.texts))] = round(time.process_time() - start, 4)
        print(f"{name:48}{results[name]}", flush=True)
    torch.set_num_threads(thread_count)
    return results
