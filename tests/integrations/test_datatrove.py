"""`HANFilter` on datatrove's local executor."""

import json
import pickle

import pytest

from hf_han.cli import main

pytest.importorskip("datatrove")

from datatrove.data import Document
from datatrove.executor import LocalPipelineExecutor
from datatrove.pipeline.readers import JsonlReader
from datatrove.pipeline.writers import JsonlWriter

from hf_han.integrations.datatrove import HANFilter


@pytest.fixture
def model_directory(fitted_classifier, tmp_path):
    fitted_classifier.save_pretrained(tmp_path / "model")
    return tmp_path / "model"


def read_records(directory):
    return [json.loads(line) for path in sorted(directory.glob("*.jsonl")) for line in path.read_text().splitlines()]


def test_worker_processes_keep_the_rows_that_the_command_keeps(
    model_directory, fitted_classifier, make_documents, tmp_path
):
    texts = [*make_documents(89, seed=1)[0], " "]
    scores = fitted_classifier.predict_proba(texts)[:, list(fitted_classifier.classes_).index("food")]
    threshold = sum(sorted(scores[:-1].tolist())[-21:-19]) / 2
    (tmp_path / "shards").mkdir()
    for shard in range(3):
        lines = (json.dumps({"id": str(index), "text": texts[index]}) for index in range(30 * shard, 30 * shard + 30))
        (tmp_path / f"shards/{shard}.jsonl").write_text("\n".join(lines))
    kept_writer, dropped_writer = (JsonlWriter(str(tmp_path / name), compression=None) for name in ("kept", "dropped"))
    step = HANFilter(
        model_directory, "food", threshold, score_key="food", exclusion_writer=dropped_writer, batch_size=8
    )
    pipeline = [JsonlReader(str(tmp_path / "shards")), step, kept_writer]
    LocalPipelineExecutor(pipeline, tasks=3, workers=2, logging_dir=str(tmp_path / "logs")).run()

    flags = ["--model", model_directory, "--input", tmp_path / "shards", "--output-dir", tmp_path / "expected"]
    assert main(["predict", *map(str, flags), "--keep", "food", "--threshold", str(threshold)]) == 0
    kept_records = read_records(tmp_path / "kept")
    assert [{"id": row["id"], "text": row["text"]} for row in kept_records] == read_records(tmp_path / "expected")
    assert (len(kept_records), len(read_records(tmp_path / "dropped"))) == (20, 70)
    expected_scores = [scores[int(row["id"])] for row in kept_records]
    assert [row["metadata"]["food"] for row in kept_records] == pytest.approx(expected_scores, abs=1e-4)


def test_used_filter_is_pickled_without_its_model(model_directory):
    step, document = HANFilter(model_directory, ["food", "space"]), Document("soup oven", "1")
    expected_size = len(pickle.dumps(step))
    assert step.filter(document)
    assert len(pickle.dumps(step)) == expected_size
    assert not pickle.loads(pickle.dumps(step)).filter(Document("goal match", "2"))
    assert document.metadata == {}


def test_unknown_label_is_an_error(model_directory):
    with pytest.raises(ValueError, match="Choose from: food, space, sport"):
        HANFilter(model_directory, "music").filter(Document("soup oven", "1"))
