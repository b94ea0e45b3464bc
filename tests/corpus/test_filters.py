import operator

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from etude import InputError
from etude.corpus.filters import MAX_DEPTH, MAX_VALUES, tag
from tests.documents import indexed, sources

seeded = settings(derandomize=True, database=None, deadline=None)

LONG = "x" * 70_000
ROWS = {
    "a": {"year": 2020, "tags": ["red", "big"], "day": "2024-01-31", "live": True, "by": {"team": "Core"}},
    "b": {"year": 2021.5, "tags": ["red"], "day": "2024-02-01", "live": 1, "big": 2**62 + 1, "long": LONG + "b"},
    "c": {"year": -3, "tags": [], "live": None, "big": 2**62, "odd key:]": 'a "b" TO *', "long": LONG + "c"},
    "d": {"year": "2020"},
}


def where(field, op, value):
    return {"field": field, "op": op, "value": value}


def nested(depth):
    return {"not": nested(depth - 1)} if depth else where("year", "eq", 1)


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    rows = [{"_id": name, "text": "report", "metadata": fields} for name, fields in ROWS.items()]
    return indexed(tmp_path_factory.mktemp("project"), {"x.jsonl": rows})


@pytest.mark.parametrize(
    ("filters", "found"),
    [
        (where("year", "eq", 2020.0), "a"),
        (where("year", "eq", "2020"), "d"),
        (where("live", "eq", True), "a"),
        (where("live", "eq", None), "c"),
        (where("big", "eq", 2**62 + 1), "b"),
        (where("long", "eq", LONG + "c"), "c"),
        (where("by.team", "eq", "Core"), "a"),
        (where("by.team", "eq", "core"), ""),
        (where("odd key:]", "gte", 'a "b" TO *'), "c"),
        (where("source", "in", ["a", "d", "z"]), "ad"),
        (where("source", "in", []), ""),
        (where("year", "gte", 2020), "ab"),
        (where("year", "lte", 2020), "ac"),
        (where("year", "lte", 10**400), "abc"),
        (where("day", "gte", "2024-02"), "b"),
        (where("day", "lte", "2024-01-31"), "a"),
        (where("tags", "contains_any", ["big", "red"]), "ab"),
        (where("tags", "contains_all", ["big", "red"]), "a"),
        (where("unknown", "eq", 1), ""),
        ({"not": where("tags", "eq", "red")}, "cd"),
        ({"and": [where("year", "gte", 0), {"not": where("live", "eq", True)}]}, "b"),
        ({"or": [where("source", "eq", "a"), {"not": where("year", "gte", -5)}]}, "ad"),
    ],
)
def test_a_filter_selects(corpus, filters, found):
    assert sources(corpus, "report", filters=filters) == list(found)


def test_metadata_and_filters_both_hold(corpus):
    assert sources(corpus, "report", metadata={"tags": "red"}, filters=where("year", "gte", 2021)) == ["b"]


def test_an_empty_query_lists_what_a_filter_allows(corpus):
    assert sources(corpus, "", metadata={"tags": "red"}) == ["a", "b"]
    assert sources(corpus, "?", metadata={"tags": "red"}) == []


@pytest.mark.parametrize(
    "filters",
    [
        {},
        "year > 3",
        [where("year", "eq", 1)],
        {"year": 2020},
        {"field": "year", "op": "eq"},
        where("year", "eq", 1) | {"and": []},
        where("year", "gt", 1),
        where("year", ["eq"], 1),
        where("", "eq", 1),
        where("year", "eq", [1]),
        where("year", "eq", {"a": 1}),
        where("year", "in", 1),
        where("year", "in", [[1]]),
        where("year", "gte", None),
        where("year", "gte", True),
        where("year", "gte", float("nan")),
        where("year", "gte", LONG),
        where("tags", "contains_all", []),
        where("year", "in", [1] * (MAX_VALUES + 1)),
        {"and": []},
        {"or": where("year", "eq", 1)},
        {"or": [where("year", "eq", 1), {}]},
        {"and": [where("year", "eq", 1)], "or": [where("year", "eq", 1)]},
        {"not": [where("year", "eq", 1)]},
        nested(MAX_DEPTH),
    ],
    ids=lambda filters: str(filters)[:60],
)
@pytest.mark.parametrize("query", ["report", ""])
def test_a_malformed_filter_is_refused(corpus, query, filters):
    with pytest.raises(InputError, match="filters"):
        sources(corpus, query, filters=filters)


NUMBERS = st.integers(-(2**64), 2**64) | st.floats(allow_nan=False, allow_infinity=False)


@seeded
@given(st.tuples(NUMBERS, NUMBERS) | st.tuples(st.text(max_size=20), st.text(max_size=20)))
def test_tags_sort_as_their_values_do(pair):
    for compare in (operator.lt, operator.eq):
        assert compare(*(tag("f", value) for value in pair)) == compare(*pair)


FIELDS = st.sampled_from(["year", "tags", "day", "live", "big", "by.team", "odd key:]", "unknown"])
BOUNDS = st.sampled_from([2020, 2021.5, -3, 1, 2**62, "red", "big", "2024-02", "Core"]) | NUMBERS | st.text(max_size=5)
VALUES = BOUNDS | st.booleans() | st.none()
FILTERS = st.recursive(
    st.builds(where, FIELDS, st.just("eq"), VALUES)
    | st.builds(where, FIELDS, st.sampled_from(["gte", "lte"]), BOUNDS)
    | st.builds(where, FIELDS, st.sampled_from(["in", "contains_any", "contains_all"]), st.lists(VALUES, min_size=1)),
    lambda inner: (
        st.fixed_dictionaries({"not": inner})
        | st.dictionaries(st.sampled_from(["and", "or"]), st.lists(inner, min_size=1), min_size=1, max_size=1)
    ),
    max_leaves=6,
)


def holds(node, row):
    """What the manual says of a filter, without an index."""
    if "not" in node:
        return not holds(node["not"], row)
    if "op" not in node:
        [(junction, parts)] = node.items()
        return {"and": all, "or": any}[junction](holds(part, row) for part in parts)
    held = (row | {"by.team": row.get("by", {}).get("team", [])}).get(node["field"], [])
    compare = {"gte": operator.ge, "lte": operator.le}.get(node["op"], operator.eq)
    met = (
        any(kind(item) == kind(value) and compare(item, value) for item in listed(held))
        for value in listed(node["value"])
    )
    return all(met) if node["op"] == "contains_all" else any(met)


def kind(value):
    return float if type(value) is int else type(value)


def listed(value):
    return value if isinstance(value, list) else [value]


@pytest.mark.slow
@seeded
@given(FILTERS)
def test_any_filter_selects_what_its_definition_does(corpus, filters):
    assert sources(corpus, "report", filters=filters) == [name for name, row in ROWS.items() if holds(filters, row)]


WORDS = st.sampled_from(["and", "or", "not", "field", "op", "value", "eq", "gte", "in", "year", "", "\ud800"])
JSON = st.recursive(
    WORDS | st.none() | st.booleans() | st.integers() | st.floats(),
    lambda inner: st.lists(inner) | st.dictionaries(WORDS, inner) | st.builds(where, WORDS, WORDS | inner, inner),
    max_leaves=6,
)


@seeded
@given(JSON.filter(lambda value: value is not None))
def test_any_json_is_refused_or_parts_the_corpus_with_its_negation(corpus, filters):
    def outcome(filters):
        try:
            return sources(corpus, "report", filters=filters)
        except InputError:
            return None

    found, rest = outcome(filters), outcome({"not": filters})
    assert found is rest is None or sorted(found + rest) == list(ROWS)
