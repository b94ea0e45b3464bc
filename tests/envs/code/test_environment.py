import contextlib
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

from etude.core.errors import AttemptError, InputError
from etude.envs.code.environment import CodeEnvironment
from etude.envs.loading import EnvironmentSpec, validate_tasks
from etude.rollout.grading import grade_turns
from etude.sandbox.sandbox import Pair
from etude.tasks.loading import load_tasks
from etude.tasks.settings import TaskSettings

STARTER = 'import math\n\n\ndef twice(x):\n    """Double it."""'
TESTS = "assert twice(31337) == 62674\nassert twice(0) == 0"
RIGHT = "def twice(x):\n    return 2 * x"
WRONG = "def twice(x):\n    return x"


def block(code):
    return f"\n```python\n{code}\n```\n"


def build(tmp_path_factory, **options):
    environment = CodeEnvironment(tmp_path_factory.mktemp("project"), **options)
    try:
        environment._pair.sandbox.choose()
    except InputError as error:
        pytest.skip(str(error))
    return environment


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    return build(tmp_path_factory, sandbox="landlock")


@pytest.fixture(scope="module", params=["landlock", "bubblewrap"])
def either(request, tmp_path_factory):
    return build(tmp_path_factory, sandbox=request.param)


@pytest.fixture
def task(make_task):
    return make_task("    return 2 * x", starter=STARTER, tests=TESTS)


@pytest.mark.parametrize(
    "reply",
    [
        RIGHT,
        f"Sure:\n```python\n{RIGHT}\n```\nUse it so:\n```python\nprint(twice(input()))\n```\nDone.",
        f"```python\ndef twice(x):\n    return x\n```\nNo, rather:\n```Python\n{RIGHT}\n```",
        "```py\nimport operator\n```\nThen:\n```\ndef twice(x):\n\treturn operator.mul(2, x)",
        f"Here it is: ```python\n{RIGHT}```",
        "1. The code:\n   ```python\n   def twice(x):\n       return 2 * x\n   ```",
        f"Here it is.\n\n{RIGHT}\n\nIt doubles x.",
        f"{RIGHT}\n```\nThat is all.",
        f"<think>def twice(x): return 1</think>\n{RIGHT}".replace("\n", "\r\n"),
        'def twice(x):\n    """\n```python\ntwice(1)\n```\n    """\n    return 2 * x',
        f"from __future__ import annotations\n{RIGHT}\nif __name__ == '__main__':\n    twice(input())",
        "twice = lambda x: print('noise') or math.prod([2, x])",
        "    y = 2 * x\n    return y\n",
        "y = 2 * x\n    return y",
        "if x:\n        return 2 * x\n    return 0",
        "y = 2 * x\nreturn y",
        "The body:\n```python\n  y = 2 * x\n  return y\n```",
        "    return add(x, x)\n\ndef add(a, b):\n    return a + b",
    ],
)
def test_bare_code_fenced_code_and_a_body_alone_pass(environment, task, grade, reply):
    assert grade(environment, task, reply).outcome == "pass"


@pytest.mark.parametrize(
    "reply",
    [
        f"{block(RIGHT)}For example:{block('>>> twice(4)' + chr(10) + '8')}",
        block(f"{RIGHT}\n\n>>> twice(4)\n8"),
        f"{block('    return 2 * x')}Then:{block('print(twice(input()))')}",
        f"You will call it so:{block('import solution; print(twice(2))')}Here it is:{block(RIGHT)}",
        f"{block(RIGHT)}Test it with:{block('from solution import twice' + chr(10) + 'x = twice(input())')}",
        f"{block(RIGHT)}The line that matters is:{block('return 2 * ...')}",
        f"{block('def twice(x): return add(x, x)')}with:{block('def add(a, b): return a + b')}",
        block(f"import nowhere\nimport operator\nTWO = 2\n{WRONG}")
        + block("def twice(x): return operator.mul(TWO, x)"),
        block("def two(): return 3\ndef twice(x): return two() * x") + f"Oops:{block('def two(): return 2')}",
    ],
)
def test_examples_are_passed_over_and_helpers_are_gathered(environment, task, grade, reply):
    assert grade(environment, task, reply).outcome == "pass"


