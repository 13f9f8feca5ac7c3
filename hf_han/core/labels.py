"""A model's classes, and how a label in a file or an argument is matched to one of them."""

import functools
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from hf_han.core.errors import DataError, format_option
from hf_han.core.escaping import format_list
from hf_han.core.task import Task

Label = str | int | float | bool

_NUMBER = re.compile(r"\s*[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?\s*", re.ASCII)


def is_number(text: str) -> bool:
    """Return whether `text` is a decimal literal. `float` also accepts "nan", "inf" and "1_0", which may be names."""
    return _NUMBER.fullmatch(text) is not None


def parse_number(label: Label) -> float | None:
    return None if isinstance(label, str) and not is_number(label) else float(label)


def normalize_label(label: Label) -> str:
    """Return the key that all spellings of a class share: "Spam " and "spam"; 1, 1.0 and "1"; but not "007" and 7."""
    key = unicodedata.normalize("NFKC", str(label)).strip().casefold()
    return key.partition(".")[0] if re.fullmatch(r"-?\d+\.0+", key) else key


def _normalize_renames(names: Mapping[str, str]) -> dict[str, str]:
    """Key `names` by normalized former name, without the pairs that only change the spelling."""
    return {key: new for old, new in names.items() if (key := normalize_label(old)) != normalize_label(new)}


def _merge_renames(earlier: Mapping[str, str], later: Mapping[str, str]) -> dict[str, str]:
    """If the two give one name different classes, drop all of `earlier`: a mixture would match neither naming."""
    later_names = _normalize_renames(later)
    has_conflict = any(later_names.get(key, new) != new for key, new in _normalize_renames(earlier).items())
    return dict(later) if has_conflict else {**earlier, **later}


@dataclass(frozen=True)
class LabelSet:
    task: Task
    classes: tuple[Label, ...] = ()  # With the user's spelling and type. Empty in regression.
    renamed: Mapping[str, str] = field(default_factory=dict)  # From a name in the data to the name of its class.

    def __post_init__(self) -> None:
        object.__setattr__(self, "task", Task(self.task))

    @functools.cached_property
    def _indices(self) -> dict[str, int]:
        """Class indices by name. An exact name overrides a normalized one, which overrides a former one."""
        normalized = {normalize_label(label): index for index, label in enumerate(self.classes)}
        renamed = ((normalize_label(old), normalize_label(new)) for old, new in self.renamed.items())
        former = {old: normalized[new] for old, new in renamed if new in normalized}
        return former | normalized | {str(label): index for index, label in enumerate(self.classes)}

    def resolve_names(self, labels: Iterable[Label]) -> dict[Label, Label]:
        """Map the `labels` of one column to their current names, which need not be classes yet.

        After 1=0,2=1, "1" is both a former and a current name: a "2" or a "0" in the column decides which.
        """
        keys = {label: normalize_label(label) for label in labels}
        new_names, class_keys = _normalize_renames(self.renamed), set(map(normalize_label, self.classes))
        former_keys = new_names.keys() & set(keys.values())
        uses_former = not former_keys <= class_keys
        uses_current = not (set(map(normalize_label, new_names.values())) - former_keys).isdisjoint(keys.values())
        if (ambiguous := former_keys & class_keys) and uses_former == uses_current:
            pairs = format_list(f"{old}={new}" for old, new in self.renamed.items())
            raise DataError(
                f"The labels were renamed ({pairs}), so {min(ambiguous)!r} could be a former or a current name, and "
                "the other labels do not decide it. Add rows of the other classes, in one naming; or remove "
                '"renamed" from the model\'s config.json to accept only the current names.'
            )
        return {label: new_names.get(key, label) if uses_former else label for label, key in keys.items()}

    def find_index(self, label: Label) -> int | None:
        """Return the index of the class that `label` names in any spelling, or None."""
        index = self._indices.get(str(label))
        return self._indices.get(normalize_label(label)) if index is None else index

    def get_index(self, label: Label) -> int:
        """`find_index` for a label that must exist."""
        if (index := self.find_index(label)) is None:
            raise ValueError(
                f"{label!r} is not one of the model's labels. Choose from: {format_list(self.classes, 20)}."
            )
        return index

    def match_by_position(self, labels: Iterable[Label], source_classes: Sequence[Label] = ()) -> "LabelSet | None":
        """Return a copy in which `source_classes` (by default 0, 1, ...) name the classes in order, as in `id2label`.

        Return None unless all of `labels` match that way, and none matches by name.
        """
        labels, names = list(labels), source_classes or range(len(self.classes))
        if not labels or len(names) != len(self.classes) or any(self.find_index(label) is not None for label in labels):
            return None
        matched = replace(self, renamed=dict(zip(map(str, names), map(str, self.classes), strict=True)))
        return matched if all(matched.find_index(label) is not None for label in labels) else None

    def rename_classes(self, new_names: Mapping[str, str]) -> "LabelSet":
        """Return a copy whose classes have `new_names`. Former names still match. Repeating a call changes nothing."""
        renamed = self if new_names.items() <= self.renamed.items() else self._apply_names(new_names)
        option, class_keys = format_option("label_names"), set(map(normalize_label, renamed.classes))
        if unknown := [old for old, new in new_names.items() if normalize_label(new) not in class_keys]:
            raise ValueError(f"{option} renames {format_list(unknown)}, which the data does not have.")
        return renamed

    def add_names(self, new_names: Mapping[str, str]) -> "LabelSet":
        """`rename_classes` for a trained model: `new_names` may also map new data to its classes, or to new ones."""
        if new_names.items() <= self.renamed.items():
            return self
        renames, class_keys = _normalize_renames(new_names), set(map(normalize_label, self.classes))
        if class_keys.issuperset(map(normalize_label, renames.values())) and not class_keys >= renames.keys():
            return replace(self, renamed=_merge_renames(self.renamed, new_names))
        return self._apply_names(new_names)

    def _apply_names(self, new_names: Mapping[str, str]) -> "LabelSet":
        names_by_key = {normalize_label(old): new for old, new in new_names.items()}
        classes = tuple(names_by_key.get(normalize_label(label), label) for label in self.classes)
        option, renames = format_option("label_names"), _normalize_renames(new_names)
        if len(set(map(normalize_label, classes))) < len(classes):
            raise ValueError(f"{option} gives two labels the same name.")
        if renames and renames.keys() == set(map(normalize_label, renames.values())):
            raise ValueError(
                f"{option} only swaps {format_list(renames)}, so no file would show whether it has the former or the "
                "new names. Choose names that the data does not use, or correct the data."
            )
        earlier = {old: names_by_key.get(normalize_label(new), new) for old, new in self.renamed.items()}
        return LabelSet(self.task, classes, _merge_renames(earlier, new_names))

    def to_array(self) -> np.ndarray:
        """Return the classes with a numeric dtype if they share one, else as objects."""
        is_numeric = set(map(type, self.classes)) in ({int}, {float}, {bool})
        return np.array(self.classes, dtype=None if is_numeric else object)

    def decode_labels(self, decisions: np.ndarray) -> Any:
        """Turn the result of `Task.predict_labels` into an array of labels or values, or a list of label lists."""
        if self.task is Task.REGRESSION:
            return decisions
        classes = self._class_array
        return classes[decisions] if self.task is Task.SINGLE else [classes[row].tolist() for row in decisions]

    @functools.cached_property
    def _class_array(self) -> np.ndarray:
        return self.to_array()
