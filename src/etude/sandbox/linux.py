"""Confines the calling process for good, with no privilege needed. Root gives its own up."""

import ctypes
import os
import signal
import struct
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

import py_landlock as landlock
from py_landlock import AccessFs
from py_landlock.abi import get_supported_fs, get_supported_scope

from etude.sandbox.jobs import Program
from etude.sandbox.program import readable_by

_READ = AccessFs.READ_FILE | AccessFs.EXECUTE
_DEVICES = ("/dev/null", "/dev/zero", "/dev/urandom")

_PR_SET_PDEATHSIG, _PR_SET_SECCOMP, _PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 1, 22, 36, 38
_SECCOMP_MODE_FILTER = 2
_CAPABILITY_VERSION_3 = 0x20080522

_libc = ctypes.PyDLL(None, use_errno=True)


def restrict(program: Program) -> None:
    """To the program's files, and to no capability."""
    _prctl(_PR_SET_NO_NEW_PRIVS, 1)  # so that root does not get its capabilities back at an exec
    landlock.restrict_self(ruleset := _ruleset(program), None)
    os.close(ruleset)
    _check(_libc.capset(struct.pack("Ii", _CAPABILITY_VERSION_3, 0), bytes(24)))


class Filter:
    """A seccomp program, ready to be applied after `restrict`."""

    def __init__(self, syscalls: bytes) -> None:
        self._instructions = ctypes.create_string_buffer(syscalls)
        self._header = struct.pack("HP", len(syscalls) // 8, ctypes.addressof(self._instructions))

    def apply(self) -> None:
        _prctl(_PR_SET_SECCOMP, _SECCOMP_MODE_FILTER, self._header)


def fork() -> int:
    """For a process with one thread. `os.fork` also runs Python's hooks for threads, which triples its cost."""
    if (pid := int(_libc.fork())) < 0:
        _check(pid)
    return pid


@cache
def abi() -> landlock.ABIVersion:
    """Raises LandlockError where there is no Landlock."""
    return landlock.get_abi_version()


def scopes_signals() -> bool:
    return landlock.Scope.SIGNAL in get_supported_scope(abi())


def adopt_orphans() -> None:
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def end_with_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _ruleset(program: Program) -> landlock.RulesetFd:
    handled, scoped = get_supported_fs(abi()), get_supported_scope(abi())
    ruleset = landlock.create_ruleset(landlock.RulesetAttr(handled_access_fs=handled, scoped=scoped))
    rules = dict(rule for path in readable_by(program) for rule in _reading(os.path.realpath(path), program.hidden))
    rules |= dict.fromkeys(_DEVICES, AccessFs.READ_FILE | AccessFs.WRITE_FILE)
    rules[program.folder] = handled & ~(AccessFs.MAKE_CHAR | AccessFs.MAKE_BLOCK)
    for path, access in rules.items():
        place = os.open(path, os.O_PATH)
        landlock.add_rule(ruleset, landlock.PathBeneathAttr(allowed_access=access, parent_fd=place))
        os.close(place)
    return ruleset


def _reading(path: str, hidden: Sequence[str]) -> Iterator[tuple[str, AccessFs]]:
    """Landlock can only allow. So a folder that holds a hidden file is only listed, and the rest of it is named."""
    if inside := [file for file in hidden if file.startswith(f"{path}/")]:
        yield path, AccessFs.READ_DIR
        for entry in Path(path).iterdir():
            yield from () if entry.is_symlink() else _reading(str(entry), inside)
    elif path not in hidden:
        yield path, _READ | AccessFs.READ_DIR if Path(path).is_dir() else _READ


def _prctl(option: int, first: int, second: bytes | None = None) -> None:
    _check(_libc.prctl(option, ctypes.c_ulong(first), second, None, None))


def _check(result: int) -> None:
    if result != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
