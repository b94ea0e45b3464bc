"""The layers of an entry's configuration, as one table."""

from collections.abc import Mapping
from functools import reduce
from typing import Any

from etude.decide.inputs import check_depth
from etude.files.rows import MAX_DEPTH

Table = dict[str, Any]


def merged(*layers: Mapping[str, Any]) -> Table:
    """Tables are merged key by key, at any depth. Otherwise the last layer wins."""
    result: Table = {}
    for layer in layers:
        for key, value in layer.items():
            both_tables = isinstance(value, dict) and isinstance(result.get(key), dict)
            result[key] = merged(result[key], value) if both_tables else value
    return result


def nested(path: str, value: object) -> Table:
    """`{"a": {"b": value}}` for the path "a.b"."""
    *outer, last = path.split(".", MAX_DEPTH)  # which is too deep already
    return reduce(lambda inner, key: {key: inner}, reversed(outer), {last: value})


def decision_table(config: Mapping[str, Any]) -> Table:
    """`{"a": 1}`, `{"decision": {"a": 1}}` and `{"decision.a": 1}` say the same. Of the three, the later form wins.

    Deeper keys are not split at dots, since they may be names of options.
    """
    inner = config.get("decision", {})
    if not isinstance(inner, dict):
        raise ValueError("decision must be an object")
    flat = {key: value for key, value in config.items() if key.partition(".")[0] != "decision"}
    dotted = {key.removeprefix("decision."): value for key, value in config.items() if key.startswith("decision.")}
    return merged(*map(_undotted, (flat, inner, dotted)))


def _undotted(table: Mapping[str, Any]) -> Table:
    layers = [nested(key, table[key]) for key in sorted(table, key=lambda key: key.count("."))]
    for layer in layers:
        check_depth(layer)
    return merged(*layers)
