"""`hf-han publish`."""

from argparse import Namespace
from pathlib import Path

from hf_han.deployment import publish_model
from hf_han.inference.model_files import read_metadata, resolve_model_path
from hf_han.model.serialization import load_model


def run_command(arguments: Namespace) -> None:
    publish_saved_model(resolve_model_path(arguments.model), arguments.repo_id, arguments, arguments.static_space)


def publish_saved_model(directory: Path, repo_id: str, arguments: Namespace, static_space: bool = False) -> None:
    """Publish with the flags that `publish` and `train` share, and print the repo's URL."""
    url = publish_model(
        *load_model(directory),
        repo_id,
        metadata=read_metadata(directory),
        public=arguments.public,
        space=arguments.space,
        static_space=static_space,
        examples=arguments.example or (),
        token=None,
    )
    print(url)
