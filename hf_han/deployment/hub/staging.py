"""Build the files to upload. They come from the model in memory, so no other file of its directory is included."""

import importlib.metadata
import json
import tempfile
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement

from hf_han.deployment.hub.card import TEMPLATE_DIRECTORY, build_model_card, build_space_card
from hf_han.deployment.hub.metadata import select_public_config, select_public_metadata, select_public_tokenizer_config
from hf_han.deployment.hub.repository import GRADIO_SDK, README_FILE, STATIC_SDK, Repository
from hf_han.deployment.hub.space import APP_FILE, SPACE_DEPENDENCIES, read_space_sources
from hf_han.deployment.onnx.export import build_export_files, get_export_inputs
from hf_han.deployment.widget.files import PAGE_FILE, build_widget_files
from hf_han.inference.model_files import CONFIG_FILE, METADATA_FILES, TOKENIZER_CONFIG_FILE
from hf_han.model.modeling_han import HANForSequenceClassification
from hf_han.model.serialization import save_model
from hf_han.model.tokenization_han import HANTokenizer
from hf_han.model.torch_predictor import TorchPredictor

EDITABLE_MODEL_FILES = README_FILE, "handler.py", "requirements.txt", *METADATA_FILES
EDITABLE_SPACE_FILES = README_FILE, APP_FILE, PAGE_FILE, "requirements.txt"
# Inference Endpoints installs these over its image, whose torchvision would break on another torch. They are the lower
# bounds of the remote code, which scripts/check_endpoint.py tests, and not those of this package.
_ENDPOINT_REQUIREMENTS = b"numba>=0.62\ntransformers>=4.57.6,<6\n"


def _format_requirements(names: Collection[str]) -> bytes:
    """Return a `requirements.txt` with the package's own version bounds for `names`."""
    requirements = map(Requirement, importlib.metadata.requires("hf-han") or ())
    return "".join(f"{requirement}\n" for requirement in requirements if requirement.name in names).encode()


def build_model_files(
    model: HANForSequenceClassification,
    tokenizer: HANTokenizer,
    repo_id: str,
    metadata: Mapping[str, Any],
    examples: list[str],
    widget_url: str | None = None,
) -> dict[str, bytes]:
    # The metadata is uploaded too, so that a model that is loaded from the Hub and published again keeps its card.
    metadata = select_public_metadata(metadata)
    with tempfile.TemporaryDirectory() as directory:
        save_model(model, tokenizer, Path(directory), metadata)
        files = {path.name: path.read_bytes() for path in sorted(Path(directory).iterdir())}
    for name, select_public in (
        (CONFIG_FILE, select_public_config),
        (TOKENIZER_CONFIG_FILE, select_public_tokenizer_config),
    ):
        settings = select_public(json.loads(files[name]))
        files[name] = f"{json.dumps(settings, indent=2, ensure_ascii=False)}\n".encode()
    predictor = TorchPredictor(model, tokenizer)
    card = build_model_card(predictor, model.num_parameters(), repo_id, metadata, examples, widget_url)
    return files | {
        README_FILE: card.content.encode(),
        "handler.py": (TEMPLATE_DIRECTORY / "handler.py.txt").read_bytes(),
        "requirements.txt": _ENDPOINT_REQUIREMENTS,
    }


def build_space_files(repo_id: str, revision: str, examples: list[str]) -> dict[str, bytes]:
    return read_space_sources() | {
        README_FILE: build_space_card(repo_id, GRADIO_SDK).content.encode(),
        APP_FILE: (TEMPLATE_DIRECTORY / "app.py.txt").read_bytes(),
        # Pinning `revision` also makes each new model a commit to the Space, which restarts it.
        "demo.json": json.dumps({"model": repo_id, "revision": revision, "examples": examples}, indent=2).encode(),
        "requirements.txt": _format_requirements(SPACE_DEPENDENCIES),
    }


def build_static_space_files(
    model: HANForSequenceClassification, tokenizer: HANTokenizer, model_repo: Repository, examples: list[str]
) -> dict[str, bytes]:
    files = build_export_files(*get_export_inputs(model, tokenizer))
    files |= build_widget_files(model.config.spec, model_repo.id, model_repo.url, examples)
    return files | {README_FILE: build_space_card(model_repo.id, STATIC_SDK).content.encode()}
