"""The readout names and keys of jev-compatible-server's registries, as recipes over Etude's readouts.

A template here is the input that a published checkpoint was trained on. A `profile` keeps its temperature and
its orders, but not its wording, and orders are averaged in log-probability: so probabilities can differ from that
server's.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from etude.decide.settings import Table, merged, nested

_CONTEXT = "Context:\n{state}\n\nQuestion: {instructions}\n"

RECIPES: dict[str, Table] = {
    "causal_options": {"readout": "label_logits"},
    "jev_local_options": {
        "readout": "option_likelihood",
        "remove_prior": False,
        "temperature": 0.25,
        "calibration": {"choice": {"temperature": 0.5}},
    },
    "nli_entailment": {"readout": "nli", "log_odds": False, "noul_template": None},
    "sequence_classifier_margin": {
        "readout": "classifier",
        "template": "State:\n{state}\n\nQuestion:\n{instructions}\n\nOption:\n{option}",
        "pair_template": None,
        "noul_template": None,
    },
    "cross_encoder_margin": {"readout": "classifier", "noul_template": None},
    "encoder_decoder_margin": {"readout": "margin", "chat": False, "noul_template": None},
    "hidden_state_probe": {"readout": "probe", "noul_template": None},
    "openjev_scalar_head": {
        "readout": "probe",
        "chat": True,
        "template": _CONTEXT + "Proposed answer: {option}\nIs this proposed answer correct? Answer Yes or No.",
        "noul_template": _CONTEXT + "Is the answer to this question yes? Answer Yes or No.",
    },
    "pointer_head": {"readout": "pointer", "shared_positions": False},
    "semantic_option_head": {"readout": "option_spans", "question_types": ["choice"], "window": 1024, "shorten": "end"},
    "gliclass_calibrated": {
        "readout": "gliclass",
        "option_templates": {"choice": "It is {criterion}", "score": "{criterion} (Value: {key})"},
        "abstain": "insufficient evidence",
    },
    "gliner2_multilabel": {"readout": "gliner2"},
    "laya_native": {"readout": "laya"},
    "bosun_decision_tokens": {"readout": "predict"},
    "diffusion_structured_read": {"readout": "systemone"},
    "diffusion_thinking_read": {"readout": "systemone"},
    "gliformer_native": {"readout": "systemone"},
    "winnow_shared_branch": {"readout": "systemone"},
}

_PROFILES: dict[str, Table] = {
    "jqv": {"temperature": 3.0225814579771493},
    "reflex": {"orders": "reversed"},
    "semif": {"max_options": 16},
}

_RENAMED = {
    "loader.model": "base_model",
    "loader.base_model": "base_model",
    "backbone": "base_model",
    "loader.revision": "revision",
    "gliner2_load_options.revision": "revision",
    "loader.tokenizer": "tokenizer",
    "loader.trust_remote_code": "trust_remote_code",
    "loader.num_labels": "classes",
    "loader.adapter.repo": "adapter",
    "loader.adapter.revision": "adapter_revision",
    "loader.adapter.subfolder": "adapter_folder",
    "loader.adapter": "adapter",
    "loader.adapter_revision": "adapter_revision",
    "max_length": "window",
    "input.max_length": "window",
    "input.max_candidates": "max_options",
    "limits.decoder": "window",
    "prompt_template": "template",
    "input.template": "template",
    "input.premise_template": "template",
    "encoder.document_template": "template",
    "input.hypothesis_template": "pair_template",
    "decoder.template": "pair_template",
    "encoder.chunk_size": "pool",
    "labels.positive": "positive",
    "labels.negative": "negative",
    "entailment_label": "label",
    "instruction_adapters": "guidance",
    "instruction_adapter_separator": "guidance_separator",
    "candidates.choice.criterion_template": "option_templates.choice",
    "candidates.choice.empty_criterion_template": "option_templates.bare_choice",
    "candidates.score.criterion_template": "option_templates.score",
    "candidates.noul.criterion_template": "option_templates.noul",
    "candidates.noul.no_criteria_options": "noul_words",
    "aggregation.choice_temperature": "calibration.choice.temperature",
    "aggregation.score_temperature": "calibration.score.temperature",
    "aggregation.noul_b": "calibration.noul.bias.true",
    "output.bias": "calibration.noul.bias.true",
    **{f"temperatures.{kind}": f"calibration.{kind}.temperature" for kind in ("choice", "score", "noul")},
    **{
        f"{place}.{key}": f"head.{key}" for place in ("probe", "artifacts.head") for key in ("file", "repo", "revision")
    },
    "head_path": "head.file",
    "head_repo": "head.repo",
    "artifacts.head.layers": "head_layers",
    **{
        f"{place}.{key}": f"temperature_file.{key}"
        for place in ("calibrator", "artifacts.calibration")
        for key in ("file", "repo", "revision")
    },
    "artifacts.calibration.field": "temperature_field",
    "packing": "markers",
    "native_model": "upstream_model",
    "options": "request_fields.options",
    "timeout_seconds": "timeout",
}

# Read by `_derived`, or of no effect here: Etude picks dtypes and attention itself, and has one formula for confidence.
_OTHER = {
    *("aggregation", "cache", "dtype", "hidden", "implementation", "model", "native_contract", "option_tokens"),
    *("profile", "public_model_name", "server", "two_order_aggregation", "two_orders", "weights"),
}
_KEYS = _OTHER | {path.partition(".")[0] for path in _RENAMED}

_NAMES = {
    "query": "state",
    "instruction": "instructions",
    "candidate": "option",
    "document": "option",
    "criteria": "options",
}


def translate(table: Mapping[str, Any]) -> tuple[Table, Table]:
    """Etude's own keys in the table, and what that server's keys stand for, of which a readout takes only some."""
    name = table.get("readout")
    recipe = RECIPES.get(name, {}) if isinstance(name, str) else {}
    renamed = merged(*(nested(new, value) for old, new in _RENAMED.items() for value in _at(table, old)))
    if isinstance(renamed.get("adapter"), dict):
        renamed["adapter"] = renamed["adapter"].get("repo")
    if name == "openjev_scalar_head":  # its entries carry a template that that server does not use
        renamed.pop("template", None)
    implied = merged(recipe, renamed, *_derived(table))
    templates = {
        key: _respelled(text) for key, text in implied.items() if key.endswith("template") and isinstance(text, str)
    }
    own = {key: value for key, value in table.items() if key not in _KEYS}
    return own | ({"readout": recipe["readout"]} if recipe else {}), implied | templates


def _derived(table: Mapping[str, Any]) -> Iterator[Table]:
    yield _PROFILES.get(table.get("profile", ""), {})
    if table.get("two_order_aggregation") or table.get("two_orders") or table.get("aggregation") == "two_order":
        yield {"orders": "reversed"}
    for slope in (*_at(table, "aggregation.noul_a"), *_at(table, "output.scale")):
        yield nested("calibration.noul.temperature", 1 / slope)
    for start in _at(table, "input.state_template"):
        yield {"template": start + table["input"].get("tail_template", "")}
    for document in _at(table, "candidates.noul.no_criteria_template"):
        for template in _at(table, "encoder.document_template"):
            yield {"noul_template": str(template).replace("{document}", document)}
    if "preserve_tail" in _at(table, "input.truncation"):
        yield {"shorten": "end"}
    if "shared_state" in _at(table, "input.mode"):
        yield {"noul_template": table["input"].get("template", "{state}"), "question_types": ["noul"]}
    if "probe_calibrated_sigmoid" in _at(table, "output.transform"):
        yield {"head_calibration": True}


def _at(table: Any, path: str) -> list[Any]:
    """The value at a dotted path, or nothing."""
    for key in path.split("."):
        if not isinstance(table, dict) or key not in table:
            return []
        table = table[key]
    return [table]


def _respelled(template: str) -> str:
    """Ids are never shown to a model, so `{question_name}` goes."""
    return re.sub(
        r"\{(\w+)\}", lambda name: f"{{{_NAMES.get(name[1], name[1])}}}", template.replace("{question_name}", "")
    )
