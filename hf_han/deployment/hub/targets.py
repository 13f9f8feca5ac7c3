"""Check that a repo and its Space may be written, before anything is created."""

import re

from huggingface_hub import HfApi
from huggingface_hub.utils import validate_repo_id

from hf_han.core.errors import format_option
from hf_han.core.escaping import format_list
from hf_han.core.model_spec import MODEL_TYPE
from hf_han.deployment.hub.repository import GRADIO_SDK, LOGIN_HINT, README_FILE, STATIC_SDK, Repository
from hf_han.deployment.hub.space import APP_FILE, find_space_modules
from hf_han.inference.model_files import CONFIG_FILE

_INITIAL_FILES = {".gitattributes", ".gitignore", "LICENSE", README_FILE}  # A repo with only these counts as empty.
_PACKAGE_IMPORT = re.compile(r"^\s*(?:from|import) (hf_han[\w.]*)", re.MULTILINE)


def _resolve_repo_id(api: HfApi, repo_id: str) -> str:
    """Return `repo_id` with its namespace. Raise if the token's role rules out writing to it."""
    validate_repo_id(repo_id)
    account = api.whoami()
    namespace, _, name = repo_id.rpartition("/")
    role = account.get("auth", {}).get("accessToken", {}).get("role")
    if role == "read":
        raise PermissionError(
            f"The token of {account['name']} is read-only, so it cannot publish {repo_id}. {LOGIN_HINT}"
        )
    namespaces = [owner["name"] for owner in (account, *account.get("orgs", ()))]
    # A fine-grained token need not list its organisations, so only the Hub can authorize it.
    if role == "write" and namespace and namespace.lower() not in map(str.lower, namespaces):
        raise PermissionError(
            f"{account['name']} cannot publish under {namespace}. Use one of: {', '.join(namespaces)}."
        )
    return f"{namespace or account['name']}/{name}"


def _list_user_files(repo: Repository) -> list[str]:
    return [name for name in repo.files if name not in _INITIAL_FILES and repo.is_user_file(name)]


def _check_model_contents(repo: Repository) -> None:
    """Raise unless `repo` is empty or holds a model of this package. Other libraries may also call theirs "han"."""
    config = repo.read_json(CONFIG_FILE)
    is_han_model = config.get("model_type") == MODEL_TYPE and "format_version" in config
    if not is_han_model and (user_files := _list_user_files(repo)):
        raise ValueError(
            f"{repo.url} holds another kind of model, or other files: {format_list(user_files)}. Choose another name."
        )


def _check_space_contents(repo: Repository, sdk: str) -> None:
    """Raise unless `repo` is empty or holds the demo, and the new source would keep an edited app running."""
    hint = f"Choose another name, or omit {format_option('space' if sdk == GRADIO_SDK else 'static_space', True)}."
    if repo.sdk not in (None, sdk):
        raise ValueError(f"{repo.url} holds another app: its SDK is {repo.sdk}, not {sdk}. {hint}")
    if not repo.manifest and (user_files := _list_user_files(repo)):
        raise ValueError(f"{repo.url} holds another app: {format_list(user_files)}. {hint}")
    if repo.is_user_file(APP_FILE):
        imported_modules = set(_PACKAGE_IMPORT.findall(repo.read_file(APP_FILE).decode(errors="replace")))
        if missing_modules := sorted(imported_modules - find_space_modules().keys()):
            raise ValueError(
                f"Your edited {APP_FILE} in {repo.url} imports {format_list(missing_modules)}, which this release does "
                "not upload. Copy your edits, delete the file there, and publish again to regenerate it."
            )


def select_space_sdk(space: bool, static_space: bool) -> str | None:
    if space and static_space:
        raise ValueError(
            f"{format_option('space', True)} and {format_option('static_space', True)} both publish the Space that has "
            "the model's name. Choose one."
        )
    return GRADIO_SDK if space else STATIC_SDK if static_space else None


def allows_public_space(model_repo: Repository, sdk: str | None) -> bool:
    """Every visitor of a static Space downloads the weights, which would bypass a gated model's access requests."""
    return model_repo.is_public and not (sdk == STATIC_SDK and model_repo.is_gated)


def open_repositories(api: HfApi, repo_id: str, public: bool, sdk: str | None) -> tuple[Repository, Repository | None]:
    """Return the model repo and, with an `sdk`, the Space. Raise unless both may be written."""
    model_repo = Repository(api, _resolve_repo_id(api, repo_id), "model")
    space_repo = Repository(api, model_repo.id, "space") if sdk else None
    for repo in filter(None, (model_repo, space_repo)):
        if repo.is_public and not public:
            raise ValueError(
                f"{repo.url} is {repo.visibility}, so anyone can use it. "
                f"Pass {format_option('public', True)} to publish there, or choose another name."
            )
        if repo.exists:
            api.auth_check(repo.id, repo_type=repo.repo_type, write=True)
    _check_model_contents(model_repo)
    if space_repo and sdk:
        _check_space_contents(space_repo, sdk)
        if space_repo.is_public and model_repo.exists and not allows_public_space(model_repo, sdk):
            raise ValueError(
                f"{space_repo.url} is {space_repo.visibility}, but {model_repo.url} is "
                f"{'gated' if model_repo.is_public else 'private'}. Change one of them in its settings."
            )
    return model_repo, space_repo
