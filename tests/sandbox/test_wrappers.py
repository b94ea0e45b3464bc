"""Choosing a sandbox. PATH holds only mocks here, so no real wrapper is called."""

import shutil
import sys

import pytest

from etude.core.errors import AttemptError, InputError
from etude.sandbox.jobs import Limits, Program
from etude.sandbox.sandbox import Sandbox


@pytest.fixture
def install(tmp_path, monkeypatch):
    def no_landlock(*_):
        raise OSError("not in this kernel")

    def install(name, script):
        (programs / name).write_text(f"#!/bin/sh\n{script}\n")
        (programs / name).chmod(0o755)

    (programs := tmp_path / "bin").mkdir()
    (programs / "env").symlink_to(shutil.which("env"))
    monkeypatch.setenv("PATH", str(programs))
    monkeypatch.setattr("etude.sandbox.sandbox._syscalls", no_landlock)
    return install


@pytest.mark.slow
def test_without_any_sandbox_it_refuses_unless_turned_off(install, tmp_path):
    install("bwrap", "echo no user namespaces >&2; exit 1")
    program = Program(("sh", "-c", ": > ran"), str(tmp_path))
    with pytest.raises(InputError, match=r'not in this kernel.*no user namespaces.*docker is not.*sandbox = "off"'):
        Sandbox().run(program, Limits())
    assert not (tmp_path / "ran").exists()
    assert Sandbox("off").run(program, Limits()).status == 0
    assert (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("name", "inside", "wanted"),
    [
        ("sandbox-exec", "shift 3", ["(deny default)"]),
        ("docker", 'while [ "$1" != python3 ]; do shift; done; shift', ["--network=none", "--pull=never", "timeout"]),
    ],
)
def test_a_preset_is_picked_when_present(install, tmp_path, name, inside, wanted):
    install(name, f'echo "$@" > {tmp_path}/arguments; {inside}; exec {sys.executable} "$@"')
    sandbox = Sandbox()
    assert sandbox.choose() == name
    assert (
        sandbox.run(Program(("printenv", "KEY"), str(tmp_path), variables={"KEY": "k3y"}), Limits()).output == "k3y\n"
    )
    arguments = (tmp_path / "arguments").read_text()
    assert all(word in arguments for word in wanted)
    assert "k3y" not in arguments


def test_an_own_wrapper_that_breaks_later_is_an_error(install, tmp_path):
    install("jail", 'echo "$1" > "$1/given"; shift; exec "$@"')
    sandbox, program = Sandbox(("jail", "{folder}")), Program(("cat", "given"), str(tmp_path))
    assert sandbox.run(program, Limits()).output == f"{tmp_path}\n"
    install("jail", "echo out of order >&2; exit 1")
    with pytest.raises(AttemptError, match="did not start: out of order"):
        sandbox.run(program, Limits())
