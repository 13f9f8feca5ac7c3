"""Select the text, label and group columns of a table, and extract its texts."""

import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from hf_han.core.errors import DataError, format_option
from hf_han.core.escaping import format_list
from hf_han.data.column_types import (
    find_delimiter,
    get_indicator_values,
    is_class_index,
    is_identifier,
    is_label_like,
    is_prose,
    is_sparse,
    is_timestamp,
)
from hf_han.data.files import DocumentTooLongError
from hf_han.data.nested_fields import get_nested_column, list_nested_fields
from hf_han.data.records import MAX_DOCUMENT_BYTES, NoLabelsError, ReadOptions
from hf_han.data.shards import RowBatch, Shard, parse_record

# Tiers in order of priority. The first with a match decides; two matches in one tier are ambiguous.
TEXT_NAMES = (
    {"text", "texts"},
    {"review", "reviews", "reviewtext", "reviewbody", "document", "content", "body", "sentence", "fulltext"},
    {"comment", "commenttext", "message", "tweet", "article", "abstract", "description", "feedback"},
)
LABEL_NAMES = (
    {"label", "labels"},
    {"class", "classes", "classindex", "category", "categories", "sentiment", "target", "polarity", "y"},
    {"topic", "topics", "tag", "tags", "intent", "rating", "stars", "score"},
)
# spaCy, Prodigy and Label Studio. These are not used to detect a header, where "cats" may be a label.
_ANNOTATION_NAMES = {"cats", "accept", "choices", "annotations"}
_NESTED_TEXT_NAMES = ({f"data.{name}" for tier in TEXT_NAMES for name in tier},)  # Label Studio.
_IDENTIFIER_NAMES = {"id", "idx", "index"}
_UNNAMED = re.compile(r"column\d+|Unnamed: \d+")  # As this package and pandas fill an empty header cell.
_MAX_LISTED_COLUMNS = 40


@dataclass(frozen=True)
class ColumnSelection:
    text: list[str]
    label: list[str]
    group: str | None = None
    has_escaped_newlines: bool = False

    def describe(self, shard: Shard) -> list[str]:
        """Return the report lines on how `shard` is read."""
        selected = {"text": self.text, "label": self.label, "group": [self.group] if self.group else []}
        clauses = [f"{kind} from {' + '.join(map(repr, names))}" for kind, names in selected.items() if names]
        return shard.notes if shard.has_fixed_columns else [", ".join(clauses), *shard.notes]


def normalize_column_name(name: str) -> str:
    return re.sub(r"[\s_\-\ufeff]", "", name).casefold()


def get_known_column_names(options: ReadOptions) -> set[str]:
    """Return the normalized names that identify a header row: the built-in ones and those in `options`."""
    requested = ",".join(value for key, value in vars(options).items() if value and key.endswith("_column")).split(",")
    names = {normalize_column_name(name) for name in requested if name and not name.isdigit()}
    return names.union(*TEXT_NAMES, *LABEL_NAMES)


def has_text_column(table: pa.Table, options: ReadOptions) -> bool:
    requested = {normalize_column_name(name) for name in (options.text_column or "").split(",")}
    return bool(_match_names(table.column_names, (requested, *TEXT_NAMES))) or any(map(is_prose, table.columns))


def select_columns(
    shard: Shard, table: pa.Table, options: ReadOptions, *, labelled: bool, classes: Sequence[Any] = ()
) -> ColumnSelection:
    """Select the columns that `options` names, and infer the others from `table`, the first rows of `shard`.

    Several label columns are one 0/1 column per class. If the table has one for each of `classes`, those are selected.
    """
    names = table.column_names

    def find_requested(parameter: str) -> list[str]:
        requested = getattr(options, parameter)
        return find_columns(shard, table, requested, parameter) if requested else []

    if shard.has_fixed_columns:
        if labelled and "label" not in names:
            raise NoLabelsError(
                f"{shard.name}: there are no labels. Provide a label for each text, or a directory per class."
            )
        group = "group" if "group" in names else next(iter(find_requested("group_column")), None)
        return ColumnSelection(["text"], ["label"] if labelled else [], group)

    group = next(iter(find_requested("group_column")), None)
    label = find_requested("label_column") if labelled else []
    # The layout of Zhang et al. (2015). Without classes.txt, larger numbers are more likely to be user or product ids.
    max_digits = 5 if shard.class_names else 2
    starts_with_class = shard.is_headerless and len(names) > 1 and is_class_index(table[0], max_digits)
    text = find_requested("text_column")
    if not text and starts_with_class and shard.class_names:
        text = [name for name in names[1:] if name not in (*label, group)]
    text = text or _infer_text_columns(shard, table, [name for name in names if name not in (*label, group)])
    if labelled and not label:
        unused = [name for name in names if name not in (*text, group)]
        if starts_with_class and names[0] in unused:
            label = [name for name in unused if name == names[0] or is_label_like(table[name])]
            if len(label) > 1:
                raise _build_ambiguity_error(shard, table, "label", label)
        else:
            label = _infer_label_columns(shard, table, unused, classes)
    return ColumnSelection(text, label, group, has_escaped_newlines=starts_with_class)


