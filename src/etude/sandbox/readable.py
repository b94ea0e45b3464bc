"""What every program may read. `/usr` and a Python's prefix are not given whole: projects are kept there too."""

import sys
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from etude.sandbox.jobs import Program

PACKAGE = str(Path(__file__).parents[1])

_SYSTEM = (
    *(f"{top}/{name}" for top in ("", "/usr", "/usr/local") for name in ("bin", "lib", "lib64", "libexec")),
    *(f"/usr/share/{name}" for name in ("zoneinfo", "locale", "git-core")),
    *(f"/etc/{name}" for name in ("ld.so.cache", "localtime", "mime.types", "alternatives")),
    "/nix/store",
)


def python_paths(*prefixes: str) -> tuple[str, ...]:
    """An interpreter and its installed packages, from its `sys.prefix` and `sys.base_prefix`."""
    places = (place for prefix in prefixes for place in (Path(prefix), Path(prefix).resolve()))
    return outermost(str(place / name) for place in places for name in ("bin", "lib", "lib64", "pyvenv.cfg"))


def readable_by(program: Program) -> tuple[str, ...]:
    return _with_system(*program.readable)


@lru_cache(maxsize=16)
def _with_system(*paths: str) -> tuple[str, ...]:
    return outermost((*_SYSTEM, *python_paths(sys.prefix, sys.base_prefix), *paths))


def outermost(paths: Iterable[str]) -> tuple[str, ...]:
    """Those that exist and lie in no other."""
    found = {Path(path) for path in paths if Path(path).exists()}
    return tuple(sorted(str(path) for path in found if found.isdisjoint(path.parents)))
