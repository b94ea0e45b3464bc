"""Imports a user's Python file and the modules beside it, without touching `sys.path`.

Each load makes a private package for the file's folder, and `import sibling` in its modules is sent there, even from
inside a function. So two projects never share a module, and nothing is reused from an earlier load or from bytecode.
"""

import ast
import builtins
import importlib
import importlib.util
import itertools
import sys
from collections.abc import Iterator, Mapping, Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

_loads = itertools.count(1)


def load_file(path: Path) -> ModuleType:
    """Run the file as a fresh module. Raises whatever its code does."""
    package = _FolderPackage(path.parent)
    sys.meta_path.insert(0, package)
    return importlib.import_module(f"{package.name}.{package.adopt(path)}")


def source_files(path: Path) -> set[Path]:
    """The file, and all beside it that its import statements can reach. Nothing is run."""
    found, waiting = set(), [path]
    while waiting:
        if (file := waiting.pop()) not in found:
            found.add(file)
            waiting.extend(_imported_files(file, path.parent))
    return found


class _FolderPackage(MetaPathFinder, Loader):
    def __init__(self, folder: Path) -> None:
        self.name = f"_etude_user_{next(_loads)}"
        self._folder = folder
        self._adopted: dict[str, Path] = {}

    def adopt(self, path: Path) -> str:
        """The module name for a file that is loaded by its path, and so may have dots in its name."""
        name = path.stem.replace(".", "_")
        self._adopted[f"{self.name}.{name}"] = path
        return name

    def find_spec(self, fullname: str, path: object = None, target: object = None) -> ModuleSpec | None:
        package, *parts = fullname.split(".")
        if package != self.name:
            return None
        place = self._folder.joinpath(*parts)
        file = self._adopted.get(fullname) or (_module_file(place) if parts else None)
        if file is None:
            return ModuleSpec(fullname, None, is_package=True) if place.is_dir() else None
        spec = ModuleSpec(fullname, self, origin=str(file), is_package=file.name == "__init__.py")
        spec.has_location = True
        return spec

    def exec_module(self, module: ModuleType) -> None:
        file = Path(str(module.__file__))
        vars(module)["__builtins__"] = {**vars(builtins), "__import__": self._import}
        exec(compile(file.read_bytes(), file, "exec", dont_inherit=True), vars(module))

    def _import(
        self,
        name: str,
        globals: Mapping[str, object] | None = None,
        locals: Mapping[str, object] | None = None,
        fromlist: Sequence[str] = (),
        level: int = 0,
    ) -> ModuleType:
        top = name.partition(".")[0]
        importer = Path(str((globals or {}).get("__file__")))
        if level or not _is_sibling(top, self._folder, importer):
            return builtins.__import__(name, globals, locals, fromlist, level)
        module = builtins.__import__(f"{self.name}.{name}", globals, locals, fromlist)
        return module if fromlist else sys.modules[f"{self.name}.{top}"]


def _module_file(place: Path) -> Path | None:
    return next((file for file in (place / "__init__.py", Path(f"{place}.py")) if file.is_file()), None)


def _is_sibling(name: str, folder: Path, importer: Path) -> bool:
    """As for a script, a file beside it wins over an installed module, and a plain folder loses."""
    if name == "etude":
        return False
    if file := _module_file(folder / name):
        return file != importer or file.name == "__init__.py"  # a `json.py` that imports json means the real one
    if not (folder / name).is_dir():
        return False
    installed = getattr(sys.modules[name], "__spec__", None) if name in sys.modules else importlib.util.find_spec(name)
    return installed is None or installed.origin is None


def _imported_files(file: Path, folder: Path) -> Iterator[Path]:
    for level, dotted in _imports(file):
        parts = dotted.split(".")
        if level == 0 and not _is_sibling(parts[0], folder, file):
            continue
        start = file.parents[min(level, len(file.parents)) - 1] if level else folder
        places = (start.joinpath(*parts[:depth]) for depth in range(1, len(parts) + 1))
        yield from (found for place in places if place.is_relative_to(folder) and (found := _module_file(place)))


def _imports(file: Path) -> Iterator[tuple[int, str]]:
    """The level and dotted name of all that may be a module in the file's import statements."""
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # loading the file reports these
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((0, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ((node.level, f"{node.module or ''}.{alias.name}".lstrip(".")) for alias in node.names)
