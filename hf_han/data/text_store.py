"""Store texts in memory up to a size limit, and in a memory-mapped temporary file beyond it."""

import mmap
import tempfile
from collections.abc import Iterable, Iterator
from itertools import chain
from weakref import WeakSet

import numpy as np
import pyarrow as pa

_MAX_IN_MEMORY_BYTES = 128_000_000
_SCHEMA = pa.schema({"text": pa.large_string()})
_MEMORY_MAPS: WeakSet[mmap.mmap] = WeakSet()


def store_texts(chunks: Iterable[pa.Array]) -> pa.ChunkedArray:
    remaining_chunks = filter(len, chunks)
    buffered_chunks, byte_count = [], 0
    for chunk in remaining_chunks:
        buffered_chunks.append(chunk)
        byte_count += chunk.nbytes
        if byte_count > _MAX_IN_MEMORY_BYTES:
            return _spill_to_disk(chain(buffered_chunks, remaining_chunks))
    return pa.chunked_array(buffered_chunks, pa.large_string())


def iter_chunks(texts: pa.ChunkedArray) -> Iterator[pa.Array]:
    """Yield the chunks in order, releasing mapped pages after each, so that a full pass keeps resident memory low."""
    for chunk in texts.chunks:
        yield chunk
        _release_pages()


def filter_texts(texts: pa.ChunkedArray, mask: np.ndarray) -> pa.ChunkedArray:
    """Filter chunk by chunk: `ChunkedArray.filter` would materialize the whole result in memory."""

    def iter_filtered_chunks() -> Iterator[pa.Array]:
        offset = 0
        for chunk in iter_chunks(texts):
            yield chunk.filter(mask[offset : offset + len(chunk)])
            offset += len(chunk)

    return texts if mask.all() else store_texts(iter_filtered_chunks())


def _spill_to_disk(chunks: Iterable[pa.Array]) -> pa.ChunkedArray:
    # The file is unlinked, so it is freed with its last mapping even if the process is killed.
    with tempfile.TemporaryFile(prefix="hf-han-") as file:
        with pa.ipc.new_stream(file, _SCHEMA) as writer:
            for chunk in chunks:
                writer.write_batch(pa.record_batch([chunk], _SCHEMA))
        file.flush()
        memory_map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    _MEMORY_MAPS.add(memory_map)
    mapped_chunks = []
    for batch in pa.ipc.open_stream(pa.py_buffer(memory_map)):
        mapped_chunks.append(batch["text"])
        _release_pages()
    return pa.chunked_array(mapped_chunks, pa.large_string())


def _release_pages() -> None:
    if hasattr(mmap, "MADV_DONTNEED"):  # Not on Windows.
        for memory_map in _MEMORY_MAPS:
            memory_map.madvise(mmap.MADV_DONTNEED)