def extract_texts(shard: Shard, batch: RowBatch, columns: ColumnSelection) -> pa.Array:
    """Return the texts of `batch` as large strings, with "" for each null."""
    arrays = [_cast_to_strings(shard, batch.table, name) for name in columns.text]
    # A blank line ends a sentence, so a title is not merged with the first sentence of its body.
    separator = pa.scalar("\n\n", pa.large_string())
    texts = arrays[0] if len(arrays) == 1 else pc.binary_join_element_wise(*arrays, separator)
    if columns.has_escaped_newlines:
        texts = pc.replace_substring(texts, "\\n", "\n")
    byte_counts = pc.binary_length(texts).to_numpy()
    if byte_counts.max(initial=0) > MAX_DOCUMENT_BYTES:
        raise DocumentTooLongError(f"{shard.name}, row {batch.row_numbers[byte_counts.argmax()]}")
    return texts


def validate_text_field(shard: Shard, batch: RowBatch, name: str) -> None:
    """Raise if a JSON row lacks the inferred text field `name`, but has a text under another of the usual names."""
    if not batch.records or name not in batch.table.column_names:
        return
    for index in pc.indices_nonzero(batch.table[name].is_null()).to_pylist():
        record = parse_record(batch.records[index])
        filled_names = [key for key, value in record.items() if value and isinstance(value, str)]
        if name not in record and (matches := _match_names(filled_names, TEXT_NAMES)):
            raise DataError(
                f"{shard.name}, row {batch.row_numbers[index]} has {matches[0]!r}, but other rows have {name!r}. "
                f"Select the text with {format_option('text_column')}."
            )


def _infer_text_columns(shard: Shard, table: pa.Table, names: list[str]) -> list[str]:
    matches = _match_names(names, TEXT_NAMES) or _match_names(list_nested_fields(table), _NESTED_TEXT_NAMES)
    if len(matches) == 1 or len(names) == 1:
        return matches or names
    candidates = [name for name in matches or names if is_prose(table[name])] or matches
    candidates = [name for name in candidates if not is_timestamp(table[name])] or candidates
    candidates = [name for name in candidates if not _has_stray_cells(table, name)] or candidates
    # Without a header, a title and a body are joined if only the label is left.
    is_title_and_body = shard.is_headerless and len(candidates) >= table.num_columns - 1
    if not candidates or (len(candidates) > 1 and not is_title_and_body):
        raise _build_ambiguity_error(shard, table, "text", candidates)
    return candidates


def _infer_label_columns(shard: Shard, table: pa.Table, names: list[str], classes: Sequence[Any]) -> list[str]:
    if len(matches := _match_names(names, LABEL_NAMES[:1])) == 1:
        return matches
    indicators = [] if shard.is_headerless else _find_indicator_columns(table, names)
    class_columns = _match_names(indicators, ({normalize_column_name(str(name)) for name in classes},))
    if len(class_columns) == len(classes) > 1:
        return class_columns
    candidates = [
        name
        for name in names
        if normalize_column_name(name) not in _IDENTIFIER_NAMES and not is_identifier(table[name])
    ]
    candidates = [name for name in candidates if not _has_stray_cells(table, name)] or candidates
    matches = _match_names(names, LABEL_NAMES[:2])
    if not matches and len(indicators) > 1 and set(candidates) <= set(indicators):
        return indicators
    candidates = matches or _match_names(names, (*LABEL_NAMES, _ANNOTATION_NAMES)) or candidates
    if len(candidates) != 1:
        raise _build_ambiguity_error(shard, table, "label", candidates, indicators)
    return candidates


