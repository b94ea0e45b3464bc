import os
import platform
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import psutil
import pytest
import torch

from etude.models import machine
from tests.chatting import until
from tests.tiny import tiny_model

GB = 10**9


@pytest.fixture
def cgroups(tmp_path, monkeypatch):
    """Lays out the control groups of a machine with 64 GB, of which 50 are free, and 16 threads."""
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=50 * GB, total=64 * GB))
    monkeypatch.setattr(torch, "get_num_threads", lambda: 16)

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return write


VERSION_2 = {
    "own": "0::/pod/job",
    "pod/cpu.max": "250000 100000",
    "pod/memory.max": 8 * GB,
    "pod/memory.current": 6 * GB,
    "pod/memory.stat": f"anon {3 * GB}\nactive_file {GB}\ninactive_file {2 * GB}",
    "pod/job/cpu.max": "max 100000",
    "pod/job/memory.max": "max",
}
VERSION_1 = {
    "own": "4:memory:/docker/abc\n2:cpu,cpuacct:/docker/abc\n1:name=systemd:/docker/abc",
    "cpu/cpu.cfs_quota_us": 250_000,
    "cpu/cpu.cfs_period_us": 100_000,
    "memory/memory.limit_in_bytes": 8 * GB,
    "memory/memory.usage_in_bytes": 6 * GB,
    "memory/memory.stat": f"inactive_file 0\ntotal_active_file {GB}\ntotal_inactive_file {2 * GB}",
}
UNLIMITED = VERSION_1 | {"cpu/cpu.cfs_quota_us": -1, "memory/memory.limit_in_bytes": 2**63 - 4096}


@pytest.mark.parametrize(
    ("files", "threads", "free", "total"),
    [(VERSION_2, 3, 5, 8), (VERSION_1, 3, 5, 8), (UNLIMITED, 16, 50, 64), ({}, 16, 50, 64)],
)
def test_a_containers_limits_count(cgroups, files, threads, free, total):
    cgroups(files)
    assert machine.most_threads.__wrapped__() == threads
    assert machine.memory() == (free * GB, total * GB)


class Host:
    """Eight CPUs, a clock, and PyTorch's number of threads."""

    def __init__(self, monkeypatch):
        self.now, self.own, self.others, self.niced, self.threads = 0, 0, 0, 0, 8
        monkeypatch.delenv("OMP_NUM_THREADS")
        monkeypatch.delenv("MKL_NUM_THREADS", raising=False)
        clock = SimpleNamespace(monotonic=lambda: self.now, process_time=lambda: self.own)
        monkeypatch.setattr(machine, "time", clock)
        monkeypatch.setattr(psutil, "cpu_times", lambda percpu: [self._cpu()] * 8)
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
        monkeypatch.setattr(os, "nice", lambda _: 0)
        monkeypatch.setattr(torch, "get_num_threads", lambda: self.threads)
        monkeypatch.setattr(torch, "set_num_threads", lambda count: setattr(self, "threads", count))
        monkeypatch.setattr(machine, "most_threads", lambda: 8)
        monkeypatch.setattr(machine, "_threads", machine._Threads())

    def _cpu(self):
        return SimpleNamespace(user=(self.own + self.others) / 8, system=0, nice=self.niced / 8)

    def second(self, others=0, niced=0):
        """The threads after a second in which other processes used so many CPUs."""
        self.now += 1
        self.own += min(self.threads, 8 - others)
        self.others += others
        self.niced += niced
        machine.adapt_threads()
        return self.threads


@pytest.fixture
def host(monkeypatch):
    return Host(monkeypatch)


def test_threads_follow_the_cpus_that_others_leave(host):
    assert [host.second(others) for others in (0, 0.2, 3, 3, 7.5, 0)] == [8, 8, 5, 5, 1, 8]


def test_processes_of_low_priority_cost_no_thread(host):
    assert [host.second(others=7), host.second(niced=7)] == [1, 8]


def test_on_a_full_machine_more_threads_are_tried_now_and_then(host):
    counts = [host.second(others=7) for _ in range(25)]
    assert (counts.count(1), counts.count(2)) == (23, 2)


def test_a_number_that_the_user_set_stays(host, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "8")
    assert host.second(others=7) == 8


def test_training_adapts_in_both_passes_and_leaves_the_threads_as_they_were(host):
    model = tiny_model()
    with machine.adapting_threads(model):
        host.now, host.others = 1, 6
        output = model(torch.tensor([[1, 2]])).logits.sum()
        assert host.threads == 2
        host.now, host.others = 2, 10
        output.backward()
        assert host.threads == 4
    host.now, host.others = 3, 17
    model(torch.tensor([[1, 2]]))
    assert host.threads == 8


def test_this_machine_is_read():
    free, total = machine.memory()
    assert 0 < free <= total <= psutil.virtual_memory().total
    assert 1 <= machine._Threads().count() <= os.cpu_count()


@pytest.mark.skipif(platform.system() != "Linux", reason="only GNU's OpenMP needs it")
def test_a_threads_idle_workers_end_and_come_back_on_demand():
    def compute():
        torch.set_num_threads(2)
        assert torch.ones(1_000_000).add(1).sum() == 2_000_000
        return psutil.Process().num_threads()

    def work():
        busy = compute()
        machine.release_threads()
        until(lambda: psutil.Process().num_threads() < busy)
        compute()

    usual = torch.get_num_threads()
    with ThreadPoolExecutor(1) as thread:
        thread.submit(work).result()
    torch.set_num_threads(usual)
