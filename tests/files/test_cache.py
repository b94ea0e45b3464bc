import json
from dataclasses import replace

import pytest

from etude.files.cache import Stage, StageCache
from etude.files.writing import write_text, writing

STAGE = Stage("sum", "1", input=[1, 2], settings={"scale": 1})


def run(root, stage=STAGE):
    def produce(artifacts, work):
        (artifacts / "sum.json").write_text(json.dumps(sum(stage.input)))

    result = StageCache(root).run(stage, produce, lambda artifacts: json.loads((artifacts / "sum.json").read_text()))
    return result.value, result.cached


@pytest.mark.parametrize("change", [{"producer": "2"}, {"input": [2, 1]}, {"settings": {"scale": 2}}, {"name": "x"}])
def test_a_hit_needs_the_same_code_input_and_settings(tmp_path, change):
    assert [run(tmp_path), run(tmp_path)] == [(3, False), (3, True)]
    assert run(tmp_path, replace(STAGE, **change)) == (3, False)


@pytest.mark.parametrize("name", ["manifest.json", "sum.json"])
@pytest.mark.parametrize("content", [None, b"", b"4", b"\xff{", b"[]"])
def test_damage_is_a_miss(tmp_path, name, content):
    run(tmp_path)
    [path] = tmp_path.rglob(name)
    path.unlink() if content is None else path.write_bytes(content)
    assert [run(tmp_path), run(tmp_path)] == [(3, False), (3, True)]


def test_partial_work_outlives_a_crash_and_partial_artifacts_do_not(tmp_path):
    def crash(artifacts, work):
        (work / "checkpoint").touch()
        (artifacts / "half").touch()
        raise KeyboardInterrupt

    def finish(artifacts, work):
        (work / "checkpoint").rename(artifacts / "whole")

    with pytest.raises(KeyboardInterrupt):
        StageCache(tmp_path).run(STAGE, crash, str)
    assert StageCache(tmp_path).run(STAGE, finish, lambda done: [one.name for one in done.iterdir()]).value == ["whole"]


def test_a_failed_write_leaves_the_old_file(tmp_path):
    write_text(tmp_path / "file", "old")
    with pytest.raises(ZeroDivisionError), writing(tmp_path / "file") as file:
        file.writelines(str(1 / number) for number in (1, 0))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
