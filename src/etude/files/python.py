"""A user's Python file, and the modules beside it that it imports."""

import ast
import importlib.util
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def source_files(path: Path) -> set[Path]:
    """The file, and all beside it that its import statements can reach. Nothing is run."""
    found, waiting = set(), [path]
    while waiting:
        if (file := waiting.pop()) not in found:
            found.add(file)
            waiting.extend(_imported_files(file, path.parent))
    return found


def module_file(place: Path) -> Path | None:
    return next((file for file in (place / "__init__.py", Path(f"{place}.py")) if file.is_file()), None)


def is_sibling(name: str, folder: Path, importer: Path) -> bool:
    """As for a script, a file beside it wins over an installed module, and a plain folder loses."""
    if name == "etude":
        return False
    if file := module_file(folder / name):
        return file != importer or file.name == "__init__.py"  # a `json.py` that imports json means the real one
    if not (folder / name).is_dir():
        return False
    installed = getattr(sys.modules[name], "__spec__", None) if name in sys.modules else importlib.util.find_spec(name)
    return installed is None or installed.origin is None


def _imported_files(file: Path, folder: Path) -> Iterator[Path]:
    for level, dotted in _imports(file):
        parts = dotted.split(".")
        if level == 0 and not is_sibling(parts[0], folder, file):
            continue
        start = file.parents[min(level, len(file.parents)) - 1] if level else folder
        places = (start.joinpath(*parts[:depth]) for depth in range(1, len(parts) + 1))
        yield from (found for place in places if place.is_relative_to(folder) and (found := module_file(place)))


def _imports(file: Path) -> Iterator[tuple[int, str]]:
    """The level and dotted name of all that may be a module in the file's import statements."""
    for node in _nodes(file):
        if isinstance(node, ast.Import):
            yield from ((0, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ((node.level, f"{node.module or ''}.{alias.name}".lstrip(".")) for alias in node.names)


def texts_in(file: Path) -> list[str]:
    """Its string literals."""
    return [node.value for node in _nodes(file) if isinstance(node, ast.Constant) and isinstance(node.value, str)]


def libraries_of(path: Path) -> list[str]:
    """The dotted names that it and the modules beside it import from elsewhere."""
    imports = ((file, *one) for file in sorted(source_files(path)) for one in _imports(file))
    return [
        name for file, level, name in imports if not level and not is_sibling(name.split(".")[0], path.parent, file)
    ]


def _nodes(file: Path) -> Iterator[ast.AST]:
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError):  # loading the file reports these
        yield from ast.walk(ast.parse(file.read_bytes()))
