"""How an export is run, from inside its folder.

Why a model cannot be exported in a format.

The Modelfile, from which Ollama makes a model.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from jinja2 import TemplateError

from etude.core.messages import Message
from etude.core.sampling import Decoding
from etude.models import tool_tags
from etude.models.loading import Checkpoint, load_tokenizer

MODELFILE = "Modelfile"
NAME = "etude"
CHAT_TEMPLATE = "chat_template.jinja"
OLLAMA = (f"ollama create {NAME} -f {MODELFILE}", f"ollama run {NAME}")

_PROBE = "EtudeProbe"
_TEMPLATE = (
    "{{ if .System }}{{ %s }}{{ .System }}{{ %s }}{{ else }}{{ %s }}{{ end }}{{ range .Messages }}"
    '{{ if eq .Role "user" }}{{ .Content }}{{ else if eq .Role "assistant" }}{{ %s }}{{ .Content }}{{ %s }}{{ end }}'
    "{{ end }}{{ %s }}"
)


@dataclass(frozen=True, slots=True)
class Usage:
    what: str
    """The files, in a sentence."""
    library: str
    """As the Hugging Face hub names it."""
    vllm: Sequence[str]
    ollama: Sequence[str]
    llama_cpp: Sequence[str]
    sources: Sequence[str]
    """The first lines of the Modelfile."""

    def with_tools(self) -> Self:
        """Its servers take their prompts from `CHAT_TEMPLATE`, and return calls in tags as `tool_calls`."""
        parser = "--enable-auto-tool-choice --tool-call-parser hermes"
        return replace(
            self,
            vllm=_with_options(self.vllm, f"--chat-template {CHAT_TEMPLATE}", parser),
            llama_cpp=_with_options(self.llama_cpp, f"--chat-template-file {CHAT_TEMPLATE}"),
        )

    def commands(self) -> dict[str, list[str]]:
        return {"vLLM": [*self.vllm], "Ollama": [*self.ollama], "llama.cpp": [*self.llama_cpp]}


def llama_server(model: str) -> str:
    return f"llama-server --model {model} --alias {NAME} --jinja"


def _with_options(commands: Sequence[str], *options: str) -> list[str]:
    *before, last = commands
    return [*before, " ".join([last, *(option for option in options if option not in last)])]


class Unconvertible(Exception):
    """Its message names the part of the model that is in the way."""


def modelfile(sources: Sequence[str], template: str | None, decoding: Decoding, opening: Sequence[Message]) -> str:
    """It sets every parameter in which Ollama's defaults differ from the gate's. `opening` starts each conversation."""
    parameters = {"temperature": decoding.temperature, "num_predict": decoding.max_tokens, "repeat_penalty": 1}
    if decoding.temperature:
        parameters |= {"top_k": decoding.top_k or 0, "top_p": decoding.top_p}
    lines = [*sources, *([f"TEMPLATE {template}"] if template else [])]
    lines += [f"PARAMETER {key} {value}" for key, value in parameters.items()]
    for message in tool_tags.flatten(opening, ()):
        instruction = "SYSTEM" if message.role == "system" else f"MESSAGE {message.role}"
        lines.append(f"{instruction} {_quoted(message.text)}")
    return "\n".join(lines) + "\n"


def go_template(checkpoint: Checkpoint) -> str | None:
    """The chat template for conversations without tools. Ollama reads no Jinja, and may send the bare text instead.

    It is found from what the chat template puts between messages. None if that depends on more than their roles.
    """
    from etude.models.chat import ChatFormat

    tokenizer: Any = load_tokenizer(checkpoint)
    options = {"chat_template": ChatFormat.load(checkpoint).template, "add_generation_prompt": True, "tokenize": False}
    added = tokenizer.bos_token if tokenizer.encode("a")[0] == tokenizer.bos_token_id else ""  # by Ollama too

    def between(*roles: str) -> list[str]:
        messages = [{"role": role, "content": f"{_PROBE}{number}"} for number, role in enumerate(roles)]
        text = tokenizer.apply_chat_template(messages, **options).removeprefix(added)
        parts = re.split(rf"({_PROBE}\d)", text)
        return parts[::2] if parts[1::2] == [message["content"] for message in messages] else []

    try:
        first, asks, answers, asks_again, last = between("system", "user", "assistant", "user")
        without_system, *rest = between("user", "assistant", "user", "assistant", "user")
        regular = between("system", "user") == [first, asks, last] and rest == [answers, asks_again] * 2 + [last]
    except (TemplateError, ValueError):
        return None
    texts = (first, asks, without_system, answers, asks_again, last)
    return _TEMPLATE % tuple(json.dumps(text, ensure_ascii=False) for text in texts) if regular else None


def _quoted(text: str) -> str:
    """A Modelfile has no escapes, and three quotes in the text would start its next instruction."""
    return '"""' + text.replace('"""', "'''") + '"""'
