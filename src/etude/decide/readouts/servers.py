"""Models on other servers: one that speaks System One, or a chat server that gives log-probabilities."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any
from urllib.parse import urlsplit

import numpy as np
from pydantic import AfterValidator, Field, NonNegativeInt, PositiveFloat

from etude.core.errors import EtudeError
from etude.decide.plans import Reading
from etude.decide.questions import Request
from etude.decide.readouts.base import Logits, Readout, answer_logits
from etude.decide.readouts.labels import Lettering, Wording
from etude.decide.settings import ReadoutSettings
from etude.models.endpoint import Endpoint
from etude.models.networks.passes import Call, Calls, Output

_TOP_LOGPROBS = 20
"""The most that OpenAI's format allows."""


def _url(text: str) -> str:
    url = urlsplit(text)
    if url.scheme not in ("http", "https") or not url.hostname or url.port == 0 or not text.isprintable():
        raise ValueError("must be a whole URL, such as http://127.0.0.1:8000/v1/systemone")
    if url.username or url.password:
        raise ValueError("must not hold a user or a key; name a variable with the key in api_key_env")
    return text


class ServerSettings(ReadoutSettings):
    endpoint: Annotated[str, AfterValidator(_url)]
    upstream_model: str | None = None
    """The model's name there, where it is not the entry's `model`."""
    api_key_env: str | None = None
    request_fields: dict[str, Any] = Field(default_factory=dict)
    """Added to every request."""
    timeout: PositiveFloat = 120
    max_retries: NonNegativeInt = 2

    def connect(self) -> Endpoint:
        return Endpoint(self.endpoint, self.api_key_env, self.timeout, self.max_retries)

    def body(self, **fields: Any) -> dict[str, Any]:
        return {**self.request_fields, "model": self.upstream_model or self.model, **fields}


class SystemOne(Readout[ServerSettings]):
    """Each request is forwarded whole. Only the probabilities are taken from the answers."""

    Settings = ServerSettings

    def __init__(self, settings: ServerSettings) -> None:
        super().__init__(settings)
        self.endpoint = settings.connect()

    def read(self, requests: Sequence[Request]) -> list[Reading[Logits] | EtudeError]:
        return Calls(self.settings.batch_size).run([partial(self._forward, request) for request in requests])

    def _forward(self, request: Request) -> Reading[Logits]:
        asked = {key: question.model_dump(exclude_none=True) for key, question in request.questions.items()}
        reply = self.endpoint.post(self.settings.body(state=request.state, questions=asked))
        try:
            logits = [Logits(answer_logits(one, reply["answers"][key])) for key, one in request.questions.items()]
        except (ValueError, TypeError, KeyError) as error:
            raise self.endpoint.nonsense(str(error) if isinstance(error, ValueError) else "lacks one") from None
        return Reading(logits, _count(reply, "input_tokens"), _count(reply, "output_tokens") or 0)


class ChatSettings(Wording, ServerSettings):
    max_options: int = Field(default=10, ge=2, le=_TOP_LOGPROBS)


class ChatLogprobs(Lettering[ChatSettings, Call]):
    """Label logits from the first token of a reply. A label that is not listed counts as the last that is."""

    Settings = ChatSettings

    def __init__(self, settings: ChatSettings) -> None:
        super().__init__(settings)
        self.endpoint, self.network = settings.connect(), Calls(settings.batch_size)

    def ask(self, prompt: str, labels: Sequence[str]) -> Call:
        return partial(self._call, prompt, labels)

    def _call(self, prompt: str, labels: Sequence[str]) -> Output:
        usual = {"max_tokens": 1, "temperature": 1, "logprobs": True, "top_logprobs": _TOP_LOGPROBS}
        body = usual | self.settings.body(messages=[{"role": "user", "content": prompt}])
        reply = self.endpoint.post({key: value for key, value in body.items() if value is not None})
        try:
            listed = reply["choices"][0]["logprobs"]["content"][0]["top_logprobs"]
            top = [(one["token"].strip(), float(one["logprob"])) for one in listed]
        except (TypeError, LookupError, ValueError, AttributeError):
            raise self.endpoint.nonsense("has no log-probabilities") from None
        found = [[logprob for token, logprob in top if token in (label, label.capitalize())] for label in labels]
        if not any(found):
            raise self.endpoint.nonsense(
                "starts with no label. If the model thinks first, turn that off in request_fields"
            )
        least = min(logprob for _, logprob in top)
        values = np.array([np.logaddexp.reduce(some or [least]) for some in found])
        return Output(values, _count(reply, "prompt_tokens"), _count(reply, "completion_tokens") or 0)


def _count(reply: dict[str, Any], name: str) -> int | None:
    usage = reply.get("usage")
    count = usage.get(name) if isinstance(usage, dict) else None
    return int(count) if isinstance(count, int | float) and 0 <= count < np.inf else None
