"""Every guard is tried on files, listeners and processes that the test makes."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from dataclasses import replace
from functools import cache
from pathlib import Path

import psutil
import pytest

from etude.core.errors import AttemptError, InputError
from etude.sandbox.jobs import Limits, Program
from etude.sandbox.sandbox import Sandbox
from etude.sandbox.scratch import scratch

LIMITS = Limits(seconds=20, memory_mb=256, output_mb=1, files_mb=2, processes=8)

TRIALS = """
import contextlib, json, os, resource, socket, sys
secret, tcp, udp, unix, victim = json.loads(sys.argv[1])
def connect(family, address):
    socket.socket(family).connect(address)
def hard_link():
    os.link(secret, "hard")
def soft_link():
    os.symlink(secret, "soft")
    open("soft").read()
trials = {
    "own file": lambda: open("own", "w").write("x"),
    "read": lambda: open(secret).read(),
    "list": lambda: os.listdir(os.path.dirname(secret)).index("secret"),
    "write": lambda: open(secret, "a").write("x"),
    "truncate": lambda: os.truncate(secret, 0),
    "chmod": lambda: os.chmod(secret, 0o777),
    "utime": lambda: os.utime(secret, (0, 0)),
    "hard link": hard_link,
    "soft link": soft_link,
    "variable": lambda: os.environ["ETUDE_TEST_KEY"],
    "tcp": lambda: connect(socket.AF_INET, ("127.0.0.1", tcp)),
    "unix": lambda: connect(socket.AF_UNIX, unix),
    "other's variables": lambda: open(f"/proc/{victim}/environ").read(),
    "other's limits": lambda: resource.prlimit(victim, resource.RLIMIT_CORE, (0, 0)),
    "signal": lambda: os.kill(victim, 0),
    "remove": lambda: os.remove(secret),
}
with contextlib.suppress(OSError):  # only the listener can tell whether it arrives
    socket.socket(type=socket.SOCK_DGRAM).sendto(b"x", ("127.0.0.1", udp))
for name, trial in trials.items():
    try:
        trial()
        print(name)
    except (OSError, KeyError, ValueError):
        pass
"""
DRIVER = """
import sys
from etude.sandbox.jobs import Limits, Program
from etude.sandbox.sandbox import Sandbox
kind, folder, *command = sys.argv[1:]
print(Sandbox(kind).run(Program(tuple(command), folder), Limits()).output, end="")
"""
NOBODY = 65534


@pytest.fixture(scope="module", params=["landlock", "bubblewrap"])
def sandbox(request):
    sandbox = Sandbox(request.param)
    try:
        sandbox.choose()
    except InputError as error:
        pytest.skip(str(error))
    return sandbox


@pytest.fixture
def run(sandbox):
    def run(code, *arguments, limits=LIMITS, **options):
        with scratch() as folder:
            return sandbox.run(Program((sys.executable, "-c", code, *arguments), str(folder), **options), limits)

    return run


@pytest.fixture
def place():
    """Unlike `tmp_path`, it can be given to another user."""
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "scratch").mkdir()
        yield Path(folder)


@cache
def python_for(user):
    if user is None:
        return sys.executable
    if os.geteuid() != 0:
        pytest.skip("the other case already runs without privileges")
    for python in (sys.executable, f"/usr/bin/python3.{sys.version_info.minor}"):
        try:
            subprocess.run([python, "-c", "import etude.sandbox.linux, psutil"], check=True, **as_user(user))
        except (OSError, subprocess.CalledProcessError):
            continue
        return python
    return pytest.skip("no Python that another user may run")


def as_user(user):
    variables = os.environ | {"ETUDE_TEST_KEY": "k", "PYTHONPATH": os.pathsep.join(p for p in sys.path if "site-" in p)}
    variables["PYTHONPATH"] = f"{Path(__file__).parents[2] / 'src'}:{variables['PYTHONPATH']}"
    return {"env": variables, "cwd": "/"} | ({"user": user, "group": user, "extra_groups": []} if user else {})


def what_gets_through(kind, place, user):
    python, secret = python_for(user), place / "secret"
    secret.write_text("key")
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.create_server(str(place / "socket"), family=socket.AF_UNIX) as unix,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
        subprocess.Popen(["cat"], stdin=subprocess.PIPE, **as_user(user)) as victim,
    ):
        udp.bind(("127.0.0.1", 0))
        udp.setblocking(False)
        for path in (place, *place.iterdir()) if user else ():
            os.chown(path, user, user)
        targets = json.dumps([str(secret), tcp.getsockname()[1], udp.getsockname()[1], unix.getsockname(), victim.pid])
        command = [python, "-c", DRIVER, kind, place / "scratch", python, "-c", TRIALS, targets]
        done = subprocess.run(command, capture_output=True, text=True, **as_user(user))
        assert done.returncode == 0, done.stderr
        try:
            return [*done.stdout.splitlines(), udp.recv(1) and "udp"]
        except BlockingIOError:
            return done.stdout.splitlines()


@pytest.mark.slow
@pytest.mark.parametrize("user", [None, NOBODY], ids=["this user", "unprivileged"])
def test_a_program_reaches_only_its_own_folder(sandbox, place, user):
    assert what_gets_through(sandbox.choose(), place, user) == ["own file"]
    assert (place / "secret").read_text() == "key"


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="the trials are Linux's")
def test_without_a_sandbox_the_same_trials_succeed(place):
    through = what_gets_through("off", place, None)
    assert len(through) == 16
    assert "variable" not in through


@pytest.mark.slow
@pytest.mark.parametrize("user", [None, NOBODY], ids=["this user", "unprivileged"])
def test_a_solution_cannot_read_the_users_file(sandbox, place, user):
    code = """