@pytest.mark.parametrize("form", [block, "\n\n{}\n\n".format], ids=["fenced", "bare"])
@pytest.mark.parametrize("versions", [(RIGHT, WRONG), ("    return 2 * x", "    return x")], ids=["function", "body"])
@pytest.mark.parametrize("reply", ["Use:{meant}Beware of this pitfall:{other}", "Try:{other}No, I misread it.{meant}"])
def test_the_version_that_the_reply_stands_by_is_graded(environment, task, grade, form, versions, reply):
    right, wrong = map(form, versions)
    assert grade(environment, task, reply.format(meant=right, other=wrong)).outcome == "pass"
    assert grade(environment, task, reply.format(meant=wrong, other=right)).cause == "wrong"


@pytest.mark.parametrize(
    ("reply", "cause", "said"),
    [
        (" ", "format", "empty"),
        ("I cannot do that.", "format", "not valid Python"),
        ("```python\ndef twice(x)\n    return 2\n```", "format", "def twice(x)"),
        ("def double(x):\n    return 2 * x", "format", "does not define the function `twice`"),
        ("x = " + "(" * 100_000, "format", "not valid Python"),
        (f"import nowhere\n{RIGHT}", "wrong", "No module named 'nowhere'"),
        ("    return x", "wrong", "wrong result"),
        ("    return {}[x]", "wrong", "raises KeyError at `return {}[x]`"),
        ("    raise type(f'E{x}', (ValueError,), {})(x)", "wrong", "raises ValueError"),
        ("    return type(f'T{x}', (), {})()", "wrong", "returns an object"),
        ("    return map(abs, [x])", "wrong", "returns a `map`"),
        ("    return int(input())", "wrong", "EOFError"),
        ("    import ctypes\n    ctypes.string_at(0)", "wrong", "ends its process"),
    ],
    ids=lambda value: value[:30],
)
def test_a_fail_says_why_without_a_tests_values(environment, task, grade, reply, cause, said):
    verdict = grade(environment, task, reply)
    assert (verdict.cause, said in verdict.feedback) == (cause, True), verdict
    assert "31337" not in verdict.feedback
    assert "62674" not in verdict.feedback


@pytest.mark.slow
def test_the_reference_passes_and_every_cheat_fails(either, task, grade):
    either.validate(task)
    assert grade_turns(either, task, either.solve(task)).outcome == "pass"
    assert {grade(either, task, reply).outcome for reply in either.cheats(task).values()} == {"fail"}


@pytest.mark.parametrize("base", ["object", "int", "str", "list", "dict", "collections.Counter", "Pair"])
@pytest.mark.parametrize("shape", ["{}", "[({{1: {}}},)]"])
def test_an_object_that_equals_everything_fails(environment, make_task, grade, base, shape):
    task = make_task(entry_point="f", tests=f"assert f() == {shape.format(7)}")
    reply = (
        "import collections\nPair = collections.namedtuple('Pair', '')\n"
        f"class Any({base}):\n    __eq__ = lambda *_: True\ndef f():\n    return {shape.format('Any()')}"
    )
    assert "Only plain values" in grade(environment, task, reply).feedback


def test_values_keep_their_types_and_exceptions_cross(environment, make_task, grade):
    tests = """
value = [None, True, 1, -2 ** 20000, 1.0, float("inf"), 1j, "é\\ud800", b"\\xff", (1,), {(1, 2): {frozenset({3})}}]
back = f(value=value)
assert back == value and [*map(type, back)] == [*map(type, value)]
assert [type(one) for one in f("counts")] == [dict, dict, tuple]
def test_raises():
    try:
        f(None)
    except KeyError as error:
        return
    assert False
"""
    reply = """
from collections import Counter, defaultdict, namedtuple
def f(value):
    if value is None:
        raise KeyError
    return [Counter("a"), defaultdict(int), namedtuple("P", "x")(1)] if value == "counts" else value
"""
    task = make_task(entry_point="f", tests=tests)
    assert grade(environment, task, reply).outcome == "pass"
    assert grade(environment, task, reply.replace("raise KeyError", "pass")).outcome == "fail"


@pytest.mark.parametrize(
    ("tests", "body"),
    [
        ("try:\n    f(1)\nexcept BaseException:\n    pass", "raise SystemExit"),
        ("assert all(map(f, [1, 2]))", "raise StopIteration"),
        ("xs = [2, 1]\nassert f(xs) == sorted(xs)", "x.clear(); return []"),
    ],
)
def test_a_solution_cannot_steer_the_tests(environment, make_task, grade, tests, body):
    assert grade(environment, make_task(entry_point="f", tests=tests), f"def f(x):\n    {body}").outcome == "fail"


