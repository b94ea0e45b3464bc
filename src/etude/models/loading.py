"""Loading weights, adapters and tokenizers, from the hub or a folder."""

import gc
import json
import os
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from etude.core.errors import EtudeError, InputError, gist
from etude.net.retry import is_transient

if TYPE_CHECKING:
    import torch
    from transformers import PreTrainedConfig, PreTrainedModel, PreTrainedTokenizerBase

_HOLDS_SECONDS = 60
_PAUSE_SECONDS = 0.5
_switch = threading.RLock()  # the hub library's offline mode is one flag for the whole process
_answers: dict[str, tuple[float, "_HubFault | None"]] = {}


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """Where a policy's weights are, and how to run them."""

    location: str
    """A hub id, or an absolute folder."""
    revision: str | None = None
    adapter: Path | None = None
    device: str = "auto"
    trust_remote_code: bool = False
    four_bit: bool = False
    template_options: Mapping[str, object] = field(default_factory=dict, hash=False)
    """Arguments of the chat template, such as `enable_thinking`."""
    tool_tags: bool = False
    """Whether tools are offered as text, even if its template knows them."""


def hub_revision(name: str) -> str:
    """The commit that a hub id stands for now, or stood for when the hub was last reached."""
    from huggingface_hub import hf_hub_download

    with reading(name):
        return Path(hf_hub_download(name, "config.json")).parent.name


@lru_cache
def template_text(location: Path | str, revision: str | None) -> str:
    """Of a folder's or a hub id's chat templates, without the slow loading of its tokenizer. Empty if it has none."""

    def read(name: str) -> str:
        if isinstance(location, Path):
            return (location / name).read_text(encoding="utf-8")
        from huggingface_hub import errors, hf_hub_download

        with reading(location), suppress(errors.EntryNotFoundError):
            return Path(hf_hub_download(location, name, revision=revision)).read_text(encoding="utf-8")
        raise FileNotFoundError(name)

    with suppress(OSError, ValueError):  # loading the tokenizer will say what is wrong
        return read("chat_template.jinja")
    for name in ("tokenizer_config.json", "chat_template.json"):
        with suppress(OSError, ValueError, LookupError, TypeError):
            return str(json.loads(read(name))["chat_template"])
    return ""


def load_config(checkpoint: Checkpoint) -> "PreTrainedConfig":
    with loading(checkpoint) as options:
        from transformers import AutoConfig

        config: PreTrainedConfig = AutoConfig.from_pretrained(checkpoint.location, **options)
    return config


def load_tokenizer(checkpoint: Checkpoint) -> "PreTrainedTokenizerBase":
    with loading(checkpoint) as options:
        from transformers import AutoTokenizer

        tokenizer: PreTrainedTokenizerBase = AutoTokenizer.from_pretrained(checkpoint.location, **options)
        check_tokenizer(tokenizer)
    return tokenizer


def check_tokenizer(tokenizer: "PreTrainedTokenizerBase") -> None:
    """For many architectures, a checkpoint without a tokenizer's files gives one that knows no word."""
    if len(tokenizer) <= len(tokenizer.added_tokens_decoder) + 1:
        raise ValueError("it has no tokenizer")


def load_model(checkpoint: Checkpoint, *, trainable: bool = False) -> "PreTrainedModel":
    """The model on its device. Its adapter is merged in, unless `trainable` keeps it apart for more training.

    Nor is it merged into weights of 4 or 16 bits, which would round much of it away.
    """
    gc.collect()  # the last model may be alive through reference cycles alone
    with loading(checkpoint) as options:
        device = pick_device(checkpoint.device)
        options["dtype"] = dtype_on(device)
        if checkpoint.four_bit or checkpoint.adapter or trainable:
            import_bitsandbytes()
        if checkpoint.four_bit:
            model = _load_in_four_bits(checkpoint.location, device, options)
        else:
            model = _whole_model(checkpoint.location, **options).to(device)
        if checkpoint.adapter:
            from peft import PeftModel

            exact = options["dtype"].itemsize == 4 and not checkpoint.four_bit
            options = {"key_mapping": adapter_renames(model), "strict_adapter_check": "error"}
            model = PeftModel.from_pretrained(model, checkpoint.adapter, is_trainable=trainable, **options)
            if not trainable:
                model = model.merge_and_unload() if exact else model.get_base_model()
    loaded: PreTrainedModel = model.eval()
    return loaded


def load_outline(checkpoint: Checkpoint) -> "PreTrainedModel":
    """The model without its adapter, in no memory: its files are fetched and read, and only the shapes are kept."""
    with loading(checkpoint) as options:
        dtype = dtype_on(pick_device(checkpoint.device))
        outline: PreTrainedModel = _whole_model(checkpoint.location, dtype=dtype, device_map="meta", **options)
    return outline


def model_class(config: "PreTrainedConfig") -> Any:
    """A model that also reads images is loaded whole, so that its layers keep the names that other engines know."""
    from transformers import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING, AutoModelForCausalLM, AutoModelForImageTextToText

    whole = type(config) in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING and not config.is_encoder_decoder
    return AutoModelForImageTextToText if whole else AutoModelForCausalLM


def adapter_renames(model: "PreTrainedModel") -> dict[str, str]:
    """Patterns that move an adapter which was trained on the text part of a model alone to its place in the whole."""
    decoder = model.get_decoder()
    place = next(name for name, module in model.named_modules() if module is decoder)
    return {r"^model\.layers\.": f"{place}.layers."} if "language_model" in place else {}


