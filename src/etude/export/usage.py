"""How other engines run an export, from inside its folder: their commands, and Ollama's Modelfile."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from jinja2 import TemplateError

from etude.core.messages import Message
from etude.core.sampling import Decoding
from etude.models import tool_tags

NAME = "etude"
MODELFILE = "Modelfile"
CHAT_TEMPLATE = "chat_template.jinja"
GGUF = "model.gguf"
OLLAMA = (f"ollama create {NAME} -f {MODELFILE}", f"ollama run {NAME}")
UNKNOWN_PARSER = "PARSER"

_VLLM_PARSERS = {
    "<function=": "qwen3_coder",
    '<tool_call>\n{"name"': "hermes",
    "[TOOL_CALLS]": "mistral",
    "<|call|>": "openai",
    "<|tool_call>": "gemma4",
    "<|start_header_id|>ipython": "llama3_json",
}
_PROBE = "EtudeProbe"
_GO_TEMPLATE = (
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
    weights: str
    """What the Modelfile is made `FROM`."""

    def with_tools(self, call: str) -> Self:
        """vLLM then returns calls as `tool_calls`. `call` is a conversation with one, as the model sees it."""
        parser = next((name for mark, name in _VLLM_PARSERS.items() if mark in call), UNKNOWN_PARSER)
        *before, last = self.vllm
        return replace(self, vllm=[*before, f"{last} --enable-auto-tool-choice --tool-call-parser {parser}"])

    def commands(self) -> dict[str, list[str]]:
        return {"vLLM": [*self.vllm], "Ollama": [*self.ollama], "llama.cpp": [*self.llama_cpp]}


def llama_server(model: str) -> str:
    return f"llama-server --model {model} --alias {NAME} --jinja"


def modelfile(weights: str, template: str | None, decoding: Decoding, window: int, opening: Sequence[Message]) -> str:
    """It sets every parameter in which Ollama's defaults differ from the gate's. `opening` starts each conversation."""
    parameters = {"temperature": decoding.temperature, "num_predict": decoding.max_tokens, "repeat_penalty": 1}
    if decoding.temperature:
        parameters |= {"top_k": decoding.top_k or 0, "top_p": decoding.top_p}
    lines = [f"FROM {weights}", *([f"TEMPLATE {template}"] if template else []), f"PARAMETER num_ctx {window}"]
    lines += [f"PARAMETER {key} {value}" for key, value in parameters.items()]
    for message in tool_tags.flatten(opening, ()):
        instruction = "SYSTEM" if message.role == "system" else f"MESSAGE {message.role}"
        lines.append(f"{instruction} {_quoted(message.text)}")
    return "\n".join(lines) + "\n"


def go_template(tokenizer: Any, template: str) -> str | None:
    """A chat template in Ollama's language, for conversations without tools. Old versions of Ollama read no Jinja.

    It is found from what the chat template puts between messages. None if that depends on more than their roles.
    """
    options = {"chat_template": template, "add_generation_prompt": True, "tokenize": False}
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
    return _GO_TEMPLATE % tuple(json.dumps(text, ensure_ascii=False) for text in texts) if regular else None


def _quoted(text: str) -> str:
    """A Modelfile has no escapes, and three quotes in the text would start its next instruction."""
    return '"""' + text.replace('"""', "'''") + '"""'
