"""Read the state of a Hub repo, and update it in one commit.

Each commit includes a manifest with the git blob id of every file that it wrote. A file that is missing from the
manifest, or differs from it, belongs to the user.
"""

import contextlib
import hashlib
import json
import logging
import re
import tempfile
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi
from huggingface_hub.errors import HfHubHTTPError, HTTPError, LocalTokenNotFoundError, RepositoryNotFoundError
from huggingface_hub.utils import silent_tqdm

logger = logging.getLogger(__name__)

MANIFEST_FILE, README_FILE = ".hf_han.json", "README.md"
GRADIO_SDK, STATIC_SDK = "gradio", "static"
_TEMPLATE_COMMIT_TITLE = "initial commit"  # A user's own first commit may have this title too.
_STATIC_TEMPLATE_FILES = {".gitattributes", README_FILE, "index.html", "style.css"}
LOGIN_HINT = "Run `hf auth login`, or set HF_TOKEN, with a token that has write access."
_QUOTA_MESSAGE = re.compile("storage|quota", re.IGNORECASE)  # Only its message tells such a 403 from a refused token.


@contextlib.contextmanager
def translate_hub_errors(api: HfApi, repo_id: str, payment_hint: str = "Upgrade the account's plan.") -> Iterator[None]:
    """Raise the client's errors as built-in ones that name the cause and the fix."""
    try:
        yield
    except LocalTokenNotFoundError as error:
        raise PermissionError(f"Publishing {repo_id} needs a Hugging Face token. {LOGIN_HINT}") from error
    except HfHubHTTPError as error:
        status_code = error.response.status_code
        reason = f"{status_code}: {error.server_message or error.response.reason_phrase}"
        if status_code == 402:
            raise OSError(f"The Hub requires a paid plan for {repo_id} ({reason}). {payment_hint}") from error
        if status_code == 403 and _QUOTA_MESSAGE.search(reason):
            raise OSError(
                f"The account of {repo_id} has reached a quota ({reason}). Delete unused repos, or upgrade its plan."
            ) from error
        if status_code in (401, 403):
            raise PermissionError(f"The Hub refused the token for {repo_id} ({reason}). {LOGIN_HINT}") from error
        if status_code == 412:
            raise OSError(f"{repo_id} changed during the upload, so nothing was committed. Publish again.") from error
        raise OSError(f"The Hub rejected the request for {repo_id} ({reason}).") from error
    except HTTPError as error:
        raise ConnectionError(
            f"The connection to {api.endpoint} failed ({error}). Check the network and publish {repo_id} again: "
            "commits are atomic."
        ) from error


def compute_blob_id(content: bytes) -> str:
    return hashlib.sha1(b"blob %d\0%b" % (len(content), content), usedforsecurity=False).hexdigest()


class Repository:
    """A snapshot of a model repo or a Space, which need not exist."""

    def __init__(self, api: HfApi, repo_id: str, repo_type: Literal["model", "space"]) -> None:
        self.api, self.id, self.repo_type = api, repo_id, repo_type
        self._fetch_state()

    @property
    def url(self) -> str:
        return f"{self.api.endpoint}/{'spaces/' if self.repo_type == 'space' else ''}{self.id}"

    @property
    def is_public(self) -> bool:
        """Whether anyone can use it. A protected Space hides only its source."""
        return self.visibility != "private"

    def _fetch_state(self) -> None:
        info: Any = None
        with contextlib.suppress(RepositoryNotFoundError):
            info = self.api.repo_info(self.id, repo_type=self.repo_type, files_metadata=True)
        self.exists = info is not None
        self.visibility, self.sdk = "public" if info and not info.private else "private", None
        if info:
            # The Hub redirects a former name, and ignores case.
            if info.id.lower() != self.id.lower():
                raise ValueError(f"{self.url} has been renamed to {info.id}. Publish to that name, or choose another.")
            self.id = info.id
        if info and self.repo_type == "space":
            # `private` is also true of a protected Space, and `expand` cannot be combined with `files_metadata`.
            self.visibility = self.api.space_info(self.id, expand=["visibility"]).visibility or self.visibility
            self.sdk = info.sdk
        self.is_gated = bool(info and self.repo_type == "model" and info.gated)
        self.head = info.sha if info else None
        self.files = {file.rfilename: file for file in info.siblings or ()} if info else {}
        self.manifest: dict[str, str] = self.read_json(MANIFEST_FILE)
        if self.sdk == STATIC_SDK and self.files.keys() <= _STATIC_TEMPLATE_FILES:  # Blank, or a publish failed.
            commits = self.api.list_repo_commits(self.id, repo_type=self.repo_type, revision=self.head)
            if [commit.title for commit in commits] == [_TEMPLATE_COMMIT_TITLE]:
                self._adopt_template_files()

    def _adopt_template_files(self) -> None:
        """Allow replacing the files that the Hub generated: a card and, in a static Space, a placeholder page."""
        self.manifest = {name: file.blob_id for name, file in self.files.items() if name != ".gitattributes"}

    def read_file(self, name: str) -> bytes:
        with tempfile.TemporaryDirectory() as cache:
            path = self.api.hf_hub_download(
                self.id, name, repo_type=self.repo_type, revision=self.head, cache_dir=cache, tqdm_class=silent_tqdm
            )
            return Path(path).read_bytes()

    def read_json(self, name: str) -> dict[str, Any]:
        """Return the JSON object in the file `name`, or an empty one if the file is missing or holds anything else."""
        with contextlib.suppress(json.JSONDecodeError, UnicodeDecodeError):
            if name in self.files and isinstance(content := json.loads(self.read_file(name)), dict):
                return content
        return {}

    def create(self, public: bool, sdk: str | None = None) -> None:
        self.api.create_repo(self.id, repo_type=self.repo_type, private=not public, space_sdk=sdk)
        self._fetch_state()
        self._adopt_template_files()

    def is_user_file(self, name: str) -> bool:
        file = self.files.get(name)
        return file is not None and name != MANIFEST_FILE and file.blob_id != self.manifest.get(name)

    def _has_content(self, name: str, content: bytes) -> bool:
        file = self.files.get(name)
        if file and file.lfs:
            return file.lfs.sha256 == hashlib.sha256(content).hexdigest()
        return file is not None and file.blob_id == compute_blob_id(content)

    def commit_files(self, files: Mapping[str, bytes], editable_files: Collection[str]) -> str:
        """Write `files`, except edited `editable_files`, and delete stale ones. Return the commit id."""
        edited_files = [
            name
            for name, content in files.items()
            if name in editable_files and self.is_user_file(name) and not self._has_content(name, content)
        ]
        files = {name: content for name, content in files.items() if name not in edited_files}
        stale_files = [
            name for name in self.manifest if name in self.files and name not in files and not self.is_user_file(name)
        ]
        manifest = {name: compute_blob_id(content) for name, content in files.items()}
        files[MANIFEST_FILE] = json.dumps(manifest, indent=2, sort_keys=True).encode()
        operations: list[Any] = [CommitOperationAdd(*file) for file in files.items() if not self._has_content(*file)]
        operations += map(CommitOperationDelete, stale_files)
        if operations:
            self.head = self.api.create_commit(
                self.id,
                operations,
                repo_type=self.repo_type,
                commit_message="Publish with hf_han",
                parent_commit=self.head,
            ).oid
        for name in edited_files:
            logger.warning(
                f"Kept your own {name} in {self.url}; it may describe an earlier model. "
                "To regenerate it, delete it there and publish again."
            )
        return str(self.head)
