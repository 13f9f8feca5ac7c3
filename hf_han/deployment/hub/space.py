"""Select the source files that a Space needs: hf_han is not on PyPI, where anyone could register its name.

The package's directory is never listed, because an editable install can hold the user's own files.
"""

import functools
from modulefinder import ModuleFinder
from pathlib import Path
from typing import Any

APP_FILE = "app.py"
SPACE_DEPENDENCIES = {"huggingface-hub", "jinja2", "numba", "numpy", "rich", "safetensors", "tokenizers"}
_SOURCE_ROOT = Path(__file__).parents[3]
_ENTRY_MODULES = "hf_han.inference.predictor", "hf_han.serving.demo"
_TORCH_MODULES = ["hf_han.classifier", "hf_han.model"]  # `hf_han` imports them lazily, and the demo never does.
_TEMPLATES = [f"hf_han/explanation/templates/{name}" for name in ("fragment.html", "macros.html", "document.css")]


@functools.cache
def find_space_modules() -> dict[str, Path]:
    """Return the file of each hf_han module that the demo imports, by module name."""
    finder = ModuleFinder([str(_SOURCE_ROOT)], excludes=_TORCH_MODULES)
    for name in _ENTRY_MODULES:
        finder.import_hook(name)
    modules: dict[str, Any] = finder.modules  # The type stubs omit `__file__`.
    return {name: Path(module.__file__) for name, module in modules.items() if name.split(".")[0] == "hf_han"}


def read_space_sources() -> dict[str, bytes]:
    paths = [*find_space_modules().values(), *(_SOURCE_ROOT / name for name in _TEMPLATES)]
    return {path.relative_to(_SOURCE_ROOT).as_posix(): path.read_bytes() for path in sorted(paths)}
