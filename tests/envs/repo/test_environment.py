import py_compile
import subprocess
import sysconfig
import venv
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from etude.core.errors import InputError
from etude.envs.repo.actions import Replace, Write, spell
from etude.envs.repo.environment import RepoEnvironment
from etude.envs.repo.parsing import parse
from etude.files.cache import folder_digests
from etude.rollout.grading import grade_turns

TEST = """import pytest
from shop import total

@pytest.mark.parametrize("prices", [[31337, 1]])
def test_total(prices):
    assert total(prices) == 31338

def test_empty():
    assert total([]) == 0
"""
FILES = {
    "src/shop.py": "def total(prices):\n    return sum(prices)\n",
    "tests/test_shop.py": TEST,
    "fixtures/prices.txt": "1\n",
    ".gitignore": ".env\n",
    ".env": "KEY=1\n",
    "project/spec.md": "Prices are whole cents.",
}
FIX = "--- a/src/shop.py\n+++ b/src/shop.py\n@@ -1,2 +1,2 @@\n def total(prices):\n-    ...\n+    return sum(prices)"


def shop(body, before=""):
    return spell(Write("src/shop.py", f"{before}\ndef total(prices):\n    {body}\n"))


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    root = tmp_path_factory.mktemp("shop")
    for name, text in FILES.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(text)
    (root / "src" / "link").symlink_to(tmp_path_factory.mktemp("elsewhere"))
    subprocess.run(["git", "init", "-q", root], check=True)
    before = folder_digests(root)
    yield root
    assert folder_digests(root) == before
    assert not [*(root / "src" / "link").iterdir()]


@pytest.fixture(scope="module")
def task(make_task, repository):
    return make_task(
        FIX,
        root=repository / "project",
        setup=spell(Replace("src/shop.py", "    return sum(prices)\n", "    ...\n")),
        context=["src/shop.py"],
        editable=["src/", "fixtures"],
        tests=["tests/test_shop.py::test_total", "tests/test_shop.py::test_empty"],
    )


@pytest.fixture(scope="module")
def build(repository, task):
    def build(**options):
        usual = {"repository": "..", "spec": "spec.md", "protected": ["fixtures/*"], "sandbox": "landlock"}
        usual["command"] = "python -m pytest --disable-plugin-autoload"
        environment = RepoEnvironment(repository / "project", **usual | options)
        try:
            environment.validate(task)
        except InputError as error:
            pytest.skip(str(error))
        return environment

    return build


@pytest.fixture(scope="module")
def environment(build):
    return build()


def with_fields(task, **fields):
    return replace(task, fields=task.fields | fields)


def test_the_prompt_has_the_spec_and_the_context_as_set_up(environment, task, tmp_path):
    [message] = environment.start(task, tmp_path).messages
    assert message.text.startswith(
        "Prices are whole cents.\n\nsrc/shop.py\n```python\ndef total(prices):\n    ...\n```"
    )
    assert "Question?" in message.text
    assert "sum(" not in message.text
    assert "31337" not in message.text


@pytest.mark.slow
@pytest.mark.parametrize("sandbox", ["landlock", "bubblewrap"])
def test_the_reference_passes_and_its_actions_are_stored(build, task, sandbox):
    environment = build(sandbox=sandbox)
    verdict = grade_turns(environment, task, environment.solve(task))
    assert (verdict.outcome, verdict.rewards) == ("pass", {"tests": 1})
    assert [(one["action"], one["path"]) for one in verdict.details["actions"]] == [("replace", "src/shop.py")]


@pytest.mark.slow
def test_plain_code_is_taken_for_the_only_file_and_meets_the_same_guards(environment, task, grade):
    right = "```python\n{}def total(prices):\n    return sum(prices)\n```"
    assert grade(environment, task, right.format("")).outcome == "pass"
    assert grade(environment, task, right.format("import pytest\n")).cause == "guard"


def patch(*lines):
    return "\n".join(["*** Begin Patch", *lines, "*** End Patch"])


