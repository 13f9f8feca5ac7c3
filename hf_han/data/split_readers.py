"""Split names, and the lazy readers that a source resolves to."""

import re
from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain
from typing import Any

from hf_han.data.shards import MAX_BATCH_ROWS, Shard, number_tables

# The argument is `labelled`. No file is opened until the shards are iterated.
SplitReader = Callable[[bool], Iterable[Shard]]
Splits = dict[str, SplitReader]  # A source without splits has the single key "".

_SPLIT_BY_ALIAS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("unlabelled", "unlabeled", "unsupervised", "unsup"), "unlabelled"),
}


def normalize_split_name(split_name: str) -> str:
    return _SPLIT_BY_ALIAS.get(split_name.lower(), split_name)


def parse_split_name(stem: str) -> tuple[str, str] | None:
    """Return the split that a file name mentions, and its other words: ("validation", "imdb") for "imdb_dev-0"."""
    words = re.findall(r"[^\W\d_]+", re.sub(r"-\d+-of-\d+.*", "", stem.lower()))
    for index in reversed(range(len(words))):
        if words[index] in _SPLIT_BY_ALIAS:
            return _SPLIT_BY_ALIAS[words.pop(index)], " ".join(words)
    return None


def chain_readers(readers: Iterable[SplitReader]) -> SplitReader:
    readers = list(readers)
    return lambda labelled: chain.from_iterable(reader(labelled) for reader in readers)


def merge_splits(named_readers: Iterable[tuple[str, SplitReader]]) -> Splits:
    """Chain the readers of each split name. Beside named splits, those without a name join "train"."""
    named_readers = list(named_readers)
    default_name = "train" if any(split_name for split_name, _ in named_readers) else ""
    readers_by_split: dict[str, list[SplitReader]] = {}
    for split_name, reader in named_readers:
        readers_by_split.setdefault(split_name or default_name, []).append(reader)
    return {split_name: chain_readers(readers) for split_name, readers in readers_by_split.items()}


def wrap_datasets(loaded: Any, name: str) -> Splits:
    """Return the splits of a `Dataset` or a `DatasetDict`."""

    def read_split(split_name: str, dataset: Any, _: bool) -> list[Shard]:
        metadata = dataset.features.arrow_schema.metadata
        tables = dataset.with_format("arrow").iter(MAX_BATCH_ROWS)
        batches = number_tables(table.replace_schema_metadata(metadata) for table in tables)
        return [Shard(f"{name}:{split_name}" if split_name else name, batches)]

    datasets = loaded if isinstance(loaded, dict) else {"": loaded}
    return merge_splits(
        (normalize_split_name(str(key)), partial(read_split, key, dataset)) for key, dataset in datasets.items()
    )
