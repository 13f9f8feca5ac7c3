"""Run a teacher over many texts, and store each output by the hash of its text, so that no text is read twice."""

import logging
import sqlite3
import time
from collections.abc import Callable, Iterator
from datetime import timedelta
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_128_digest

from hf_han.core.texts import split_into_chunks
from hf_han.data import iter_chunks
from hf_han.training.progress import open_progress_bar
from hf_han.training.teacher_model.protocol import TextModel

logger = logging.getLogger(__name__)

_SECONDS_BEFORE_ESTIMATE = 5
_MIN_ESTIMATED_SECONDS = 30


class CachedModel:
    """`path` is an SQLite file, to which each chunk is one transaction. Without it, the cache ends with the run."""

    def __init__(self, model: TextModel, path: Path | None) -> None:
        self.model, self.path = model, path
        self._connection = sqlite3.connect(path or "")
        self._connection.execute("CREATE TABLE IF NOT EXISTS outputs (key BLOB PRIMARY KEY, value BLOB)")
        self._connection.execute("CREATE TABLE IF NOT EXISTS chunks (characters INTEGER, seconds REAL)")

    def get_speed(self) -> float:
        """Return the characters per second of the fastest chunk, which neither start-up nor other jobs slowed."""
        return self._connection.execute("SELECT max(characters / seconds) FROM chunks").fetchone()[0]

    def close(self) -> None:
        self._connection.close()

    def compute_outputs(
        self, texts: pa.ChunkedArray, description: str, transform: Callable[[np.ndarray], np.ndarray] = np.asarray
    ) -> np.ndarray:
        """Return the model's outputs. `transform` reduces each chunk, so that the embeddings need not fit in memory."""
        remaining = pc.sum(pc.utf8_length(texts)).as_py()
        results, has_estimate, start_time = [], False, time.monotonic()
        with open_progress_bar(f"Teacher on {description}", len(texts)) as advance:
            for chunk in self._iter_chunks(texts):
                chunk_time, character_count = time.monotonic(), sum(map(len, chunk))
                results.append(transform(self._compute_chunk(chunk)))
                advance(len(chunk))
                remaining -= character_count
                if not has_estimate and time.monotonic() - start_time > _SECONDS_BEFORE_ESTIMATE:
                    # The latest chunk has the current rate of cache hits.
                    seconds = round((time.monotonic() - chunk_time) * remaining / max(character_count, 1))
                    if has_estimate := seconds > _MIN_ESTIMATED_SECONDS:  # A log file shows no progress bar.
                        logger.info(f"Teacher on {description}: about {timedelta(seconds=seconds)} remain")
        return np.concatenate(results)

    def _iter_chunks(self, texts: pa.ChunkedArray) -> Iterator[list[str]]:
        for array in iter_chunks(texts):
            for chunk in split_into_chunks(array, self.model.characters_per_chunk):
                yield array[chunk].to_pylist()

    def _compute_chunk(self, texts: list[str]) -> np.ndarray:
        keys = {text: xxh3_128_digest(text.encode()) for text in texts}
        query = "SELECT value FROM outputs WHERE key = ?"
        rows = {text: row[0] for text, key in keys.items() for row in self._connection.execute(query, (key,))}
        if missing := [text for text in keys if text not in rows]:
            start_time = time.perf_counter()
            outputs = self.model.compute_outputs(missing)
            timing = sum(map(len, missing)), time.perf_counter() - start_time
            if not np.isfinite(outputs).all():
                raise ValueError("The teacher returns values that are not finite. Check its weights.")
            rows |= {text: output.astype("<f4").tobytes() for text, output in zip(missing, outputs, strict=True)}
            try:
                with self._connection:
                    entries = [(keys[text], rows[text]) for text in missing]
                    self._connection.executemany("INSERT INTO outputs VALUES (?, ?)", entries)
                    self._connection.execute("INSERT INTO chunks VALUES (?, ?)", timing)
            except sqlite3.OperationalError as error:
                raise OSError(
                    f"Cannot write the teacher's scores to {self.path or 'a temporary file'}: {error}"
                ) from error
        return np.frombuffer(bytearray().join(map(rows.__getitem__, texts)), "<f4").reshape(len(texts), -1)
