"""The sentences are model-written."""

import gzip

import pytest

from hf_han.data import DataError

pytestmark = pytest.mark.usefixtures("flag_names")

ASCII_ROWS = "The parcel arrived on time.,good\nThe parcel never arrived.,bad\n"


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", "It isn’t worth £5 at the café."),
        ("cp1252", "Die Größe ist für mich zu klein."),
        ("cp1250", "Příliš dlouhý film a špatní herci."),
        ("cp1251", "Отличный фильм и всем советую."),
        ("cp932", "とても面白い映画でした。"),
        ("gb18030", "房间很干净，服务也很好。"),
        ("mac-roman", "La crème était délicieuse et très légère."),
        ("utf-16", "Très bien 🎬"),
        ("utf-16-le", "Plain words only"),
        ("utf-32", "Très bien"),
    ],
)
def test_encoding_is_detected_and_logged(encoding, text, write_file, read_pairs, caplog):
    path = write_file("a.csv", f"text,label\n{ASCII_ROWS * 3}{text},good\n".encode(encoding))
    assert read_pairs(path)[-1] == (text, "good")
    assert f"encoding detected as {encoding} " in caplog.text


@pytest.mark.parametrize("name", ["a.txt", "a.txt.gz", "documents/a.txt"])
def test_encoding_is_detected_in_plain_text(name, write_file, read_texts, caplog):
    content = "Não gostei da atuação.".encode("cp1252")
    path = write_file(name, gzip.compress(content) if name.endswith(".gz") else content)
    assert read_texts(path.parent if "/" in name else path) == ["Não gostei da atuação."]
    assert "encoding detected as cp1252" in caplog.text


def test_ambiguous_encoding_is_rejected(write_file, read_texts):
    path = write_file("a.csv", "text\nnaïve\n".encode("cp1252"))
    with pytest.raises(DataError, match=r"ambiguous.*--encoding cp1252"):
        read_texts(path)
    assert read_texts(path, encoding="cp1252") == ["naïve"]


@pytest.mark.parametrize("gap", [0, 3000], ids=["adjacent", "distant"])
def test_damaged_utf_8_is_rejected(gap, write_file, read_texts):
    content = ("text,label\n" + "Très réussi,good\n" * 20 + ASCII_ROWS * gap).encode() + "Le café,good\n".encode(
        "cp1252"
    )
    with pytest.raises(DataError, match=r"not UTF-8.*--encoding"):
        read_texts(write_file("a.csv", content))
