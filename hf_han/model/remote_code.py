"""Write the modules that `trust_remote_code=True` needs beside a saved model.

transformers copies only the file that defines a class, and loads only flat siblings that are imported as
`from .sibling`. So each module that those files import is written as `<package>_<module>.py`, with its import lines
rewritten. Such modules must import each other in the form `from hf_han.package.module`.
"""

import re
from pathlib import Path

_ENTRY_MODULES = ("model.configuration_han", "model.modeling_han", "model.tokenization_han")
_PACKAGE_IMPORT = re.compile(r"^(\s*from )hf_han\.([\w.]+)(?= import )", re.MULTILINE)
_PACKAGE_DIRECTORY = Path(__file__).parents[1]


def _get_flat_name(module: str) -> str:
    return module.removeprefix("model.") if module in _ENTRY_MODULES else module.replace(".", "_")


def _list_imports(source: str) -> set[str]:
    return {module for _, module in _PACKAGE_IMPORT.findall(source)}


def _format_indirect_imports(entry_module: str, sources: dict[str, str]) -> str:
    """Return code that names each indirect dependency of `entry_module`, without importing it."""
    modules = [entry_module]
    for module in modules:
        modules += _list_imports(sources[module]).difference(modules)
    names = sorted(map(_get_flat_name, set(modules[1:]) - _list_imports(sources[entry_module])))
    lines = "".join(f"    from .{name} import __name__\n" for name in names)
    comment = "transformers before 5.9 copies only those files of a local directory that this file names."
    return f"\nif False:  # {comment}\n{lines}" if names else ""


def flatten_remote_code(directory: Path) -> None:
    """Rewrite the entry files that transformers has just copied into `directory`, and add their dependencies.

    Remote code is already flat, so it has nothing to rewrite when it saves itself.
    """
    entry_files = {module: directory / f"{_get_flat_name(module)}.py" for module in _ENTRY_MODULES}
    modules = [
        module
        for module, path in entry_files.items()
        if path.is_file() and _PACKAGE_IMPORT.search(path.read_text("utf-8"))
    ]
    sources = {}
    for module in modules:  # Grows as imports are found.
        sources[module] = _PACKAGE_DIRECTORY.joinpath(*module.split(".")).with_suffix(".py").read_text("utf-8")
        modules += _list_imports(sources[module]).difference(modules)
    for module, source in sources.items():
        flat_source = _PACKAGE_IMPORT.sub(lambda match: f"{match[1]}.{_get_flat_name(match[2])}", source)
        if module in _ENTRY_MODULES:
            flat_source += _format_indirect_imports(module, sources)
        (directory / f"{_get_flat_name(module)}.py").write_text(flat_source, "utf-8")