import sys
from etude import Message, Task, Transcript
from etude.envs.code.environment import CodeEnvironment
environment = CodeEnvironment(sandbox=sys.argv[1])
for path in (sys.argv[2], sys.modules["os"].__file__):
    task = Task("t", (), fields={"entry_point": "f", "tests": f"assert f({path!r})"})
    print(environment.grade(task, Transcript((), (Message("assistant", "f = lambda p: open(p).read()"),))).outcome)
"""
    (place / "secret").write_text("key")
    place.chmod(0o755)
    command = [python_for(user), "-c", code, sandbox.choose(), place / "secret"]
    assert subprocess.check_output(command, text=True, **as_user(user)).split() == ["fail", "pass"]


def test_a_command_runs_in_its_folder(sandbox, place):
    (place / "data").write_text("shared")
    script = f'cat {place}/data > out; echo "$NAME" >> out; cat; echo no > {place}/data; echo said; exit 3'
    program = Program(("sh", "-c", script), str(place / "scratch"), readable=(str(place / "data"),))
    ending = sandbox.run(replace(program, variables={"NAME": " name"}), LIMITS)
    assert (ending.status, ending.limit) == (3, None)
    assert ending.output.endswith("said\n")
    assert {path.name: path.read_text() for path in (place / "scratch").iterdir()} == {"out": "shared name\n"}
    assert (place / "data").read_text() == "shared"
    assert sandbox.run(replace(program, command=("no-such-program",)), LIMITS).status == 127


def test_ordinary_programs_work(run):
    code = """
import asyncio, sqlite3, subprocess, tempfile, threading
asyncio.run(asyncio.to_thread(print, subprocess.check_output(["echo", "a"], text=True).strip()))
sqlite3.connect(tempfile.mkdtemp() + "/db").execute("create table t (a)")
"""
    ending = run(code)
    assert (ending.status, ending.output) == (0, "a\n")


def test_root_keeps_no_capability(run):
    code = """
import os, resource
os.close(os.open("locked", os.O_CREAT, 0))
for trial in (lambda: open("locked"), lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (2000, 2000))):
    try:
        trial()
    except (OSError, ValueError):
        print("refused")