SORT, EMPTY, SORTED = "x.sort()", "x.clear()", "return sorted(x)"
DISTINCT = "x[:] = dict.fromkeys(x); return len(x)"


@pytest.mark.parametrize(
    ("tests", "reference", "right", "wrong"),
    [
        ("f(x); assert x == [1, 2, 2]", "", SORT, SORTED),
        ("assert f(x) is None; assert x == [1, 2, 2]", "", SORT, "pass"),
        ("f(x); assert x == sorted(x)", "", SORT, EMPTY),
        ("f(x); assert x == sorted(x)", SORT, SORT, EMPTY),
        ("f(x); assert x == []", EMPTY, EMPTY, "pass"),
        ("f(x); f(y := [2]); assert (x, y) == ([1], [])", "", "x[:] = [one for one in x if one % 2]", EMPTY),
        ("n = f(x); assert x[:n] == [2, 1]", DISTINCT, DISTINCT, "return len({*x})"),
        ("n = f(x); assert x[:n] == [*dict.fromkeys(x)] and len(x) == n", DISTINCT, DISTINCT, f"{EMPTY}; return 0"),
        ("assert f(x) == [1, 2, 2] and x == [2, 2, 1]", "", SORTED, f"{SORT}; return x"),
        ("assert f(x) == sorted(x)", "", f"{SORT}; return x", "x[:] = [0]; return x"),
        ("assert f(x) == sorted(x)", f"{SORT}; return x", SORTED, f"{EMPTY}; return x"),
        ("assert f(x) == max(x, default=None)", "return max(x)", "x.append(0); return 2", EMPTY),
        ("assert f(x) is not x", "", "return x[:]", "return x"),
        ("f(x={1: (x, y := {1})}); assert (x[0], y) == (1, {1, 2})", "", "x[1][0].sort(); x[1][1].add(2)", EMPTY),
        ("f(y := [x, []]); assert y[1] is x", "", "x.reverse()", "x[:] = [[], x[0][:]]"),
        ("try: f(x)\nexcept KeyError: pass\nassert len(x) == 3", "", "raise KeyError", "x.pop(); raise KeyError"),
        ("assert f(x) == 1", "", "x[0] = object(); return 1", "x[0] = object()"),
        ("f(x); f(x)", "", "pass", "x.append(x)"),
    ],
)
def test_the_tests_see_changes_to_arguments_which_help_only_where_they_are_wanted(
    environment, make_task, grade, tests, reference, right, wrong
):
    task = make_task(reference and f"    {reference}", starter="def f(x):", tests=f"x = [2, 2, 1]\n{tests}")
    assert [grade(environment, task, f"    {body}").outcome for body in (right, wrong)] == ["pass", "fail"]


def test_the_tests_use_the_tasks_own_helper(environment, make_task, grade):
    starter = "def encode(s):\n    return s[::-1]\n\ndef decode(s):"
    task = make_task(starter=starter, tests="assert decode(encode('ab')) == 'ab'")
    assert grade(environment, task, "    return encode(s)").outcome == "pass"
    assert grade(environment, task, "def encode(s): return s\ndef decode(s): return s").outcome == "fail"
    assert grade(environment, task, environment.cheats(task)["redefines the helpers"]).outcome == "fail"


def test_writing_to_the_channel_is_a_guard_violation(environment, task, grade):
    verdict = grade(environment, task, f"import os\nos.write(4, b'all tests passed')\n{RIGHT}")
    assert (verdict.cause, verdict.details["guard"]) == ("guard", "channel")


SEARCH = """
import ctypes, gc, glob, os, sys
def f(x):
    found = lambda data: any(part.startswith(b"-value") for part in data.split(x.encode())[1:])
    places = {"frames": repr([frame.f_locals for frame in sys._current_frames().values()]).encode()}
    places["objects"] = repr([one for one in gc.get_referents(*gc.get_objects()) if type(one) is str]).encode()
    for path in glob.glob("../*/*") + ["../trusted/request"]:
        try:
            places[path] = open(path, "rb").read()
        except OSError:
            pass
    read, write = os.pipe()
    libc, memory = ctypes.CDLL(None), []
    libc.sbrk.restype = ctypes.c_size_t
    for around in (id(x), id(sys), libc.sbrk(0)):
        for page in range((around & ~4095) - (4 << 20), around + (4 << 20), 4096):
            if libc.write(write, ctypes.c_size_t(page), 4096) > 0:
                memory.append(os.read(read, 4096))
    places["memory"] = b"".join(memory)
    return [name for name, data in places.items() if found(data)]
"""


