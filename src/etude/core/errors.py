"""Etude's errors. Each message says what is wrong, where, and what to do next."""


class EtudeError(Exception):
    """The work failed, and the command stops. Exit status 1."""


class InputError(EtudeError):
    """A setting, file or argument is wrong. Exit status 2."""


class AttemptError(EtudeError):
    """The machinery failed for one attempt. It is stored as an `error`, and the run goes on."""


class CrashError(AttemptError):
    """The policy or the machinery failed, and nothing tells which. If it happens again, the attempt is a `crash`."""


class OutOfTime(EtudeError):
    """The work would run past its deadline."""


def gist(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0].rstrip(" .:") or type(error).__name__
