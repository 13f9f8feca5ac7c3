"""What older libraries require of a saved model. scripts/check_endpoint.py runs the real ones."""

import importlib
import logging
import sys

import numba
import pytest
import torch
from safetensors import safe_open
from transformers.dynamic_module_utils import get_relative_import_files, get_relative_imports

from hf_han.model.backends import reference, selection
from hf_han.model.serialization import save_model


@pytest.mark.parametrize("name", ["configuration_han.py", "modeling_han.py", "tokenization_han.py"])
def test_entry_file_names_all_its_dependencies(model_directory, name):
    """transformers before 5.9 copies only the direct imports of a file in a local directory."""
    path = model_directory / name
    direct_imports = {str(model_directory / f"{module}.py") for module in get_relative_imports(path)}
    assert direct_imports == set(get_relative_import_files(path))


def test_weights_header_names_its_format_in_a_fixed_order(model, tokenizer, tmp_path):
    contents = set()
    for _ in range(8):
        save_model(model, tokenizer, tmp_path / "saved", {})
        contents.add((tmp_path / "saved" / "model.safetensors").read_bytes())
    assert len(contents) == 1
    assert safe_open(tmp_path / "saved" / "model.safetensors", "np").metadata()["format"] == "pt"


def test_old_numba_falls_back_with_one_logged_line(monkeypatch, caplog):
    importlib.import_module("hf_han.model.backends.numba_autograd")
    for name in [name for name in sys.modules if name.startswith("hf_han.kernels.") or "numba_autograd" in name]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setattr(numba, "version_info", numba.version_info._replace(short=(0, 61)))
    monkeypatch.setattr(selection, "_load_numba_backend", selection._load_numba_backend.__wrapped__)
    with caplog.at_level(logging.WARNING):
        assert [selection.select_backend("auto", torch.zeros(1)) for _ in range(2)] == [reference.run_level] * 2
    [message] = caplog.messages
    assert "0.62 or later" in message
