"""Find a teacher, and load it as a HAN, a classifier of transformers or an encoder."""

import hashlib
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from xxhash import xxh3_64, xxh3_64_hexdigest

from hf_han.core.errors import format_option
from hf_han.core.hub_ids import is_hub_id
from hf_han.core.labels import LabelSet
from hf_han.core.model_spec import MODEL_TYPE
from hf_han.inference.model_files import CONFIG_FILE, PRETRAINED_DIRECTORY, read_json_object, resolve_model_path
from hf_han.inference.predictor import HANPredictor
from hf_han.training.teacher_model.protocol import TeacherIdentity, TextModel

_MODEL_FILE_SUFFIXES = (".json", ".txt", ".model", ".safetensors", ".bin", ".py")


class HANTextModel:
    characters_per_chunk, uses_gpu = 4_000_000, False

    def __init__(self, name: str) -> None:
        self._predictor = HANPredictor.from_pretrained(name)
        self.label_set: LabelSet | None = self._predictor.labels_

    def compute_outputs(self, texts: list[str]) -> np.ndarray:
        return self._predictor.predict_logits(texts)


def load_text_model(name: str, trust_remote_code: bool, device: str) -> tuple[TextModel, TeacherIdentity]:
    try:
        directory, identity = _resolve_teacher(name)
        config = read_json_object(directory / CONFIG_FILE)
        if config.get("model_type") == MODEL_TYPE:
            return HANTextModel(name), identity
        from hf_han.training.teacher_model.transformer import load_transformer

        source = identity.name or str(directory)
        return load_transformer(source, config, trust_remote_code, device), identity
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        if "trust_remote_code" in str(error):
            cause = f"it runs code of its own. Read that code, then pass {format_option('trust_remote_code', True)}."
        raise OSError(f"Cannot load {format_option('teacher_model', name)}: {cause}") from error


def _resolve_teacher(name: str) -> tuple[Path, TeacherIdentity]:
    """Return the directory of the teacher's config. Of a Hub repo, only that file is downloaded here."""
    if is_hub_id(name) and not Path(name).is_dir():
        directory = Path(hf_hub_download(name, CONFIG_FILE)).parent  # Named by the commit id.
        return directory, TeacherIdentity(name, xxh3_64_hexdigest(f"{name}@{directory.name}".encode()))
    directory, hasher = resolve_model_path(name), xxh3_64()
    for path in sorted([*directory.glob("*"), *directory.glob("[0-9]*/*")]):  # sentence-transformers numbers modules.
        if path.suffix in _MODEL_FILE_SUFFIXES and path.is_file():
            with path.open("rb") as file:
                hasher.update(hashlib.file_digest(file, xxh3_64).digest())
    return directory, TeacherIdentity(
        directory.name if directory.parent == PRETRAINED_DIRECTORY else None, hasher.hexdigest()
    )
