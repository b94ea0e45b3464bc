import os
import subprocess
import sys

import pytest

from etude.envs.function_digest import function_digest

CELL = """
import functools, re, threading, numpy
from dataclasses import dataclass
LIMIT, WORDS, TABLE, PATTERN, WEIGHTS = 10, {"red", "green", "blue"}, {"a": [1]}, re.compile("x+"), numpy.ones(2)
UNUSED, lock, calls, cache, count = "spare", threading.Lock(), [], {}, 0

@functools.lru_cache
def tidy(text):
    return text.strip() if len(text) < 99 else tidy(text[1:])

@dataclass
class Rule:
    least: int
    tried: int = 0
    def holds(self, text):
        self.tried += 1
        return len(text) > self.least
RULE = Rule(3)

def make(share):
    seen = 0
    def reward(task, reply, scale=2, *, bonus=0.25):
        global count
        nonlocal seen
        with lock:
            count, seen = count + 1, seen + 1
            calls.append(reply)
        cache[reply] = [word in WORDS or word in {"p", "q", "r"} for word in tidy(reply).split()]
        return RULE.holds(reply), PATTERN.match(reply), TABLE["a"], LIMIT * scale * share + bonus, WEIGHTS, re.I
    return reward
reward = make(0.5)
"""


def run(cell):
    exec(cell, names := {})
    return names["reward"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("* share +", "* share -"),
        ('"q"', '"z"'),
        ("scale=2", "scale=3"),
        ("bonus=0.25", "bonus=0.5"),
        ("make(0.5)", "make(0.6)"),
        ("= 10,", "= 11,"),
        ('"green"', '"grey"'),
        ("[1]}", "[2]}"),
        ("x+", "x*"),
        ("ones(2)", "zeros(2)"),
        ("text.strip()", "text.lower()"),
        ("> self.least", "< self.least"),
        ("Rule(3)", "Rule(4)"),
        ("re.I\n", "re.M\n"),
    ],
)
def test_a_change_to_what_the_function_uses_changes_the_digest(old, new):
    assert CELL.count(old) == 1
    assert function_digest(run(CELL.replace(old, new))) != function_digest(run(CELL))


def test_place_comments_other_globals_and_calls_change_nothing():
    moved = run("\n\n# A comment\n" + CELL.replace('"spare"', '"other"'))
    moved(None, "red and blue")
    assert function_digest(moved) == function_digest(run(CELL))


@pytest.mark.slow
def test_the_digest_is_the_same_in_another_process():
    script = f"{CELL}\nfrom etude.envs.function_digest import function_digest\nprint(function_digest(reward))"
    script = f"exec({script!r}, {{}})"
    said = subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": "7"}, text=True)
    assert said.strip() == function_digest(run(CELL))


@pytest.mark.parametrize(
    "cell",
    [
        "import functools; reward = functools.partial(lambda task, reply, n: n, n=VALUE)",
        "class Own:\n def __init__(self): self.n = VALUE\n def __call__(self, task, reply): ...\nreward = Own()",
        "class Own:\n N = VALUE\n @staticmethod\n def f(task, reply): return Own.N\nreward = Own.f",
        "class Own:\n @classmethod\n def f(cls, task, reply): return VALUE\nreward = lambda task, reply: Own.f(1, 2)",
        "has = {VALUE}.__contains__; reward = lambda task, reply: has(reply)",
        "async def reward(task, reply): return VALUE",
        "import pandas; table = pandas.DataFrame({'a': [VALUE]}); reward = lambda task, reply: table",
    ],
)
def test_any_callable_has_one(cell):
    first, again, other = (function_digest(run(cell.replace("VALUE", value))) for value in "112")
    assert first == again != other


@pytest.mark.parametrize(
    "cell", ["import own\nreward = lambda: own.f()", "def reward():\n import own\n return own.f()"]
)
def test_the_users_own_modules_count(tmp_path, monkeypatch, cell):
    monkeypatch.syspath_prepend(tmp_path)
    digests = []
    for value in ("1", "1", "22"):
        (tmp_path / "own.py").write_text(f"def f(): return {value}")
        digests.append(function_digest(run(cell)))
        sys.modules.pop("own", None)
    assert digests[0] == digests[1] != digests[2]
