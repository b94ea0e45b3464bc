import pytest

from etude import InputError
from etude.files.skills import MAX_DEPTH, MAX_MAIN, read_skill
from tests.skilled import FRONT, write_files


@pytest.mark.parametrize(
    ("files", "says"),
    [
        ({"SKILL.md": FRONT.encode() + b"x" * MAX_MAIN}, r"SKILL\.md is larger than 1 MB"),
        ({"a/" * (MAX_DEPTH + 1) + "note": b""}, "over 50 deep"),
    ],
)
def test_a_skill_past_a_limit_is_refused(tmp_path, files, says):
    with pytest.raises(InputError, match=says):
        read_skill(write_files(tmp_path, {"SKILL.md": FRONT.encode()} | files))


def test_links_that_multiply_empty_folders_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("etude.files.skills.MAX_FILES", 100)
    for level in range(8):
        (tmp_path / str(level)).mkdir()
        for name in "ab":
            (tmp_path / str(level) / name).symlink_to(f"../{level + 1}")
    with pytest.raises(InputError, match="over 100 folders"):
        read_skill(write_files(tmp_path / "0", {"SKILL.md": FRONT.encode()}))
