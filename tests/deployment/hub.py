"""A mock Hugging Face Hub on loopback, for the real `huggingface_hub` client. Repos live in memory.

    python tests/deployment/hub.py [--port N]

prints the environment variables that select it. Every upload is a regular file: there is no LFS or Xet.
"""

import argparse
import base64
import hashlib
import json
import mimetypes
import re
import tempfile
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import yaml

USER, ORG = "user", "org"
WRITE_TOKEN, READ_TOKEN, UNSCOPED_TOKEN = "hf_loopback_write", "hf_loopback_read", "hf_loopback_unscoped"
ROLES = {WRITE_TOKEN: "write", READ_TOKEN: "read", UNSCOPED_TOKEN: "fineGrained"}  # No write scope.
REPO_PATTERN = r"(?P<repo_id>[^/]+/[^/]+)"
API_PATTERN = rf"/api/(?P<repo_type>model|space|dataset)s/{REPO_PATTERN}"
ROUTES = [
    ("GET", "/api/whoami-v2", "get_account"),
    ("GET", r"/login/(?P<token>\w+)", "sign_in"),
    ("POST", "/api/repos/create", "create_repo"),
    ("POST", "/api/validate-yaml", "validate_card"),
    ("GET", rf"{API_PATTERN}/auth-check/write", "check_write_access"),
    ("GET", rf"{API_PATTERN}/commits/(?P<revision>[^/]+)", "list_commits"),
    ("POST", rf"{API_PATTERN}/preupload/main", "prepare_upload"),
    ("POST", rf"{API_PATTERN}/commit/main", "create_commit"),
    ("GET", rf"{API_PATTERN}(?:/revision/(?P<revision>[^/]+))?", "get_repo_info"),
    ("GET", rf"{API_PATTERN}/tree/(?P<revision>[^/]+)/?(?P<directory>.*)", "list_files"),
    ("GET", rf"(?:/(?P<repo_type>space)s)?/{REPO_PATTERN}/resolve/(?P<revision>[^/]+)/(?P<path>.+)", "download_file"),
    ("GET", rf"/static/(?P<repo_type>space)s/{REPO_PATTERN}/(?P<path>.*)", "serve_static_file"),
]


def compute_blob_id(content):
    return hashlib.sha1(f"blob {len(content)}\0".encode() + content).hexdigest()


class HubError(Exception):
    """An error response. Its arguments are the status, the message and, optionally, the error code."""


@dataclass
class Repo:
    visibility: str
    sdk: str | None = None
    commits: dict[str, dict[str, bytes]] = field(default_factory=dict)
    head: str = ""
    gated: str | bool = False

    @property
    def private(self):
        """Also true of a protected Space, whose app is public."""
        return self.visibility != "public"

    @property
    def files(self):
        return self.commits.get(self.head, {})

    def commit_files(self, changes):
        """Write each file of `changes`, or delete it if its content is None."""
        files = {path: content for path, content in (self.files | changes).items() if content is not None}
        self.head = compute_blob_id(
            repr([self.head, *((path, compute_blob_id(files[path])) for path in sorted(files))]).encode()
        )
        self.commits[self.head] = files


class LoopbackServer(ThreadingHTTPServer):
    """Serves on a thread for the duration of a `with` block."""

    def __init__(self, handler_class, port=0):
        super().__init__(("127.0.0.1", port), handler_class)
        self.url = f"http://127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class QuietHandler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass


