"""The seccomp filter: the system calls that a program may make. libseccomp knows their numbers on each processor.

It closes what Landlock leaves open: UDP and Unix sockets, a file's mode, owner and times, and other processes.
So a server on loopback, `shutil.copy`, `git init` and `start_new_session=True` fail under it.
"""

import errno
import fcntl
import os
import socket
import tempfile
import termios
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

_ALWAYS = """
    read readv pread64 preadv preadv2 write writev pwrite64 pwritev pwritev2 lseek sendfile copy_file_range
    close close_range dup dup2 dup3 pipe pipe2 creat ftruncate fsync fdatasync flock fadvise64 umask
    stat lstat fstat newfstatat statx statfs fstatfs access faccessat faccessat2 readlink readlinkat
    getdents getdents64 getcwd chdir fchdir mkdir mkdirat rmdir unlink unlinkat mknod mknodat
    rename renameat renameat2 link linkat symlink symlinkat
    brk mmap munmap mremap mprotect madvise msync membarrier
    poll ppoll select pselect6 epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait eventfd2
    futex set_tid_address set_robust_list rseq arch_prctl sched_yield sched_getaffinity getcpu
    rt_sigaction rt_sigprocmask rt_sigreturn rt_sigsuspend rt_sigtimedwait rt_sigpending sigaltstack restart_syscall
    alarm pause setitimer getitimer nanosleep clock_nanosleep clock_gettime clock_getres gettimeofday time times
    getpid getppid gettid getpgrp getuid geteuid getgid getegid getresuid getresgid getgroups
    getrlimit setrlimit getrusage getrandom uname sysinfo execve wait4 waitid exit exit_group
    sendto recvfrom sendmsg recvmsg shutdown getsockname getpeername getsockopt
"""
_SIGNALS = "kill tkill tgkill"
_REFUSED = "chmod fchmod fchmodat chown fchown lchown fchownat utimensat setsid setpgid socket"
"""These fail as not permitted. Any other call fails as unknown, which makes libraries try an older one."""

_FCNTL = (fcntl.F_DUPFD, fcntl.F_DUPFD_CLOEXEC, fcntl.F_GETFD, fcntl.F_SETFD, fcntl.F_GETFL, fcntl.F_SETFL)
_FCNTL_LOCKS = (fcntl.F_GETLK, fcntl.F_SETLK, fcntl.F_SETLKW)
_IOCTL = (termios.FIOCLEX, termios.FIONCLEX, termios.FIONBIO, termios.FIONREAD, termios.TIOCGWINSZ)
_CLONE_THREAD = 0x10000
_CLONE_AWAY = 0x7E028000  # every CLONE_NEW flag, and CLONE_PARENT
_WHOLE = (1 << 64) - 1

Rule = tuple[str, tuple[tuple[int, int, int], ...]]
"""A call, and for each argument that matters its position, a mask, and the value that the masked bits must have."""


@cache
def compile_filter(*, forks: bool, signals: bool) -> bytes:
    """A BPF program. Allow `signals` only where Landlock keeps them inside the sandbox."""
    import pyseccomp as seccomp

    rules = seccomp.SyscallFilter(seccomp.ERRNO(errno.ENOSYS))
    with suppress(OSError):  # before libseccomp 2.5
        rules.set_attr(seccomp.Attr.CTL_OPTIMIZE, 2)  # a search tree, which the kernel loads several times as fast
    for name, conditions in _allowed(forks, signals):
        if (number := seccomp.resolve_syscall(seccomp.Arch.NATIVE, name)) >= 0:  # Arm lacks the older calls
            arguments = (seccomp.Arg(place, seccomp.MASKED_EQ, mask, value) for place, mask, value in conditions)
            rules.add_rule(seccomp.ALLOW, number, *arguments)
    for name in _REFUSED.split():
        if (number := seccomp.resolve_syscall(seccomp.Arch.NATIVE, name)) >= 0:
            rules.add_rule(seccomp.ERRNO(errno.EPERM), number)
    with tempfile.TemporaryFile() as file:
        rules.export_bpf(file)
        file.seek(0)
        return file.read()


def _allowed(forks: bool, signals: bool) -> Iterator[Rule]:
    optional = {"fork vfork": forks, _SIGNALS: signals}
    plain = " ".join([_ALWAYS, *(names for names, wanted in optional.items() if wanted)])
    yield from ((name, ()) for name in plain.split())
    yield from (("fcntl", ((1, _WHOLE, command),)) for command in _FCNTL + _FCNTL_LOCKS)
    yield from (("ioctl", ((1, _WHOLE, request),)) for request in _IOCTL)
    yield "prlimit64", ((0, _WHOLE, 0),)
    yield "clone", ((0, _CLONE_AWAY, 0) if forks else (0, _CLONE_AWAY | _CLONE_THREAD, _CLONE_THREAD),)
    # asyncio needs a pair. One of datagram sockets could send to any address.
    yield "socketpair", ((0, _WHOLE, socket.AF_UNIX), (1, 0xF, socket.SOCK_STREAM))
    # Before Linux 6.2, Landlock lets a file that is opened for reading be truncated.
    for name, flags in (("open", 1), ("openat", 2)):
        yield name, ((flags, os.O_TRUNC, 0),)
        yield from ((name, ((flags, os.O_ACCMODE, mode),)) for mode in (os.O_WRONLY, os.O_RDWR))
