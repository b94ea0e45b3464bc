"""Finding out quickly whether the hub will serve a model.

Its library tries each file for over twenty seconds, even one that a model may well lack. Without a network, that
makes minutes of waiting to load a model that is in the cache, or to fail on one that is not.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from etude.net.retry import is_transient

_HOLDS_SECONDS = 60
_PAUSE_SECONDS = 0.5

_switch = threading.RLock()  # the library's offline mode is one flag for the whole process
_answers: dict[str, tuple[float, "HubFault | None"]] = {}


@dataclass(frozen=True, slots=True)
class HubFault:
    reason: str
    outage: bool
    """Otherwise the hub works, and refuses this name."""


@contextmanager
def asking_hub(name: str) -> Iterator[HubFault | None]:
    """Yields what keeps the model from being downloaded, if anything. In an outage the block reads the cache alone."""
    from huggingface_hub import constants

    with _switch:
        offline = constants.HF_HUB_OFFLINE
        fault = _recent_fault(name) or (HubFault("HF_HUB_OFFLINE is set", outage=True) if offline else None)
        if fault and fault.outage:
            constants.HF_HUB_OFFLINE = True
            try:
                yield fault
            finally:
                constants.HF_HUB_OFFLINE = offline
            return
    yield fault


def _recent_fault(name: str) -> HubFault | None:
    from huggingface_hub import constants

    if name not in _answers or time.monotonic() - _answers[name][0] > _HOLDS_SECONDS:
        if constants.HF_HUB_OFFLINE:
            return None
        fault = _fault(name)
        if fault and fault.outage:
            time.sleep(_PAUSE_SECONDS)
            fault = _fault(name)
        _answers[name] = time.monotonic(), fault
    return _answers[name][1]


def _fault(name: str) -> HubFault | None:
    import httpx2
    from huggingface_hub import constants, errors, get_hf_file_metadata, hf_hub_url

    try:
        get_hf_file_metadata(hf_hub_url(name, "config.json"), timeout=constants.HF_HUB_ETAG_TIMEOUT)
    except errors.RemoteEntryNotFoundError:
        pass  # an adapter has no such file
    except errors.HFValidationError:
        return HubFault("that is no hub id", outage=False)
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        return HubFault(f"the hub answers with status {status}", outage=is_transient(status))
    except httpx2.RequestError as error:
        return HubFault(f"the hub cannot be reached ({type(error).__name__})", outage=True)
    return None
