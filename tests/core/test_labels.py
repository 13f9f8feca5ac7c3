import numpy as np
import pytest

from hf_han.core.errors import DataError
from hf_han.core.labels import LabelSet


def test_labels_match_in_any_spelling():
    label_set = LabelSet("single", ("Spam", "007", 1))
    assert list(map(label_set.find_index, [" ｓｐａｍ", "007", 7, "1.0"])) == [0, 1, None, 2]
    with pytest.raises(ValueError, match="Choose from: Spam, 007, 1"):
        label_set.get_index("ham")


def test_position_matching_requires_that_no_name_matches():
    label_set = LabelSet("single", ("ham", "spam"))
    assert label_set.match_by_position([1]).find_index(1) == 1
    assert label_set.match_by_position(["b"], ["b", "a"]).find_index("b") == 0
    assert label_set.match_by_position([1, "ham"]) is label_set.match_by_position([1, 2]) is None


def test_every_former_name_matches_after_a_chain_of_renames():
    label_set = LabelSet("single", (0, 1)).rename_classes({"0": "neg"}).rename_classes({"NEG": "negative"})
    assert label_set.classes == ("negative", 1)
    assert list(map(label_set.find_index, [0, "neg", "negative"])) == [0, 0, 0]


def test_conflicting_earlier_names_are_dropped():
    label_set = LabelSet("single", (1, 2)).rename_classes({"1": "0", "2": "1"}).rename_classes({"0": "a", "1": "b"})
    assert list(map(label_set.find_index, [0, 1, 2])) == [0, 1, None]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ({"a": "b", "b": "a"}, "only swaps a, b"),
        ({"a": "b", "b": "c", "c": "a"}, "only swaps a, b, c"),
        ({"a": "B"}, "two labels the same name"),
        ({"x": "y"}, "renames x, which the data does not have"),
    ],
)
@pytest.mark.parametrize("is_trained", [False, True])
def test_invalid_renames_are_refused(names, message, is_trained):
    label_set = LabelSet("single", ("a", "b", "c"))
    with pytest.raises(ValueError, match=message):
        (label_set.add_names(names) if is_trained else label_set).rename_classes(names)


@pytest.mark.parametrize(
    ("renamed", "labels"),
    [({"1": "0", "2": "1"}, [1]), ({"1": "0", "2": "1"}, [0, 1, 2]), ({"0": "1", "1": "0"}, [0, 1])],
)
def test_column_in_an_undecidable_naming_is_refused(renamed, labels):
    with pytest.raises(DataError, match="former or a current name"):
        LabelSet("single", ("0", "1"), renamed).resolve_names(labels)


def test_decoded_labels_keep_their_type():
    assert LabelSet("single", (3, 9)).decode_labels(np.array([1])).dtype.kind == "i"
    assert LabelSet("multi", (0, "a")).decode_labels(np.array([[True, True], [False, False]])) == [[0, "a"], []]
