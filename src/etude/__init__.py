"""Make a language model better at your tasks from its own attempts, and prove the gain."""

import pkgutil
from typing import TYPE_CHECKING

from etude.core.attempts import Transcript, Verdict
from etude.core.environment import Environment, McpServer, Opening
from etude.core.errors import EtudeError, InputError
from etude.core.messages import Message
from etude.core.tasks import Task

if TYPE_CHECKING:
    from etude.api import Project
    from etude.corpus.client import AsyncCorpusClient, CorpusClient
    from etude.decide.decider import Decider

__all__ = [
    "AsyncCorpusClient",
    "CorpusClient",
    "Decider",
    "Environment",
    "EtudeError",
    "InputError",
    "McpServer",
    "Message",
    "Opening",
    "Project",
    "Task",
    "Transcript",
    "Verdict",
]

_LATER = {
    "AsyncCorpusClient": "etude.corpus.client",
    "CorpusClient": "etude.corpus.client",
    "Decider": "etude.decide.decider",
    "Project": "etude.api",
}
"""These pull in whole packages, which `etude --help` and a user's environment have no need of."""


def __getattr__(name: str) -> object:
    if name not in _LATER:
        raise AttributeError(f"module 'etude' has no attribute {name!r}")
    return pkgutil.resolve_name(f"{_LATER[name]}:{name}")