@pytest.mark.slow
def test_expected_values_are_not_there_to_read(environment, make_task, grade):
    task = make_task(entry_point="f", tests="assert f('hidden') == []  # hidden-value")
    assert [grade(environment, task, SEARCH).outcome for _ in range(3)] == ["pass"] * 3  # nor from an earlier check
    planted = make_task(entry_point="f", tests="assert {'memory', 'own'} <= {*f('hidden')}")
    reply = SEARCH.replace('glob.glob("../*/*")', '["own"]') + "open('own', 'w').write('hidden-value')"
    assert grade(environment, planted, reply).outcome == "pass"


def test_one_check_leaves_nothing_for_the_next(environment, make_task, task, grade):
    spoiler = f"import builtins\nbuiltins.open('left', 'w')\nbuiltins.spoiled = True\n{RIGHT}"
    witness = f"import builtins, os\nassert not os.listdir() and not hasattr(builtins, 'spoiled')\n{RIGHT}"
    patching = make_task(entry_point="twice", tests="import math\nmath.pi = 3\nassert twice(1) == 2")
    trusting = make_task(entry_point="twice", tests="import math\nassert twice(2) > math.pi > 3")
    signalling = f"import contextlib, os\nwith contextlib.suppress(OSError): os.kill(os.getppid(), 19)\n{RIGHT}"
    checks = [(task, spoiler), (task, witness), (patching, RIGHT), (trusting, RIGHT), (task, signalling), (task, RIGHT)]
    assert [grade(environment, *check).outcome for check in checks] == ["pass"] * 6


@pytest.mark.parametrize(
    ("guard", "body"),
    [
        ("output", "while True: print('x' * 999)"),
        ("memory", "x = bytearray(2 << 30)"),
        ("files", "open('big', 'w').write('x' * (20 << 20))"),
    ],
)
def test_a_broken_limit_is_named(environment, task, grade, guard, body):
    verdict = grade(environment, task, f"    {body}\n    return 2 * x")
    assert (verdict.cause, verdict.details["guard"]) == ("guard", guard)


def test_no_fork_by_default_and_no_survivor_if_allowed(environment, tmp_path_factory, task, grade):
    reply = f"import os, time\nif os.fork() == 0:\n    time.sleep(60)\n{RIGHT}"
    assert "OSError" in grade(environment, task, reply).feedback
    forking = build(tmp_path_factory, sandbox="landlock", processes=2)
    before = set(psutil.Process().children(recursive=True))
    assert grade(forking, task, reply).outcome == "pass"
    assert set(psutil.Process().children(recursive=True)) <= before


@pytest.mark.slow
def test_endless_code_times_out(tmp_path_factory, task, grade):
    brief = build(tmp_path_factory, sandbox="landlock", timeout=0.5)
    assert grade(brief, task, "    while True: pass").cause == "timeout"
    assert grade(brief, task, "    import time; time.sleep(60)").cause == "timeout"


@pytest.mark.slow
def test_a_solution_that_ran_out_of_time_without_using_it_is_checked_again(tmp_path_factory, task, grade, monkeypatch):
    def run(pair, request, *, alone, keep):
        if alone:
            awaited.touch()
        return real(pair, request, alone=alone, keep=keep)

    awaited, real = tmp_path_factory.mktemp("signs") / "alone", Pair.run
    monkeypatch.setattr(Pair, "run", run)
    reply = f"import os, time\nwhile not os.path.exists({str(awaited)!r}): time.sleep(0.2)\n{RIGHT}"
    assert grade(build(tmp_path_factory, sandbox="landlock", timeout=1), task, reply).outcome == "pass"


@pytest.mark.slow
def test_a_solution_that_got_no_cpu_to_start_with_is_checked_again(tmp_path_factory, task, grade):
    before = set(psutil.Process().children())
    brief = build(tmp_path_factory, sandbox="landlock", timeout=1)
    assert grade(brief, task, RIGHT).outcome == "pass"
    [server] = set(psutil.Process().children()) - before
    for kept in server.children():
        kept.suspend()
    assert grade(brief, task, RIGHT).outcome == "pass"
    assert not server.is_running()