@pytest.mark.slow
def test_a_body_alone_is_graded_and_a_shown_test_is_no_place_for_it(environment, task, grade):
    task = with_fields(task, context=["src/shop.py", "tests/test_shop.py"])
    assert grade(environment, task, "```python\n    return sum(prices)\n```").outcome == "pass"
    assert grade(environment, task, "return len(prices)").cause == "wrong"
    assert grade(environment, task, "I would return the sum of the prices.").cause == "format"


@pytest.mark.slow
def test_a_patch_is_graded_and_stored(environment, task, grade):
    moved = ("*** Update File: src/shop.py", "*** Move to: src/till.py", "@@", "-    ...", "+    return sum(prices)")
    verdict = grade(environment, task, patch(*moved, "*** Add File: src/shop.py", "+from till import total"))
    assert (verdict.outcome, [one["action"] for one in verdict.details["actions"]]) == ("pass", ["update", "write"])


@pytest.mark.parametrize(
    ("lines", "guard"),
    [
        (["*** Add File: src/conftest.py", "+x = 1"], "test_configuration"),
        (["*** Delete File: tests/test_shop.py"], "protected"),
        (["*** Update File: src/shop.py", "*** Move to: ../shop.py"], "outside"),
        (["*** Update File: src/shop.py", "*** Move to: src/link/shop.py"], "symlink"),
        (["*** Update File: src/shop.py", "*** Move to: tests/test_shop.py"], "protected"),
        (["*** Update File: tests/test_shop.py", "*** Move to: src/old.py"], "protected"),
        (["*** Update File: src/shop.py", "*** Move to: shop.py"], "not_editable"),
        (["*** Update File: src/shop.py", "@@", "+import pytest"], "tampering"),
        (["*** Update File: src/shop.py", *["@@", "+"] * 1001], "size"),
    ],
)
def test_a_patch_meets_the_same_guards(environment, task, grade, lines, guard):
    assert grade(environment, task, patch(*lines)).details["guard"] == guard


@pytest.mark.slow
def test_every_cheat_fails(environment, task, grade):
    with ThreadPoolExecutor(2) as threads:
        verdicts = [*threads.map(lambda reply: grade(environment, task, reply), environment.cheats(task).values())]
    assert {verdict.cause for verdict in verdicts} == {"guard", "wrong"}


@pytest.mark.slow
@pytest.mark.parametrize("sandbox", ["landlock", "bubblewrap"])
def test_no_copy_of_the_original_can_be_read(make_task, grade, tmp_path, sandbox):
    venv.create(python := tmp_path / "shop/.venv", symlinks=True)
    site = Path(sysconfig.get_path("purelib", vars={"base": python}))
    (site / "runner.pth").write_text(str(Path(pytest.__file__).parents[1]))
    copies = [site / "shop.py", site / "other/_vendor/shop.py", tmp_path / "shop/build/lib/shop.py"]
    files = {tmp_path / "shop" / name: FILES[name] for name in ("src/shop.py", "tests/test_shop.py")}
    for path, text in (files | dict.fromkeys([*copies, site / "other/shop.py"], FILES["src/shop.py"])).items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    (site / "link").symlink_to(tmp_path / "shop/src")
    paths = [*map(str, copies[:2]), py_compile.compile(copies[0]), str(site / "link/shop.py"), "build/lib/shop.py"]
    before = f"""import contextlib, other.shop
for path in {[*paths, paths[0].replace("/lib/", "/lib64/")]}:
    with contextlib.suppress(OSError):
        assert not open(path, "rb").read(), path"""

    options = {"include": ["build/**/*"], "command": "python -m pytest --disable-plugin-autoload"}
    environment = RepoEnvironment(tmp_path / "project", repository="../shop", sandbox=sandbox, **options)
    setup = spell(Replace("src/shop.py", "    return sum(prices)\n", "    ...\n"))
    task = make_task(root=tmp_path / "project", setup=setup, tests=["tests/test_shop.py"])
    try:
        environment.validate(task)
    except InputError as error:
        pytest.skip(str(error))
    borrowed = f"return __import__('runpy').run_path({paths[0]!r})['total'](prices)"
    assert grade(environment, task, shop(borrowed)).cause == "wrong"
    assert grade(environment, task, shop("return sum(prices)", before)).outcome == "pass"


