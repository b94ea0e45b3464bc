"""A checkout with other line ends is the same project."""

import random
import subprocess

import pytest

from etude import InputError
from etude.core.hashing import digest, is_text
from etude.core.policy import Policy
from etude.core.progress import Progress
from etude.core.skill import Skill
from etude.files import cache
from etude.models.provider import ModelProvider
from etude.models.settings import ModelSettings
from tests.loopback import ChatServer
from tests.projects import etude, questions, write_project
from tests.skilled import FRONT, HELPFUL, Script, files_in, skill, skill_project, write_files

BINARY = b"\x00\r\n\xff\n"
FILES = skill("One.\nTwo.\n", **{"notes/a.md": b"caf\xe9\nb\n", "notes/a.bin": BINARY}).files
EDITED = f"{FRONT}One.\nTwo.\n\n{HELPFUL}\n".encode()


def ending(end, files):
    return {name: one if b"\0" in one else one.replace(b"\n", end) for name, one in files.items()}


def test_text_is_what_git_takes_for_text(tmp_path):
    chance, pieces = random.Random(0), [b"word " * 30, b"\xe9", b"\r\n", b"\n", b"\t", b"\x01", b"\x1a", b"\r", b"\0"]
    files = {str(n): b"".join(chance.choices(pieces, [9, 3, 3, 3, 2, 3, 2, 1, 1], k=4)) for n in range(300)}
    git = ["git", "-C", write_files(tmp_path, files)]
    subprocess.run([*git, "init", "-q"], check=True)
    listed = subprocess.check_output([*git, "ls-files", "--others", "--eol"], text=True).splitlines()
    by_git = {line.split()[-1]: "w/-text" not in line for line in listed}
    assert {name: is_text(content) for name, content in files.items()} == by_git


def test_only_text_files_lose_their_line_ends_in_a_digest(tmp_path, monkeypatch):
    plain = Skill(FILES)
    assert (Skill(ending(b"\r\n", FILES)).digest, Skill(ending(b"\r\n", FILES)).size) == ("4f29e480bddf", plain.size)
    assert plain.digest == "4f29e480bddf" != Skill(FILES | {"notes/a.bin": BINARY.replace(b"\r", b"")}).digest

    monkeypatch.setattr(cache, "_PIECE", 3)
    write_files(tmp_path, {"lf": b"ab\nc\n\n", "crlf": b"ab\r\nc\r\n\r\n", "binary": b"ab\r\nc\r\n\0"})
    assert cache.source_digest(tmp_path / "crlf") == cache.file_digest(tmp_path / "lf")
    assert cache.source_digest(tmp_path / "binary") == cache.file_digest(tmp_path / "binary")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stored", "now", "exact"),
    [
        (b"\n", b"\r\n", False),
        (b"\r\n", b"\n", False),
        (b"\r\n", b"\r\n", True),
        (b"\r\n", b"\n", True),
        (b"\r\n", b"\n", "twice"),
    ],
)
def test_a_promoted_skill_stays_current_and_is_applied_in_the_users_line_ends(
    tmp_path, monkeypatch, stored, now, exact
):
    """With `exact`, it was stored as by release 0.1.0, by its bytes; with "twice", after the checkout too."""
    folder = write_files(tmp_path / "polite", ending(stored, FILES))
    with ChatServer(Script()) as server:
        with monkeypatch.context() as release:
            if exact:
                release.setattr(Skill, "digest", Skill.exact_digest)
            first = etude(skill_project(tmp_path, server), "skill", "improve", "--no-check")
            write_files(folder, ending(now, FILES))
            if exact == "twice":
                assert etude(tmp_path, "policy", "show")["status"] == "base"
        assert etude(tmp_path, "policy", "show")["id"] == first["candidate"]
        again = etude(tmp_path, "skill", "improve", "--no-check")
    assert (again["candidate"], again["promoted"]) == (first["candidate"], True)
    assert bool(again["model_calls"]) == (exact == "twice")  # where the base policy has had two ids
    assert etude(tmp_path, "skill", "diff")["diff"].endswith(f" Two.\n+\n+{HELPFUL}\n")

    assert etude(tmp_path, "skill", "apply")["files"] == ["SKILL.md"]
    assert files_in(folder) == ending(now, FILES | {"SKILL.md": EDITED})
    write_files(folder, ending(stored, FILES | {"SKILL.md": EDITED}))
    assert etude(tmp_path, "policy", "show")["id"] == first["candidate"]
    etude(tmp_path, "skill", "rollback")
    assert files_in(folder) == ending(stored, FILES)


@pytest.mark.slow
def test_mixed_line_ends_stay_as_they_are(tmp_path):
    folder = write_files(tmp_path / "polite", FILES)
    with ChatServer(Script()) as server:
        etude(skill_project(tmp_path, server), "skill", "improve", "--no-check")
    mixed = b"---\r\nname: polite\ndescription: Answers questions.\r\n---\r\nOne.\nTwo.\r\n"
    write_files(folder, {"SKILL.md": mixed})
    etude(tmp_path, "skill", "apply")
    assert (folder / "SKILL.md").read_bytes() == mixed + f"\r\n{HELPFUL}\r\n".encode()


def test_an_environment_its_files_and_an_agents_script_keep_their_attempts(tmp_path):
    own = (
        "from pathlib import Path\nfrom etude import Environment, Verdict\n"
        "class Own(Environment):\n"
        "    def grade(self, task, transcript):\n        return Verdict.passed()\n"
        "    def files(self, task):\n        return [Path(__file__).with_name('key.txt')]\n"
    )
    files = {"own.py": own.encode(), "key.txt": b"a\nb\n", "agent.sh": b"echo yes\n"}
    model = {"name": "agent", "command": ["sh", "{project}/agent.sh"], "sandbox": "off"}
    tables = {"tasks": {"env": "own.py:Own"}, "model": model, "collect": {"k": 1}}
    first = etude(write_files(write_project(tmp_path, questions(2), **tables), files), "collect")
    write_files(tmp_path, ending(b"\r\n", files | {"tasks.jsonl": (tmp_path / "tasks.jsonl").read_bytes()}))
    second = etude(tmp_path, "collect")
    assert (first["model_calls"], second["run"], second["model_calls"]) == (2, first["run"], 0)


def test_a_model_folder_keeps_its_policy(tmp_path):
    def provider():
        return ModelProvider(ModelSettings(name="model"), None, tmp_path, Progress())

    files = {"config.json": b"{\n}\n", "model.safetensors": BINARY}
    folder = write_files(tmp_path / "model", files)
    policy = provider().policy(provider().model)
    write_files(folder, ending(b"\r\n", files))
    assert provider().policy(provider().model) == policy
    of_the_first_release = Policy("model", digest(cache.folder_digests(folder)))
    assert provider().checkpoint(of_the_first_release) == provider().checkpoint(policy)
    write_files(folder, {"model.safetensors": BINARY.replace(b"\r", b"")})
    with pytest.raises(InputError, match="have changed"):
        provider().checkpoint(policy)
