"""The tables of models, `[model]`, `[teacher]` and `[user]`, and that of the agent which talks to the first."""

import json
import re
import shlex
from collections.abc import Mapping
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import BeforeValidator, Field, field_validator, model_validator

from etude.core.settings import Settings

_PROMPT = re.compile(r"(--[\w-]+=)?\{prompt\}")
_KWARGS = "chat_template_kwargs"
_CONVERSATION = ("messages", "tools", "add_generation_prompt")
_Words = Annotated[
    tuple[str, ...],
    Field(min_length=1),
    BeforeValidator(lambda command: shlex.split(command) if isinstance(command, str) else command),
]


class ModelSettings(Settings):
    name: str = Field(min_length=1)
    """A Hugging Face Hub id, a folder, or the model's name on the server."""
    skill: str | None = Field(default=None, min_length=1)
    """A folder with a SKILL.md for the model to follow."""
    chat_template_kwargs: dict[str, Any] = Field(default_factory=dict)
    """Arguments for the chat template, such as `enable_thinking`."""
    tool_calls: Literal["native", "tags"] = "native"
    """`"tags"` offers tools as plain text, for a server without tool calls."""

    # On a server
    base_url: str | None = None
    """A server's address, up to `/chat/completions`. Without it, Etude loads the model itself."""
    api_key_env: str | None = None
    """The environment variable with the server's key."""
    weights: str | None = None
    """The Hub id or folder to train, when a server does the sampling."""
    load_adapters: bool = False
    """Have a vLLM server run the trained adapters too."""
    adapters_path: str | None = None
    """Where that server sees `.etude/adapters`, if under another path."""
    extra_body: dict[str, Any] = Field(default_factory=dict)
    """Keys to add to every request, or to leave out of it."""
    job_body: dict[str, Any] = Field(default_factory=dict)
    """Keys to add only to Etude's own requests, and not to a client's that `serve` passes on."""
    concurrency: int = Field(default=16, ge=1, le=4096)
    """The most requests, or runs of `command`, at once."""
    timeout: float = Field(default=600, gt=0)
    """Seconds for one request, or one run of `command`."""
    max_retries: int = Field(default=4, ge=0)
    """How often a failed request is sent again."""

    # In process
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    """`"cpu"`, `"cuda"` or `"mps"`. The last two are untested."""
    memory_gb: float | None = Field(default=None, gt=0)
    """Working memory for sampling. By default half of what is free, and on a CPU at most 2."""
    four_bit: bool = False
    """Hold the weights in 4 bits."""
    trust_remote_code: bool = False
    """Let a checkpoint's own code run."""

    # As a command, which takes concurrency and timeout too
    command: _Words | None = None
    """An agent program to run in place of a model, as a list of words or one line."""
    sandbox: Literal["off"] | tuple[str, ...] | None = None
    """Required with `command`: a wrapper's words to put before it, or `"off"`."""
    skills_folder: str = ".agents/skills"
    """Where that agent looks for skills. Claude Code needs `".claude/skills"`."""

    @property
    def chat_identity(self) -> dict[str, object]:
        """For an id: what is set of how messages become tokens in this process."""
        return self.model_dump(include={_KWARGS, "tool_calls"}, exclude_defaults=True)

    def with_chat(self, identity: Mapping[str, Any]) -> Self:
        """With another's `chat_identity`."""
        arguments, body = identity.get(_KWARGS, {}), dict(self.extra_body)
        if self.base_url and arguments != self.chat_template_kwargs:
            body = {key: one for key, one in (body | {_KWARGS: arguments}).items() if one or key != _KWARGS}
        own = {_KWARGS: arguments, "tool_calls": identity.get("tool_calls", "native"), "extra_body": body}
        return self.model_copy(update=own)

    @model_validator(mode="before")
    @classmethod
    def _share_template_arguments(cls, table: Any) -> Any:
        """A server gets them in `extra_body`. Written in either place, they hold there and in this process alike."""
        if not isinstance(table, dict) or not table.get("base_url"):
            return table
        own, body = table.get(_KWARGS, {}), table.get("extra_body", {})
        if not (isinstance(own, dict) and isinstance(body, dict) and isinstance(sent := body.get(_KWARGS, {}), dict)):
            return table
        if clash := [name for name in own if sent.get(name, own[name]) != own[name]]:
            raise ValueError(f"{_KWARGS} and extra_body give {clash[0]} different values; keep one")
        return table | {_KWARGS: both, "extra_body": body | {_KWARGS: both}} if (both := sent | own) else table

    @field_validator(_KWARGS)
    @classmethod
    def _check_template_arguments(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        if bad := [name for name in arguments if not name.isidentifier() or name in _CONVERSATION]:
            raise ValueError(f"{bad[0]!r} cannot be an argument of a chat template")
        try:
            json.dumps(arguments, allow_nan=False)
        except (TypeError, ValueError):
            raise ValueError("the arguments must be JSON values; put a date in quotes") from None
        return arguments

    @model_validator(mode="after")
    def _check_command(self) -> Self:
        if self.command is None:
            if self.sandbox:
                raise ValueError("sandbox applies to a command; set command too, or remove it")
            return self
        if self.base_url:
            raise ValueError("set command or base_url, not both: a command calls its own model")
        if self.chat_template_kwargs:
            raise ValueError(f"{_KWARGS} does not apply to a command, which calls its own model; remove it")
        _check_launch(self.command, self.sandbox)
        if (folder := PurePosixPath(self.skills_folder)).is_absolute() or {"..", "~"} & {*folder.parts}:
            raise ValueError("skills_folder is a path inside the attempt's folder, such as .claude/skills")
        return self

    @model_validator(mode="after")
    def _check_server(self) -> Self:
        if (self.load_adapters and not self.weights) or (self.adapters_path and not self.load_adapters):
            raise ValueError("load_adapters needs base_url and weights, and adapters_path needs load_adapters = true")
        if self.base_url is None:
            if stray := [name for name in ("api_key_env", "weights", "extra_body", "job_body") if getattr(self, name)]:
                raise ValueError(f"{stray[0]} applies to a server; set base_url too, or remove it")
            return self
        url = urlsplit(self.base_url)
        if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
            raise ValueError("base_url must look like http://127.0.0.1:8000/v1")
        if url.password:
            raise ValueError("base_url must not hold a password; name a variable with the key in api_key_env")
        return self


class AgentSettings(Settings):
    command: _Words | None = None
    """The program, as a list of words. A word that names a file of the project stands for that file."""
    function: str | None = Field(default=None, pattern=r"^.+\.py:\w+$")
    """In its place, `file.py:name`: a function that takes the prompt, and returns the reply."""
    sandbox: Literal["off"] | tuple[str, ...] | None = None
    """A wrapper as a list of words, or "off" to run the agent with all your rights. It must be set."""
    files: tuple[str, ...] = ()
    """Further files and folders of the project that the agent reads."""
    concurrency: int = Field(default=16, ge=1, le=4096)
    """How many attempts run at once."""
    timeout: float = Field(default=600, gt=0)
    """Seconds for an attempt, without the time in which it waits for the model."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.command) == bool(self.function):
            raise ValueError('set either command = ["python", "agent.py", "{prompt}"] or function = "agent.py:run"')
        _check_launch(self.command or (), self.sandbox)
        return self


def _check_launch(command: tuple[str, ...], sandbox: str | tuple[str, ...] | None) -> None:
    if not sandbox:
        raise ValueError(
            'a command needs sandbox: a wrapper as a list of words, or "off" to run it with all your rights'
        )
    wrapper = sandbox if isinstance(sandbox, tuple) else ()
    asking = (word for word in (*command[1:], *wrapper[1:]) if "{prompt}" in word)
    if "{prompt}" in "".join(command[:1] + wrapper[:1]) or not all(map(_PROMPT.fullmatch, asking)):
        raise ValueError("{prompt} must be an argument of its own, or follow --option=, so that it stays text")
