"""Numba's disk cache must be reused until any kernel source changes, in every layout that the kernels ship in."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import hf_han
from hf_han.model.remote_code import flatten_remote_code

SOURCE_DIRECTORY = Path(hf_han.__file__).parent
PROBE_SCRIPT = """
import json
from {prefix}jit import jit_kernel
from {prefix}{module} import PROBE_VALUE

@jit_kernel
def get_probe_value():
    return PROBE_VALUE

print(json.dumps({{"value": get_probe_value(), "is_cached": bool(get_probe_value.stats.cache_hits)}}))
"""


@pytest.mark.parametrize(("layout", "module"), [("package", "simd"), ("remote-code", "matmul"), ("read-only", "jit")])
def test_editing_a_dependency_invalidates_cached_kernels(layout, module, tmp_path):
    package, user_directory = tmp_path / "hf_han", tmp_path / "user"
    package.mkdir()
    (package / "__init__.py").touch()
    if layout == "remote-code":
        prefix = "hf_han.kernels_"
        shutil.copy(SOURCE_DIRECTORY / "model" / "modeling_han.py", package)
        flatten_remote_code(package)
    else:
        prefix = "hf_han.kernels."
        shutil.copytree(SOURCE_DIRECTORY / "kernels", package / "kernels", ignore=shutil.ignore_patterns("__pycache__"))
    if layout == "read-only":  # Unlike permissions, a regular file also stops root from creating the directory.
        for directory in tmp_path, package / "kernels":
            (directory / "__pycache__").touch()
    (tmp_path / "probe.py").write_text(PROBE_SCRIPT.format(prefix=prefix, module=module))
    module_path = tmp_path / f"{prefix.replace('.', '/')}{module}.py"
    source = module_path.read_text("utf-8")
    environment = os.environ | dict.fromkeys(("HOME", "XDG_CACHE_HOME"), str(user_directory)) | {"NUMBA_CACHE_DIR": ""}

    def run_probe(value):
        module_path.write_text(f"{source}PROBE_VALUE = {value}\n", "utf-8")
        # -B, because Python's own bytecode cache misses an edit of equal size within one second.
        return json.loads(subprocess.check_output([sys.executable, "-B", "probe.py"], cwd=tmp_path, env=environment))

    assert run_probe(1) == {"value": 1, "is_cached": False}
    assert run_probe(1) == {"value": 1, "is_cached": True}
    assert run_probe(2) == {"value": 2, "is_cached": False}
    assert any(user_directory.rglob("*.nbi")) == (layout == "read-only")
