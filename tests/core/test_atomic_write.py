from pathlib import Path

import pytest

from hf_han.core.atomic_write import write_atomically


def read_tree(directory):
    return {
        path.relative_to(directory).as_posix(): path.is_file() and path.read_text() for path in directory.rglob("*")
    }


@pytest.fixture
def directory(tmp_path):
    for name in "config", "weights", "metrics", "notes":
        (tmp_path / name).write_text("old")
    return tmp_path


def write_model(directory, error=None):
    with write_atomically(directory, commit_file="config", obsolete_files=["metrics"]) as temporary_directory:
        (temporary_directory / "backup").mkdir()
        for name in "config", "weights", "backup/weights":
            (temporary_directory / name).write_text("new")
        if error:
            raise error


def test_replaced_file_keeps_its_permissions(directory):
    (directory / "config").chmod(0o600)
    write_model(directory)
    assert (directory / "config").stat().st_mode & 0o777 == 0o600


def test_success_replaces_only_written_and_obsolete_files(directory):
    write_model(directory)
    assert read_tree(directory) == {
        "config": "new",
        "weights": "new",
        "notes": "old",
        "backup": False,
        "backup/weights": "new",
    }


def test_interrupt_leaves_directory_unchanged(directory):
    expected = read_tree(directory)
    with pytest.raises(KeyboardInterrupt):
        write_model(directory, KeyboardInterrupt)
    assert read_tree(directory) == expected


def test_commit_file_is_absent_while_files_are_mixed(directory, monkeypatch):
    observed, replace = [], Path.replace

    def record_replace(source, target):
        observed.append((target.name, (directory / "config").exists()))
        return replace(source, target)

    monkeypatch.setattr(Path, "replace", record_replace)
    write_model(directory)
    assert observed == [("weights", False), ("config", False)]
