"""Select and download a static embedding model. Only its name and revision are sent to the Hub."""

import logging
import re
from pathlib import Path

import pyarrow as pa
from huggingface_hub import get_hf_file_metadata, get_session, hf_hub_download, hf_hub_url, try_to_load_from_cache

from hf_han.core.errors import format_option
from hf_han.training.initialization.static_model import STATIC_MODEL_FILES, StaticModel, StaticSource

logger = logging.getLogger(__name__)

ENGLISH_SOURCE = StaticSource("minishlab/potion-base-32M", "1e5a03f8eeb2c98b928fbbd846f22f816360919f")
MULTILINGUAL_SOURCE = StaticSource("minishlab/potion-multilingual-128M", "73908c3438cf03b6a01bcb9611d62b23d0726f08")
_TIMEOUT_SECONDS = 4
# Frequent in English and rare in other languages: not "a", "in", "is", "of" or "was".
_ENGLISH_WORDS = frozenset([
    "the", "and", "to", "you", "that", "it", "for", "with", "this", "my", "have", "are",
    "not", "what", "how", "can", "but", "be", "from", "they", "there", "would", "been", "which",
])  # fmt: skip
_MIN_ENGLISH_WORD_RATE, _MIN_ASCII_RATE = 0.06, 0.9
_SAMPLE_TEXTS, _SAMPLE_CHARACTERS = 1_000, 1_000


def is_english(texts: pa.ChunkedArray) -> bool:
    rows = range(0, len(texts), -(-len(texts) // _SAMPLE_TEXTS))
    words = re.findall(r"[^\W\d_]+", " ".join(texts[row].as_py()[:_SAMPLE_CHARACTERS] for row in rows).lower())
    letters = "".join(words)
    is_ascii = len(letters.encode("ascii", "ignore")) >= _MIN_ASCII_RATE * len(letters)
    return is_ascii and sum(word in _ENGLISH_WORDS for word in words) >= _MIN_ENGLISH_WORD_RATE * len(words)


def load_default_model(texts: pa.ChunkedArray) -> StaticModel | None:
    """Return the pinned model for the language of `texts`, or None if it cannot be downloaded."""
    try:
        return load_static_model(ENGLISH_SOURCE if is_english(texts) else MULTILINGUAL_SOURCE)
    except OSError as error:
        logger.warning(f"{error} Training from the corpus alone, as with {format_option('vectors', 'svd')}.")
        return None


def load_static_model(source: StaticSource) -> StaticModel:
    if (directory := Path(source.name).expanduser()).is_dir():
        return StaticModel.from_directory(directory, source)
    try:
        directory = _download_files(source)
    except Exception as error:  # The Hub client, httpx and Xet share no narrower type.
        cause = str(error).partition("\n")[0].rstrip(".") or type(error).__name__
        raise OSError(f"Cannot download the word vectors {source.name}: {cause}.") from error
    logger.info(f"Word vectors: {source.name}")
    try:
        return StaticModel.from_directory(directory, StaticSource(source.name, directory.name))
    except OSError as error:
        raise OSError(f"{str(error).rstrip('.')}. To download it again, delete {directory.parents[1]}.") from error


def _download_files(source: StaticSource) -> Path:
    """Return the snapshot directory, whose name is the commit id."""
    paths = [try_to_load_from_cache(source.name, name, revision=source.revision) for name in STATIC_MODEL_FILES]
    if all(isinstance(path, str) for path in paths):
        return Path(str(paths[0])).parent
    # Unlike the download, these requests are not retried, so they fail within seconds without a network.
    urls = [hf_hub_url(source.name, name, revision=source.revision) for name in STATIC_MODEL_FILES]
    files = [get_hf_file_metadata(url, timeout=_TIMEOUT_SECONDS) for url in urls]
    size, largest = sum(file.size or 0 for file in files), max(files, key=lambda file: file.size or 0)
    if source in (ENGLISH_SOURCE, MULTILINGUAL_SOURCE):  # A firewall may allow the Hub, but not its file servers.
        headers, session = {"Range": "bytes=0-0"}, get_session()
        with session.stream("GET", largest.location, headers=headers, timeout=_TIMEOUT_SECONDS) as response:
            response.raise_for_status()
    logger.info(
        f"Downloading the word vectors {source.name} ({size / 1e6:,.0f} MB, once). None of your text is sent. "
        f"To train without them, use {format_option('vectors', 'svd')}."
    )
    downloads = [hf_hub_download(source.name, name, revision=source.revision) for name in STATIC_MODEL_FILES]
    return Path(downloads[0]).parent
