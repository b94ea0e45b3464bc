"""What a server's error means: try again, lose this attempt, or stop the run. No error holds the server's key.

Servers agree on no error codes, so a 400 is told apart by its wording. One that is not recognised costs one attempt.
Each message ends with the server's own words, so that it can be shortened without losing the advice.
"""

import json
import os
import re

from etude.core.errors import AttemptError, EtudeError, InputError
from etude.models.settings import ModelSettings
from etude.net.retry import TransientError, is_transient

_UNKNOWN_MODEL = re.compile(
    r"model_not_found|\b(unknown|invalid|no such|not a valid) model\b"
    r"|\bmodel:?( \S+)? (was |is )?(not found|does not exist|not exist)",
    re.IGNORECASE,
)
_UNKNOWN_KEY = re.compile(
    r"\b(unsupported|unknown|unrecognized) (parameter|request argument|field|name)|unsupported_value|extra_forbidden",
    re.IGNORECASE,
)
_TOO_LONG = re.compile(
    r"context[ _](length|size|window)|maximum model length|(prompt|input) is too long|input token count", re.I
)
_NO_TOOLS = re.compile(r"not support (tools|tool use|function)|enable-auto-tool-choice|tools param requires", re.I)
_FLAGGED = re.compile(r"flagged_input|(input|prompt|output) was flagged|moderation|content_policy_violation", re.I)
_WRONG_KEY = re.compile(r"API key not valid|valid API key|API_KEY_INVALID")


class RefusedError(AttemptError):
    """The request itself is at fault, as with a prompt that is too long."""


class WindowError(RefusedError):
    """The conversation does not fit the model's context window."""


def status_error(status: int, text: str, retry_after: str | None, settings: ModelSettings) -> Exception:
    """The error to raise for a response that is not a success."""
    said = f"status {status}: {complaint(text)}"
    if status == 403 and _FLAGGED.search(text):
        return RefusedError(f"the server refused the request with {said}")
    if advice := _lasting_fault(401 if status == 400 and _WRONG_KEY.search(text) else status, text, settings):
        return EtudeError(f"the server at {settings.base_url} {advice}. It answered with {said}")
    if is_transient(status):
        return TransientError(said, retry_after)
    kind = WindowError if status == 413 or _TOO_LONG.search(text) else RefusedError
    return kind(f"the server refused the request with {said}")


def no_reply_error(text: str) -> Exception:
    """The error to raise for a success, or an event of its stream, that holds no reply."""
    if _FLAGGED.search(text):
        return RefusedError(f"the server refused the request: {complaint(text)}")
    return TransientError(f"the response holds no reply: {complaint(text)}")


def complaint(text: str) -> str:
    """The message in an error's body, or else the whole body."""
    try:
        body = json.loads(text)
    except (ValueError, RecursionError):
        return text.strip() or "an empty body"
    match body[0] if isinstance(body, list) and body else body:  # Gemini sends a list of one
        case {"error": {"message": str(said)} | str(said)} | {"message": str(said)} | {"detail": str(said)}:
            return said
    return json.dumps(body)


def read_key(variable: str | None) -> str | None:
    if variable is None:
        return None
    key = os.environ.get(variable, "").strip()
    if not key and not re.fullmatch(r"[A-Z_][A-Z0-9_]*", variable):
        # Not quoted, since this is probably the key itself.
        raise InputError("api_key_env names no variable that is set; it takes a name like OPENAI_API_KEY, not a key")
    if not key:
        raise InputError(f"api_key_env names {variable}, which is not set; export it, or remove api_key_env")
    if not (key.isascii() and key.isprintable()):
        raise InputError(f"{variable} holds characters that no API key has; set it again")
    return key


def hide_key(text: str, key: str | None) -> str:
    if key is None:
        return text
    # Local servers take keys such as "x", which must not be cut out of ordinary words.
    pattern = re.escape(key) if len(key) >= 8 else rf"(?<!\w){re.escape(key)}(?!\w)"
    return re.sub(pattern, "[key]", text)


def _lasting_fault(status: int, text: str, settings: ModelSettings) -> str | None:
    """What is wrong and what to change, where every other request would fail as this one did."""
    match status:
        case 400 | 422 | 500 if _NO_TOOLS.search(text):
            return 'has no native tool calls; set tool_calls = "tags" beside base_url'
        case 401 | 403 if settings.api_key_env:
            return f"refused the key in {settings.api_key_env}; check that variable, or change api_key_env"
        case 401 | 403:
            return "wants a key; put it in an environment variable and name that in api_key_env"
        case 402 | 429 if status == 402 or "insufficient_quota" in text:
            return "says that the account is out of credit; add some, or change api_key_env"
        case 400 | 404 | 422 if _UNKNOWN_MODEL.search(text):
            return f'has no model "{settings.name}"; set name to one that it serves'
        case 404 | 405:
            return f'has no chat route or no model "{settings.name}"; check name, and base_url (most end in /v1)'
        case 400 | 422 if _UNKNOWN_KEY.search(text):
            return 'refuses a key of the request; leave it out with extra_body = { KEY = "omit" }'
        case _ if 300 <= status < 400:
            return "redirects elsewhere; set base_url to the final address"
    return None
