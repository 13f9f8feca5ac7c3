"""A Gradio app that shows the scores and the explanation of a text."""

import html
from collections.abc import Sequence
from typing import Any

from hf_han.core.escaping import format_list
from hf_han.core.extras import import_optional
from hf_han.core.task import Task
from hf_han.core.texts import is_blank
from hf_han.explanation import render_fragment
from hf_han.inference.predictor import HANPredictor

MAX_CHARACTERS = 100_000  # The browser renders an element per word.
_NO_INDEX = -1
_MAX_LISTED_LABELS = 6
_MESSAGE_STYLE = "padding: 0.6em 0.9em; border-radius: 0.5em; background: rgb(240 190 0 / 0.25)"


def _describe_model(predictor: HANPredictor) -> str:
    if predictor.task_ is Task.REGRESSION:
        return "This model predicts a value."
    classes, quantifier = predictor.labels_.classes, "one" if predictor.task_ is Task.SINGLE else "any"
    return f"This model gives {quantifier} of {len(classes):,} labels: {format_list(classes, _MAX_LISTED_LABELS)}."


def _render_message(message: str) -> str:
    return f'<p role="alert" style="{_MESSAGE_STYLE}">{message}</p>'


def build_demo(predictor: HANPredictor, examples: Sequence[str] = (), description: str = "") -> Any:
    """Return the app as `gradio.Blocks`. `description` is plain text, by default the model's task and labels."""
    gr = import_optional("gradio", "demo")
    classes = predictor.classes_.tolist()  # Empty in regression.
    names = list(map(str, classes))

    def explain_text(
        text: str | None, label_index: int | None = None, versus_index: int | None = None
    ) -> tuple[Any, str]:
        # A message replaces the last result. After a `gr.Error` that result would stay, and the reason would fade.
        if text is None or is_blank(text):
            return None, _render_message(f"Type or paste a text first{', or choose an example' if examples else ''}.")
        if len(text) > MAX_CHARACTERS:
            return None, _render_message(
                f"This text has {len(text):,} characters, and the demo takes up to {MAX_CHARACTERS:,}. "
                "Shorten it, or use <code>hf-han explain</code>."
            )
        labels = (
            None if index is None or index == _NO_INDEX else classes[index] for index in (label_index, versus_index)
        )
        explanation = predictor.explain(text, *labels)
        if classes:
            scores = dict(zip(names, predictor.predict_proba([text])[0].tolist(), strict=True))
        return scores if classes else f"{explanation.value:.6g}", render_fragment(explanation)

    def create_dropdown(title: str, default_name: str, is_visible: bool) -> Any:
        choices = [(default_name, _NO_INDEX), *((name, index) for index, name in enumerate(names))]
        return gr.Dropdown(choices, value=_NO_INDEX, label=title, visible=is_visible)

    with gr.Blocks(title="hf_han", analytics_enabled=False, fill_width=True) as demo:
        gr.HTML(
            f"<h1>hf_han</h1><p>{html.escape(description or _describe_model(predictor))} "
            "Paste a text to see the sentences and words that decide it.</p>"
        )
        with gr.Row():
            with gr.Column(scale=2):
                textbox = gr.Textbox(label="Text", lines=5, max_lines=10, autofocus=True)
                button = gr.Button("Explain", variant="primary")
                with gr.Row(visible=bool(classes)):
                    can_compare = predictor.task_ is Task.SINGLE and len(classes) > 2
                    dropdowns = [
                        create_dropdown("Label to explain", "the prediction", bool(classes)),
                        create_dropdown("Compared with", "all others", can_compare),
                    ]
                if examples:
                    example_list = gr.Examples(
                        [[example] for example in examples], textbox, cache_examples=False, api_visibility="private"
                    )
            with gr.Column(scale=3):
                scores = gr.Label(label="Scores" if classes else "Value", num_top_classes=5, show_heading=not classes)
                fragment = gr.HTML(apply_default_css=False)
        inputs, outputs = [textbox, *dropdowns], [scores, fragment]
        triggers = [button.click, textbox.submit, *(dropdown.change for dropdown in dropdowns)]
        gr.on(triggers, explain_text, inputs, outputs, api_name="explain")
        if examples:
            example_list.load_input_event.then(explain_text, inputs, outputs, api_visibility="private")
    return demo


def launch_demo(
    predictor: HANPredictor, port: int | None = None, examples: Sequence[str] = (), description: str = ""
) -> Any:
    """Serve the app on the loopback interface, in a background thread, and return it."""
    demo = build_demo(predictor, examples, description)
    demo.launch(
        server_port=port,
        quiet=True,
        prevent_thread_lock=True,
        footer_links=[],
        # An environment variable or a hosted notebook could otherwise change these.
        server_name="127.0.0.1",
        share=False,
        ssr_mode=False,
        mcp_server=False,
        run_history=False,
        enable_monitoring=False,
    )
    return demo