def import_bitsandbytes() -> None:
    """Call it before PEFT adds an adapter or TRL's GRPO is imported, since both import bitsandbytes if it is there.

    On a CPU with bfloat16, that import downloads a kernel from the hub and runs it, or warns that it cannot. Here it
    is told that there is none. The kernel is for repacked weights, which `_load_in_four_bits` rules out.
    """
    if not find_spec("bitsandbytes"):
        return
    from unittest.mock import patch

    with _switch, patch("kernels.get_kernel", return_value=SimpleNamespace(gemm_4bit_forward=None)):
        import_module("bitsandbytes")


def context_window(model: "PreTrainedModel") -> int | None:
    return getattr(model.config.get_text_config(), "max_position_embeddings", None)


def pick_device(wanted: str) -> str:
    import torch

    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if wanted == "auto":
        return next(device for device, found in present.items() if found)
    if not present[wanted]:
        raise InputError(f'device = "{wanted}", but PyTorch finds no such device; use "auto" or "cpu"')
    return wanted


def dtype_on(device: str) -> "torch.dtype":
    """Checkpoints ask for bfloat16, which is several times slower than float32 on most CPUs."""
    import torch

    half = device == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if half else torch.float32


@contextmanager
def loading(checkpoint: Checkpoint) -> Iterator[dict[str, Any]]:
    """Yields the options of `from_pretrained`."""
    if checkpoint.four_bit and not find_spec("bitsandbytes"):
        raise InputError("four_bit = true needs bitsandbytes: pip install 'etude[four-bit]'")
    with reading(checkpoint.location):
        from transformers.utils import logging

        logging.disable_progress_bar()
        yield {"revision": checkpoint.revision, "trust_remote_code": checkpoint.trust_remote_code}


@contextmanager
def reading(location: str | Path) -> Iterator[None]:
    """Turns whatever a library raises in the block into an error that says what to do.

    Text names a model, by its hub id or its path. A Path is one file.
    """
    from huggingface_hub import constants

    constants.HF_HUB_DISABLE_TELEMETRY = True  # TRL reports every trainer that it builds through it
    os.environ.setdefault("USE_HUB_KERNELS", "NO")  # or transformers runs code from the hub, trusted or not
    fault = None
    try:
        with ExitStack() as stack:
            if isinstance(location, str) and not (Path(location).is_absolute() or Path(location).exists()):
                fault = stack.enter_context(_asking_hub(location))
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


def _whole_model(location: str, **options: Any) -> Any:
    """`transformers` would fill the weights that a checkpoint lacks with random numbers."""
    from transformers import AutoConfig

    config = AutoConfig.from_pretrained(location, **{key: options[key] for key in ("revision", "trust_remote_code")})
    model, report = model_class(config).from_pretrained(location, output_loading_info=True, **options)
    if missing := report["missing_keys"]:
        raise EtudeError(
            f"cannot load the model {location!r}: it has no weights for {min(missing)}. "
            "Name a model that writes text, or copy or download this one again"
        )
    return model


def _load_in_four_bits(location: str, device: str, options: dict[str, Any]) -> Any:
    import torch
    from bitsandbytes.nn.modules import Linear4bit
    from transformers import BitsAndBytesConfig

    nf4 = BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_use_double_quant=True,
        bnb_4bit_compute_dtype=options["dtype"],
    )
    place = torch.cuda.current_device() if device == "cuda" else device
    model = _whole_model(location, quantization_config=nf4, device_map={"": place}, **options)
    for layer in model.modules():
        if isinstance(layer, Linear4bit):
            layer.support_avx512bf16_for_cpu = False  # or sampling repacks the weights into a form that cannot train
    return model


@dataclass(frozen=True, slots=True)
class _HubFault:
    reason: str
    outage: bool
    """Otherwise the hub works, and refuses this name."""


@contextmanager
def _asking_hub(name: str) -> Iterator[_HubFault | None]:
    """Yields what keeps the model from being downloaded, if anything. In an outage the block reads the cache alone.

    The hub's library tries each file for over twenty seconds, even one that a model may well lack. Without a network,
    that makes minutes of waiting to load a model that is in the cache, or to fail on one that is not.
    """
    from huggingface_hub import constants

    with _switch:
        offline = constants.HF_HUB_OFFLINE
        fault = _recent_fault(name) or (_HubFault("HF_HUB_OFFLINE is set", outage=True) if offline else None)
        if fault and fault.outage:
            constants.HF_HUB_OFFLINE = True
            try:
                yield fault
            finally:
                constants.HF_HUB_OFFLINE = offline
            return
    yield fault


def _recent_fault(name: str) -> _HubFault | None:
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


def _fault(name: str) -> _HubFault | None:
    import httpx2
    from huggingface_hub import constants, errors, get_hf_file_metadata, hf_hub_url

    try:
        get_hf_file_metadata(hf_hub_url(name, "config.json"), timeout=constants.HF_HUB_ETAG_TIMEOUT)
    except errors.RemoteEntryNotFoundError:
        pass  # an adapter has no such file
    except errors.HFValidationError:
        return _HubFault("that is no hub id", outage=False)
    except errors.HfHubHTTPError as error:
        status = error.response.status_code
        return _HubFault(f"the hub answers with status {status}", outage=is_transient(status))
    except httpx2.RequestError as error:
        return _HubFault(f"the hub cannot be reached ({type(error).__name__})", outage=True)
    return None


def _explained(error: Exception, location: str | Path, fault: _HubFault | None) -> EtudeError:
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