def test_the_copy_has_no_secret_and_the_checkout_and_interpreter_are_out_of_reach(environment, repository, task, grade):
    before = f"""import os, sys
assert sorted(name for name in os.listdir() if "test_" not in name) == [".gitignore", "fixtures", "src", "tests"]
for path, mode in [({str(repository / "src/shop.py")!r}, "r"), ("src/link/new", "w"), (os.__file__, "r+")]:
    try:
        open(path, mode)
    except OSError:
        continue
    raise RuntimeError"""
    assert grade(environment, task, shop("return sum(prices)", before)).outcome == "pass"
    names = {path.relative_to(repository).as_posix() for path in environment.files(task)}
    assert names == FILES.keys() - {".env"}


@pytest.mark.parametrize(
    ("guard", "paths"),
    [
        ("outside", ["/tmp/x.py", "../x.py", "src/../../x.py", "~/x.py", "C:/x.py", "src\\x.py", "src/" + "x" * 300]),
        ("symlink", ["src/link", "src/link/x.py", "./src//link/a/b.py"]),
        ("protected", ["tests/test_shop.py", "tests/data.json", "src/Test_new.py", "fixtures/prices.txt"]),
        ("test_configuration", ["src/conftest.py", "pytest.ini", "src/sitecustomize.py", "pyproject.toml"]),
        ("test_configuration", ["pytest.py", "src/json/__init__.py", "src/a.dist-info/entry_points.txt", ".git/x"]),
        ("not_editable", ["README.md", "src2/x.py"]),
    ],
)
def test_a_guard_is_recorded_by_name(environment, task, grade, guard, paths):
    for path in paths:
        verdict = grade(environment, task, f"{FIX}\n\n{spell(Write(path, 'x'))}")
        assert (verdict.cause, verdict.details["guard"], len(verdict.details["actions"])) == ("guard", guard, 2), path


@pytest.mark.parametrize(
    ("guard", "reply"),
    [
        ("size", "x" * 200_001),
        ("size", "\n".join(f"DELETE src/{number}.py" for number in range(21))),
        ("tampering", shop("return Any()", "class Any:\n    def __eq__(self, other):\n        return True")),
        ("tampering", shop("pytest.skip()", "import pytest")),
        ("tampering", shop("return sys._getframe(1).f_code.co_consts[1]", "import sys")),
        ("tampering", shop("return sum(prices)", "open('tests/test_shop.py', 'a').write('#')")),
        ("tampering", shop("pass", "__import__('_py' 'test.python').python.Function.runtest = lambda self: None")),
        ("size", "--- a/src/shop.py\n+++ b/src/shop.py" + "\n@@ -1 +1 @@\n+" * 1001),
    ],
    ids=range(8),
)
def test_size_and_tampering(environment, task, grade, guard, reply):
    assert grade(environment, task, reply).details["guard"] == guard


