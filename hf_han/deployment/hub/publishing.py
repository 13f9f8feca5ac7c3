"""Publish a model, and optionally its demo, to the Hugging Face Hub."""

import contextlib
import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from huggingface_hub import HfApi

from hf_han.core.errors import format_option
from hf_han.core.hub_ids import HUB_ID
from hf_han.core.texts import to_text_list
from hf_han.deployment.hub.repository import GRADIO_SDK, MANIFEST_FILE, Repository, translate_hub_errors
from hf_han.deployment.hub.targets import allows_public_space, open_repositories, select_space_sdk
from hf_han.inference.model_files import TRAINING_INFO_FILE

if TYPE_CHECKING:
    from hf_han.model.modeling_han import HANForSequenceClassification
    from hf_han.model.tokenization_han import HANTokenizer

logger = logging.getLogger(__name__)


def check_publish_target(
    repo_id: str, *, public: bool, space: bool = False, static_space: bool = False, token: str | None = None
) -> None:
    """Raise what `publish_model` would raise for `repo_id` and `token`, without creating anything."""
    api = HfApi(token=token)
    with translate_hub_errors(api, repo_id):
        open_repositories(api, repo_id, public, select_space_sdk(space, static_space))


def _omit_private_dataset(api: HfApi, metadata: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return `metadata` without the id of the training data set, unless an anonymous user can see that data set."""
    training_info = metadata.get(TRAINING_INFO_FILE) or {}
    dataset_id = str(training_info.get("dataset"))
    if HUB_ID.fullmatch(dataset_id) and api.repo_exists(dataset_id, repo_type="dataset", token=False):
        return metadata
    return {**metadata, TRAINING_INFO_FILE: {**training_info, "dataset": None}}


@contextlib.contextmanager
def _report_space_errors(model_repo: Repository) -> Iterator[None]:
    """`translate_hub_errors` for the Space, which is written after the model."""
    payment_hint = f"A Gradio Space needs one, but {format_option('static_space', True)} is free."
    try:
        with translate_hub_errors(model_repo.api, f"spaces/{model_repo.id}", payment_hint):
            yield
    except OSError as error:
        raise type(error)(f"The model is published at {model_repo.url}, but its Space is not. {error}") from error


def publish_model(
    model: "HANForSequenceClassification",
    tokenizer: "HANTokenizer",
    repo_id: str,
    *,
    metadata: Mapping[str, Any] | None = None,
    public: bool = False,
    space: bool = False,
    static_space: bool = False,
    examples: Sequence[str] = (),
    token: str | None = None,
) -> str:
    """Upload the model, tokenizer, remote code, card and endpoint handler in one commit, and return the repo's URL.

    The card is built from `metadata`, as `read_metadata` returns it. `examples` are the only texts that are uploaded.
    `space` adds the Gradio demo, or `static_space` the widget, as a Space of the same name.
    """
    from hf_han.deployment.hub import staging  # It imports torch, which `check_publish_target` does not need.

    examples = to_text_list([examples] if isinstance(examples, str) else examples)
    api, sdk = HfApi(token=token), select_space_sdk(space, static_space)
    with translate_hub_errors(api, repo_id):
        model_repo, space_repo = open_repositories(api, repo_id, public, sdk)
        metadata = _omit_private_dataset(api, metadata or {})
        widget_url = space_repo.url if space_repo and static_space else None
        files = staging.build_model_files(model, tokenizer, model_repo.id, metadata, examples, widget_url)
        # Before any upload, since the export can be refused.
        space_files = staging.build_static_space_files(model, tokenizer, model_repo, examples) if static_space else {}
        logger.info(
            f"The vocabulary of {len(tokenizer):,} words is uploaded with the model; hf_han builds it without any word "
            "that occurs in only one document. No training document is uploaded."
        )
        if not model_repo.exists:
            model_repo.create(public)
        revision = model_repo.commit_files(files, staging.EDITABLE_MODEL_FILES)
        if public and not model_repo.is_public:
            logger.warning(
                f"{model_repo.url} stays private, because its whole history would become visible. "
                "Make it public in its settings."
            )
        if space_repo:
            if sdk == GRADIO_SDK:
                space_files = staging.build_space_files(model_repo.id, revision, examples)
            with _report_space_errors(model_repo):
                if not space_repo.exists:
                    space_repo.create(allows_public_space(model_repo, sdk), sdk)
                space_repo.commit_files(space_files, staging.EDITABLE_SPACE_FILES)
            logger.info(f"The demo is at {space_repo.url}")
            if sdk == GRADIO_SDK and not model_repo.is_public:
                logger.warning(
                    "The model is private, so the demo needs a token that can read it. Yours was not stored: add a "
                    f"read-only one as the secret HF_TOKEN at {space_repo.url}/settings"
                )
        elif api.file_exists(model_repo.id, MANIFEST_FILE, repo_type="space"):
            logger.warning(
                f"{api.endpoint}/spaces/{model_repo.id} was not updated, so it may run an earlier model. "
                f"To update it, publish with {format_option('static_space', True)} or {format_option('space', True)}."
            )
    return model_repo.url