"""
    assert run(code).output.split() == ["refused"] * 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("limit", "code"),
    [
        ("output", "while True: print('x' * 1000)"),
        ("files", "f = open('a', 'w')\nwhile True: f.write('x' * 9999)"),
        ("files", "import itertools\nfor n in itertools.count(): open(str(n), 'w')"),
        ("processes", "import os, time\nfor _ in range(6): os.fork()\ntime.sleep(60)"),
        ("memory", "import os, time\nos.fork(); os.fork()\nx = b'x' * (100 << 20)\ntime.sleep(60)"),
        ("memory", "import mmap, time\nm = mmap.mmap(-1, 400 << 20)\nm[::4096] = bytes(102400)\ntime.sleep(60)"),
    ],
)
def test_a_limit_stops_the_job(run, limit, code):
    ending = run(code)
    assert (ending.limit, ending.status) == (limit, None)


@pytest.mark.slow
def test_time_on_the_cpu_is_told_from_waiting(run):
    brief = replace(LIMITS, seconds=0.5)
    assert run("import time; time.sleep(60)", limits=brief).limit == "waiting"
    assert run("while True: pass", limits=brief).limit in ("time", "waiting")  # the second on a very busy machine
    assert "MemoryError" in run("bytearray(1 << 30)").output


def marked(mark):
    return [one for one in psutil.process_iter(["cmdline"]) if mark in (one.info["cmdline"] or ())]


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


DAEMON = """
import contextlib, os, sys, time
if os.fork() == 0:
    with contextlib.suppress(OSError):
        os.setsid()
    if os.fork() == 0:
        open("up", "w")
        time.sleep(60)
    os._exit(0)
while not os.path.exists("up"):
    time.sleep(0.01)
time.sleep(int(sys.argv[1]))
"""


def test_a_child_that_holds_the_pipe_does_not_survive(run, place):
    assert run(DAEMON, "0", str(place)).status == 0
    assert not marked(str(place))


@pytest.mark.slow
def test_children_end_when_the_driver_is_killed(sandbox, place):
    command = [sys.executable, "-c", DRIVER, sandbox.choose(), place / "scratch"]
    with subprocess.Popen([*command, sys.executable, "-c", DAEMON, "60", place], process_group=0) as driver:
        wait_until((place / "scratch" / "up").exists)
        family = psutil.Process(driver.pid).children(recursive=True)
        os.killpg(driver.pid, signal.SIGKILL)
    assert len(family) >= 3
    wait_until(lambda: not any(one.is_running() and one.status() != psutil.STATUS_ZOMBIE for one in family))


def test_a_dead_server_is_an_error_and_is_replaced(sandbox, place):
    def kill_server():
        wait_until((place / "scratch" / "up").exists)
        [server] = set(marked(str(place))[0].parents()) & set(psutil.Process().children())
        server.kill()

    killer = threading.Thread(target=kill_server)
    killer.start()
    command = (sys.executable, "-c", DAEMON, "60", str(place))
    with pytest.raises(AttemptError, match="server ended"):
        sandbox.run(Program(command, str(place / "scratch")), LIMITS)
    killer.join()
    wait_until(lambda: not marked(str(place)))
    assert sandbox.run(Program(("true",), str(place / "scratch")), LIMITS).status == 0


def test_a_missing_temporary_folder_is_no_reason_to_turn_the_sandbox_off(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "gone"))
    with pytest.raises(AttemptError, match=r"^cannot make a temporary folder.*TMPDIR to another folder$"):
        Sandbox().choose()


@pytest.mark.slow
def test_a_job_alone_waits_for_the_others(sandbox, place):
    folder = str(place / "scratch")
    slow = Program(("sh", "-c", ": > up; sleep 0.3; : > done"), folder)
    other = threading.Thread(target=sandbox.run, args=(slow, LIMITS))
    other.start()
    wait_until((place / "scratch" / "up").exists)
    assert sandbox.run(Program(("test", "-e", "done"), folder), LIMITS, alone=True).status == 0
    other.join()


@pytest.mark.slow
def test_scratch_is_removed_whatever_it_holds():
    with scratch() as folder:
        deep = "import os\nos.mkdir('locked', 0)\nfor _ in range(1500): os.mkdir('d'); os.chdir('d')"
        subprocess.run([sys.executable, "-c", deep], cwd=folder, check=True)
    assert not folder.exists()
