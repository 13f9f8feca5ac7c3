"""Build the widget: a static page that runs the ONNX export in the visitor's browser.

The page has its own copy of the model, so it needs no token, and nothing that is specific to a model is in its HTML.
"""

import json
from collections.abc import Sequence
from pathlib import Path

from hf_han.core.model_spec import ModelSpec
from hf_han.explanation import html
from hf_han.explanation.highlights import MAX_INTENSITY, format_label

PAGE_FILE = "index.html"
MAX_CHARACTERS = 100_000  # The browser renders an element per word.
CDN_URL = "https://cdn.jsdelivr.net/npm"
# The npm package, its version, a file in its `dist` directory, and the SHA-384 without which the browser rejects it.
LIBRARY_FILES = {
    "tokenizers": (
        *("@huggingface/tokenizers", "0.3.0", "tokenizers.min.mjs"),
        "mvCJ9fJgBlztK/3MmJAK5f0YAq0E9H0RnggXhD2XihMXe//opPn8SQi0dyzwXV2u",
    ),
    "runtime": (
        *("onnxruntime-web", "1.31.1", "ort.wasm.bundle.min.mjs"),
        "6BIdAwCg9wGA2hDYLN3zCVAyr+OTK4s2qFUOqXyyOMHOmbTE+W9CyVIpApOKhHN8",
    ),
    "wasm": (
        *("onnxruntime-web", "1.31.1", "ort-wasm-simd-threaded.wasm"),
        "bQJgW/bZhNOlc9KU45Zu0dyd0EFfNpkOZjfHyH/90dkZQSBBGkFTsAJaabSyYA4Z",
    ),
}
_TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")


def _join_scripts(*paths: Path, **constants: object) -> bytes:
    declarations = (f"const {name} = {json.dumps(value, indent=2)};\n" for name, value in constants.items())
    return "\n".join([*declarations, *(path.read_text("utf-8") for path in paths)]).encode()


def _build_page_files() -> dict[str, bytes]:
    shared_styles = html.get_environment().get_template("document.css").render()
    libraries = {
        name: {"url": f"{CDN_URL}/{package}@{version}/dist/{file_name}", "integrity": f"sha384-{digest}"}
        for name, (package, version, file_name, digest) in LIBRARY_FILES.items()
    }
    return {
        PAGE_FILE: (_TEMPLATE_DIRECTORY / PAGE_FILE).read_bytes(),
        "widget.css": f"{shared_styles}\n\n".encode() + (_TEMPLATE_DIRECTORY / "widget.css").read_bytes(),
        "widget.js": _join_scripts(
            html.TEMPLATE_DIRECTORY / "elements.js",
            *(_TEMPLATE_DIRECTORY / name for name in ("sentences.js", "scores.js", "widget.js")),
            MAX_CHARACTERS=MAX_CHARACTERS,
            MAX_INTENSITY=MAX_INTENSITY,
        ),
        "worker.js": _join_scripts(
            *(_TEMPLATE_DIRECTORY / name for name in ("offsets.js", "worker.js")), LIBRARIES=libraries
        ),
    }


def build_widget_files(spec: ModelSpec, repo_id: str, model_url: str, examples: Sequence[str]) -> dict[str, bytes]:
    """Return the files that make a site of an export's three. `repo_id` is its title, which links to `model_url`."""
    settings = {
        "repoId": repo_id,
        "modelUrl": model_url,
        "labelNames": list(map(format_label, spec.label_names)),
        "valueRange": spec.value_range,
        "examples": list(examples),
    }
    return _build_page_files() | {"widget.json": json.dumps(settings, indent=2).encode()}
