"""Other copies of a repository's modules, installed or built, in which a reply could find what it has to write."""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from glob import escape
from pathlib import Path, PurePosixPath

from etude.envs.repo.problem import Checkout

_SITES = ("python*/*-packages", "pypy*/*-packages")
_WITHIN_SITE = ("*.egg", "*/_vendor", "*/_vendored", "*/vendor", "*/extern")


def installed_copies(checkout: Checkout, files: Iterable[str], readable: tuple[str, ...]) -> tuple[str, ...]:
    """Their real paths, with those of their bytecode. They are known by name, so other versions count too."""
    modules = [place / name for name in _import_paths(checkout, files) for place in _places(readable)]
    compiled = (one for path in modules for one in path.parent.glob(f"__pycache__/{escape(path.stem)}.*.pyc"))
    found = (*modules, *(path.with_suffix(".pyc") for path in modules), *compiled)
    return tuple(sorted({os.path.realpath(path) for path in found if os.access(path, os.R_OK)}))


def built_copies(checkout: Checkout, files: Sequence[str]) -> list[str]:
    """Those that `pip install .` leaves in the repository."""
    names = _import_paths(checkout, files)
    built = (name for name in checkout.names if name.startswith("build/lib") and name not in files)
    return [name for name in built if name.split("/", 2)[-1] in names]


def _import_paths(checkout: Checkout, files: Iterable[str]) -> set[str]:
    """Each module's path from any folder above it that is no package."""
    modules = (PurePosixPath(file) for file in files if file.endswith(".py"))
    tops = ((module, top) for module in modules for top in module.parents)
    return {str(module.relative_to(top)) for module, top in tops if str(top / "__init__.py") not in checkout.names}


@lru_cache(maxsize=16)
def _places(readable: tuple[str, ...]) -> list[Path]:
    return [place for path in readable for place in _places_in(Path(path))]


def _places_in(folder: Path) -> Iterator[Path]:
    for site in (folder, *(site for pattern in _SITES for site in folder.glob(pattern))):
        yield site
        yield from (place for pattern in _WITHIN_SITE for place in site.glob(pattern))
