"""The CPUs and the memory that this process really has: within a container's limits, and beside other processes."""

import ctypes
import math
import os
import platform
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self

import psutil
import torch

_CGROUPS = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")
_THREAD_SETTINGS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS")
_BFLOAT16_FROM_WIDTH = 256
_OMP_PAUSE_SOFT = 1
_WINDOW_SECONDS = 0.25  # the system counts CPU time in hundredths of a second
_RETRY_SECONDS = 10
_ENOUGH_OF_A_CPU = 0.7


def has_bfloat16() -> bool:
    """Whether the CPU multiplies it in hardware. Emulated, it is several times slower than float32."""
    native = torch.cpu.get_capabilities().get("avx512_bf16") and torch.backends.mkldnn.is_available()
    return bool(native and torch.ops.mkldnn._is_mkldnn_bf16_supported())


def gains_from_bfloat16(width: int) -> bool:
    """Whether a model of this hidden size does, on this CPU."""
    return width >= _BFLOAT16_FROM_WIDTH and has_bfloat16()


def memory() -> tuple[int, int]:
    """Free and total bytes. Cached files count as free."""
    machine = psutil.virtual_memory()
    free, total = machine.available, machine.total
    for group in _cgroups("memory"):
        if limit := _numbers(group, "memory.max", "memory.limit_in_bytes"):
            used = sum(_numbers(group, "memory.current", "memory.usage_in_bytes")) - _cached(group)
            free, total = min(free, max(0, limit[0] - used)), min(total, limit[0])
    return free, total


def release_memory() -> None:
    """Hand what has been freed back to the system. glibc would keep it, and for the thread that freed it alone."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def release_threads() -> None:
    """End the OpenMP threads that work for the calling thread, before another thread computes. They return on demand.

    While GNU's OpenMP has more threads than the machine has CPUs, idle ones included, all of them sleep between
    operations instead of spinning, and two are then no faster than one.
    """
    if platform.system() == "Linux" and (pause := getattr(ctypes.CDLL(None), "omp_pause_resource_all", None)):
        pause(_OMP_PAUSE_SOFT)


@cache
def most_threads() -> int:
    """PyTorch's number of threads when first asked, within a container's CPU quota, of which PyTorch knows nothing."""
    quotas = (_numbers(group, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us") for group in _cgroups("cpu"))
    cpus = [math.ceil(quota[0] / quota[1]) for quota in quotas if len(quota) == 2]
    return min([torch.get_num_threads(), *cpus])


def adapt_threads() -> None:
    """Keep PyTorch to as many threads as there are CPUs that other processes leave, unless the user set a number.

    Threads wait for each other after every operation, so one that shares its CPU holds up all the rest, and the work
    takes many times longer than on fewer. Waiting by sleep instead of spinning does not cure that.

    Call it often, in the thread that computes. Most calls only read the clock.
    """
    if not any(map(os.environ.get, _THREAD_SETTINGS)) and (count := _threads.count()) != torch.get_num_threads():
        torch.set_num_threads(count)


@contextmanager
def adapting_threads(model: torch.nn.Module) -> Iterator[None]:
    """Within the block, threads adapt at each of the model's layers, in the forward and in the backward pass."""
    usual = torch.get_num_threads()

    def adapt(_layer: object, _inputs: object, output: object) -> None:
        adapt_threads()
        if isinstance(output, torch.Tensor) and output.requires_grad:
            output.register_hook(lambda _gradient: adapt_threads())

    stacks = (module for module in model.modules() if isinstance(module, torch.nn.ModuleList))
    hooks = [layer.register_forward_hook(adapt) for stack in stacks for layer in stack]
    try:
        yield
    finally:
        for hook in hooks:
            hook.remove()
        torch.set_num_threads(usual)


@dataclass(frozen=True, slots=True)
class _Load:
    """The CPUs that this process may run on, and the seconds that others have used them so far."""

    time: float
    cpus: int
    others: float

    @classmethod
    def now(cls) -> Self:
        every = psutil.cpu_times(percpu=True)
        allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(len(every))
        ours = [cpu for number, cpu in enumerate(every) if number in allowed]
        rivals = os.nice(0) > 0  # otherwise, processes of low priority give way
        used = sum(cpu.user + cpu.system + rivals * cpu.nice for cpu in ours)
        return cls(time.monotonic(), len(allowed), used - time.process_time())

    def cpus_left(self, earlier: Self) -> float:
        return self.cpus - (self.others - earlier.others) / (self.time - earlier.time)


class _Threads:
    def __init__(self) -> None:
        self._load = _Load.now()
        self._count, self._retried = self._load.cpus, self._load.time

    def count(self) -> int:
        if time.monotonic() - self._load.time >= _WINDOW_SECONDS:
            earlier, self._load = self._load, _Load.now()
            count = max(1, math.floor(self._load.cpus_left(earlier) + 1 - _ENOUGH_OF_A_CPU))
            if count == self._count and self._load.time - self._retried >= _RETRY_SECONDS:
                # Where no CPU is idle, only asking for more shows whether the scheduler would grant it.
                count, self._retried = 2 * count, self._load.time
            self._count = count
        return min(self._count, most_threads())


_threads = _Threads()


def _cgroups(controller: str) -> Iterator[Path]:
    """The folders of this process's control group and those above it, in version 1 or 2.

    A container may see its own group as the root, and then the folders below that do not exist.
    """
    for line in _text(_OWN_CGROUPS).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            root, own = _CGROUPS / controller if controllers else _CGROUPS, Path(path.lstrip("/"))
            yield from (root / folder for folder in (own, *own.parents))


def _numbers(group: Path, *names: str) -> list[int]:
    """Those in the files that exist. No limit is written as `max` or -1, which give none."""
    return [int(word) for name in names for word in _text(group / name).split() if word.isdecimal()]


def _cached(group: Path) -> int:
    counts = dict(line.split() for line in _text(group / "memory.stat").splitlines())
    return sum(int(counts.get(f"total_{name}", counts.get(name, 0))) for name in ("active_file", "inactive_file"))


def _text(file: Path) -> str:
    with suppress(OSError):
        return file.read_text()
    return ""