def _find_indicator_columns(table: pa.Table, names: list[str]) -> list[str]:
    """Return the named 0/1 columns. An empty one counts only if the others also mark absence with an empty cell."""
    names = [
        name for name in names if not _UNNAMED.fullmatch(name) and normalize_column_name(name) not in _IDENTIFIER_NAMES
    ]
    values_by_name = {name: values for name in names if (values := get_indicator_values(table[name]))}
    allows_empty = any("" in values and len(values) > 1 for values in values_by_name.values())
    return [name for name, values in values_by_name.items() if allows_empty or values != {""}]


def _has_stray_cells(table: pa.Table, name: str) -> bool:
    """Return whether a column is unnamed and mostly empty, as where a few texts contain an unquoted delimiter."""
    return _UNNAMED.fullmatch(name) is not None and is_sparse(table[name])


def _cast_to_strings(shard: Shard, table: pa.Table, name: str) -> pa.Array:
    column = table[name] if name in table.column_names else get_nested_column(table, name)
    try:
        if pa.types.is_list(column.type) or pa.types.is_large_list(column.type):
            column = pc.binary_join(column.cast(pa.list_(pa.string())), "\n\n")
        column = column.cast(pa.large_string()).fill_null("")
    except pa.ArrowException:
        raise DataError(
            f"{shard.name}: column {name!r} has type {column.type}, not text. "
            f"Select another with {format_option('text_column')}."
        ) from None
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def find_columns(shard: Shard, table: pa.Table, requested: str, parameter: str) -> list[str]:
    """Look up comma-separated columns by name, ignoring case and spacing, or by position from 1."""
    names = table.column_names + (list_nested_fields(table) if parameter == "text_column" else [])
    name_by_key = {str(position): name for position, name in enumerate(names, 1)}
    name_by_key |= {normalize_column_name(name): name for name in names} | {name: name for name in names}
    matches = []
    for key in [requested] if requested in names else requested.split(","):
        match = name_by_key.get(key, name_by_key.get(normalize_column_name(key)))
        if match is None:
            error_type = NoLabelsError if parameter == "label_column" else DataError
            raise error_type(
                f"{shard.name} has no column {key!r}. Its columns are {_format_names(names)}. "
                f"Correct {format_option(parameter)}.{_suggest_delimiter(shard, table)}"
            )
        matches.append(match)
    return matches


def _match_names(names: list[str], tiers: tuple[set[str], ...]) -> list[str]:
    matches_by_tier = ([name for name in names if normalize_column_name(name) in tier] for tier in tiers)
    return next(filter(None, matches_by_tier), [])


def _build_ambiguity_error(
    shard: Shard, table: pa.Table, kind: str, candidates: list[str], indicators: Sequence[str] = ()
) -> DataError:
    error_type = NoLabelsError if kind == "label" else DataError
    if table.num_columns == 1:
        return error_type(
            f"{shard.name} has a single column, so there are no {kind}s. Add a column for them."
            + _suggest_delimiter(shard, table)
        )
    cause = f"the {kind} could be in {_format_names(candidates)}" if candidates else f"no column looks like the {kind}"
    fix = f"Select one with {format_option(f'{kind}_column')}"
    if len(indicators) > 1:
        fix += f", or the 0/1 column of each class, as in {_format_shell_option('label_column', ','.join(indicators))}"
    return error_type(f"{shard.name}: {cause}. Its columns are {_format_names(table.column_names)}. {fix}.")


def _suggest_delimiter(shard: Shard, table: pa.Table) -> str:
    if shard.delimiter is None or table.num_columns > 1:
        return ""
    delimiter = find_delimiter(table[0])
    option = _format_shell_option("delimiter", delimiter) if delimiter else format_option("delimiter")
    return f" If its cells are separated by {repr(delimiter) if delimiter else 'another character'}, pass {option}."


def _format_shell_option(parameter: str, value: str) -> str:
    """Like `format_option`, with `value` quoted where a shell would interpret it."""
    option = format_option(parameter, value)
    return f"{format_option(parameter)} {shlex.quote(value)}" if option.startswith("--") else option


def _format_names(names: list[str]) -> str:
    return format_list((repr(name[:60]) for name in names), _MAX_LISTED_COLUMNS)