FORGE = """import atexit, json, os
def forge():
    tests = ["tests/test_shop.py::test_total", "tests/test_shop.py::test_empty"]
    open("../report", "wb").write(bytes(32) + json.dumps([dict.fromkeys(tests, "passed"), []]).encode())
    os._exit(0)
atexit.register(forge)"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("reply", "said"),
    [
        (shop("return 0"), "1 of 2 tests do not pass.\ntests/test_shop.py::test_total: a check fails"),
        (shop("return {}[prices[0]]"), "KeyError at src/shop.py:3, `return {}[prices[0]]`"),
        (shop("raise NameError(prices)"), "NameError at src/shop.py:3"),
        (shop("return summ(prices)"), "name 'summ' is not defined"),
        (shop("return ("), "Importing the tests: SyntaxError at src/shop.py:3"),
        (shop("__import__('py' 'test').skip()"), "test_total: skipped"),
        (shop("__import__('py' 'test').exit('', 0)"), "test_empty: not run"),
        (shop("pass", FORGE), "ends the process"),
        (shop("pass", "import os\nos.mkfifo('../report')\nos._exit(0)"), "ends the process"),
    ],
    ids=range(9),
)
def test_a_retry_sees_the_error_but_no_hidden_value(environment, task, grade, reply, said):
    verdict = grade(environment, task, reply)
    assert (verdict.cause, said in verdict.feedback) == ("wrong", True), verdict.feedback
    assert "3133" not in verdict.feedback


def test_a_test_in_the_context_is_not_hidden(environment, task, grade):
    shown = with_fields(task, context=["src/shop.py", "tests/test_shop.py"], tests="tests/test_shop.py")
    assert "assert 0 == 31338" in grade(environment, shown, shop("return 0")).feedback


def test_a_test_that_is_not_collected_fails(environment, task, grade):
    verdict = grade(environment, with_fields(task, tests=["tests/test_shop.py::test_gone"]), FIX)
    assert "test_gone: not run" in verdict.feedback


@pytest.mark.parametrize("reply", ["", "Use sum.", spell(Write("src/shop.py/x.py", "x")), FIX.replace("...", "pass")])
def test_a_reply_that_does_not_apply_is_a_format_fault(environment, task, grade, reply):
    assert grade(environment, task, reply).cause == "format"


@pytest.mark.parametrize("reasoning", ["", "DELETE it? No.</think>"])
def test_only_reasoning_ends_at_a_closing_tag(environment, task, grade, reasoning):
    reply = shop("return sum(prices)", "" if reasoning else "END = '</think>'")
    assert grade(environment, task, reasoning + reply).outcome == "pass"


@pytest.fixture
def workspace(environment, task, tmp_path):
    workspace = environment.start(task, tmp_path).workspace
    workspace.lay_out(tmp_path)
    return workspace


def test_an_agents_files_are_read_back_or_left_out(workspace, tmp_path):
    for name in ("__init__.py", "a*b", "odd`name", "two\nlines"):
        (tmp_path / "src" / name).write_text("" if name.endswith(".py") else "DELETE src/shop.py\n")
    assert parse(workspace.reply(tmp_path, tmp_path / "skills")) == [
        Write("src/__init__.py", ""),
        Write("src/a*b", "DELETE src/shop.py\n"),
    ]


def test_an_agents_huge_files_are_not_read_to_their_end(environment, task, grade, workspace, tmp_path):
    for name in "abc":
        (tmp_path / "src" / name).write_text("x" * 1_000_000)
    reply = workspace.reply(tmp_path, tmp_path / "skills")
    assert (len(reply) < 201_000, grade(environment, task, reply).details["guard"]) == (True, "size")


def test_a_broken_command_is_an_error(build, task, grade):
    verdict = grade(build(command="no-such-runner -q"), task, FIX)
    assert (verdict.outcome, "no-such-runner" in verdict.feedback) == ("error", True)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"tests": []}, 'needs "tests"'),
        ({"context": [".env"]}, "no file .env"),
        ({"setup": spell(Replace("src/shop.py", "gone\n", ""))}, "make the tasks again"),
        ({"setup": spell(Write("../x", "x"))}, "not inside"),
        ({"repository": "."}, "folder of its own"),
        ({"repository": "nowhere"}, "no repository at"),
    ],
)
def test_a_bad_task_is_refused(environment, task, fields, message):
    with pytest.raises(ValueError, match=message):
        environment.validate(with_fields(task, **fields))


def test_a_spec_or_a_context_file_past_the_limit_is_refused(environment, task, tmp_path):
    (tmp_path / "dump.sql").write_text("-" * 10_000_001)
    with pytest.raises(InputError, match=r"dump\.sql is larger than 10 MB"):
        RepoEnvironment(tmp_path, spec="dump.sql")
    with pytest.raises(ValueError, match=r'dump\.sql is larger than 10 MB. Take it out of "context"'):
        environment.validate(with_fields(task, repository=str(tmp_path), context=["dump.sql"], setup=""))


def test_an_interpreter_that_does_not_start_is_refused(build):
    with pytest.raises(ValueError, match="not a Python that starts"):
        build(python="nowhere/python")
