"""Whatever a library raises while it loads a model or one of its files, as an error that says what to do."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from etude.core.errors import EtudeError, InputError
from etude.models.hub import HubFault, asking_hub


@contextmanager
def reading(location: str | Path) -> Iterator[None]:
    """Text names a model, by its hub id or its path. A Path is one file."""
    from huggingface_hub import constants

    constants.HF_HUB_DISABLE_TELEMETRY = True  # TRL reports every trainer that it builds through it
    fault = None
    try:
        with ExitStack() as stack:
            if isinstance(location, str) and not (Path(location).is_absolute() or Path(location).exists()):
                fault = stack.enter_context(asking_hub(location))
            yield
    except EtudeError:
        raise
    except Exception as error:
        raise _explained(error, location, fault) from error


def untrusted(reason: str) -> InputError:
    return InputError(
        f"{reason}. If you trust it, set trust_remote_code to true beside its name, in etude.toml or in the registry"
    )


def out_of_memory(error: BaseException) -> bool:
    """Only CUDA has an exception class for this; the CPU and MPS allocators raise a RuntimeError."""
    return isinstance(error, MemoryError) or any(sign in str(error) for sign in ("out of memory", "allocate memory"))


def gist(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(" .:") or type(error).__name__


def _explained(error: Exception, location: str | Path, fault: HubFault | None) -> EtudeError:
    from huggingface_hub import errors

    what = f"the model {location!r}" if isinstance(location, str) else str(location)
    if "trust_remote_code" in str(error):
        return untrusted(f"{what} runs code of its own")
    if out_of_memory(error):
        return EtudeError(f"cannot load {what}: out of memory. End what else is using it, or take a smaller model")
    if fault and fault.outage:
        return EtudeError(
            f"cannot download {what}: {fault.reason}, and the cache has no whole copy. "
            "Check the network, HF_ENDPOINT and HF_HUB_OFFLINE, or name a folder that holds the model"
        )
    if fault or isinstance(error, errors.RevisionNotFoundError | errors.RemoteEntryNotFoundError):
        return InputError(
            f"{what} is neither a folder nor a model on the hub that you may read "
            f"({fault.reason if fault else gist(error)}). Check its name and any revision; "
            "for a gated model run `hf auth login`; for a server's model give the server's address too"
        )
    return EtudeError(
        f"cannot load {what}: {gist(error)}. If a file is missing or damaged, "
        "see that the disk has room, and copy or download it again"
    )
