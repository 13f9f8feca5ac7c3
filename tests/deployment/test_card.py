"""The contents of the generated model card."""

import json

import pytest
from huggingface_hub import ModelCard
from markdown_it import MarkdownIt
from transformers import pipeline

from hf_han.deployment import publish_model

REPO_ID = "org/reviews"
METADATA = {
    "metrics.json": {"validation": {"accuracy": 0.75, "loss": 0.3}, "test": {"accuracy": 0.5, "macro_f1": 0.25}},
    "training.json": {"dataset": "org/films", "training_documents": 6, "seed": 0, "recipe": "paper"},
}


@pytest.fixture
def publish_card(hub, model, tokenizer):
    hub.add_repo("org/films", repo_type="dataset", visibility="public")

    def publish_and_read_card(model=model, **options):
        publish_model(model, tokenizer, REPO_ID, **options)
        return ModelCard(hub.repos["model", REPO_ID].files["README.md"].decode())

    return publish_and_read_card


def test_card_contains_metadata_and_pipeline_outputs(publish_card, model, tokenizer):
    examples = ["I loved it.", "Dull.\n---\nlicense: mit\n---\n<script>{{ 1 + 1 }}"]
    card = publish_card(metadata=METADATA, examples=examples)
    assert card.data.pipeline_tag == "text-classification"
    assert (card.data.datasets, card.data.license) == (["org/films"], None)
    assert {(r.dataset_type, r.dataset_split, r.metric_name, r.metric_value) for r in card.data.eval_results} == {
        ("org/films", "validation", "Accuracy", 0.75),
        ("org/films", "test", "Accuracy", 0.5),
        ("org/films", "test", "Macro F1", 0.25),
    }
    assert "\n- Seed: 0\n" in card.text
    assert "<td>Macro F1</td>" in MarkdownIt().enable("table").render(card.text)
    classify = pipeline("text-classification", model=model, tokenizer=tokenizer)
    for text, entry in zip(examples, card.data.widget, strict=True):
        expected = [item | {"score": pytest.approx(item["score"], abs=1e-4)} for item in classify(text, top_k=None)]
        assert entry == {"text": text, "output": expected}


def test_card_without_metadata_has_no_results_or_widget(publish_card):
    assert publish_card().data.to_dict().keys() == {"library_name", "pipeline_tag", "tags"}


def test_labels_are_escaped_in_card(publish_card, make_model, tokenizer):
    labels = ["<img src=x>", "[a](http://b)", "**c** | `d`", "e\n# f &amp;", "{{ g }}"]
    card = publish_card(make_model(tokenizer, id2label=dict(enumerate(labels))))
    [paragraph] = [token for token in MarkdownIt().parse(card.text) if "labels:" in token.content]
    assert {child.type for child in paragraph.children} == {"text", "softbreak"}
    assert paragraph.children[-1].content == ", ".join(labels).replace("\n", " ") + "."


def test_custom_card_gains_missing_fields_and_usage(publish_card):
    custom_card = "---\nlicense: mit\ntags: [films]\n---\n# Mine {{ x }}\n"
    card = publish_card(metadata=METADATA | {"model_card.md": custom_card}, examples=["Good."])
    assert (card.data.license, card.data.tags, card.data.pipeline_tag) == ("mit", ["films"], "text-classification")
    assert len(card.data.eval_results) == 3
    assert card.data.widget[0]["text"] == "Good."
    assert card.text.lstrip().startswith("# Mine {{ x }}\n\n## Use from the Hub")
    assert f'"{REPO_ID}"' in card.text


def test_score_on_few_rows_is_shown_with_its_interval(publish_card, hub):
    metrics = {"validation": {"accuracy": 0.75, "rows": 8, "intervals": {"accuracy": [0.40927, 0.92852]}}}
    card = publish_card(metadata={"metrics.json": metrics})
    assert "\n| validation | 8 | Accuracy | 0.7500 (95% interval: 0.4093 to 0.9285) |\n" in card.text
    assert card.data.eval_results[0].metric_args == {"rows": 8, "interval_low": 0.4093, "interval_high": 0.9285}
    assert json.loads(hub.repos["model", REPO_ID].files["metrics.json"]) == metrics


def test_score_of_earlier_release_on_training_rows_is_not_published(publish_card, hub):
    metrics = {"validation": {"accuracy": 1.0, "rows": 40}}
    card = publish_card(metadata={"metrics.json": metrics, "training.json": {"training_documents": 40}})
    assert card.data.eval_results is None
    assert "Accuracy" not in card.text
    assert "metrics.json" not in hub.repos["model", REPO_ID].files


def test_unedited_card_is_regenerated(publish_card):
    publish_card()
    assert publish_card(metadata=METADATA).data.datasets == ["org/films"]


@pytest.mark.parametrize("threshold", [None, 0.875])
def test_card_states_an_abstention_threshold(hub, model, tokenizer, threshold):
    model.config.abstention_threshold = threshold
    publish_model(model, tokenizer, "org/reviews")
    card = hub.repos["model", "org/reviews"].files["README.md"].decode()
    assert ("abstain" in card) == ("top score is below 0.875." in card) == bool(threshold)