class Hub(LoopbackServer):
    def __init__(self, port=0):
        super().__init__(Handler, port)
        self.repos = {}  # By (repo_type, repo_id).
        self.redirects = {}  # From a former or differently cased repo id to the current one.
        self.requested_paths = []
        self.hooks = {}  # By route name: called before the route. A ConnectionError closes the connection.

    def add_repo(self, repo_id, files=None, *, repo_type="model", visibility="private", sdk="gradio"):
        repo = self.repos[repo_type, repo_id] = Repo(visibility, sdk if repo_type == "space" else None)
        initial_card = {"README.md": f"---\nsdk: {sdk}\n---\n".encode()} if repo_type == "space" else {}
        placeholder_page = {"index.html": b"<h1>Placeholder</h1>", "style.css": b""} if repo.sdk == "static" else {}
        repo.commit_files({".gitattributes": b"*.safetensors filter=lfs\n", **initial_card, **placeholder_page})
        if files:
            repo.commit_files(files)
        return repo

    def get_environment(self, home):
        return {"HF_ENDPOINT": self.url, "HF_HOME": str(home), "HF_TOKEN": WRITE_TOKEN}


class Handler(QuietHandler):
    def handle_request(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        credentials = self.headers.get("Authorization") or self.headers.get("Cookie", "")  # A browser sends a cookie.
        self.role = ROLES.get(credentials.removeprefix("Bearer ").removeprefix("token="))
        self.response_headers = {}
        try:
            status, content = 200, self.dispatch_request()
        except HubError as error:
            status, message, *code = error.args
            self.response_headers |= dict(zip(["X-Error-Message", "X-Error-Code"], [message, *code], strict=False))
            content = {"error": message, "url": self.response_headers.get("Location")}
        except ConnectionError:
            return
        if not isinstance(content, bytes):
            content, self.response_headers["Content-Type"] = json.dumps(content).encode(), "application/json"
        self.send_response(status)
        for name, value in {**self.response_headers, "Content-Length": len(content)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    do_GET = do_HEAD = do_POST = handle_request

    def dispatch_request(self):
        self.server.requested_paths.append(self.path)
        for method, pattern, name in ROUTES:
            match = re.fullmatch(pattern, unquote(urlsplit(self.path).path))
            if match and method == self.command.replace("HEAD", "GET"):
                self.server.hooks.get(name, lambda: None)()
                arguments = match.groupdict()
                if "repo_id" in arguments:
                    self.open_repo(
                        arguments.pop("repo_type") or "model", arguments.pop("repo_id"), arguments.pop("revision", None)
                    )
                return getattr(self, name)(**arguments)
        raise HubError(404, f"No route for {self.command} {self.path}")

    def open_repo(self, repo_type, repo_id, revision):
        if current_id := self.server.redirects.get(repo_id):
            self.response_headers["Location"] = self.path.replace(repo_id, current_id)
            raise HubError(307, "Temporary redirect")
        self.repo_type, self.repo_id, self.repo = repo_type, repo_id, self.server.repos.get((repo_type, repo_id))
        if not self.repo or (self.repo.private and not self.role):
            raise HubError(404 if self.role else 401, "Repository not found", "RepoNotFound")
        self.revision = self.repo.head if revision in (None, "main") else revision
        if self.revision not in self.repo.commits:
            raise HubError(404, "Revision not found", "RevisionNotFound")
        self.files = self.repo.commits[self.revision]

    def get_repo_url(self):
        return f"{self.server.url}/{'spaces/' * (self.repo_type == 'space')}{self.repo_id}"

    def get_account(self):
        if not self.role:
            raise HubError(401, "Invalid credentials in Authorization header")
        return {"type": "user", "name": USER, "orgs": [{"name": ORG}], "auth": {"accessToken": {"role": self.role}}}

    def sign_in(self, token):
        self.response_headers |= {"Set-Cookie": f"token={token}; Path=/static", "Content-Type": "text/plain"}
        return b"Signed in."

    def check_write_access(self):
        self.get_account()
        if self.role != "write" or self.repo_id.split("/")[0] not in (USER, ORG):
            raise HubError(403, "You do not have the rights to write here")
        return {}

    def create_repo(self):
        request = json.loads(self.body)
        self.repo_type, self.repo_id = (
            request.get("type") or "model",
            f"{request['organization'] or USER}/{request['name']}",
        )
        self.check_write_access()
        self.response_headers["Location"] = self.get_repo_url()
        if (self.repo_type, self.repo_id) in self.server.repos:
            raise HubError(409, "This repo already exists")
        visibility = request.get("visibility", "public")
        self.server.add_repo(self.repo_id, repo_type=self.repo_type, visibility=visibility, sdk=request.get("sdk"))
        return {"url": self.get_repo_url()}

    def validate_card(self):
        if header := re.match(r"---\n(.*?)\n---\n", json.loads(self.body)["content"], re.DOTALL):
            try:
                yaml.safe_load(header[1])
            except yaml.YAMLError as error:
                raise HubError(400, "Invalid YAML in README.md") from error
        return {"errors": [], "warnings": []}

    def prepare_upload(self):
        self.check_write_access()
        blob_ids = {path: compute_blob_id(content) for path, content in self.files.items()}
        paths = [file["path"] for file in json.loads(self.body)["files"]]
        upload_settings = {"uploadMode": "regular", "shouldIgnore": False}
        return {"files": [{"path": path, "oid": blob_ids.get(path), **upload_settings} for path in paths]}

    def create_commit(self):
        self.check_write_access()
        header, *lines = map(json.loads, self.body.splitlines())
        if header["value"].get("parentCommit", self.repo.head) != self.repo.head:
            raise HubError(412, "A commit has happened since")
        changes = {}
        for line in lines:
            path = line["value"]["path"]
            if line["key"] != "file" and path not in self.files:
                raise HubError(404, "A file with this name doesn't exist", "EntryNotFound")
            changes[path] = base64.b64decode(line["value"]["content"]) if line["key"] == "file" else None
        self.repo.commit_files(changes)
        return {"commitOid": self.repo.head, "commitUrl": f"{self.get_repo_url()}/commit/{self.repo.head}"}

    def get_repo_info(self):
        files = [
            {"rfilename": path, "size": len(data), "blobId": compute_blob_id(data)} for path, data in self.files.items()
        ]
        if "expand=visibility" in self.path:
            return {"id": self.repo_id, "visibility": self.repo.visibility}
        info = {"id": self.repo_id, "sha": self.revision, "private": self.repo.private, "siblings": files}
        return info | ({"sdk": self.repo.sdk} if self.repo_type == "space" else {"gated": self.repo.gated})

    def list_commits(self):
        fields = {"authors": [], "date": "2026-01-01T00:00:00.000Z", "message": ""}
        titles = ["initial commit", *["Update"] * (len(self.repo.commits) - 1)]
        return [{"id": oid, "title": title, **fields} for oid, title in zip(self.repo.commits, titles, strict=True)][
            ::-1
        ]

    def list_files(self, directory):
        files = {path: data for path, data in self.files.items() if not directory or path.startswith(f"{directory}/")}
        if not files:
            raise HubError(404, "Entry not found", "EntryNotFound")
        return [
            {"type": "file", "path": path, "size": len(data), "oid": compute_blob_id(data)}
            for path, data in files.items()
        ]

    def download_file(self, path):
        self.response_headers["X-Repo-Commit"] = self.revision
        if path not in self.files:
            raise HubError(404, "Entry not found", "EntryNotFound")
        self.response_headers["ETag"] = f'"{compute_blob_id(self.files[path])}"'
        return self.files[path]

    def serve_static_file(self, path):
        """The site of a static Space. The real Hub serves it on a host of its own."""
        path = path or "index.html"
        content = self.download_file(path)
        self.response_headers["Content-Type"] = mimetypes.guess_type(path)[0] or "application/octet-stream"
        return content


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--port", type=int, default=0)
    with Hub(parser.parse_args().port) as hub, tempfile.TemporaryDirectory() as home:
        print("export", *(f"{name}={value}" for name, value in hub.get_environment(home).items()))
        print(f"# Publish under {USER}/ or {ORG}/. {READ_TOKEN} may only read. Ctrl-C stops the Hub.", flush=True)
        try:
            threading.Event().wait()
        except KeyboardInterrupt:
            print("Stopped.")
