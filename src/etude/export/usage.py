"""How an export is run, from inside its folder."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

MODELFILE = "Modelfile"
NAME = "etude"
CHAT_TEMPLATE = "chat_template.jinja"
OLLAMA = (f"ollama create {NAME} -f {MODELFILE}", f"ollama run {NAME}")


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
