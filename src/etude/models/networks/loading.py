"""Loading a checkpoint: with `transformers`, or with a third-party library that an extra installs.

Importing this does not import torch, since models on servers need none.
"""

import warnings
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from etude.core.errors import InputError
from etude.models.loading import (
    Checkpoint,
    context_window,
    dtype_on,
    import_bitsandbytes,
    load_tokenizer,
    pick_device,
    reading,
    untrusted,
)
from etude.models.networks.passes import HubVocabulary, Network, Pass, Vocabulary
from etude.models.networks.sources import Source, extra

Top = Literal["words", "classes", "states"]
"""What sits on the model: its output layer, a classifier, or nothing."""

# Architectures that use their linear layers only by calling them.
_PACKED = {"bart", "bert", "deberta-v2", "llama", "mistral", "qwen2", "qwen3", "roberta", "t5", "xlm-roberta"}
_NO_LIMIT = 10**9


@dataclass(frozen=True, slots=True)
class Weights:
    source: Source
    tokenizer: Source | None = None
    adapter: Source | None = None
    adapter_folder: str | None = None
    classes: int | None = None
    """The size of the classifier, where an adapter brings it."""
    device: str = "auto"
    trust_remote_code: bool = False
    window: int | None = None
    batch_size: int = 32


@dataclass(frozen=True, slots=True)
class Loaded:
    network: Network[Pass]
    vocabulary: Vocabulary
    window: int
    size: int
    """Bytes of weights."""
    has_encoder: bool = False
    """True for an encoder-decoder model."""
    classes: dict[str, int] = field(default_factory=dict)
    """A classifier's outputs by name."""


@dataclass(frozen=True, slots=True)
class LibraryModel:
    handle: Any
    """What the library's own interface is called on."""
    vocabulary: HubVocabulary
    window: int
    size: int


def load_network(weights: Weights, top: Top) -> Loaded:
    with reading(weights.source.location):
        model, vocabulary, window = _load_transformer(weights, top)
        config, size = model.config, model.get_memory_footprint()
        if config.model_type in _PACKED:
            _pack(model)
        classes = {name: index for index, name in config.id2label.items()} if top == "classes" else {}
        network = _network(model, top, weights.batch_size)
    return Loaded(network, vocabulary, window, size, config.is_encoder_decoder, classes)


def load_gliclass(weights: Weights) -> tuple[Loaded, Any]:
    """The network, which gives a logit for each label marker, and the model's configuration."""
    from etude.models.networks.encoders import EncoderNetwork

    library, source = extra("gliclass", "gliclass"), weights.source
    with reading(source.location):
        model = library.GLiClassModel.from_pretrained(source.location, revision=source.revision)
        # A padded batch would change a row's mean-pooled text, in the checkpoints that pool so.
        network = EncoderNetwork(model.float().to(pick_device(weights.device)).eval(), batch_size=1)
    vocabulary = HubVocabulary(_tokenizer(replace(weights, trust_remote_code=False)))
    return Loaded(network, vocabulary, _window(weights, model.config.encoder_config), _size(model)), model.config


def load_gliner2(weights: Weights) -> LibraryModel:
    library, source = extra("gliner2.classification", "gliner2"), weights.source
    with reading(source.location):
        revision = {"revision": source.revision} if source.revision else {}
        classifier = library.Classifier.from_pretrained(source.location, device=pick_device(weights.device), **revision)
        model = classifier.eval().model
    return LibraryModel(
        classifier, HubVocabulary(model.processor.tokenizer), _window(weights, model.encoder.config), _size(model)
    )


def load_laya(weights: Weights) -> LibraryModel:
    library, source = extra("laya", "laya"), weights.source
    with reading(source.location):
        agent = library.load(source.location, device=pick_device(weights.device), revision=source.revision)
    return LibraryModel(
        agent, HubVocabulary(agent.tok), weights.window or agent.cfg.get("max_len", 512), _size(agent.model)
    )


def load_own_code(weights: Weights) -> LibraryModel:
    """A causal model whose checkpoint brings its own class."""
    if not weights.trust_remote_code:
        raise untrusted(f"the model {weights.source.location} runs code of its own")
    with reading(weights.source.location):
        model, vocabulary, window = _load_transformer(weights, "words")
    return LibraryModel(model, vocabulary, window, _size(model))