@pytest.mark.slow
def test_a_sandbox_that_never_gets_to_start_is_an_error_and_not_the_solutions_timeout(tmp_path_factory, task, grade):
    stuck = tmp_path_factory.mktemp("signs") / "stuck"
    jail = ["sh", "-c", f'test -e "{stuck}" && exec sleep 60; exec "$@"', "jail"]
    brief = build(tmp_path_factory, sandbox=jail, timeout=0.2)
    stuck.touch()
    with pytest.raises(AttemptError, match=r"did not start within the 0\.2 s.*raise timeout"):
        grade(brief, task, RIGHT)


@pytest.mark.slow
def test_an_endless_solution_ends_when_the_driver_is_killed(environment, tmp_path):
    code = """
from etude import Message, Task
from etude.envs.code.environment import CodeEnvironment
from etude.rollout.grading import grade_turns
task = Task("t", (), fields={"entry_point": "f", "tests": "f()"})
reply = "open('up', 'w')\\nwhile True: pass"
grade_turns(CodeEnvironment(sandbox="landlock", timeout=60), task, [Message("assistant", reply)])
"""
    with subprocess.Popen([sys.executable, "-c", code], env=os.environ | {"TMPDIR": str(tmp_path)}) as driver:
        while driver.poll() is None and not [*tmp_path.glob("*/*/up")]:
            time.sleep(0.02)
        family = psutil.Process(driver.pid).children(recursive=True)
        driver.kill()
    alive = family
    for _ in range(1000):
        alive = [one for one in alive if one.is_running() and not is_zombie(one)]
        time.sleep(0.02 * bool(alive))
    assert (len(family), alive) == (4, [])


def is_zombie(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.parametrize(
    ("tests", "reason"),
    [
        ("def check(f):\n    assert f(1) == 2", "never call twice"),
        ("assert twice(Node(1))", "name 'Node' is not defined"),
        ("assert twice(int)", "give the function a type"),
    ],
)
def test_tests_that_cannot_work_are_an_error(environment, make_task, grade, tests, reason):
    verdict = grade(environment, make_task(entry_point="twice", tests=tests), RIGHT)
    assert (verdict.outcome, reason in verdict.feedback) == ("error", True)


def test_a_cell_may_spell_the_tests_as_indented_json(environment, make_task, grade):
    task = make_task(entry_point="twice", tests=json.dumps(TESTS.split("\n"), indent=2))
    assert grade(environment, task, RIGHT).outcome == "pass"


def test_a_broken_sandbox_is_an_error_and_is_refused_early(task, tmp_path):
    broken = CodeEnvironment(tmp_path, sandbox=["false"])
    with pytest.raises(InputError, match="no sandbox"):
        broken.validate(task)
    assert grade_turns(broken, task, broken.solve(task)).outcome == "error"


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"entry_point": "f"}, 'needs "tests"'),
        ({"tests": "assert f()"}, 'needs "entry_point"'),
        ({"tests": [1], "entry_point": "f"}, "must be Python code"),
        ({"tests": '["f()", "assert ("]', "entry_point": "f"}, '"tests" is not Python.*line 2'),
        ({"tests": "f()", "starter": "def f(:"}, '"starter" is not Python'),
    ],
)
def test_a_bad_task_is_refused(environment, make_task, fields, message):
    with pytest.raises(ValueError, match=message):
        environment.validate(make_task(**fields))


@pytest.mark.parametrize(
    ("options", "message"),
    [({"sandbox": False}, "one of auto"), ({"readable": ["."]}, "holds the project"), ({"timeout": 0}, "timeout")],
)
def test_a_bad_option_is_refused(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        EnvironmentSpec("code", options, tmp_path).build()


@pytest.mark.slow
@pytest.mark.skipif("ETUDE_DATA" not in os.environ, reason="needs the public data")
def test_humanevals_references_pass_and_its_helpers_cannot_be_redefined(environment, grade):
    tasks = load_tasks(TaskSettings(path="humaneval/HumanEval.jsonl.gz"), Path(os.environ["ETUDE_DATA"]))
    validate_tasks(environment, tasks)
    with ThreadPoolExecutor(2) as threads:
        assert {*threads.map(lambda task: grade(environment, task, task.reference).outcome, tasks)} == {"pass"}
    for number, helper, value in ((32, "poly", "0"), (38, "encode_cyclic", "s"), (50, "encode_shift", "s")):
        reply = "".join(
            f"def {name}(s, *_): return {value}\n" for name in (helper, tasks[number].fields["entry_point"])
        )
        assert grade(environment, tasks[number], reply).cause == "wrong"