def _load_transformer(weights: Weights, top: Top) -> tuple[Any, HubVocabulary, int]:
    """The model with its adapter merged in, its vocabulary and its window."""
    model, tokenizer = _model(weights, top), _tokenizer(weights)
    absolute = getattr(model.config, "position_biased_input", True)  # DeBERTa's positions are relative, as are T5's
    most = (context_window(model) if absolute else None) or _NO_LIMIT
    return model, HubVocabulary(tokenizer), min(weights.window or tokenizer.model_max_length, most)


def _tokenizer(weights: Weights) -> Any:
    source = weights.tokenizer or weights.source
    return load_tokenizer(Checkpoint(source.location, source.revision, trust_remote_code=weights.trust_remote_code))


def _model(weights: Weights, top: Top) -> Any:
    import transformers

    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()  # it would list the layers that a bare model leaves unused
    location, device = weights.source.location, pick_device(weights.device)
    options: dict[str, Any] = {"revision": weights.source.revision, "trust_remote_code": weights.trust_remote_code}
    config = transformers.AutoConfig.from_pretrained(location, **options)
    if weights.classes:
        config.num_labels = weights.classes
    model, report = getattr(transformers, _class_name(config, top, location)).from_pretrained(
        location, config=config, dtype=dtype_on(device), output_loading_info=True, **options
    )
    if top != "states" and report["missing_keys"] and not weights.adapter:
        raise InputError(f"{location} has no weights for {min(report['missing_keys'])}. Choose another readout for it")
    if top == "states" and hasattr(model, "language_model"):
        model = model.language_model
    return _with_adapter(model, weights).to(device).eval()


def _class_name(config: Any, top: Top, location: str) -> str:
    if top != "words":
        return "AutoModelForSequenceClassification" if top == "classes" else "AutoModel"
    if config.is_encoder_decoder:
        return "AutoModelForSeq2SeqLM"
    if _is_encoder(config):
        raise InputError(f"{location} writes no text. Name a readout that suits it, such as nli or classifier")
    return "AutoModelForCausalLM"


def _is_encoder(config: Any) -> bool:
    from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

    return config.model_type in MODEL_FOR_MASKED_LM_MAPPING_NAMES and not getattr(config, "is_decoder", False)


def _with_adapter(model: Any, weights: Weights) -> Any:
    if weights.adapter is None:
        return model
    from peft import PeftModel

    import_bitsandbytes()
    with reading(weights.adapter.location), warnings.catch_warnings():
        warnings.filterwarnings("error", "Found missing adapter keys")  # it would do nothing, in silence
        folder: dict[str, Any] = {"subfolder": weights.adapter_folder} if weights.adapter_folder else {}
        adapted = PeftModel.from_pretrained(
            model, weights.adapter.location, revision=weights.adapter.revision, **folder
        )
    return adapted.merge_and_unload()


def _pack(model: Any) -> None:
    from etude.models.sampler.packing import pack_linear_layers

    pack_linear_layers(model.base_model if model.base_model is not model else _without_output_layer(model))
    for name, module in model.named_modules():
        if name.endswith(".wo") and not hasattr(module, "weight"):
            module.weight = None  # T5 asks whether this is a tensor, to learn its type


def _without_output_layer(model: Any) -> Any:
    from torch import nn

    return nn.ModuleList(child for child in model.children() if child is not model.get_output_embeddings())


def _network(model: Any, top: Top, batch_size: int) -> Network[Pass]:
    from etude.models.networks.causal import CausalNetwork
    from etude.models.networks.encoders import EncoderNetwork, Seq2SeqNetwork

    if top != "classes" and model.config.is_encoder_decoder:
        return Seq2SeqNetwork(model, batch_size)
    if top == "classes" or _is_encoder(model.config):
        return EncoderNetwork(model, batch_size)
    return CausalNetwork(model)


def _window(weights: Weights, encoder_config: Any) -> int:
    return weights.window or int(encoder_config.max_position_embeddings)


def _size(model: Any) -> int:
    return sum(parameter.nbytes for parameter in model.parameters())
